"""Outcomes that run along a variable, such as the scores' bias at each value of the trait."""

from collections.abc import Sequence

import numpy as np

from simstudy.analysis.columns import check_choice
from simstudy.analysis.digest import Digest
from simstudy.analysis.outcomes import PROFILE
from simstudy.contracts import InputError
from simstudy.report import style
from simstudy.report.choices import rows_for
from simstudy.report.figures.common import (
    ERROR_BARS,
    Series,
    captioned,
    evenly,
    intervals,
    shown,
    study_figure,
)
from simstudy.report.style import Plot

MOST_PROFILES, MOST_CONDITIONS = 6, 4


@study_figure
def profiles(study: Digest, groups: Sequence[str] | str | None = None) -> Plot:
    """The mean of each outcome that is named like ``bias[theta=-1]``, against that number."""
    known = study.groups_that_are("profile")
    names = [groups] if isinstance(groups, str) else list(groups or known[:MOST_PROFILES])
    if not names:
        raise InputError(
            'No outcome of this study runs along a variable, as those of "persons" do.'
        )
    for name in names:
        check_choice("groups", name, known)
    rows = rows_for(study.measured(["mean"], by_parameter=True), ["mean"], names)
    rows = rows.join(rows["parameter"].astype("str").str.extract(PROFILE)).astype({"x": float})
    # An outcome that never leaves a range in any fit, such as a share, has no error bar beyond it.
    seen = study.sample.groupby("group")["estimate"].agg(["min", "max"]).reindex(rows["group"])
    floor = np.where(seen["min"] >= 0, 0, -np.inf)
    ceiling = np.where((seen["min"] >= 0) & (seen["max"] == 1), 1, np.inf)
    rows["low"], rows["high"] = np.clip(intervals(study, rows, "mean"), floor, ceiling)

    series, every = Series.best(study), sorted(rows["condition"].unique())
    is_told_apart = series.factor is not None and len(study.grid.varying) == 1
    conditions = [None] if is_told_apart else evenly(every, MOST_CONDITIONS)
    if not is_told_apart:
        series = Series.methods(study)
    titles = ["" if each is None else study.describe(each) for each in conditions]
    panels = style.panels(list(map(study.label, names)), titles, per_row=3)
    for name, axes in zip(names, panels.axes, strict=True):
        for condition, ax in zip(conditions, axes, strict=True):
            own = rows[rows["group"] == name]
            own = own if condition is None else own[own["condition"] == condition]
            spacing = np.diff(np.unique(own["x"])).min(initial=np.ptp(rows["x"]))
            for index, part in enumerate(series.split(own)):
                for _, line in part.sort_values("x").groupby("line", dropna=False):
                    x, look = line["x"] + series.offset(index, 0.3 * spacing), style.look(index)
                    ax.plot(x, line["value"], **look)
                    ax.vlines(x, line["low"], line["high"], look["color"], linewidth=0.7)
            ax.grid(axis="y")
            if ax is not axes[0]:
                ax.sharey(axes[0])
    panels.label(", ".join(map(study.label, rows["variable"].unique())))
    style.legend(panels.figure, series.keys())
    several = "Each trait, or other index, has a line." if rows["line"].nunique() > 1 else ""
    left_out = "" if is_told_apart else shown(len(conditions), len(every), "conditions")
    return captioned(
        panels.figure, "Means over the replications.", several, ERROR_BARS, left_out, series.remark
    )
