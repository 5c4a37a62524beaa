"""Pairing estimates with their truths, checking them, and collecting them as rows."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy.contracts import NUMBERS, Estimate, Estimation, Truth
from simstudy.design.program import Outcome
from simstudy.execution.replication import ContractError
from simstudy.store.rows import ESTIMATE, FAILED, FIT, OK, P_VALUE, UNCONVERGED, Rows

_INDEXED = re.compile(r"(.+)\[(\d+(?:,\d+)*)\]")
_NAN = math.nan


class InvalidEstimate(ValueError):
    """An estimator returned NaN, or an impossible SE, interval or p-value."""


class Recorder:
    def __init__(self, level: float = 0.95) -> None:
        self._z = NormalDist().inv_cdf(0.5 + level / 2)
        self._fits: list[tuple[Any, ...]] = []
        self._numbers: list[float] = []
        self._labels: list[int] = []
        self._names: dict[tuple[str, str | None, str | None], int] = {}  # with group and alias
        self._notes: dict[int, dict[str, Any]] = {}
        self._with_outcomes: set[tuple[int, tuple[Any, ...], tuple[str, ...]]] = set()

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def estimates(self) -> int:
        return len(self._labels)

    def add(
        self,
        fit: tuple[int, int, int],
        outcome: Outcome | None,
        note: dict[str, Any] | None = None,
        seconds: float = 0.0,
        compile_seconds: float = 0.0,
        data_checksum: float = 0.0,
    ) -> None:
        """Record a (condition, method, replication), which has failed if it has no outcome.

        An outcome that cannot be used raises, and then nothing is recorded.
        """
        status, count = FAILED, 0
        if outcome is not None:
            estimation, truth = outcome
            status_of_fit = OK if estimation.converged is True else _status(estimation.converged)
            labels, numbers = self._pair(estimation, truth, method=fit[1])
            if estimation.diagnostics:
                pairs = [(str(k), float(v)) for k, v in estimation.diagnostics.items()]
                note = (note or {}) | {"diagnostics": pairs}
            if estimation.scale is not None:
                note = (note or {}) | {"scale": str(estimation.scale)}
            status, count = status_of_fit, len(labels)
            self._labels += labels
            self._numbers += numbers
        if note:
            self._notes[len(self._fits)] = note
        self._fits.append((*fit, status, seconds, compile_seconds, data_checksum, count))

    def rows(self) -> Rows:
        unmatched: dict[int, tuple[set[str], set[str]]] = {}
        for method, truths, estimates in self._with_outcomes:
            if (left_over := _unmatched(truths, estimates))[0]:
                for names, more in zip(
                    unmatched.setdefault(method, (set(), set())), left_over, strict=True
                ):
                    names.update(more)
        return Rows(
            np.array(self._fits, FIT),
            np.array(self._numbers, float).reshape(-1, len(NUMBERS)),
            np.array(self._labels, np.int32),
            [(name, str(group or name.partition("[")[0])) for name, group, _ in self._names],
            self._notes,
            unmatched,
            {position: alias for position, (_, _, alias) in enumerate(self._names) if alias},
        )

    def _pair(
        self, estimation: Estimation, truth: Truth, method: int
    ) -> tuple[list[int], list[float]]:
        numbers: list[float] = []
        labels, seen, outcomes = [], set(), 0
        for name, group, alias, true, value, sd, lower, upper, p in _elements(estimation, truth):
            if p < 0 or p > 1:
                raise InvalidEstimate(f"the p-value of {name} is {p}")
            if value is None:  # a test alone
                if true is not None and math.isnan(p):
                    raise InvalidEstimate(f"the p-value of {name} is NaN or masked")
                value = _NAN
            elif true is not None and not math.isfinite(value):
                what = "NaN or masked" if math.isnan(value) else value
                raise InvalidEstimate(f"the estimate of {name} is {what}")
            if true is None:
                true = _NAN
                outcomes += 1
                if not math.isfinite(value):  # missing, and the fit's other numbers stand
                    value = sd = lower = upper = _NAN
            if lower is None:
                lower = value - self._z * sd
            if upper is None:
                upper = value + self._z * sd
            if sd < 0 or lower > upper:
                raise InvalidEstimate(f"{name} has sd {sd} and the interval {lower} to {upper}")
            if name in seen:
                raise ContractError(f"{name} is estimated twice. Return it once.")
            seen.add(name)
            labels.append(self._names.setdefault((name, group, alias), len(self._names)))
            numbers += (true, value, sd, lower, upper, p)
        if outcomes == len(labels):
            _check_outcomes_alone(estimation, truth, numbers)
        elif outcomes:
            self._with_outcomes.add((method, tuple(truth), tuple(estimation.estimates)))
        return labels, numbers


def rows_of(outcome: Outcome, level: float = 0.95) -> Rows:
    """What a single fit would store."""
    recorder = Recorder(level)
    recorder.add((0, 0, 1), outcome)
    return recorder.rows()


def _status(converged: Any) -> int:
    if isinstance(converged, str | bytes):
        raise ContractError(f"`converged` is the text {converged!r}. Give True or False.")
    return OK if converged and converged == converged else UNCONVERGED  # NaN is no yes


def _check_outcomes_alone(estimation: Estimation, truth: Truth, numbers: list[float]) -> None:
    if truth or not numbers:
        raise ContractError(
            f"no estimate has the name of a truth. The estimator gave "
            f"{list(estimation.estimates)[:10]} and the generator {list(truth)[:10]}. "
            "Use the same names, or truth={} for a study of outcomes alone."
        )
    step = len(NUMBERS)
    if all(map(math.isnan, numbers[ESTIMATE::step] + numbers[P_VALUE::step])):
        names = ", ".join(list(estimation.estimates)[:10])
        raise InvalidEstimate(f"the estimate of {names} is NaN, masked or infinite")


def _unmatched(truths: tuple[Any, ...], estimates: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """The names on each side that the other has neither in full, nor as an array or an element."""

    def without_partner(names: Any, others: Any) -> set[str]:
        partners = {*others, *(_array_name(other) for other in others)}
        return {str(n) for n in names if n not in partners and _array_name(n) not in others}

    return without_partner(truths, estimates), without_partner(estimates, truths)


def _array_name(name: Any) -> Any:
    match = _INDEXED.fullmatch(str(name).replace(", ", ","))
    return match[1] if match else name


def _elements(estimation: Estimation, truth: Truth) -> Iterator[tuple[Any, ...]]:
    """Each scalar's name, group, alias, truth, value, SD, bounds and p-value."""
    for name, estimate in estimation.estimates.items():
        if not isinstance(name, str):
            raise ContractError(f"the estimate {name!r} needs text as its name.")
        if not isinstance(estimate, Estimate):
            estimate = Estimate(estimate)
        value, group = estimate.value, estimate.group
        sd = _NAN if estimate.sd is None else estimate.sd
        p = _NAN if estimate.p_value is None else estimate.p_value
        has_bounds = estimate.lower is not None or estimate.upper is not None
        if (
            isinstance(value, float)
            and isinstance(sd, float)
            and isinstance(p, float)
            and not has_bounds
        ):
            true = _true_value(truth, name)
            yield name, group, None, true, float(value), float(sd), None, None, float(p)
        else:
            yield from _array_elements(name, estimate, truth)


