"""One measure across all conditions, in the layout that suits the size of the grid.

A few factors get panels of points and error bars. More get a nested-loop plot, and a grid too
large for that gets each factor's main effect.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from simstudy.analysis.digest import Digest
from simstudy.report import style
from simstudy.report.choices import rmse_measure
from simstudy.report.figures.axis import Axis
from simstudy.report.figures.common import (
    ERROR_BARS,
    Series,
    captioned,
    intervals,
    shown,
    study_figure,
)
from simstudy.report.figures.layout import Layout, Place
from simstudy.report.figures.measured import FLOOR, FLOOR_DOTS, Groups, Measured
from simstudy.report.figures.references import References
from simstudy.report.style import GREY, Panels, Plot, literal, look

#: A nested-loop plot holds this many conditions, and has room for bands with this many cells.
MOST_LOOPED, MOST_BANDED = 250, 100
#: The most panels in all and each way: by default, and in a layout that the user has chosen.
MOST_PANELS, MOST_CHOSEN_PANELS = (20, 6), (48, 8)


@study_figure
def by_condition(
    study: Digest,
    measure: str,
    groups: Groups | None = None,
    *,
    x: str | None = None,
    color: Place = None,
    rows: Place = None,
    columns: Place = None,
) -> Plot:
    """Any measure in every condition.

    Parameters
    ----------
    groups : those that get panels.
    x : a factor, a varied option or "method". By default, the one that explains most.
    color, rows, columns : one or more of those. Panels may also be by "group".
    """
    data = Measured.of(study, measure, groups)
    layout = Layout.of(data, x=x, color=color, rows=rows, columns=columns)
    down, across = (len(layout.combinations(names)[1]) for names in (layout.rows, layout.columns))
    in_all, each_way = MOST_CHOSEN_PANELS if layout.is_chosen else MOST_PANELS
    if down * across <= in_all and (min(down, across) == 1 or max(down, across) <= each_way):
        figure = draw_panels(layout)[0].figure
        return captioned(figure, _subject(layout), ERROR_BARS, data.remark)
    # An average of type I errors would hide the one that is inflated.
    is_looped = len(study.counts) <= MOST_BANDED or measure in ("type_1_error", "rejection_rate")
    figure = (nested_loop if is_looped else main_effects)(study, measure, groups)
    too_many = f"The chosen layout would need {down} × {across} panels." if layout.is_chosen else ""
    return captioned(figure, figure.caption, too_many)


def _subject(layout: Layout) -> str:
    data = layout.data
    of = (
        ""
        if "group" in layout.rows + layout.columns
        else f" for {data.study.label(data.groups[0])}"
    )
    where = {"power": " where the null is false", "type_1_error": " where the null is true"}
    return f"{data.label}{of} in each condition{where.get(data.measure, '')}."


def draw_panels(
    layout: Layout, *extra_keys: tuple[Artist, str], is_search: bool = False
) -> tuple[Panels, pd.DataFrame]:
    """The panels, and the points with the ``row``, ``column`` and ``series`` of each.

    A search's levels stand on the scale that it used, and are too noisy to join.
    """
    data, study = layout.data, layout.data.study
    row, row_titles, _ = layout.combinations(layout.rows)
    column, column_titles, _ = layout.combinations(layout.columns)
    series, names, _ = layout.combinations(layout.color)
    levels, codes = ([""], np.zeros(len(row), int))
    if layout.x:
        levels, codes = list(layout.levels[layout.x[0]]), layout.codes[layout.x[0]].to_numpy()
    axis = Axis.of(levels, codes, study.label)
    if is_search and axis.is_numeric:
        axis = replace(axis, is_log=axis.used.min() > 0, is_joined=False)
    points = layout.points.assign(
        row=row, column=column, series=series, level=axis.positions[codes]
    )
    points["x"] = axis.moved(points["level"], np.array([axis.dodge(i, len(names)) for i in series]))
    looks = series_looks(layout)
    points["colour"] = [looks[index]["color"] for index in series]

    count = len(row_titles) * len(column_titles)
    is_stacked = layout.is_chosen and len(column_titles) == 1 and count <= MOST_PANELS[1]
    height = 2.5 if count <= 5 and not (is_stacked and count > 2) else 1.7
    panels = style.panels(row_titles, column_titles, height, per_row=1 if is_stacked else 5)
    references = References(data, axis)
    of_group: dict[str, list[Axes]] = {name: [] for name in data.groups}
    for (i, j), ax in np.ndenumerate(panels.axes):
        here = points[(row == i) & (column == j)]
        for index, of_series in here.groupby("series"):
            axis.draw(ax, of_series["x"].to_numpy(), of_series, looks[index])
        references.draw(ax, here)
        axis.apply(ax, panels.width)
        data.finish(ax, here)
        of_group[here["group"].iloc[0] if len(here) else data.groups[0]].append(ax)
    data.scale(list(of_group.values()))
    panels.label(axis.title(study.label(layout.x[0])) if layout.x else "", data.label)
    keys = [(style.key(**axis.line(marks)), name) for marks, name in zip(looks, names, strict=True)]
    others = [(key, label) for label, key in references.keys.items()]
    style.legend(
        panels.figure, [*(keys if len(keys) > 1 else ()), *data.keys(), *others, *extra_keys]
    )
    return panels, points


def series_looks(layout: Layout) -> list[dict[str, Any]]:
    """Where several things set the series apart, those that share the first share a colour.

    A method's variants keep the colours that they have in other figures.
    """
    _, names, codes = layout.combinations(layout.color)
    are_methods = set(layout.color) <= {"method", *layout.data.study.grid.options}
    if len(layout.color) < 2 or not len(codes) or are_methods:
        return [look(index) for index in range(len(names))]
    colours = np.unique(codes[:, 0], return_inverse=True)[1]
    return [look(index) | {"color": look(colour)["color"]} for index, colour in enumerate(colours)]


@study_figure
def main_effects(study: Digest, measure: str | None = None, groups: Groups | None = None) -> Plot:
    """A measure, by default the RMSE, averaged over the conditions at each factor's levels."""
    data = Measured.of(study, measure or rmse_measure(study), groups, most=6)
    study, grid = data.study, data.study.grid
    series, factors = Series.methods(study), list(grid.varying)[:6]
    height = 2.3 if len(data.groups) < 3 else 1.5
    titles = list(map(study.label, data.groups))
    panels = style.panels(titles, [""] * max(len(factors), 1), height, per_row=6)
    for (row, column), ax in np.ndenumerate(panels.axes):
        means = rows = data.group(data.groups[row]).assign(level=0)
        axis, title = Axis.of([""], [0], str), ""
        if factors:
            factor = factors[column]
            means = _level_means(data, rows, factor)
            axis = Axis.of(grid.factors[factor], grid.varying[factor], study.label)
            title = axis.title(study.label(factor))
        for index, points in enumerate(series.split(means)):
            x = axis.moved(axis.positions[points["level"]], axis.dodge(index, len(series)))
            axis.draw(ax, x, points, look(index))
        axis.apply(ax, panels.width)
        if not style.has_panel_below(ax):
            ax.set_xlabel(literal(title, int(13 * panels.width), 2))
        data.finish(ax, rows)
    data.scale(list(panels.axes))
    panels.label(y=data.label)
    style.legend(panels.figure, series.keys() + data.keys())
    what = f"{data.label}, averaged over the conditions at each level of each factor."
    blank = "Conditions without a value are left out." if data.rows["value"].hasnans else ""
    left_out = shown(len(factors), len(grid.varying), "factors")
    return captioned(panels.figure, what, ERROR_BARS, blank, data.remark, series.remark, left_out)


