"""What a fit shows of its groups and covariates, in sentences by topic."""

from simstudy.irt.background import EFFECT
from simstudy.questionnaires.fit_tables import FitTables
from simstudy.text import listed

MOST_QUOTED = 12
MANY_DIFFER = 0.4  # a share of the items


def of_groups(fit: FitTables) -> dict[str, str]:
    structure, findings = fit.parameters.structure, {}
    if structure.groups:
        findings["Impact"] = _impact(fit, structure.groups[0])
        findings["DIF"] = _dif(fit)
    if structure.covariates:
        effects = fit.estimates[fit.estimates["group"] == EFFECT]
        each = [
            f"{row.parameter} {row.estimate:z.3g} ({row.lower:z.3g} to {row.upper:z.3g})"
            for row in effects.itertuples()
        ]
        findings["Covariates"] = f"For one unit of each: {_joined(each)}."
    return findings


def _joined(phrases: list[str]) -> str:
    more = len(phrases) - MOST_QUOTED
    return "; ".join(phrases[:MOST_QUOTED]) + (f"; and {more:,} more" if more > 0 else "")


def _impact(fit: FitTables, first: str) -> str:
    each = [
        f"group {row.group} has mean {row.mean:z.2f} ({row.mean_lower:z.2f} to "
        f"{row.mean_upper:z.2f}) and SD {row.sd:.2f} on trait {row.trait}"
        for row in fit.impact.itertuples()
    ]
    sd = listed([f"{value:.3g}" for value in dict.fromkeys(fit.parameters.sd.round(3))])
    given = " Both are given the covariates." if fit.parameters.structure.covariates else ""
    return f"Against group {first}, with mean 0 and SD {sd}: {_joined(each)}.{given}"


def _dif(fit: FitTables) -> str:
    table = fit.dif
    if table.empty:
        return "Every item is taken to work alike in all groups. To test that, give --dif all."
    studied, is_all = table["item"].nunique(), fit.record["options"]["dif"] == "all"
    basis = "Most items are taken to differ little." if is_all else "The others are anchors."
    found = table[table["differs"]].sort_values("effect_size", ascending=False)
    if found.empty:
        return f"None of the {studied:,} items studied clearly differs. {basis}"
    each = [
        f"{row.item} in group {row.group} ({row.effect_size:.2f})" for row in found.itertuples()
    ]
    text = (
        f"Of the {studied:,} items studied, these clearly differ, with their effect sizes: "
        f"{_joined(each)}. {basis}"
    )
    if is_all and found["item"].nunique() > MANY_DIFFER * studied:
        text += " So many differ that this is in doubt: list the items to study, leaving anchors."
    return text