def _array_elements(name: str, estimate: Estimate, truth: Truth) -> Iterator[tuple[Any, ...]]:
    """As `_elements`, for one estimate of any shape. Arrays count from 1."""
    value, sd, p_value = estimate.value, estimate.sd, estimate.p_value
    is_test = value is None and p_value is not None
    if is_test and any(part is not None for part in (sd, estimate.lower, estimate.upper)):
        raise ContractError(f"{name} has an SE or an interval, but no value. Give its estimate.")
    given = p_value if is_test else value
    if isinstance(given, tuple):
        raise ContractError(
            f"{name} is a tuple. Return Estimate(value, sd=se), or a list for several values."
        )
    _check_order(name, given, truth.get(name), sd, estimate.lower, estimate.upper, p_value)
    array = _as_floats(name, given)
    names = _flat_names(name, array.shape)
    absent, unknown = [None] * len(names), [_NAN] * len(names)
    if name in truth:
        trues = _like(array, truth[name], name, "truth", one_for_all=False)
    else:
        trues = [_true_value(truth, element) for element in names]
    return zip(
        names,
        [estimate.group] * len(names),
        _aliases(name, array.shape, truth.get(name), given) or absent,
        trues,
        absent if is_test else array.ravel().tolist(),
        unknown if sd is None else _like(array, sd, name, "sd"),
        absent if estimate.lower is None else _like(array, estimate.lower, name, "lower bound"),
        absent if estimate.upper is None else _like(array, estimate.upper, name, "upper bound"),
        unknown if p_value is None else _like(array, p_value, name, "p-value", one_for_all=False),
        strict=True,
    )


