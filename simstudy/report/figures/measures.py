"""One measure across all conditions, in the layout that suits the size of the grid.

A few factors get panels of points and error bars. More get a nested-loop plot, and a grid too
large for that gets each factor's main effect.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from simstudy.analysis.digest import Digest
from simstudy.report import style
from simstudy.report.figures.common import (
    ERROR_BARS,
    Series,
    captioned,
    margins,
    shown,
    study_figure,
)
from simstudy.report.figures.measured import FLOOR, Measured
from simstudy.report.style import GREY, Plot, literal, look
from simstudy.report.tables import rmse_measure

#: A nested-loop plot holds this many conditions, and has room for bands with this many cells.
MOST_LOOPED, MOST_BANDED = 250, 100
MOST_PANELS, MOST_POINTS = 20, 25


@study_figure
def by_condition(study: Digest, measure: str, groups: Sequence[str] | None = None) -> Plot:
    """Any measure in every condition, with a panel for each group of parameters."""
    data, series = Measured.of(study, measure, groups), Series.best(study, spare=1)
    varying, codes = study.grid.varying, study.grid.codes
    rest = sorted((f for f in varying if f != series.factor), key=lambda f: len(varying[f]))
    across = rest.pop() if rest else None
    facet = codes.groupby(rest).ngroup() if rest else pd.Series(0, codes.index)
    facets, columns = facet.max() + 1, len(data.groups)
    if facets > 1 and (max(facets, columns) > 6 or facets * columns > MOST_PANELS):
        layout = nested_loop if len(study.counts) <= MOST_BANDED else main_effects
        return layout(study, measure, groups)

    titles = [study.grid.describe(facet.eq(i).idxmax(), rest) for i in range(facets)]
    panels = style.panels(titles, data.groups, 2.3 if facets * columns <= 5 else 1.6)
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


@study_figure
def main_effects(
    study: Digest, measure: str | None = None, groups: Sequence[str] | None = None
) -> Plot:
    """A measure, by default the RMSE, averaged over the conditions at each factor's levels."""
    data = Measured.of(study, measure or rmse_measure(study), groups, most=6)
    series, factors = Series.methods(study), list(study.grid.varying)[:6]
    height = 2.3 if len(data.groups) < 3 else 1.5
    panels = style.panels(data.groups, [""] * max(len(factors), 1), height, per_row=6)
    for (row, column), ax in np.ndenumerate(panels.axes):
        rows, factor = data.group(data.groups[row]), factors[column] if factors else None
        means = _level_means(study, rows, factor) if factor else rows
        _points(ax, means, series, factor, panels.width)
        if not style.has_panel_below(ax):
            ax.set_xlabel(literal(factor or "", int(13 * panels.width), 2))
        data.finish(ax, rows)
    data.scale(list(panels.axes))
    panels.label(y=data.label)
    style.legend(panels.figure, data.keys(series))
    what = f"{data.label}, averaged over the conditions at each level of each factor."
    blank = "Conditions without a value are left out." if data.rows["value"].hasnans else ""
    left_out = shown(len(factors), len(study.grid.varying), "factors")
    return captioned(panels.figure, what, ERROR_BARS, blank, data.remark, series.remark, left_out)


def _level_means(study: Digest, rows: pd.DataFrame, factor: str) -> pd.DataFrame:
    """Conditions that share random numbers may err together, so their SEs do not average out."""
    rows = rows[rows["value"].notna()]
    rows = rows.assign(level=study.grid.level_of(factor, rows["condition"]), v=rows["mcse"] ** 2)
    at = rows.groupby(["method", "level"])
    means = at[[name for name in ("value", "mcse", "n", "floor") if name in rows]].mean()
    if not study.design.get("common_random_numbers"):
        means["mcse"] = np.sqrt(at["v"].mean() / at.size())
        means["n"] = at["n"].sum() - at.size() + 1
    return means.assign(condition=at["condition"].first()).reset_index()


