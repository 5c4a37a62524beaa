"""One measure across all conditions, in the layout that suits the size of the grid.

A few factors get panels of points and error bars. More get a nested-loop plot, and a grid too
large for that gets each factor's main effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import MEASURES
from simstudy.report import style
from simstudy.report.figures.common import (
    ERROR_BARS,
    MOST_GROUPS,
    Series,
    Z,
    captioned,
    groups_of,
    shown,
    study_figure,
)
from simstudy.report.style import GREY, Plot, literal, look
from simstudy.report.tables import rmse_measure

MOST_PANELS, MOST_LOOPED, MOST_POINTS = 20, 250, 25

_FROM_ZERO = {
    "empirical_se", "model_se", "mse", "rmse", "interval_width", "power", "mean_absolute_bias",
    "bias_noise_floor", "corrected_bias", "mean_rmse",
}  # fmt: skip
_FLOOR: dict[str, Any] = {"linestyle": (0, (1, 1.6)), "linewidth": 0.9}
_FLOOR_CAPTION = "Dotted lines are the noise floor: what an unbiased estimator would score."


def ideal(study: Digest, measure: str) -> float | None:
    """The value of a measure for a faultless method, where there is one to mark."""
    if "coverage" in measure:
        return study.options.level
    signed = ("bias", "relative_bias", "relative_se_error", "precision_gain")
    return 0.0 if measure in (*signed, "corrected_squared_bias") else None


@dataclass(frozen=True)
class Measured:
    """A measure's rows for some groups, with the noise floor beside the mean absolute bias."""

    study: Digest
    measure: str
    groups: list[str]
    rows: pd.DataFrame
    remark: str

    @classmethod
    def of(
        cls, study: Digest, measure: str, groups: Sequence[str] | None, most: int = MOST_GROUPS
    ) -> Measured:
        check_choice("measure", measure, list(MEASURES))
        outcomes = measure == "mean" and bool(study.groups["outcome"].any())
        names, remark = groups_of(study, groups, outcomes, most)
        summary = study.summary[study.summary["group"].isin(names)]
        rows = summary[summary["measure"] == measure].replace([np.inf, -np.inf], np.nan)
        if measure == "mean_absolute_bias":
            floor = summary.loc[summary["measure"] == "bias_noise_floor", "value"]
            rows = rows.assign(floor=floor.to_numpy())
            remark = f"{_FLOOR_CAPTION} {remark}".strip()
        return cls(study, measure, names, rows, remark)

    @property
    def label(self) -> str:
        return MEASURES[self.measure].label

    def group(self, name: str) -> pd.DataFrame:
        return self.rows[self.rows["group"] == name]

    def keys(self, series: Series, **changes: Any) -> list[tuple[Artist, str]]:
        entries = series.keys(**changes)
        if "floor" in self.rows:
            entries.append((style.key(color=GREY, **_FLOOR), "Noise floor"))
        if "coverage" in self.measure:
            entries.append((style.key(color=GREY, linewidth=0.6), "Nominal level"))
        return entries

    def finish(self, ax: Axes, rows: pd.DataFrame) -> None:
        """Mark the ideal value, and say why a panel is empty."""
        ax.grid(axis="y")
        if (target := ideal(self.study, self.measure)) is not None:
            ax.axhline(target, color=GREY, linewidth=0.6, zorder=1)
        if not rows["value"].notna().any():
            style.say(ax, str(rows["note"].iloc[0]) if len(rows) else "not in this study")

    def scale(self, by_group: Sequence[Sequence[Axes]]) -> None:
        """Give a group's panels one y axis, and all groups the same where their sizes allow."""
        tops = self.rows["value"].abs().groupby(self.rows["group"]).max().dropna()
        alike = self.measure != "mean" and not tops.max() > 4 * tops.min()
        for axes in [[ax for axes in by_group for ax in axes]] if alike else by_group:
            drawn = [ax.get_ylim() for ax in axes if np.isfinite(ax.dataLim.intervaly).all()]
            low, high = (np.min(drawn), np.max(drawn)) if drawn else (0, 1)
            if self.measure in _FROM_ZERO:
                low, high = 0, max(high, 1e-300) * 1.04
            if MEASURES[self.measure].proportion:
                low, high = max(low, -0.01), min(high, 1 + 0.03 * (1 - low))
            for ax in axes:
                ax.set_ylim(low, high)
                if alike and not ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                    ax.tick_params(labelleft=False)


