"""A study's figures. Each takes `Results` and returns a matplotlib figure with a ``caption``.

Each also takes the keywords of `Results.summary`, such as ``where={"persons": 500}``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import MEASURES
from simstudy.report.figures.cells import convergence, lollipop
from simstudy.report.figures.estimates import (
    error_by_truth,
    estimate_vs_truth,
    groups_with_spread,
    zipper,
)
from simstudy.report.figures.measures import MOST_LOOPED, by_condition, main_effects, nested_loop
from simstudy.report.figures.selected import selection_rates
from simstudy.report.style import Plot
from simstudy.report.tables import bias_measure

__all__ = [
    "by_condition", "convergence", "coverage", "error_by_truth", "estimate_vs_truth", "lollipop",
    "main_effects", "mean_absolute_bias", "mean_rmse", "nested_loop", "outcomes",
    "selection_rates", "zipper",
]  # fmt: skip


def mean_absolute_bias(results: Any, **options: Any) -> Plot:
    """Wang and Wu's Figure 1, with Monte Carlo intervals and the noise floor."""
    return by_condition(results, "mean_absolute_bias", **options)


def mean_rmse(results: Any, **options: Any) -> Plot:
    """Wang and Wu's Figure 2, with Monte Carlo intervals."""
    return by_condition(results, "mean_rmse", **options)


def coverage(results: Any, **options: Any) -> Plot:
    """The intervals' coverage beside its nominal level."""
    return by_condition(results, "coverage", **options)


def outcomes(results: Any, **options: Any) -> Plot:
    """The means of the quantities that have no truth."""
    return by_condition(results, "mean", **options)


FIGURES: dict[str, Callable[..., Plot]] = {
    **{name: partial(by_condition, measure=name) for name in MEASURES},
    **{name: globals()[name] for name in __all__},
}


def figure_named(name: str) -> Callable[..., Plot]:
    check_choice("figure", name, list(FIGURES))
    return FIGURES[name]


def standard_figures(study: Digest) -> dict[str, bool]:
    """Every figure that a report may hold, with whether it has anything to say of this study."""
    summary = study.summary
    known = set(summary.loc[summary["value"].notna(), "measure"])
    truths = not study.groups["outcome"].all()
    spread = bool(groups_with_spread(study))
    power = summary.loc[summary["measure"] == "power"]
    return {
        "selection_rates": "selection_rate" in known,
        "mean_absolute_bias": truths,
        "bias": "bias" in known and bias_measure(study) == "bias",
        "mean_rmse": truths,
        "coverage": "coverage" in known,
        "power": "power" in known and power["parameters"].max() == 1 and power["value"].min() < 1,
        "outcomes": bool(study.groups["outcome"].any()),
        "zipper": "coverage" in known,
        "estimate_vs_truth": spread,
        "error_by_truth": spread,
        "lollipop": "bias" in known,
        "nested_loop": "bias" in known
        and len(study.grid.varying) > 1
        and len(study.grid) <= MOST_LOOPED,
        "convergence": True,
    }
