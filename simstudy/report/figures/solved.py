"""The figure of a search: the measure at each level that was run, and the solutions."""

from dataclasses import replace

import numpy as np

from simstudy.analysis.digest import Digest
from simstudy.report import style
from simstudy.report.figures.common import ERROR_BARS, captioned, shown, study_figure
from simstudy.report.figures.layout import Layout
from simstudy.report.figures.measured import Measured
from simstudy.report.figures.measures import draw_panels, series_looks
from simstudy.report.solutions import other_factors, solved_factor
from simstudy.report.style import GREY, Plot

MOST_SEARCHES = 8


@study_figure
def solutions(study: Digest) -> Plot:
    """The measure at each level that ``[solve]`` ran, with its target and each solution."""
    found, solve, grid = study.solutions, study.design["solve"], study.grid
    data = Measured.of(study, solve["measure"], list(found["group"].unique()) or None)
    search = np.unique(grid.codes[other_factors(study)].to_numpy(), axis=0, return_inverse=True)[1]
    most = MOST_SEARCHES
    data = replace(data, rows=data.rows[search[data.rows["condition"]] < most])
    layout = Layout.of(data, x=solved_factor(study))
    keys = (
        (style.key(color=GREY, linewidth=0.6), "Target"),
        (style.key(color=GREY, linewidth=5, alpha=0.3), "Solution's 95% interval"),
    )
    panels, points = draw_panels(layout, *keys, is_search=True)
    looks = series_looks(layout)
    for ax in panels:
        ax.axhline(solve["target"], color=GREY, linewidth=0.6, zorder=1)
    for row in found.dropna(subset=["lower", "upper"]).itertuples():
        its = (points["method"] == row.method) & (points["group"] == row.group)
        its &= search[points["condition"]] == search[row.condition]
        for i, j, series in (
            points.loc[its, ["row", "column", "series"]].drop_duplicates().to_numpy()
        ):
            panels.axes[i, j].axvspan(
                row.lower, row.upper, color=looks[series]["color"], alpha=0.3, lw=0
            )
    what = f"{data.label} at each level that the search ran. Most replications lie near a solution."
    searches = search.max() + 1
    return captioned(
        panels.figure, what, ERROR_BARS, shown(min(most, searches), searches, "searches")
    )