def _aliases(name: str, shape: tuple[int, ...], *parts: Any) -> list[str]:
    """Such as "beta[age]", from the first pandas object whose labels are distinct texts."""
    for part in parts:
        if hasattr(part, "axes") and part.shape == shape:
            labels = [label for axis in part.axes for label in axis]
            is_text = all(isinstance(label, str) for label in labels)
            if is_text and all(axis.is_unique for axis in part.axes):
                return [f"{name}[{','.join(cell)}]" for cell in product(*part.axes)]
    return []


def _check_order(name: str, *parts: Any) -> None:
    """Elements pair by position, which labelled pandas objects must not contradict."""
    axes = [[list(axis) for axis in part.axes] for part in parts if hasattr(part, "axes")]
    for other in axes[1:]:
        for first, second in zip(axes[0], other, strict=False):
            places = {label: place for place, label in enumerate(first) if isinstance(label, str)}
            is_moved = any(places.get(label, place) != place for place, label in enumerate(second))
            if is_moved or (first != second and set(first) == set(second)):
                raise ContractError(
                    f"{name} and its truth, SD or bounds have their labels in different orders: "
                    f"{first[:10]} and {second[:10]}. Put them in one order."
                )


def _as_floats(name: str, value: Any) -> np.ndarray:
    """A masked or missing number becomes NaN."""
    if isinstance(value, list) and any(isinstance(item, list | np.ndarray) for item in value):
        return np.array([_as_floats(name, item) for item in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ContractError(f"{name} must be made of real numbers, not {value!r:.80}.")
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        return np.ma.filled(value.astype(float), _NAN)
    return array.astype(float, copy=False)


def _like(
    values: np.ndarray, other: Any, name: str, what: str, *, one_for_all: bool = True
) -> list[Any]:
    """Flatten what goes with an array of estimates: a number for each, or perhaps one for all."""
    array = _as_floats(f"the {what} of {name}", other)
    is_single = array.size == values.size == 1
    if array.shape != values.shape and not is_single and (array.ndim or not one_for_all):
        remedy = "" if array.ndim else ", and give a standard error as Estimate(value, sd=se)"
        raise ContractError(
            f"{name} has the shape {values.shape}, and its {what} {array.shape}. "
            f"Make them alike{remedy}."
        )
    return array.ravel().tolist() * (1 if array.ndim else values.size)


def _true_value(truth: Truth, name: str) -> float | None:
    if name in truth:
        true = truth[name]
        return true if isinstance(true, float) else _like(np.zeros(()), true, name, "truth")[0]
    match = _INDEXED.fullmatch(name.replace(", ", ","))
    if match is None or match[1] not in truth:
        return None
    array, index = _as_floats(match[1], truth[match[1]]), [int(i) for i in match[2].split(",")]
    if len(index) != array.ndim or not all(
        1 <= i <= n for i, n in zip(index, array.shape, strict=True)
    ):
        raise ContractError(
            f"{name} lies outside its truth, which has the shape {array.shape}. Count from 1."
        )
    return float(array[tuple(i - 1 for i in index)])


@lru_cache(maxsize=256)
def _flat_names(name: str, shape: tuple[int, ...]) -> list[str]:
    if not shape:
        return [name]
    return [f"{name}[{','.join(str(i + 1) for i in index)}]" for index in np.ndindex(shape)]
