"""The figure of a search: the measure at each level that was run, and the solutions."""

from dataclasses import replace

from simstudy.analysis.digest import Digest
from simstudy.analysis.solutions import search_of
from simstudy.report import style
from simstudy.report.figures.common import ERROR_BARS, captioned, shown, study_figure
from simstudy.report.figures.layout import Layout
from simstudy.report.figures.measured import Measured
from simstudy.report.figures.measures import draw_panels, series_looks
from simstudy.report.solutions import solved_factor
from simstudy.report.style import GREY, Plot

MOST_SEARCHES = 8


@study_figure
def solutions(study: Digest) -> Plot:
    """The measure at each level that ``[solve]`` ran, with its target and each solution."""
    found, solve, grid = study.solutions, study.design["solve"], study.grid
    groups = [name for name in study.groups.index if (found["group"] == name).any()]
    data = Measured.of(study, solve["measure"], groups or None)
    search = search_of(grid.codes.to_numpy())
    data = replace(data, rows=data.rows[search[data.rows["condition"]] < MOST_SEARCHES])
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
        panels.figure, what, ERROR_BARS, shown(min(MOST_SEARCHES, searches), searches, "searches")
    )
