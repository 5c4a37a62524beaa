"""Whether a fit has converged and, if it has not, why not and what would help."""

import math
from typing import Any

import pandas as pd

from simstudy.irt.estimators.options import MOST_DRAWS, MOST_NODES, QUADRATURE_TOLERANCE
from simstudy.mcmc.diagnostics import MAX_RHAT, STRAY_SHARE
from simstudy.mcmc.disagreement import APART, SHORT, places
from simstudy.mcmc.stopping import AGREEING_RHAT
from simstudy.questionnaires.fit_tables import FitTables
from simstudy.questionnaires.messages import Spelling, as_flag
from simstudy.text import listed

HOPELESS_RHAT = 1.5  # from this on, more draws are no remedy
HOPELESS_DRAWS = 50_000  # nor are they between the two, if a chain would need more than this
MARGIN = 1.5  # on the draws that seem to be needed, since short chains overstate their ESS
MOST_QUOTED = 3  # items whose places are given
GEWEKE_BOUND = 1.96  # holds 95% of a converged chain's z values
FEW_WITHIN = 0.8  # a share that needs a word of explanation


def convergence(fit: FitTables) -> str:
    details = fit.record["details"]
    sentences = ["Converged." if fit.converged else "NOT CONVERGED: do not rely on these results."]
    if "rhat_max" in details:
        within = (fit.estimates["geweke_z"].abs() < GEWEKE_BOUND).mean()
        sentences.append(
            f"After {details['draws']:,} draws a chain, R-hat is at most {details['rhat_max']:.3f} "
            f"and ESS at least {_lowest_ess(details):,.0f}; {within:.0%} of Geweke's z lie within "
            f"±{GEWEKE_BOUND}."
        )
        if fit.converged and within < FEW_WITHIN:
            sentences.append("Parameters that move together pass or fail that last check together.")
    if details.get("adaptations", 1) > 1:
        sentences.append("The sampler adapted again and dropped its earlier draws.")
    if (sweeps := int(details.get("sweeps_per_draw", 1))) > 1:
        sentences.append(f"The chains moved slowly, so these draws are {sweeps} sweeps apart.")
    if not fit.converged:
        sentences.append(diagnosis(fit))
    return " ".join(sentences)


def diagnosis(fit: FitTables, spell: Spelling = as_flag) -> str:
    """Every cause of a fit's failure to converge, each with its remedy."""
    details = fit.record["details"]
    options = fit.record["options"]
    if "rhat_max" not in details:
        return _of_optimiser(fit, spell)
    causes = []
    if not details.get("grid_holds", True):
        nodes = int(details["nodes"])
        finer = f"{spell('nodes', min(2 * nodes, MOST_NODES))} or " if nodes < MOST_NODES else ""
        causes.append(
            f"The grid of {nodes} nodes is too coarse for these items: use {finer}"
            f"{spell('estimator', 'nuts')}."
        )
    mixed = details["rhat_max"] <= MAX_RHAT and _lowest_ess(details) >= options["min_ess"]
    divergences = details.get("divergences", 0)
    if divergences > 1 and (mixed or divergences > STRAY_SHARE * len(fit.draws)):
        accept = round(1 - (1 - options["target_accept"]) / 4, 6)  # a quarter of the rejections
        causes.append(
            f"{divergences:,.0f} of {len(fit.draws):,} transitions diverged: take smaller steps, "
            f"with {spell('target_accept', accept)}."
        )
    if not mixed:
        causes.append(_mixing(fit, spell))
    return " ".join(causes)


def _of_optimiser(fit: FitTables, spell: Spelling) -> str:
    details = fit.record["details"]
    gibbs = spell("estimator", "gibbs")
    if fit.estimates["sd"].notna().all():  # so every estimate is at a peak
        if repair := details.get("correlation_repair"):
            return (
                "The correlations, estimated pair by pair, had to move by up to "
                f"{repair:.2f} to form a valid matrix: estimate them jointly, with {gibbs}."
            )
        if details["grid_error"] > QUADRATURE_TOLERANCE:
            return (
                f"Even a grid of {details['nodes']:.0f} nodes is too coarse for these items: use "
                f"{spell('estimator', 'nuts')}."
            )
    return f"Some estimate has no clear peak: use proper priors, or {gibbs}."


def _lowest_ess(details: dict[str, float]) -> float:
    return min(details["ess_bulk_min"], details["ess_tail_min"])


def _mixing(fit: FitTables, spell: Spelling) -> str:
    """Why R-hat or ESS falls short: the chains lie apart, or they are only too short."""
    details = fit.record["details"]
    table = _parameters(fit)
    if table["apart"].any():
        apart = table[table["apart"]].sort_values("separation", ascending=False)
        return _different_modes(fit, table, apart, spell)

    # R-hat − 1 and 1 / ESS both fall in proportion to the draws.
    rhat = details["rhat_max"]
    shortfall = max(
        (rhat - 1) / (MAX_RHAT - 1), fit.record["options"]["min_ess"] / _lowest_ess(details)
    )
    needed = shortfall * details["draws"]
    sweeps = needed * details.get("sweeps_per_draw", 1)
    if rhat <= AGREEING_RHAT or (rhat < HOPELESS_RHAT and sweeps <= HOPELESS_DRAWS):
        state = "agree" if rhat <= AGREEING_RHAT else "overlap"
        more = _rounded_up(min(MARGIN * needed, MOST_DRAWS))
        return f"The chains {state}, and need more draws: try {spell('max_draws', more)}."
    worst = table[~(table["rhat"] <= AGREEING_RHAT)].sort_values("rhat", ascending=False)
    if details["draws"] < SHORT:
        return (
            f"The chains disagree on {listed(list(worst.index), 6)}, and are too short to show "
            f"whether they would meet. Give them {spell('max_draws', 10 * SHORT)} or more."
        )
    return (
        f"The chains disagree on {listed(list(worst.index), 6)}, and move too slowly for more "
        f"draws to settle it. {_remedies(fit, list(worst['item'].dropna().unique()), spell)}"
    )


