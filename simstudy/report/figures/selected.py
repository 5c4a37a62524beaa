"""The figure of a study's selection rates."""

from typing import Any

import numpy as np
from matplotlib.patches import Patch

from simstudy.analysis.digest import Digest
from simstudy.contracts import InputError
from simstudy.report import selection, style
from simstudy.report.figures.cells import Lines
from simstudy.report.figures.common import Series, captioned, evenly, shown, study_figure
from simstudy.report.style import COLOURS, Plot

MOST_CONDITIONS, MOST_CRITERIA = 40, 6
HATCHES = ("", "////", "", "....", "xxxx")


@study_figure
def selection_rates(study: Digest) -> Plot:
    """How each criterion divides the replications of each condition among the candidates."""
    rates = selection.rates(study)
    if rates.empty:
        raise InputError("This study has no selection rates. Add [selection] to its design.")
    criteria, candidates = (list(rates[name].unique()) for name in ("group", "candidate"))
    conditions = evenly(range(len(study.grid)), MOST_CONDITIONS)
    titles = [name.replace("_", " ") for name in criteria[:MOST_CRITERIA]]  # so that they wrap
    panels = Lines(Series(study, None, [""]), conditions).panels(titles)
    looks: list[dict[str, Any]] = [
        {"facecolor": COLOURS[i % len(COLOURS)], "hatch": HATCHES[i % len(HATCHES)]}
        | {"edgecolor": "white", "linewidth": 0.4}
        for i in range(len(candidates))
    ]
    for ax, criterion in zip(panels, criteria, strict=False):
        of_criterion = rates[rates["group"] == criterion]
        shares = of_criterion.pivot(index="condition", columns="candidate", values="value")
        shares = 100 * shares.reindex(index=conditions, columns=candidates).fillna(0).to_numpy()
        for share, end, look in zip(shares.T, shares.cumsum(1).T, looks, strict=True):
            ax.barh(np.arange(len(conditions)), share, 0.7, end - share, zorder=2, **look)
        if of_criterion["value"].isna().all():
            style.say(ax, "no rates")
        ax.set(xlim=(0, 100), xticks=[0, 50, 100])
    panels.label("Replications selected (%)")
    patches = [Patch(**look) for look in looks]
    style.legend(panels.figure, list(zip(patches, candidates, strict=True)))
    return captioned(
        panels.figure,
        "What each criterion selects. The table of selection rates has the Monte Carlo SEs.",
        shown(len(conditions), len(study.grid), "conditions"),
        shown(min(len(criteria), MOST_CRITERIA), len(criteria), "criteria"),
    )
