"""Figures of single estimates. In a large study they use the earliest replications."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from simstudy.analysis.digest import Digest
from simstudy.analysis.extracts import SAMPLED_ROWS
from simstudy.report import style
from simstudy.report.figures.common import (
    Series,
    by_parameter,
    captioned,
    evenly,
    groups_of,
    shown,
    study_figure,
)
from simstudy.report.formats import in_words
from simstudy.report.style import COLOURS, GREY, LIGHT_GREY, Panels, Plot, look

POINTS, BINS = 600, 8
LONGEST_TITLE = 40  # characters
THINNEST = 0.25  # points
MOST_VECTOR_LINES = 2000  # in a panel


def _with_truth(study: Digest) -> pd.DataFrame:
    return study.sample[np.isfinite(study.sample["truth"].astype(float))]


def groups_with_spread(study: Digest) -> list[str]:
    """The groups that have more than one true value."""
    distinct = study.sample.groupby("group")["truth"].nunique()
    return [name for name in study.groups_that_are("estimated") if distinct.get(name, 0) > 1]


def _groups(study: Digest, wanted: Sequence[str] | None) -> tuple[list[str], str]:
    """By default, those groups whose truths give the x axis something to show."""
    names = groups_with_spread(study)
    if wanted is not None or not names:
        return groups_of(study, wanted, most=6)
    return names[:6], shown(min(6, len(names)), len(names), "groups")


def _sampled(study: Digest) -> str:
    if len(study.sample) < SAMPLED_ROWS:
        return ""
    return f"Only the earliest replications are used: {SAMPLED_ROWS:,} estimates in all."


def _source(study: Digest, series: Series) -> str:
    pooled = [name for name in study.grid.varying if name != series.factor]
    sentences = [
        f"Conditions are pooled over {', '.join(pooled)}." if pooled else "",
        _sampled(study),
        series.remark,
    ]
    return " ".join(filter(None, sentences))


def _cells(
    panels: Panels, series: Series, columns: Sequence[pd.DataFrame]
) -> Iterator[tuple[Axes, int, pd.DataFrame]]:
    """Each panel that has rows, with its series."""
    for axes, rows in zip(panels.axes.T, columns, strict=True):
        for index, (ax, points) in enumerate(zip(axes, series.split(rows), strict=True)):
            if index:
                ax.sharex(axes[0])
                ax.sharey(axes[0])
            if len(points):
                yield ax, index, points
            else:
                style.say(ax, "nothing to show")


@study_figure
def estimate_vs_truth(study: Digest, groups: Sequence[str] | None = None) -> Plot:
    """Single estimates against their true values, about the line of equality."""
    (names, remark), series = _groups(study, groups), Series.best(study)
    sample = _with_truth(study)
    panels = style.panels(
        series.labels,
        list(map(study.label, names)),
        1.4 if len(names) > 3 else 1.9,
        per_row=4,
        turn=True,
    )
    for ax, index, points in _cells(panels, series, [sample[sample["group"] == g] for g in names]):
        points = points.sample(min(POINTS, len(points)), random_state=0)
        colour = look(index)["color"]
        ax.plot(points["truth"], points["estimate"], "o", color=colour, ms=1.8, alpha=0.4, mew=0)
        ax.axline((points["truth"].iloc[0],) * 2, slope=1, color=GREY, linewidth=0.6)
    panels.label("True value", "Estimate")
    what = f"Up to {POINTS} estimates a panel, chosen at random, with the line of equality."
    return captioned(panels.figure, what, _source(study, series), remark)


@study_figure
def error_by_truth(study: Digest, groups: Sequence[str] | None = None) -> Plot:
    """The mean and root mean square of the errors, in bins of the true value."""
    (names, remark), series = _groups(study, groups), Series.best(study)
    sample = _with_truth(study)
    panels = style.panels(["Mean error", "RMSE"], list(map(study.label, names)), 1.6)
    for (mean, spread), name in zip(panels.axes.T, names, strict=True):
        rows = sample[sample["group"] == name]
        if rows.empty:
            style.say(mean, "nothing to show")
            continue
        edges = np.unique(rows["truth"])
        if len(edges) > BINS:
            edges = np.quantile(rows["truth"], np.arange(BINS) / BINS)
        error = rows["estimate"] - rows["truth"]
        rows = rows.assign(error=error, square=error**2, bin=np.digitize(rows["truth"], edges))
        for index, points in enumerate(series.split(rows)):
            bins = points.groupby("bin")[["truth", "error", "square"]].mean()
            mean.plot(bins["truth"], bins["error"], **look(index), markersize=3)
            spread.plot(bins["truth"], np.sqrt(bins["square"]), **look(index), markersize=3)
        mean.axhline(0, color=GREY, linewidth=0.6, zorder=1)
        spread.set_ylim(0, 1.06 * spread.get_ylim()[1])
    panels.label(x="True value")
    style.legend(panels.figure, series.keys())
    what = (
        f"Errors in up to {BINS} bins of the true value. A falling mean error shows shrinkage "
        "towards the centre."
    )
    return captioned(panels.figure, what, _source(study, series), remark)


@study_figure
def zipper(study: Digest, groups: Sequence[str] | None = None) -> Plot:
    """Intervals about the truth, ranked by how nearly they miss it (Morris, White and Crowther).

    Several groups get a column each, and a single group gets one for each of a few conditions.
    """
    study = by_parameter(study, 6) if groups is None else study
    (names, remark), series = groups_of(study, groups, most=6), Series.best(study)
    titles = list(map(study.label, names))
    sample = _with_truth(study).dropna(subset="lower")
    columns = [sample[sample["group"] == name] for name in names]
    source = _source(study, series)
    if len(titles) == 1 and len(study.grid) > 1:
        conditions, series = evenly(range(len(study.grid)), 4), Series.methods(study)
        if min((columns[0]["condition"] == c).sum() for c in conditions) >= 20 * len(series):
            columns = [columns[0][columns[0]["condition"] == c] for c in conditions]
            titles, naming = _condition_titles(study, conditions)
            source = f"{shown(len(conditions), len(study.grid), 'conditions')} {_sampled(study)}"
            source = " ".join(filter(None, [source.strip(), naming, series.remark]))
        else:
            source = _source(study, series)
    panels = style.panels(
        series.labels, titles, 1.4 if len(series) > 1 else 2.2, per_row=4, turn=True
    )
    for ax, _, points in _cells(panels, series, columns):
        _zip(ax, points)
    for ax in panels:
        ax.axhline(100 * study.options.level, color=COLOURS[0], linewidth=0.7, dashes=(3, 1.5))
        ax.set(ylim=(0, 112), yticks=[0, 50, 100 * study.options.level])
        ax.tick_params(labelleft=style.panel_to_left(ax) is None)
    panels.label("Interval minus true value", "Centile of the error")
    keys = [
        (style.key(color=LIGHT_GREY, linewidth=2), "Covers the truth"),
        (style.key(color=COLOURS[4], linewidth=2), "Misses"),
        (style.key(color=COLOURS[0], dashes=(3, 1.5)), "Nominal level"),
    ]
    style.legend(panels.figure, keys)
    what = (
        "Intervals ranked by how nearly they miss the truth, under the counts of those that lie "
        "too low and too high. With nominal coverage, the misses start at the dashed line; misses "
        "on one side show bias."
    )
    return captioned(panels.figure, what, source, remark)


def _condition_titles(study: Digest, conditions: Sequence[int]) -> tuple[list[str], str]:
    """Long titles keep only their levels, and a sentence says whose they are."""
    titles, grid = [study.describe(condition) for condition in conditions], study.grid
    if max(map(len, titles)) <= LONGEST_TITLE:
        return titles, ""
    levels = grid.levels(conditions)[list(grid.varying)].to_numpy(object)
    naming = f"Conditions are named by {in_words(list(map(study.label, grid.varying)))}."
    return [", ".join(map(study.label, row)) for row in levels], naming


def _zip(ax: Axes, rows: pd.DataFrame) -> None:
    """Every interval. A miss is never thinner than a line that can be seen."""
    lower, upper, error = (rows[name] - rows["truth"] for name in ("lower", "upper", "estimate"))
    misses = ((lower > 0) | (upper < 0)).to_numpy()
    reach = (error - lower).where(error > 0, upper - error)
    order = np.lexsort([(error.abs() / reach).fillna(0), misses])
    centile = 100 * (np.arange(len(order)) + 0.5) / len(order)
    ends = np.array([lower, upper])[:, order]
    edge = 1.2 * np.abs(ends[np.isfinite(ends)]).max(initial=1e-12)  # for one-sided intervals
    left, right = ends.clip(-edge, edge)
    ax.hlines(
        centile,
        left,
        right,
        colors=np.where(misses[order, None], to_rgba(COLOURS[4]), to_rgba(LIGHT_GREY)),
        lw=np.clip(90 / len(order), THINNEST, 2),
        rasterized=len(order) > MOST_VECTOR_LINES,
    )
    ax.plot([0, 0], [0, 100], color="black", linewidth=0.6)
    counts = f"{(upper < 0).sum():,} low, {(lower > 0).sum():,} high of {len(order):,}"
    ax.text(
        0.5,
        1,
        counts,
        transform=ax.transAxes,
        ha="center",
        va="top",
        size=5.5,
        color=GREY,
        in_layout=False,
    )
