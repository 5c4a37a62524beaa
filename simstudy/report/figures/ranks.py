"""The figure of simulation-based calibration."""

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch

from simstudy.analysis.calibration import band, ecdf
from simstudy.analysis.grid import ConditionGrid
from simstudy.report import style
from simstudy.report.figures.common import captioned, shown
from simstudy.report.style import COLOURS, Plot

MOST_CELLS, MOST_GROUPS = 6, 6
_BAND = "#e2e2e2"


def rank_ecdf(
    grid: ConditionGrid, ranks: pd.DataFrame, tests: pd.DataFrame, draws: int, alpha: float
) -> Plot:
    """A panel for each group and cell, and a line for each parameter. The worst always show."""
    worst = tests.sort_values("p_value", kind="stable")
    cells = worst[["condition", "method"]].drop_duplicates()
    chosen = cells.head(MOST_CELLS).sort_values(["condition", "method"]).to_numpy().tolist()
    every_group = tests["group"].unique()
    groups = [name for name in every_group if name in worst["group"].unique()[:MOST_GROUPS]]
    titles = [", ".join(filter(None, (method, grid.describe(c)))) for c, method in chosen]
    by_test = ranks.groupby(["condition", "method", "group", "parameter"])["rank"]
    with style.styled():
        panels = style.panels(titles, groups, 1.8, per_row=4)
        for (row, column), ax in np.ndenumerate(panels.axes):
            key = (*chosen[row], groups[column])
            of_panel = tests[
                (tests[["condition", "method", "group"]].to_numpy() == np.array(key, object)).all(
                    axis=1
                )
            ]
            if of_panel.empty:
                style.say(ax, "not estimated")
                continue
            lines: dict[bool, list[np.ndarray]] = {False: [], True: []}
            for parameter, n, rejected in of_panel[["parameter", "n", "rejected"]].to_numpy():
                shares, counts = ecdf(by_test.get_group((*key, parameter)).to_numpy(), draws)
                x = np.r_[0, shares, 1]
                lines[rejected].append(np.column_stack([x, np.pad(counts / n - shares, 1)]))
            for n in of_panel["n"].value_counts().index[:3]:
                limits = (
                    np.pad(limit / n - shares, 1) for limit in band(n, draws, alpha / len(tests))
                )
                ax.fill_between(x, *limits, color=_BAND, lw=0)
            faint = max(0.35, 1 / len(of_panel) ** 0.3)
            ax.add_collection(LineCollection(lines[False], colors=COLOURS[0], lw=0.6, alpha=faint))
            ax.add_collection(LineCollection(lines[True], colors=COLOURS[4], lw=1.3))
            ax.autoscale_view()
            ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
        panels.label("Fractional rank of the truth", "ECDF minus uniform")
        keys = [
            (Patch(color=_BAND), f"{100 * (1 - alpha):g}% band for all parameters together"),
            (style.key(color=COLOURS[0], linewidth=0.6), "Parameter"),
            (style.key(color=COLOURS[4], linewidth=1.3), "Rejected"),
        ]
        style.legend(panels.figure, keys)
    what = f"Ranks of the truths among {draws} thinned draws. A right sampler stays in the band."
    left_out = (
        shown(len(chosen), len(cells), "cells"),
        shown(len(groups), len(every_group), "groups"),
    )
    return captioned(panels.figure, what, *left_out)
