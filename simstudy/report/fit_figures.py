"""A fitted questionnaire's figures. Each takes a `Fit` and returns a figure with a ``caption``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from simstudy.contracts import InputError
from simstudy.irt.models.checking import unknown
from simstudy.report import style
from simstudy.report.formats import shortened
from simstudy.report.style import COLOURS, GREY, LIGHT_GREY, Panels, Plot

if TYPE_CHECKING:
    from simstudy.questionnaires.fits import Fit

MOST_ITEMS = 40  # in one figure
MOST_TRACES, TRACE_POINTS = 9, 1000
STANDARD = np.linspace(-4, 4, 161)  # trait values, in SDs


def categories(fit: Fit, items: Sequence[str] | str | None = None) -> Plot:
    """Wang and Wu's Figure 3, for each item."""
    calibration, coding = fit.calibration, fit.record["coding"]
    with style.styled():
        chosen, panels = _item_panels(fit, items, "Probability")
        for item, ax in zip(chosen, panels, strict=True):
            theta = STANDARD * calibration.sd[calibration.structure.home[item]]
            curves = calibration.probabilities(theta, [item])[:, 0]
            for code in range(calibration.structure.categories[item]):
                ax.plot(theta, curves[code], **_line(code))
            crossings = calibration.crossings(item)
            ax.plot(crossings, 0 * crossings, "|", color=GREY, markersize=8)
            ax.set(xlim=theta[[0, -1]], ylim=(0, 1.03), yticks=[0, 0.5, 1])
        most = max(calibration.structure.categories[item] for item in chosen)
        lows = {coding["scales"][item][0] for item in chosen}
        ranks = ["lowest", *(f"+{code}" for code in range(1, most))]
        codes = [str(min(lows) + code) for code in range(most)] if len(lows) == 1 else ranks
        names = (coding["labels"] or codes)[:most]
        style.legend(panels.figure, [(style.key(**_line(z)), n) for z, n in enumerate(names)])
    panels.figure.caption = (
        "The probability of each answer. Marks on the axis show where the most probable answer "
        "changes."
    )
    return panels.figure


def expected(fit: Fit, items: Sequence[str] | str | None = None) -> Plot:
    """Each item's expected answer, with the observed means over it."""
    calibration, observed = fit.calibration, fit.observed_means
    with style.styled():
        chosen, panels = _item_panels(fit, items, "Mean answer")
        for item, ax in zip(chosen, panels, strict=True):
            low, high = fit.record["coding"]["scales"][item]
            theta = STANDARD * calibration.sd[calibration.structure.home[item]]
            own = observed[observed["item"] == calibration.structure.items[item]]
            ax.plot(theta, low + calibration.expected(theta, [item])[0], color=COLOURS[0])
            sizes = 3 + 14 * own["persons"] / own["persons"].max()
            ax.scatter(own["theta"], low + own["mean"], sizes, COLOURS[4], linewidths=0, zorder=3)
            ax.set(xlim=theta[[0, -1]], ylim=(low - 0.1, high + 0.1))
            ax.set_yticks(range(low, high + 1, 1 + (high - low) // 6))
        point = style.key(color=COLOURS[4], marker="o", linestyle="")
        style.legend(panels.figure, [(style.key(color=COLOURS[0]), "Model"), (point, "Observed")])
    panels.figure.caption = (
        "Expected and observed mean answers. Each person is shared among the points by their "
        "posterior, and larger points stand for more persons."
    )
    return panels.figure


def information(fit: Fit) -> Plot:
    """Item and test information, by trait."""
    calibration = fit.calibration
    with style.styled():
        titles = [f"Trait {trait}" for trait in calibration.structure.traits]
        panels = style.panels([""], titles, 1.8, per_row=3)
        for ax, own, sd in zip(panels, calibration.members, calibration.sd, strict=True):
            values = calibration.information(STANDARD * sd, own)
            ax.plot(STANDARD * sd, values[:200].T, color=LIGHT_GREY, linewidth=0.6)
            ax.plot(STANDARD * sd, values.sum(0), color=COLOURS[0], linewidth=1.4)
            ax.set_ylim(bottom=0)
        panels.label("Trait", "Information")
        keys = [(style.key(color=COLOURS[0]), "Test"), (style.key(color=LIGHT_GREY), "Items")]
        style.legend(panels.figure, keys)
    panels.figure.caption = "Fisher information about each trait, from its own items."
    return panels.figure


def traces(fit: Fit, parameters: Sequence[str] | str | None = None) -> Plot:
    """The chains' paths, by default of the parameters that mix worst."""
    if fit.draws.empty:
        raise InputError('This fit has no draws. Fit with estimator = "gibbs" or "nuts".')
    table = fit.estimates.sort_values("ess_bulk", kind="stable", ignore_index=True)
    table = table.iloc[np.argsort(table.groupby("group").cumcount(), kind="stable")]
    table = table.iloc[_positions("parameter", parameters, list(table["parameter"]), MOST_TRACES)]
    titles = [f"{row.parameter}, R-hat {row.rhat:.3f}" for row in table.itertuples()]
    with style.styled():
        panels = style.panels([""], titles, 1.3, per_row=3)
        for chain, draws in fit.draws.groupby("chain"):
            shown = draws.iloc[:: -(-len(draws) // TRACE_POINTS)]
            for ax, name in zip(panels, table["parameter"], strict=True):
                ax.plot(shown["draw"], shown[name], color=COLOURS[chain], linewidth=0.35, alpha=0.8)
        panels.label("Draw after warm-up")
    panels.figure.caption = "Trace plots, with a colour for each chain." + (
        " These are the slowest-mixing parameters of each group." * (parameters is None)
    )
    return panels.figure


def figure_named(name: str) -> Callable[..., Plot]:
    figures: list[Callable[..., Plot]] = [categories, expected, information, traces]
    known = {figure.__name__: figure for figure in figures}
    if name not in known:
        raise unknown("figure", name, list(known), None)
    return known[name]


def _line(code: int) -> dict[str, Any]:
    return style.look(code) | {"marker": ""}


def _positions(what: str, given: Any, known: Sequence[str], first: int) -> list[int]:
    if given is None:
        return list(range(min(first, len(known))))
    names = [given] if isinstance(given, str | int) else list(given)
    if not 0 < len(names) <= MOST_ITEMS:
        raise InputError(f"A figure shows 1 to {MOST_ITEMS} {what}s, not {len(names)}.")
    for name in names:
        if str(name) not in known:
            raise unknown(what, name, known, None)
    return [known.index(str(name)) for name in names]


def _item_panels(fit: Fit, items: Any, y: str) -> tuple[list[int], Panels]:
    """Margins are set by hand, since a layout engine would take most of the drawing time."""
    structure = fit.calibration.structure
    chosen = _positions("item", items, structure.items, MOST_ITEMS)
    traits = [f" ({trait})" * (len(structure.traits) > 1) for trait in structure.traits]
    titles = [shortened(structure.items[i], 17) + traits[structure.home[i]] for i in chosen]
    panels = style.panels([""], titles, 1.2 if len(chosen) > 3 else 2.0)
    width, height = panels.figure.get_size_inches()
    panels.figure.set_layout_engine(None)
    panels.figure.subplots_adjust(
        0.55 / width, 0.5 / height, 1 - 0.1 / width, 1 - 0.65 / height, wspace=0.3, hspace=0.6
    )
    for ax in panels:
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 3, 5, 10], symmetric=True))
    panels.label("Trait", y)
    return chosen, panels