def _level_means(data: Measured, rows: pd.DataFrame, factor: str) -> pd.DataFrame:
    """Conditions that share random numbers may err together, so their SEs do not average out."""
    study, rows = data.study, rows[rows["value"].notna()]
    rows = rows.assign(level=study.grid.level_of(factor, rows["condition"]), v=rows["mcse"] ** 2)
    at = rows.groupby(["method", "level"])
    means = at[[name for name in ("value", "mcse", "n", "floor") if name in rows]].mean()
    if not study.design.get("common_random_numbers"):
        means["mcse"] = np.sqrt(at["v"].mean() / at.size())
        means["n"] = at["n"].sum() - at.size() + 1
    means = means.assign(group=at["group"].first(), parameters=at["parameters"].sum())
    means["low"], means["high"] = intervals(study, means, data.measure)
    return means.reset_index()


@study_figure
def nested_loop(study: Digest, measure: str | None = None, groups: Groups | None = None) -> Plot:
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
            y, low, high = (np.repeat(points[name], 2) for name in ("value", "low", "high"))
            colour, marked = marks["color"], points["value"].iloc[index % every :: every]
            if banded:
                ax.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
            ax.plot(x, y, color=colour, linewidth=0.8)
            ax.plot(marked.index + 0.5, marked, marks["marker"], color=colour, markersize=3)
            if "floor" in points:
                ax.plot(
                    x,
                    np.repeat(points["floor"], 2),
                    color=colour,
                    ls=FLOOR_DOTS,
                    marker="o",
                    markevery=2 * every,
                    **FLOOR,
                )
        typical = (rows["high"] - rows["low"]).dropna().median() / 2
        if not banded and typical > 0:
            ax.set_title(f"typical Monte Carlo interval ±{typical:.2g}", loc="right", size=7)
        ax.set(xlim=(0, count), xticks=[])
        ax.set_title(literal(study.label(group), 50), loc="left")
        data.finish(ax, rows)
    data.scale([[ax] for ax in axes])
    _factor_steps(steps, study, x)
    figure.supylabel(data.label)
    style.legend(figure, series.keys(dashes=()) + data.keys())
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
        levels = ", ".join(study.label(study.grid.factors[factor][i]) for i in used)
        label = literal(f"{study.label(factor)}: {levels}", 110)
        ax.text(0, 0.46 - depth, label, size=7, va="bottom", in_layout=False)
    ax.set(xlim=(0, len(study.grid)), ylim=(0.9 - max(len(varying), 1), 1))
    ax.set_axis_off()
