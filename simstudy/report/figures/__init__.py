"""A study's figures. Each takes `Results` and returns a matplotlib figure with a ``caption``.

Each also takes the keywords of `Results.summary`, such as ``where={"persons": 500}``, and
``labels``, which maps names to the words that readers see.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import MEASURES, RATES
from simstudy.report.choices import (
    averaged,
    bias_measure,
    rates_of_tests,
    rmse_measure,
    rows_for,
    with_values,
)
from simstudy.report.figures.cells import convergence, lollipop
from simstudy.report.figures.estimates import (
    error_by_truth,
    estimate_vs_truth,
    groups_with_spread,
    zipper,
)
from simstudy.report.figures.measured import constant_outcomes
from simstudy.report.figures.measures import MOST_LOOPED, by_condition, main_effects, nested_loop
from simstudy.report.figures.profiles import profiles
from simstudy.report.figures.selected import selection_rates
from simstudy.report.figures.solved import solutions
from simstudy.report.style import Plot

__all__ = [
    "by_condition", "convergence", "coverage", "error_by_truth", "estimate_vs_truth", "lollipop",
    "main_effects", "mean_absolute_bias", "mean_rmse", "nested_loop", "outcomes", "profiles",
    "selection_rates", "solutions", "zipper",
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


def standard_figures(study: Digest) -> list[str]:
    """The figures that have something to say of this study, the most important first."""
    if "solve" in study.design:
        return ["solutions", "convergence"]
    summary, groups = study.summary, study.groups
    known = set(summary.loc[summary["value"].notna(), "measure"])
    rates = rates_of_tests(study, summary)
    tested = with_values(rates[rates["group"].isin(study.groups_that_are("tested"))], RATES)
    power = summary.loc[summary["measure"] == "power"]
    is_estimated, has_spread = bool(groups["estimated"].any()), bool(groups_with_spread(study))
    usual = {
        **dict.fromkeys(tested, True),
        bias_measure(study): is_estimated,
        rmse_measure(study): is_estimated,
        "rmse": is_estimated,
        "coverage": "coverage" in known,
    }
    usual |= {
        "mean_absolute_bias": is_estimated,
        "mean_rmse": is_estimated,
        "bias": "bias" in known
        and (not averaged(study) or study.itemised is not study or "bias" in usual),
        "power": "power" in tested or (power["parameters"].max() == 1 and power["value"].min() < 1),
    }
    means = set(rows_for(summary, ["mean"], study.groups_that_are("outcome"))["group"])
    wanted = {
        "selection_rates": "selection_rate" in known,
        **(dict.fromkeys(study.report.get("measures", ()), True) or usual),
        "outcomes": bool(means - set(constant_outcomes(study))),
        "profiles": bool(study.groups_that_are("profile")),
        "zipper": "coverage" in known,
        "estimate_vs_truth": has_spread,
        "error_by_truth": has_spread,
        "lollipop": "bias" in known,
        "nested_loop": "bias" in known
        and len(study.grid.varying) > 1
        and len(study.grid) <= MOST_LOOPED,
        "convergence": True,
    }
    return [name for name in wanted if wanted[name]]
