"""Naming the unfolding items whose locations the answers leave to the prior."""

import numpy as np
import pandas as pd

from simstudy.questionnaires.fit_tables import FitTables
from simstudy.text import listed

ONE_SIDED = 0.75  # the share of a trait's items beyond the persons that makes the scale one-sided


def _locations(fit: FitTables) -> pd.DataFrame:
    """The locations' rows of the estimates, by item, with the item's ``trait``.

    ``one_sided`` marks an item that the answers bound on one side only, and ``flat`` one that they
    bound on neither.
    """
    family = fit.parameters.family
    structure = fit.parameters.structure
    location = next(parameter for parameter in family.parameters if parameter.role == "location")
    names = [location.label(item, 0) for item in structure.items]
    table = fit.estimates.set_index("parameter").reindex(names).reset_index()
    open_ends = np.isinf(table[["profile_lower", "profile_upper"]]).sum(axis=1)
    traits = [structure.traits[trait] for trait in structure.home]
    table = table.assign(trait=traits, one_sided=open_ends == 1, flat=open_ends == 2)
    return table.set_axis(structure.items)


def of_locations(fit: FitTables) -> dict[str, str]:
    """The findings, by topic. There are none if the answers bound every location."""
    if "profile_lower" not in fit.estimates:
        return {}
    table = _locations(fit)
    findings = {}
    priors = fit.record["options"]["priors"]
    flat_priors = (priors.get("base") if isinstance(priors, dict) else priors) == "flat"
    source = "are arbitrary" if flat_priors else "come from the prior"
    if table["one_sided"].any():
        findings["Extreme items"] = (
            f"{_extreme(table)} Moving such an item further out, and its thresholds with it, fits "
            "the answers about as well. So the outer ends of the intervals for its location and "
            f"thresholds {source}, and the estimates are no firmer. Its response curve among these "
            "persons hardly depends on this."
        )
    if flat := list(table.index[table["flat"]]):
        findings["Unlocated items"] = (
            f"The answers put no limit on either side of the location of {_items(flat)}. Such an "
            "item is nearly flat, or has too few answers to show where it peaks. The estimates and "
            f"intervals of its location and thresholds {source}."
        )
    pulled = table.query("estimate < profile_lower or estimate > profile_upper")
    if len(pulled) and not flat_priors:
        findings["Items against the prior"] = (
            f"The estimated location of {_items(list(pulled.index))} lies outside the limits that "
            "the answers alone give. The prior has pulled it there, so check it with other priors."
        )
    return findings


def _extreme(table: pd.DataFrame) -> str:
    """A sentence for each one-sided scale, and one for the extreme items of the other scales."""
    sentences, single = [], []
    for trait, items in table.groupby("trait", sort=False):
        extreme = items[items["one_sided"]]
        if len(extreme) < ONE_SIDED * len(items):
            single += [f"{item} ({_limits(extreme.loc[[item]])})" for item in extreme.index]
            continue
        which = f"all {len(items):,} items"
        if others := list(items.index[~items["one_sided"]]):
            which = f"{len(extreme):,} of its {len(items):,} items (all but {listed(others)})"
        kind = "is a one-sided scale"
        if np.isinf(extreme[["profile_lower", "profile_upper"]]).any().all():
            kind = "has its items at the two extremes"
        sentences.append(
            f"Trait {trait} {kind}: the answers bound the locations of {which} only "
            f"from inside ({_limits(extreme)}), so a dominance model may serve as well."
        )
    if single:
        noun = "locations" if len(single) > 1 else "location"
        sentences.append(f"The answers give only one limit for the {noun} of {_items(single)}.")
    return " ".join(sentences)


def _limits(items: pd.DataFrame) -> str:
    """Such as "above 2.31", or for several items "above limits of 1.92 to 3.40"."""
    parts = []
    for word, column in (("above", "profile_lower"), ("below", "profile_upper")):
        limits = items.loc[np.isfinite(items[column]), column]
        if len(limits) == 1:
            parts.append(f"{word} {limits.iloc[0]:z.2f}")
        elif len(limits) > 1:
            parts.append(f"{word} limits of {limits.min():z.2f} to {limits.max():z.2f}")
    return ", or ".join(parts)


def _items(names: list[str]) -> str:
    return f"items {listed(names)}" if len(names) > 1 else f"item {names[0]}"