@study_figure
def by_condition(study: Digest, measure: str, groups: Sequence[str] | None = None) -> Plot:
    """Any measure in every condition, with a panel for each group of parameters."""
    data, series = Measured.of(study, measure, groups), Series.best(study, spare=1)
    varying = study.grid.varying
    rest = sorted((f for f in varying if f != series.factor), key=lambda f: len(varying[f]))
    across = rest.pop() if rest else None
    facet = (
        study.grid.codes.groupby(rest).ngroup() if rest else pd.Series(0, study.grid.codes.index)
    )
    facets = facet.max() + 1
    if facets > 1 and (
        facets > 6 or facets * len(data.groups) > MOST_PANELS or len(data.groups) > 6
    ):
        return _nested_loop(Measured.of(study, measure, groups, most=6))

    titles = [study.grid.describe(facet.eq(i).idxmax(), rest) for i in range(facets)]
    height = 2.3 if facets * len(data.groups) <= 5 else 1.6
    panels = style.panels(titles, data.groups, height)
    for (row, column), ax in np.ndenumerate(panels.axes):
        rows = data.group(data.groups[column])
        rows = rows[facet.to_numpy()[rows["condition"]] == row]
        _points(ax, rows, series, across, panels.width)
        data.finish(ax, rows)
    data.scale(list(panels.axes.T))
    panels.label(across or "", data.label)
    style.legend(panels.figure, data.keys(series))
    what = f"{data.label} in each condition."
    return captioned(panels.figure, what, ERROR_BARS, data.remark, series.remark)


def _x_axis(ax: Axes, study: Digest, factor: str, inches: float) -> np.ndarray:
    """Where each level of a factor stands: evenly spaced, unless they are many numbers."""
    levels, used = study.grid.factors[factor], study.grid.varying[factor]
    if len(used) > 8 and all(isinstance(level, int | float) for level in levels):
        return np.array(levels, float)
    positions = np.full(len(levels), np.nan)
    positions[used] = np.arange(len(used))
    style.label_levels(ax, range(len(used)), [levels[i] for i in used], inches)
    ax.set_xlim(-0.4, len(used) - 0.6)
    return positions


def _points(
    ax: Axes, rows: pd.DataFrame, series: Series, across: str | None, inches: float
) -> None:
    if across is None:
        ax.set(xticks=[], xlim=(-0.3, 0.3))
        rows, gap, many = rows.assign(x=0.0), 1.0, False
    else:
        positions = _x_axis(ax, series.study, across, inches)
        rows = rows.assign(x=positions[series.study.grid.level_of(across, rows["condition"])])
        spacing = np.diff(np.sort(positions[np.isfinite(positions)]))
        gap, many = spacing.min(), len(spacing) >= MOST_POINTS
    for index, own in enumerate(series.split(rows.sort_values("x"))):
        if not own["value"].notna().any():
            continue
        marks = look(index) | ({"marker": ""} if many else {"markeredgewidth": 0})
        x = own["x"].to_numpy() + gap * series.offset(index, min(0.1 * len(series), 0.5))
        y, margin = own["value"].to_numpy(), Z * own["mcse"].to_numpy()
        if many:
            ax.fill_between(x, y - margin, y + margin, color=marks["color"], alpha=0.2, lw=0)
            ax.plot(x, y, **marks)
        else:
            ax.errorbar(
                x, y, margin, fmt="none", color=marks["color"], lw=0.8, capsize=1.5, mew=0.8
            )
            for stretch in np.split(np.arange(len(y)), np.flatnonzero(np.isnan(y))):
                drawn = len(ax.lines)
                sns.lineplot(x=x[stretch], y=y[stretch], estimator=None, ax=ax)
                for line in ax.lines[drawn:]:
                    line.set(**marks)
        if "floor" in own:
            tick = "" if many else "_"
            ax.plot(x, own["floor"], color=marks["color"], marker=tick, markersize=5, **_FLOOR)


@study_figure
def nested_loop(
    study: Digest, measure: str | None = None, groups: Sequence[str] | None = None
) -> Plot:
    """Every condition along one axis, above the steps of the factors (Rücker and Schwarzer).

    The default measure is the RMSE.
    """
    return _nested_loop(Measured.of(study, measure or rmse_measure(study), groups, most=6))


