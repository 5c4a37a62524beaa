"""Whether two runs of a fit agree: in their bits, within rounding, or within Monte Carlo error."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri, stdtrit

from simstudy.design.checksum import is_other_data
from simstudy.design.layout import GENERATOR
from simstudy.execution.repeats import FitKey, Result, ResultsByFit
from simstudy.store.rows import ESTIMATE, P_VALUE, SD, TRUTH

DATA = "its data"  # the names of what differs, where that is no single estimate
WHOLE = "which estimates it gives"

#: The chance that one fit of a sampler seems to differ. A difference takes two such fits.
FALSE_ALARM = 1e-3
#: The Monte Carlo SE of each of the `NUMBERS`, as a multiple of the mean's. That of a 2.5% quantile
#: is 2.7, and tails mix more slowly than that. A p-value's is not in units of the SD.
_RELATIVE_ERRORS = (1, 1, 2, 4, 4, 1)

type Differences = dict[FitKey, set[str]]


class Tolerance(NamedTuple):
    """As shares of a number itself, and of its estimate's SD."""

    relative: float
    of_sd: float


SAME_BITS = Tolerance(1e-12, 1e-12)  # but for the order of a sum
ROUNDING = Tolerance(1e-6, 1e-3)  # which moves the point where an optimiser stops
SINGLE_PRECISION = Tolerance(1e-3, 0.05)


def differences(
    first: ResultsByFit, second: ResultsByFit, tolerance_of: Callable[[FitKey], Tolerance]
) -> Differences:
    """The names that differ, in each fit that both have."""
    found = {
        fit: differing_names(fit, first[fit], second[fit], tolerance_of(fit))
        for fit in first
        if fit in second
    }
    return {fit: names for fit, names in found.items() if names}


def differing_names(fit: FitKey, old: Result, new: Result, tolerance: Tolerance) -> set[str]:
    if old.error or new.error:
        return set() if old.error and new.error else {DATA if fit.owner == GENERATOR else WHOLE}
    if fit.owner == GENERATOR:
        return {DATA} if is_other_data(old.checksum, new.checksum) else set()
    return _beyond(old, new, _margin(old, tolerance))


def is_single_precision(result: Result) -> bool:
    estimates = result.numbers[:, ESTIMATE]
    is_long = estimates * 1024 % 1 != 0  # a count, or a half, is exact in any precision
    with np.errstate(over="ignore"):
        return bool((is_long & (estimates == estimates.astype(np.float32))).any())


def beyond_sampling_error(old: Result, new: Result) -> set[str]:
    """For a sampler that reports its effective number of draws. Outcomes have no SD to go by."""
    critical = -ndtri(FALSE_ALARM / 2 / max(old.numbers.size, 1))
    error = old.numbers[:, [SD]] * np.sqrt(1 / old.effective_draws + 1 / new.effective_draws)
    margin = critical * np.where(np.isnan(error), np.inf, error) * _RELATIVE_ERRORS
    margin[:, TRUTH] = np.inf  # aligning may turn it, and the data's checksum covers it
    margin[:, P_VALUE] = critical * np.sqrt(1 / old.effective_draws + 1 / new.effective_draws)
    return _beyond(old, new, margin + _margin(old, SINGLE_PRECISION))


def beyond_spread(old: Result, new: Sequence[Result], tolerance: Tolerance) -> set[str]:
    """Whether a fit lies outside the prediction interval from fits with other random numbers."""
    alike = [result for result in new if result.names == new[0].names and not result.error]
    if len(alike) < 3 or old.names != new[0].names:
        return {WHOLE}
    numbers, count = np.array([result.numbers for result in alike]), len(alike)
    critical = -stdtrit(count - 1, FALSE_ALARM / 2 / old.numbers.size)
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(numbers.std(axis=0, ddof=1) * np.sqrt(1 + 1 / count))
    centre = Result(old.names, numbers.mean(axis=0))
    return _beyond(old, centre, critical * error + _margin(old, tolerance))


def systematically(old: Sequence[Result], new: Sequence[Result], tolerance: Tolerance) -> set[str]:
    """The numbers that have moved one way in several fits, by paired t tests.

    Monte Carlo error has no direction. A shift or a factor shows even if it is far smaller.
    """
    pairs = [(a, b) for a, b in zip(old, new, strict=True) if a.names == b.names == old[0].names]
    if len(pairs) < 3:
        return set()
    before, after = (np.array([pair[side].numbers for pair in pairs]) for side in (0, 1))
    margins = np.array([_margin(pair[0], tolerance) for pair in pairs])
    critical = -stdtrit(len(pairs) - 1, FALSE_ALARM**2 / 4 / before[0].size)
    moved = np.zeros(before[0].shape, bool)
    with np.errstate(all="ignore"):
        for change in (after - before, (after - before) / abs(before)):
            t = change.mean(axis=0) / change.std(axis=0, ddof=1) * np.sqrt(len(pairs))
            moved |= abs(t) > critical
        moved &= (abs(after - before) > margins).all(axis=0) & (before % 1 != 0).any(axis=0)
    return {old[0].names[row] for row in np.flatnonzero(moved.any(axis=1))}


def _margin(result: Result, tolerance: Tolerance) -> np.ndarray:
    sizes = np.abs(np.nan_to_num(result.numbers, posinf=0, neginf=0))
    # A number that is zero but for rounding errors is judged by the rest of its row.
    floor = 1e-14 * np.maximum(sizes.max(axis=1, keepdims=True, initial=0), tolerance != SAME_BITS)
    units = np.repeat(sizes[:, [SD]], sizes.shape[1], axis=1)
    units[:, P_VALUE] = 1  # a shift of one SD moves a p-value by less than this
    return tolerance.relative * sizes + tolerance.of_sd * units + floor


def _beyond(old: Result, new: Result, margin: np.ndarray) -> set[str]:
    if sorted(old.names) != sorted(new.names):
        return {WHOLE}
    position = {name: i for i, name in enumerate(new.names)}
    before, after = old.numbers, new.numbers[[position[name] for name in old.names]]
    with np.errstate(invalid="ignore"):
        same = (before == after) | (abs(before - after) <= margin)
    same |= np.isnan(before) & np.isnan(after)
    return {old.names[row] for row in np.flatnonzero(~same.all(axis=1))}
