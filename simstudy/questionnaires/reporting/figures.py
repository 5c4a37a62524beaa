"""A fitted questionnaire's figures. Each has a ``caption``."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from simstudy.checking import unknown
from simstudy.contracts import InputError
from simstudy.irt.assessment.predictive import MOST_PAIRED, TAIL
from simstudy.irt.structure import Structure
from simstudy.questionnaires.fit_tables import FitTables
from simstudy.report import style
from simstudy.report.formats import shortened
from simstudy.report.style import COLOURS, GREY, LIGHT_GREY, Panels, Plot

MOST_ITEMS = 40  # in one figure
FEWEST_DIF = 8  # items that are drawn, whether or not they differ
MOST_CURVES = 200  # of items, behind a test's information
MOST_TRACES = 9  # unless the user names them
TRACE_POINTS = 1000  # for each chain
UNDER, OVER = "#08306b", COLOURS[1]  # dark and light, so that they differ without colour
STANDARD = np.linspace(-4, 4, 161)  # trait values, in SDs


def categories(fit: FitTables, items: Sequence[str] | str | None = None) -> Plot:
    """Wang and Wu's Figure 3, for each item."""
    parameters = fit.parameters.curves
    coding = fit.record["coding"]
    with style.styled():
        chosen, panels = _item_panels(fit, items, "Probability", shared_y=True)
        for item, ax in zip(chosen, panels, strict=True):
            theta = STANDARD * parameters.sd[parameters.structure.home[item]]
            curves = parameters.probabilities(theta, [item])[:, 0]
            for code in range(parameters.structure.categories[item]):
                ax.plot(theta, curves[code], **_line(code))
            crossings = parameters.crossings(item)
            ax.plot(crossings, np.zeros_like(crossings), "|", color=GREY, markersize=8)
            ax.set(xlim=theta[[0, -1]], ylim=(0, 1.03), yticks=[0, 0.5, 1])
        most = max(parameters.structure.categories[item] for item in chosen)
        lows = {coding["scales"][item][0] for item in chosen}
        ranks = ["lowest", *(f"+{code}" for code in range(1, most))]
        codes = [str(min(lows) + code) for code in range(most)] if len(lows) == 1 else ranks
        names = (coding["labels"] or codes)[:most]
        keys = [(style.key(**_line(code)), name) for code, name in enumerate(names)]
        style.legend(panels.figure, keys)
    panels.figure.caption = (
        "The probability of each answer. Marks on the axis show where the most probable answer "
        "changes." + _about_curves(fit)
    )
    return panels.figure


