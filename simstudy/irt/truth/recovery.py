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
BY_THETA = ("bias_by_theta", "rmse_by_theta", "coverage_by_theta")
BY_STYLE = ("bias_by_style", "rmse_by_style", "coverage_by_style")
CURVES = ("curve_rmse", "worst_curve_rmse")
BIN_CENTRES = np.linspace(-2, 2, 9)  # in SDs. The outer bins take everybody beyond them too.
CURVE_PERSONS = 2000


def person_recovery(
    ability: str,
    scores: NDArray,
    score_sd: NDArray,
    theta: NDArray,
    unit: float,
    level: float,
    styles: NDArray | None,
) -> Iterator[tuple[str, Estimate]]:
    """Of one ability, whose SD is ``unit``. Each array is (persons,), and all face alike."""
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
    bins = {f"theta={centre:g}": nearest == k for k, centre in enumerate(BIN_CENTRES)}
    by_style = {style: styles == style for style in (() if styles is None else np.unique(styles))}
    for names, parts in ((BY_THETA, bins), (BY_STYLE, by_style)):
        summaries = {part: summary(some) for part, some in parts.items()}
        for column, name in enumerate(names):
            for part, row in summaries.items():
                yield f"{name}[{ability},{part}]", Estimate(row[column])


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
