"""Outcomes that compare a fit's scores and response curves with the true ones."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Estimate
from simstudy.irt.background import Background
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Truth

# What the outcome "persons" records for each trait, beside its estimated reliability.
RECOVERY = (
    "person_rmse",
    "person_correlation",
    "true_reliability",
    "person_bias",
    "person_coverage",
)
# Also by bins of the trait, as in "bias_by_theta", and by style, as in "careless_bias".
STATISTICS = ("bias", "rmse", "coverage")
CURVES = ("curve_rmse", "worst_curve_rmse")
BIN_CENTRES = np.linspace(-2, 2, 9)  # in SDs. The outer bins take everybody beyond them too.
CURVE_PERSONS = 2000


def person_recovery(
    abilities: Sequence[str],
    scores: NDArray,
    score_sd: NDArray,
    theta: NDArray,
    units: NDArray,
    level: float,
    styles: NDArray | None,
) -> dict[str, Estimate]:
    """Of the abilities whose ``theta`` is known. Their SDs are the ``units``.

    The arrays are (persons, abilities), and all face alike.
    """
    outcomes: dict[str, Estimate] = {}
    for k in np.flatnonzero(np.isfinite(theta).all(0)):
        own = scores[:, k], score_sd[:, k], theta[:, k]
        outcomes.update(_of_ability(abilities[k], *own, units[k], level, styles))
    return outcomes


def _of_ability(
    ability: str,
    scores: NDArray,
    score_sd: NDArray,
    theta: NDArray,
    unit: float,
    level: float,
    styles: NDArray | None,
) -> Iterator[tuple[str, Estimate]]:
    errors = scores - theta
    covered = np.abs(errors) <= NormalDist().inv_cdf((1 + level) / 2) * score_sd

    def summary(some: NDArray | slice) -> tuple[float, float, float]:
        if not len(errors[some]):
            return np.nan, np.nan, np.nan
        return errors[some].mean(), np.sqrt(np.mean(errors[some] ** 2)), covered[some].mean()

    bias, rmse, coverage = summary(slice(None))
    correlation = np.corrcoef(scores, theta)[0, 1]
    values = rmse, correlation, correlation**2, bias, coverage
    for name, value in zip(RECOVERY, values, strict=True):
        yield f"{name}[{ability}]", Estimate(value)

    nearest = np.abs(theta[:, None] / unit - BIN_CENTRES).argmin(1)
    by_bin = np.array([summary(nearest == k) for k in range(len(BIN_CENTRES))])
    for name, column in zip(STATISTICS, by_bin.T, strict=True):
        for centre, value in zip(BIN_CENTRES, column, strict=True):
            yield f"{name}_by_theta[{ability},theta={centre:g}]", Estimate(value)
    for style in () if styles is None else np.unique(styles):
        for name, value in zip(STATISTICS, summary(styles == style), strict=True):
            yield f"{style}_{name}[{ability}]", Estimate(value)


def curve_errors(
    truth: Truth, fitted: Parameters, theta: NDArray, reversed_items: Sequence[str]
) -> NDArray:
    """The `CURVES`: how far the fitted expected answers lie from the true, among these persons.

    ``theta`` is the persons' true abilities on the fit's scale.
    """
    some = slice(None, None, -(-len(theta) // CURVE_PERSONS))
    background = truth.background and truth.background.of(some)
    true = _expected(truth.parameters, truth.theta[some], background)
    found = _expected(fitted, theta[some], background)
    structure = fitted.structure
    top = np.array(structure.categories) - 1
    found = np.where(np.isin(structure.items, reversed_items), top - found, found)
    given = np.ones_like(true)
    if background:
        given = background.groups.T @ truth.parameters.structure.given
    by_item = np.average((found - true) ** 2, 0, given)
    return np.sqrt([by_item.mean(), by_item.max()])


def _expected(parameters: Parameters, theta: NDArray, background: Background | None) -> NDArray:
    chances = parameters.chances(theta, background)
    return np.tensordot(np.arange(len(chances)), chances, 1)