def expected(fit: FitTables, items: Sequence[str] | str | None = None) -> Plot:
    """Each item's expected answer, with the observed means over it."""
    parameters = fit.parameters.curves
    scales = fit.record["coding"]["scales"]
    one_scale = len(set(map(tuple, scales))) == 1
    observed = fit.observed_means
    with style.styled():
        chosen, panels = _item_panels(fit, items, "Mean answer", shared_y=one_scale)
        for item, ax in zip(chosen, panels, strict=True):
            low, high = scales[item]
            theta = STANDARD * parameters.sd[parameters.structure.home[item]]
            bins = observed[observed["item"] == parameters.structure.items[item]]
            ax.plot(theta, low + parameters.expected(theta, [item])[0], color=COLOURS[0])
            sizes = 3 + 14 * bins["persons"] / bins["persons"].max()
            ax.scatter(bins["theta"], low + bins["mean"], sizes, COLOURS[4], linewidths=0, zorder=3)
            ax.set(xlim=theta[[0, -1]], ylim=(low - 0.1, high + 0.1))
            ax.set_yticks(range(low, high + 1, 1 + (high - low) // 6))
        point = style.key(color=COLOURS[4], marker="o", linestyle="")
        style.legend(panels.figure, [(style.key(color=COLOURS[0]), "Model"), (point, "Observed")])
    panels.figure.caption = (
        "Expected and observed mean answers. Each person is shared among the points by their "
        "posterior, and larger points stand for more persons." + _about_curves(fit)
    )
    return panels.figure


def dif(fit: FitTables, items: Sequence[str] | str | None = None) -> Plot:
    """Each group's expected answer. By default, of the items with the largest effect sizes."""
    table, parameters = fit.dif, fit.parameters
    if table.empty:
        raise InputError("This fit has no DIF. Fit again with a `group`.")
    if items is None:
        ranked = table.sort_values(["differs", "effect_size"], ascending=False)["item"].unique()
        items = list(ranked[: max(FEWEST_DIF, table.loc[table["differs"], "item"].nunique())])[
            :MOST_ITEMS
        ]
    structure, scales = parameters.structure, fit.record["coding"]["scales"]
    groups = structure.groups or ()
    with style.styled():
        chosen, panels = _item_panels(fit, items, "Mean answer", len(set(map(tuple, scales))) == 1)
        for item, ax in zip(chosen, panels, strict=True):
            low, high = scales[item]
            theta = STANDARD * parameters.sd[structure.home[item]]
            for group in np.flatnonzero(structure.given[:, item]).tolist():
                ax.plot(
                    theta,
                    low + parameters.of_group(group).expected(theta, [item])[0],
                    **_line(group),
                )
            own = table[table["item"] == structure.items[item]]
            if len(own):
                text = f"{own['effect_size'].max():.2f}" + ("*" if own["differs"].any() else "")
                ax.text(0.03, 0.97, text, transform=ax.transAxes, va="top", size=6.5)
            ax.set(xlim=theta[[0, -1]], ylim=(low - 0.1, high + 0.1))
            ax.set_yticks(range(low, high + 1, 1 + (high - low) // 6))
        keys = [(style.key(**_line(code)), f"Group {name}") for code, name in enumerate(groups)]
        style.legend(panels.figure, keys)
    panels.figure.caption = (
        "Each group's expected answer at the same value of the trait. A panel gives its item's "
        "largest effect size, with * where an interval excludes no difference."
    )
    return panels.figure


def information(fit: FitTables) -> Plot:
    """Item and test information, by ability."""
    abilities = [
        (section, trait)
        for section in fit.parameters.sections
        for trait in range(len(section.structure.traits))
    ]
    titles = [f"Trait {section.structure.traits[trait]}" for section, trait in abilities]
    with style.styled():
        panels = style.panels([""], titles, height=1.8, per_row=3)
        for ax, (section, trait) in zip(panels, abilities, strict=True):
            theta = STANDARD * section.sd[trait]
            values = section.information(theta, section.members[trait])
            ax.plot(theta, values[:MOST_CURVES].T, color=LIGHT_GREY, linewidth=0.6)
            ax.plot(theta, values.sum(0), color=COLOURS[0], linewidth=1.4)
            ax.set_ylim(bottom=0)
        panels.label("Trait", "Information")
        keys = [(style.key(color=COLOURS[0]), "Test"), (style.key(color=LIGHT_GREY), "Items")]
        style.legend(panels.figure, keys)
    panels.figure.caption = "Fisher information about each trait, from its own items."
    if fit.parameters.family.has_general_slope:
        panels.figure.caption += " An item's other ability is taken as known, and as 0."
    return panels.figure


def odds_ratios(*fits: FitTables) -> Plot:
    """Sheng's Figure 3: the pairs of items whose odds ratio each model predicts badly."""
    if any(fit.odds_ratios.empty for fit in fits):
        raise InputError(f"Odds ratios need posterior draws, and at most {MOST_PAIRED} items.")
    structures = [fit.parameters.structure for fit in fits]
    structure = max(structures, key=lambda structure: len(structure.traits))
    titles = [fit.record["model"] for fit in fits]
    with style.styled():
        panels = style.panels([""], titles, height=2.5 if len(fits) > 2 else 3.2, per_row=3)
        for ax, fit in zip(panels, fits, strict=True):
            _draw_pairs(ax, fit.odds_ratios, structure)
        under = Patch(color=UNDER), f"Under-predicted (p < {TAIL})"
        over = Patch(color=OVER), f"Over-predicted (p > {1 - TAIL})"
        style.legend(panels.figure, [under, over])
    panels.figure.caption = (
        "Pairs of items whose odds ratio is extreme among those of replicated data. "
        "Under-predicted pairs go together more than the model allows, and over-predicted ones "
        "less. Items are numbered in the order of the traits."
    )
    return panels.figure


def _draw_pairs(ax: Axes, pairs: pd.DataFrame, structure: Structure) -> None:
    """A triangle with a cell for each pair of items, and lines between the traits."""
    size = len(structure.items)
    position = pd.Index(structure.items).get_indexer
    under = pairs["p"] < TAIL
    over = pairs["p"] > 1 - TAIL
    cells = np.full((size, size), np.nan)
    cells[position(pairs["item_2"]), position(pairs["item_1"])] = np.select([under, over], [1, 2])
    corners = np.arange(size + 1) + 0.5
    colours = ListedColormap(["#f0f0f0", UNDER, OVER])
    ax.pcolormesh(corners, corners, cells, cmap=colours, vmin=0, vmax=2, rasterized=True)
    edges = np.flatnonzero(np.diff(structure.home, prepend=-1, append=-1)) + 0.5
    ax.hlines(edges[1:-1], 0.5, edges[1:-1], GREY, linewidth=0.5)
    ax.vlines(edges[1:-1], edges[1:-1], size + 0.5, GREY, linewidth=0.5)
    if len(structure.traits) > 1:
        for trait, middle in zip(structure.traits, (edges[:-1] + edges[1:]) / 2, strict=False):
            name = style.literal(trait, 40 // len(structure.traits))
            ax.text(middle, middle, f"  {name}", size=6.5, va="bottom")
    counts = f"{under.sum():,} under\n{over.sum():,} over"
    ax.text(1, 1, counts, transform=ax.transAxes, ha="right", va="top", size=7)
    ax.set(aspect="equal", xlim=corners[[0, -1]], ylim=corners[[-1, 0]])
    ax.set(xlabel="Item", ylabel="Item")
    ax.locator_params(integer=True, nbins=5)


def traces(fit: FitTables, parameters: Sequence[str] | str | None = None) -> Plot:
    """The chains' paths, by default of the parameters that mix worst."""
    fit.require_draws()
    table = fit.estimates.sort_values("ess_bulk", kind="stable", ignore_index=True)
    table = table.iloc[np.argsort(table.groupby("group").cumcount(), kind="stable")]
    table = table.iloc[_positions("parameter", parameters, list(table["parameter"]), MOST_TRACES)]
    titles = [f"{row.parameter}, R-hat {row.rhat:.3f}" for row in table.itertuples()]
    with style.styled():
        panels = style.panels([""], titles, height=1.3, per_row=3)
        for chain, draws in fit.draws.groupby("chain"):
            shown = draws.iloc[:: math.ceil(len(draws) / TRACE_POINTS)]
            for ax, name in zip(panels, table["parameter"], strict=True):
                ax.plot(shown["draw"], shown[name], color=COLOURS[chain], linewidth=0.35, alpha=0.8)
        panels.label("Draw after warm-up")
    panels.figure.caption = "Trace plots, with a colour for each chain."
    if parameters is None:
        panels.figure.caption += " These are the slowest-mixing parameters of each group."
    return panels.figure


def figure_named(name: str) -> Callable[..., Plot]:
    figures: list[Callable[..., Plot]] = [
        categories,
        expected,
        dif,
        information,
        odds_ratios,
        traces,
    ]
    known = {figure.__name__: figure for figure in figures}
    if name not in known:
        raise unknown("figure", name, list(known), None)
    return known[name]


def _about_curves(fit: FitTables) -> str:
    if groups := fit.parameters.structure.groups:
        return f" These are of group {groups[0]}."
    has_general = fit.parameters.family.has_general_slope
    return " The specific ability is integrated out." if has_general else ""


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


def _item_panels(fit: FitTables, items: Any, y: str, shared_y: bool) -> tuple[list[int], Panels]:
    """Margins are set by hand, and only outer panels have ticks unless their scales differ.

    A layout engine and the ticks would otherwise take most of the drawing time.
    """
    structure = fit.parameters.structure
    sd = fit.parameters.curves.sd
    shared_x = np.allclose(sd[: len(structure.traits)], sd[0])
    chosen = _positions("item", items, structure.items, MOST_ITEMS)
    traits = [f" ({trait})" for trait in structure.traits] if len(structure.traits) > 1 else [""]
    titles = [shortened(structure.items[i], 17) + traits[structure.home[i]] for i in chosen]
    panels = style.panels([""], titles, height=1.2 if len(chosen) > 3 else 2.0)
    width, height = panels.figure.get_size_inches()
    panels.figure.set_layout_engine(None)
    panels.figure.subplots_adjust(
        left=0.55 / width,
        bottom=0.5 / height,
        right=1 - 0.1 / width,
        top=1 - 0.65 / height,
        wspace=0.3,
        hspace=0.6,
    )
    for ax in panels:
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 3, 5, 10], symmetric=True))
        ax.xaxis.set_visible(not (shared_x and style.has_panel_below(ax)))
        ax.yaxis.set_visible(not (shared_y and style.panel_to_left(ax)))
    panels.label("General ability" if fit.parameters.family.has_general_slope else "Trait", y)
    return chosen, panels
