"""A fitted questionnaire's figures. Each takes a `Fit` and returns a figure with a ``caption``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from simstudy.contracts import InputError
from simstudy.irt.assessment.predictive import MOST_PAIRED, TAIL
from simstudy.irt.checking import unknown
from simstudy.report import style
from simstudy.report.formats import shortened
from simstudy.report.style import COLOURS, GREY, LIGHT_GREY, Panels, Plot

if TYPE_CHECKING:
    from simstudy.questionnaires.fits import Fit

MOST_ITEMS = 40  # in one figure
MOST_TRACES, TRACE_POINTS = 9, 1000
UNDER, OVER = "#08306b", COLOURS[1]  # dark and light, so that they differ without colour
STANDARD = np.linspace(-4, 4, 161)  # trait values, in SDs


def categories(fit: Fit, items: Sequence[str] | str | None = None) -> Plot:
    """Wang and Wu's Figure 3, for each item."""
    calibration, coding = fit.calibration.curves, fit.record["coding"]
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
        "changes." + _about_curves(fit)
    )
    return panels.figure


def expected(fit: Fit, items: Sequence[str] | str | None = None) -> Plot:
    """Each item's expected answer, with the observed means over it."""
    calibration, observed = fit.calibration.curves, fit.observed_means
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
        "posterior, and larger points stand for more persons." + _about_curves(fit)
    )
    return panels.figure


def information(fit: Fit) -> Plot:
    """Item and test information, by ability."""
    traits = [
        (section, *own)
        for section in fit.calibration.sections
        for own in zip(section.structure.traits, section.members, section.sd, strict=False)
    ]
    with style.styled():
        panels = style.panels([""], [f"Trait {trait[1]}" for trait in traits], 1.8, per_row=3)
        for ax, (section, _, own, sd) in zip(panels, traits, strict=True):
            values = section.information(STANDARD * sd, own)
            ax.plot(STANDARD * sd, values[:200].T, color=LIGHT_GREY, linewidth=0.6)
            ax.plot(STANDARD * sd, values.sum(0), color=COLOURS[0], linewidth=1.4)
            ax.set_ylim(bottom=0)
        panels.label("Trait", "Information")
        keys = [(style.key(color=COLOURS[0]), "Test"), (style.key(color=LIGHT_GREY), "Items")]
        style.legend(panels.figure, keys)
    panels.figure.caption = "Fisher information about each trait, from its own items." + (
        " An item's other ability is taken as known, and as 0." * fit.calibration.additive
    )
    return panels.figure


def odds_ratios(*fits: Fit) -> Plot:
    """Sheng's Figure 3: the pairs of items whose odds ratio each model predicts badly."""
    if any(fit.odds_ratios.empty for fit in fits):
        raise InputError(f"Odds ratios need posterior draws, and at most {MOST_PAIRED} items.")
    structure = max((fit.calibration.structure for fit in fits), key=lambda own: len(own.traits))
    position, size = pd.Index(structure.items).get_indexer, len(structure.items)
    edges = np.flatnonzero(np.diff(structure.home, prepend=-1, append=-1)) + 0.5
    names = [style.literal(trait, 40 // len(structure.traits)) for trait in structure.traits]
    with style.styled():
        titles = [fit.record["model"] for fit in fits]
        panels = style.panels([""], titles, 2.5 if len(fits) > 2 else 3.2, per_row=3)
        for ax, fit in zip(panels, fits, strict=True):
            pairs, cells = fit.odds_ratios, np.full((size, size), np.nan)
            under, over = pairs["p"] < TAIL, pairs["p"] > 1 - TAIL
            cells[position(pairs["item_2"]), position(pairs["item_1"])] = under + 2 * over
            corners, colours = np.arange(size + 1) + 0.5, ListedColormap(["#f0f0f0", UNDER, OVER])
            ax.pcolormesh(corners, corners, cells, cmap=colours, vmin=0, vmax=2, rasterized=True)
            ax.hlines(edges[1:-1], 0.5, edges[1:-1], GREY, linewidth=0.5)
            ax.vlines(edges[1:-1], edges[1:-1], size + 0.5, GREY, linewidth=0.5)
            for name, start, end in zip(names * (len(names) > 1), edges, edges[1:], strict=False):
                ax.text((start + end) / 2, (start + end) / 2, f"  {name}", size=6.5, va="bottom")
            counts = f"{under.sum():,} under\n{over.sum():,} over"
            ax.text(1, 1, counts, transform=ax.transAxes, ha="right", va="top", size=7)
            ax.set(aspect="equal", xlim=corners[[0, -1]], ylim=corners[[-1, 0]])
            ax.locator_params(integer=True, nbins=5)
        panels.label("Item", "Item")
        labels = f"Under-predicted (p < {TAIL})", f"Over-predicted (p > {1 - TAIL})"
        style.legend(
            panels.figure, list(zip((Patch(color=UNDER), Patch(color=OVER)), labels, strict=True))
        )
    panels.figure.caption = (
        "Pairs of items whose odds ratio is extreme among those of replicated data. "
        "Under-predicted pairs go together more than the model allows, and over-predicted ones "
        "less. Items are numbered in the order of the traits."
    )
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
    figures: list[Callable[..., Plot]] = [categories, expected, information, odds_ratios, traces]
    known = {figure.__name__: figure for figure in figures}
    if name not in known:
        raise unknown("figure", name, list(known), None)
    return known[name]


def _about_curves(fit: Fit) -> str:
    return " The specific ability is integrated out." * fit.calibration.additive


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
    """Margins are set by hand, and only outer panels have ticks unless their scales differ.

    A layout engine and the ticks would otherwise take most of the drawing time.
    """
    structure, sd = fit.calibration.structure, fit.calibration.curves.sd
    one_unit = np.allclose(sd[: len(structure.traits)], sd[0])
    one_scale = y == "Probability" or len(set(map(tuple, fit.record["coding"]["scales"]))) == 1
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
        ax.xaxis.set_visible(not (one_unit and style.has_panel_below(ax)))
        ax.yaxis.set_visible(not (one_scale and style.panel_to_left(ax)))
    panels.label("General ability" if fit.calibration.additive else "Trait", y)
    return chosen, panels
