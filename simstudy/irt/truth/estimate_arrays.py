"""Estimates that come as arrays, as a researcher's own estimator may return them."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Estimate


def stem(name: Any) -> str:
    """What a name has before any bracket: ``tau`` for ``tau[3,1]``."""
    return str(name).partition("[")[0]


def indices(name: Any) -> list[str]:
    """What a name has within its brackets: ``["3", "1"]`` for ``tau[3,1]``."""
    return str(name).partition("[")[2].removesuffix("]").split(",")


def in_order(value: Any, labels: Sequence[str]) -> Any:
    """A pandas object that these ``labels`` index, in their order. Anything else is unchanged."""
    if not hasattr(value, "loc") or set(value.index) != set(labels):
        return value
    value = value.loc[list(labels)]
    return value[list(labels)] if value.ndim == 2 and set(value.columns) == set(labels) else value


def by_element(
    estimates: Mapping[str, Any], stems: Container[str], items: Sequence[str] = ()
) -> Iterator[tuple[str, Any]]:
    """Estimates, with those of these ``stems`` as one `Estimate` for each element, counting from 1.

    Elements that are labelled by the test's ``items`` are first put in the test's order.
    """
    for name, given in estimates.items():
        if stem(name) not in stems or isinstance(given, tuple):  # a tuple is refused when stored
            yield name, given
            continue
        whole = given if isinstance(given, Estimate) else Estimate(given)
        shape = np.shape(whole.value)
        if not shape:
            yield name, whole
            continue
        arrays = {
            field.name: np.broadcast_to(in_order(part, items), shape, subok=True)
            for field in fields(whole)
            if (part := getattr(whole, field.name)) is not None and field.name != "group"
        }
        for index in np.ndindex(shape):
            parts: dict[str, Any] = {key: array[index] for key, array in arrays.items()}
            yield _element(name, index), replace(whole, **parts)


def negated(estimate: Estimate) -> Estimate:
    value, lower, upper = (
        None if x is None else -np.asarray(x)
        for x in (estimate.value, estimate.upper, estimate.lower)
    )
    return replace(estimate, value=value, lower=lower, upper=upper)


def turned_draws(name: str, draws: NDArray, factors: Mapping[str, NDArray]) -> NDArray:
    """Draws (chains, draws, ...) of a parameter or of an array, times each element's factor."""
    shape = np.shape(draws)[2:]
    signs = [factors.get(_element(name, index), 1) for index in np.ndindex(shape)]
    return draws * np.array(signs, np.int8).reshape(shape)


def turned_by_position(estimates: Mapping[str, Any], signs: NDArray) -> Mapping[str, Any]:
    """Estimates after traits change by ``signs``, for the forms that no built-in estimator has.

    Those are scores ``theta`` (persons, traits), and ``rho`` as a number or an upper triangle.
    """
    if (signs > 0).all():
        return estimates
    first, second = np.triu_indices(len(signs), 1)
    of_pairs = {f"rho[{k + 1}]": sign for k, sign in enumerate(signs[first] * signs[second])}
    if len(signs) == 2:
        of_pairs["rho"] = signs.prod()
    turned = {}
    for name, estimate in by_element(estimates, {"theta", "rho"}):
        sign = of_pairs.get(name, 1)
        if stem(name) == "theta":
            _, *trait = indices(name)
            sign = signs[int(trait[0]) - 1] if trait else signs[0]
        turned[name] = negated(estimate) if sign < 0 else estimate
    return turned


def _element(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{','.join(str(i + 1) for i in index)}]" if index else name