def _x_axis(ax: Axes, study: Digest, factor: str, inches: float) -> np.ndarray:
    """Where each level of a factor stands: evenly spaced, unless they are many numbers."""
    levels, used = study.grid.factors[factor], study.grid.varying[factor]
    if len(used) > 8 and all(isinstance(level, int | float) for level in levels):
        numbers = np.array(levels, float)
        if np.diff(np.sort(numbers)).min() > np.ptp(numbers) / (10 * len(numbers)):  # none crowd
            return numbers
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
    for index, points in enumerate(series.split(rows.sort_values("x"))):
        if not points["value"].notna().any():
            continue
        marks = look(index)
        colour = marks["color"]
        x = points["x"].to_numpy() + gap * series.offset(index, min(0.1 * len(series), 0.5))
        y, margin = points["value"].to_numpy(), margins(points).to_numpy()
        if many:
            ax.fill_between(x, y - margin, y + margin, color=colour, alpha=0.2, lw=0)
            ax.plot(x, y, **marks, markevery=len(x) // 10 + 1)
        else:
            ax.errorbar(x, y, margin, fmt="none", color=colour, lw=0.8, capsize=1.5, mew=0.8)
            drawn, stretch = len(ax.lines), np.isnan(y).cumsum()  # no line crosses a blank
            sns.lineplot(x=x, y=y, units=stretch, estimator=None, ax=ax)
            for line in ax.lines[drawn:]:
                line.set(**marks, markeredgewidth=0)
        if "floor" in points:
            marker = "" if many else marks["marker"]
            ax.plot(x, points["floor"], color=colour, marker=marker, **FLOOR)


@study_figure
def nested_loop(
    study: Digest, measure: str | None = None, groups: Sequence[str] | None = None
) -> Plot:
    """A measure, by default the RMSE, in every condition, above the steps of the factors."""
    count = len(study.grid)
    if count > MOST_LOOPED:
        return main_effects(study, measure, groups)
    data = Measured.of(study, measure or rmse_measure(study), groups, most=6)
    series, banded = Series.methods(study), len(study.counts) <= MOST_BANDED
    heights = [3.0 / len(data.groups) ** 0.6] * len(data.groups)
    heights.append(0.1 + 0.34 * len(study.grid.varying))
    figure = Plot(figsize=(style.PAGE_WIDTH, 0.7 + sum(heights)), layout="constrained")
    *axes, steps = figure.subplots(len(heights), height_ratios=heights)
    x, every = np.repeat(np.arange(count + 1), 2)[1:-1], 1 + count // 24
    for ax, group in zip(axes, data.groups, strict=True):
        rows = data.group(group)
        for index, points in enumerate(series.split(rows)):
            points, marks = points.set_index("condition").reindex(range(count)), look(index)
            y, margin = np.repeat(points["value"], 2), np.repeat(margins(points), 2)
            colour, marked = marks["color"], points["value"].iloc[index % every :: every]
            if banded:
                ax.fill_between(x, y - margin, y + margin, color=colour, alpha=0.15, lw=0)
            ax.plot(x, y, color=colour, linewidth=0.8)
            ax.plot(marked.index + 0.5, marked, marks["marker"], color=colour, markersize=3)
            if "floor" in points:
                ax.plot(x, np.repeat(points["floor"], 2), color=colour, **FLOOR)
        typical = margins(rows).dropna().median()
        if not banded and typical > 0:
            ax.set_title(f"typical Monte Carlo interval ±{typical:.2g}", loc="right", size=7)
        ax.set(xlim=(0, count), xticks=[])
        ax.set_title(literal(group, 50), loc="left")
        data.finish(ax, rows)
    data.scale([[ax] for ax in axes])
    _factor_steps(steps, study, x)
    figure.supylabel(data.label)
    style.legend(figure, data.keys(series, dashes=()))
    what = (
        f"{data.label} in every condition. The steps below give each factor's level, from first "
        "(low) to last (high)."
    )
    bands = "Bands are 95% Monte Carlo intervals." if banded else ""
    return captioned(figure, what, bands, data.remark, series.remark)


def _factor_steps(ax: Axes, study: Digest, x: np.ndarray) -> None:
    varying = study.grid.varying
    for depth, (factor, used) in enumerate(varying.items()):
        level = np.searchsorted(used, study.grid.codes[factor]) / (len(used) - 1)
        ax.plot(x, np.repeat(0.4 * level, 2) - depth, color=GREY, linewidth=0.7)
        levels = ", ".join(str(study.grid.factors[factor][i]) for i in used)
        label = literal(f"{factor}: {levels}", 110)
        ax.text(0, 0.46 - depth, label, size=7, va="bottom", in_layout=False)
    ax.set(xlim=(0, len(study.grid)), ylim=(0.9 - max(len(varying), 1), 1))
    ax.set_axis_off()
