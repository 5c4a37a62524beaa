"""Figures with one line for each condition and method: lollipops, convergence and run time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from simstudy.analysis.digest import Digest
from simstudy.analysis.moments import Array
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
from simstudy.report.figures.measured import Measured, ideal
from simstudy.report.formats import abridged
from simstudy.report.style import GREY, LIGHT_GREY, Panels, Plot, literal, look

MOST_LINES = 60
_DIAGNOSTICS = {"rhat_max": "Largest R-hat", "ess_bulk_min": "Smallest ESS", "seconds": "Seconds"}


@dataclass(frozen=True)
class Lines:
    """The vertical axis: conditions from top to bottom, each with a line per method.

    Without ``conditions``, they are pooled into one.
    """

    series: Series
    conditions: list[int] | None

    def y(self, rows: pd.DataFrame) -> Array:
        """NaN for the rows that are not shown."""
        place = np.zeros(len(rows))
        if self.conditions is not None:
            place = pd.Index(self.conditions).get_indexer(rows["condition"])
        method = self.series.of(rows)
        y = place + self.series.offset(method, 0.75)
        return np.where((place >= 0) & (method < len(self.series)), y, np.nan)

    def panels(self, titles: Sequence[str]) -> Panels:
        grid = self.series.study.grid
        labels = ["all conditions"]
        if self.conditions is not None:
            levels = grid.levels(self.conditions)[list(grid.varying)].astype("str")
            room = 24 if len(grid.varying) == 1 else 16
            labels = [
                ", ".join(abridged(self.series.study.label(x), room) for x in row)
                for row in levels.to_numpy()
            ]
        height = 0.5 + len(labels) * (0.1 + 0.09 * len(self.series))
        panels = style.panels([""], titles, height, per_row=6)
        for ax in panels:
            ax.set(ylim=(len(labels) - 0.5, -0.5), yticks=[])
            ax.grid(axis="x")
            for band in range(1, len(labels), 2):
                ax.axhspan(band - 0.5, band + 0.5, color="#f3f3f3", lw=0, zorder=0)
        first = panels.axes[0, 0]
        first.set_yticks(range(len(labels)), [literal(label, 44) for label in labels])
        if self.conditions is not None:
            first.set_ylabel(
                literal(", ".join(map(self.series.study.label, grid.varying)), int(13 * height), 2)
            )
        style.legend(panels.figure, self.series.keys(dashes=()))
        return panels


@study_figure
def lollipop(
    study: Digest, measures: str | Sequence[str] | None = None, groups: Sequence[str] | None = None
) -> Plot:
    """Each method's distance from the ideal, by condition (Morris, White and Crowther).

    By default, the bias of every group or, if there is one group, four main measures.
    """
    study = by_parameter(study, 6) if groups is None else study
    series, (names, remark) = Series.methods(study), groups_of(study, groups, most=6)
    groups = names if study.groups["estimated"].any() or groups else None
    if measures is None:
        measures = ["bias", "empirical_se", "rmse", "coverage"] if len(names) == 1 else "bias"
    measures = [measures] if isinstance(measures, str) else list(measures)
    data = {measure: Measured.of(study, measure, groups) for measure in measures}
    lines = Lines(series, evenly(range(len(study.grid)), min(MOST_LINES // len(series), 40)))
    columns = list(product(names, measures))
    titles = [
        study.label(g) + (f": {data[m].label}" if len(measures) > 1 else "") for g, m in columns
    ]
    panels = lines.panels(titles)
    for ax, (group, measure) in zip(panels, columns, strict=True):
        rows, start = data[measure].group(group), ideal(study, measure) or 0.0
        ax.axvline(start, color=GREY, linewidth=0.6)
        for index, points in enumerate(series.split(rows[~np.isnan(lines.y(rows))])):
            y, marks = lines.y(points), look(index)
            ax.hlines(y, start, points["value"], color=marks["color"], linewidth=0.9)
            ax.plot(points["value"], y, color=marks["color"], marker=marks["marker"], ls="", ms=3.4)
            ax.plot(
                np.r_[points["low"], points["high"]],
                np.tile(y, 2),
                "|",
                color=marks["color"],
                mew=0.7,
            )
        if not rows["value"].notna().any():
            style.say(ax, str(rows["note"].iloc[0]) if len(rows) else "not in this study")
    panels.label(x=data[measures[0]].label if len(measures) == 1 else "")
    what = (
        "Stems run from zero, or from the nominal coverage, to each method's value. Upright "
        "strokes mark 95% Monte Carlo intervals."
    )
    left_out = shown(len(lines.conditions or ()), len(study.grid), "conditions")
    return captioned(panels.figure, what, left_out, remark, series.remark)


@study_figure
def convergence(study: Digest) -> Plot:
    """The share of fits in trouble, their diagnostics, and their run time."""
    series, fits = Series.methods(study), study.health.sample
    few = len(study.grid) <= min(MOST_LINES // len(series), 40)
    lines = Lines(series, list(range(len(study.grid))) if few else None)
    columns = [name for name in _DIAGNOSTICS if np.isfinite(fits[name].astype(float)).any()]
    panels = lines.panels(["Fits in trouble (%)", *(_DIAGNOSTICS[name] for name in columns)])
    status, *others = panels

    counts = study.counts.groupby(lines.y(study.counts))[["ok", "unconverged", "failed"]].sum()
    share = (100 * counts.div(counts.sum(axis=1), axis=0)).fillna(0)
    thickness = 0.6 / len(series)
    status.barh(share.index, share["failed"], thickness, color="black", lw=0)
    status.barh(
        share.index, share["unconverged"], thickness, share["failed"], color=LIGHT_GREY, lw=0
    )
    worst = (share["failed"] + share["unconverged"]).max()
    status.set_xlim(0, min(1.1 * worst, 100) or 100)
    if worst:
        for index in range(len(series)) if len(series) > 1 else ():
            ends = (share["failed"] + share["unconverged"]).iloc[index :: len(series)]
            marks = look(index)
            status.plot(ends, ends.index, marks["marker"], color=marks["color"], clip_on=False)
        kinds = [Patch(color="black", label="failed"), Patch(color=LIGHT_GREY, label="unconverged")]
        status.legend(handles=kinds, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=1.8,
                      ncols=2, fontsize=7, handlelength=1, columnspacing=1)  # fmt: skip
    else:
        style.say(status, "none")

    for ax, name in zip(others, columns, strict=True):
        for index, points in enumerate(series.split(fits[np.isfinite(fits[name].astype(float))])):
            at, marks = points[name].groupby(lines.y(points)), look(index)
            median = at.median()
            ax.hlines(median.index, at.min(), at.max(), color=marks["color"], linewidth=0.9)
            ax.plot(median, median.index, color=marks["color"], marker=marks["marker"], ls="")
        if 0 < 30 * fits[name].min() < fits[name].max():
            ax.set_xscale("log")
            ax.xaxis.set(major_locator=LogLocator(numticks=4), minor_locator=NullLocator())
            ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    done = study.totals["planned"] - study.totals["pending"]
    sample = f"They come from a random {len(fits):,} of the fits." if len(fits) < done else ""
    what = "Failed and unconverged fits, and run time. Markers are medians, and lines are ranges."
    return captioned(panels.figure, what, sample, series.remark)