def _nested_loop(data: Measured) -> Plot:
    study, series = data.study, Series.methods(data.study)
    count, varying = len(study.grid), study.grid.varying
    if count > MOST_LOOPED:
        return _main_effects(data)
    heights = [3.0 / len(data.groups) ** 0.6] * len(data.groups) + [0.1 + 0.3 * len(varying)]
    figure = Plot(figsize=(style.PAGE_WIDTH, 0.7 + sum(heights)), layout="constrained")
    *axes, steps = figure.subplots(len(heights), height_ratios=heights)
    x = np.repeat(np.arange(count + 1), 2)[1:-1]
    for ax, group in zip(axes, data.groups, strict=True):
        rows = data.group(group)
        for index, own in enumerate(series.split(rows)):
            own, marks = own.set_index("condition").reindex(range(count)), look(index)
            y, margin = np.repeat(own["value"], 2), Z * np.repeat(own["mcse"], 2)
            ax.fill_between(x, y - margin, y + margin, color=marks["color"], alpha=0.15, lw=0)
            ax.plot(x, y, **marks | {"marker": "", "linewidth": 0.9})
            marked = own["value"].iloc[index % (step := 1 + count // 24) :: step]
            ax.plot(marked.index + 0.5, marked, **marks | {"dashes": ()}, ls="", markersize=2.8)
            if "floor" in own:
                ax.plot(x, np.repeat(own["floor"], 2), color=marks["color"], **_FLOOR)
        ax.set(xlim=(0, count), xticks=[], title=literal(group, 80))
        data.finish(ax, rows)
    data.scale([[ax] for ax in axes])

    for depth, (factor, used) in enumerate(varying.items()):
        level = np.searchsorted(used, study.grid.codes[factor]) / (len(used) - 1)
        steps.plot(x, np.repeat(0.45 * level, 2) - depth, color=GREY, linewidth=0.7)
        levels = ", ".join(str(study.grid.factors[factor][i]) for i in used)
        label = literal(f"{factor}: {levels}", 110)
        steps.text(0, 0.52 - depth, label, size=7, va="bottom", in_layout=False)
    steps.set(xlim=(0, count), ylim=(0.9 - max(len(varying), 1), 1))
    steps.set_axis_off()
    figure.supylabel(data.label)
    style.legend(figure, data.keys(series))
    what = (
        f"{data.label} in every condition. The steps below give each factor's level, from first "
        "(low) to last (high). Bands are 95% Monte Carlo intervals."
    )
    return captioned(figure, what, data.remark, series.remark)


@study_figure
def main_effects(
    study: Digest, measure: str | None = None, groups: Sequence[str] | None = None
) -> Plot:
    """A measure's average over the conditions at each level of each factor."""
    return _main_effects(Measured.of(study, measure or rmse_measure(study), groups, most=6))


def _main_effects(data: Measured) -> Plot:
    study, series = data.study, Series.methods(data.study)
    factors = list(study.grid.varying)[:6]
    if not factors:
        return by_condition(study, data.measure, data.groups)
    panels = style.panels(data.groups, factors, 2.2 if len(data.groups) == 1 else 1.5)
    for (row, column), ax in np.ndenumerate(panels.axes):
        rows, factor = data.group(data.groups[row]), factors[column]
        positions = _x_axis(ax, study, factor, panels.width)
        for index, own in enumerate(series.split(rows)):
            at = own.groupby(positions[study.grid.level_of(factor, own["condition"])])
            mean, marks = at["value"].mean(), look(index)
            low, high = at["value"].quantile(0.1), at["value"].quantile(0.9)
            ax.fill_between(mean.index, low, high, color=marks["color"], alpha=0.12, lw=0)
            ax.plot(mean, **marks, markevery=1 + len(mean) // 12)
            if "floor" in own:
                ax.plot(at["floor"].mean(), color=marks["color"], **_FLOOR)
        data.finish(ax, rows)
    data.scale(list(panels.axes))
    panels.label(y=data.label)
    style.legend(panels.figure, data.keys(series))
    what = (
        f"{data.label}, averaged over the conditions at each level of each factor. Bands span the "
        "middle 80% of those conditions."
    )
    left_out = shown(len(factors), len(study.grid.varying), "factors")
    return captioned(panels.figure, what, data.remark, series.remark, left_out)