def _parameters(fit: FitTables) -> pd.DataFrame:
    """By parameter: its estimates, its ``item`` if it has one, and where the chains put it."""
    table = fit.estimates.set_index("parameter")
    chains = fit.draws["chain"].nunique()
    draws = fit.draws[table.index].to_numpy().T.reshape(len(table), chains, -1)
    structure = fit.parameters.structure
    owners = [
        (
            parameter.label(structure.traits[trait] if parameter.shared else item, step),
            item,
            structure.traits[trait],
            parameter.role,
        )
        for item, trait, count in zip(
            structure.items, structure.home, structure.categories, strict=True
        )
        for parameter, step in fit.parameters.family.rows(count)
    ]
    known = pd.DataFrame(owners, columns=["parameter", "item", "trait", "role"])
    table = table.join(known.set_index("parameter"))
    return table.assign(**places(draws)._asdict(), last=list(draws[..., -1]))


def _different_modes(
    fit: FitTables, table: pd.DataFrame, apart: pd.DataFrame, spell: Spelling
) -> str:
    """``apart`` has the rows of ``table`` on which the chains divide, the widest gap first."""
    # A location says most about an item's mode, though a long ridge can blur its own gap.
    locations = table[(table["role"] == "location") & table["item"].isin(apart["item"])]
    locations = locations[locations["separation"] > APART / 2]
    locations = locations.sort_values("separation", ascending=False)
    quoted = pd.concat([locations, apart])
    quoted = quoted[quoted["item"].isna() | ~quoted["item"].duplicated()]
    items = list(quoted["item"].dropna())
    phrases = [
        f"{name if pd.isna(row['item']) else _possessive(row)} at {row['low']:z.2f} and "
        f"{row['high']:z.2f}"
        for name, row in quoted.head(MOST_QUOTED).iterrows()
    ]
    text = f"The chains divide between modes: they put {', '.join(phrases)}."
    unquoted = quoted["item"][MOST_QUOTED:]
    if rest := [name if pd.isna(item) else item for name, item in unquoted.items()]:
        text += f" They also differ on {listed(rest)}."
    text += " More draws are unlikely to help."
    if len(locations) and fit.parameters.family.unfolding:
        text += f" {_picking_a_mode(table, locations.iloc[0], spell)}"
        return f"{text} {_remedies(fit, items, spell, 'Or leave')}"
    return f"{text} {_remedies(fit, items, spell)}"


def _possessive(row: pd.Series) -> str:
    return f"item {row['item']}'s {row['group']}"


def _picking_a_mode(table: pd.DataFrame, location: pd.Series, spell: Spelling) -> str:
    """A prior that keeps a location in the mode where most chains end.

    By itself it need not: reversing the trait could bring the other mode into its range. So a
    second prior keeps the trait's most clearly placed item on its side.
    """
    middle = (location["low"] + location["high"]) / 2
    gap = location["high"] - location["low"]
    is_high = (location["last"] > middle).mean() >= 0.5
    kept = location["high"] if is_high else location["low"]
    edge = kept + gap if is_high else kept - gap
    priors = {location.name: _uniform(middle, edge)}
    text = f"A prior can pick the mode that suits the item's wording. To keep {location['item']}"
    text += f" near {kept:z.2f}"
    others = table[(table["role"] == "location") & (table["trait"] == location["trait"])]
    others = others[others["item"] != location["item"]]
    others = others[others["low"] * others["high"] > 0]
    if len(others):
        anchor = others.loc[(others["estimate"].abs() / others["sd"]).idxmax()]
        outer = max(abs(anchor["lower"]), abs(anchor["upper"])) + 3 * anchor["sd"]
        priors[anchor.name] = _uniform(0, math.copysign(math.ceil(outer + 1), anchor["estimate"]))
        text += f", with {anchor['item']} holding the trait's direction"
    return f"{text}, add {spell('priors', priors)}."


def _uniform(one: float, other: float) -> dict[str, Any]:
    low, high = sorted((round(float(one), 2), round(float(other), 2)))
    return {"distribution": "uniform", "low": low, "high": high}


def _remedies(fit: FitTables, items: list[str], spell: Spelling, leave: str = "Leave") -> str:
    structure = fit.parameters.structure
    if not items:
        return "The answers say little about how the traits relate: try a simpler model of that."
    text = f"{leave} out {listed(items[:MOST_QUOTED])} and fit again."
    if not fit.parameters.family.unfolding:
        return f"{text} Narrower priors may also help."
    model = f"with {spell('model', 'graded')}"
    if max(structure.categories) == 2:
        several = len(structure.traits) > 1
        name = "ogive-multi-unidimensional" if several else "ogive-unidimensional"
        model = f"with {spell('model', name)}"
    return (
        f"{text} If agreement only rises or falls along the scale, fit a dominance model, {model}."
    )


def _rounded_up(number: float) -> int:
    """To two significant digits, and at least to hundreds."""
    unit = 10 ** max(int(math.log10(number)) - 1, 2)
    return int(math.ceil(number / unit) * unit)
