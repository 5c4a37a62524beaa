"""What a fit or a comparison shows, in sentences by topic."""

import numpy as np
import pandas as pd

from simstudy.irt.assessment.item_fit import MISFIT
from simstudy.irt.assessment.predictive import TAIL
from simstudy.irt.assessment.tables import item_fit_summary
from simstudy.irt.io.responses.cautions import REVERSED
from simstudy.questionnaires.comparison_tables import ComparisonTables
from simstudy.questionnaires.fit_tables import FitTables
from simstudy.questionnaires.messages import keywords_to_flags
from simstudy.questionnaires.reporting.convergence import convergence, diagnosis
from simstudy.questionnaires.reporting.groups import of_groups
from simstudy.questionnaires.reporting.locations import of_locations
from simstudy.text import listed

DECISIVE = np.log(100)  # Jeffreys's bound for a Bayes factor
SMALL_ELPD_DIFFERENCE = 4  # up to this, models predict alike, whatever the SE
FEW_PERSONS = 500  # below this, adjusting χ²/df to 3,000 persons magnifies chance


def of_fit(fit: FitTables) -> dict[str, str]:
    findings = (
        {"Convergence": convergence(fit)} | _cautions(fit) | of_groups(fit) | of_locations(fit)
    )
    each = [f"{row.reliability:.3f} for trait {row.trait}" for row in fit.reliability.itertuples()]
    findings["Reliability"] = f"{', '.join(each)}."
    criteria = fit.criteria.iloc[0]
    if "chi_square_p" in criteria:
        findings["Predictive check"] = _predictive_check(fit, criteria["chi_square_p"])
    if "extreme_odds_ratios" in criteria:
        findings["Odds ratios"] = (
            f"Of {len(fit.odds_ratios):,} pairs of items, {criteria['underpredicted_pairs']:,.0f} "
            f"are under-predicted and {criteria['overpredicted_pairs']:,.0f} over-predicted. "
            f"Chance alone flags up to {2 * TAIL:.0%}."
        )
    if len(fit.item_fit):
        findings["Item fit"] = _item_fit(fit.item_fit)
    return findings


def _cautions(fit: FitTables) -> dict[str, str]:
    return {topic: keywords_to_flags(text) for topic, text in fit.cautions.items()}


def _predictive_check(fit: FitTables, p: float) -> str:
    if not TAIL <= p <= 1 - TAIL:
        verdict = "a sign of misfit"
    elif REVERSED in fit.cautions:
        verdict = "but it cannot detect a reversed item, whose slope just shrinks to 0"
    else:
        verdict = "no sign of misfit"
    text = f"The Bayesian chi-square has p = {p:.3f}, {verdict}."
    by_item = fit.predictive
    if extreme := list(by_item.loc[~by_item["p"].between(TAIL, 1 - TAIL), "item"]):
        text += f" Items with extreme p: {listed(extreme)}."
    return text


def _item_fit(sets: pd.DataFrame) -> str:
    parts = [
        f"{row.mean:.2f} for {row.kind}s ({row.misfits:,} of {row.sets:,} over {MISFIT:g})"
        for row in item_fit_summary(sets, ["kind"]).itertuples()
    ]
    text = f"The mean adjusted χ²/df is {', '.join(parts)}."
    if sets["persons"].median() < FEW_PERSONS:
        text += " With so few persons the adjustment magnifies chance: see the plain ratios."
    return text


def of_comparison(comparison: ComparisonTables) -> dict[str, str]:
    table = comparison.table
    findings = _of_modes(table) if "bic" in table else _of_posteriors(comparison)
    for name, fit in comparison.fits.items():
        findings |= _cautions(fit)
        is_mixed = any(other.parameters.family.unfolding for other in comparison.fits.values())
        if (
            is_mixed
            and not fit.parameters.family.unfolding
            and (items := fit.record["coding"]["reverse"])
        ):
            findings[f"Reversed for {name}"] = f"{listed(items)}."
    for topic, text in of_locations(comparison.fits[comparison.best]).items():
        findings[f"{topic} ({comparison.best})"] = text
    if unconverged := list(table.loc[~table["converged"], "model"]):
        findings["NOT CONVERGED"] = f"{listed(unconverged)}. Do not rely on this comparison."
        for model in unconverged:
            findings[f"Convergence of {model}"] = diagnosis(comparison.fits[model])
    return findings


def _of_modes(table: pd.DataFrame) -> dict[str, str]:
    findings = {}
    for criterion in ("bic", "aic"):
        best, rival, *_ = (row for _, row in table.sort_values(criterion, kind="stable").iterrows())
        findings[criterion.upper()] = (
            f"It is lowest for {best['model']}, and {rival[criterion] - best[criterion]:.1f} "
            f"higher for {rival['model']}."
        )
    return findings


def _of_posteriors(comparison: ComparisonTables) -> dict[str, str]:
    table = comparison.table
    leaders, best, rival = _lead(table, "elpd_loo")
    gap = -rival["elpd_diff"]
    is_clear = gap > max(SMALL_ELPD_DIFFERENCE, 2 * rival["elpd_diff_se"])
    verdict = "a clear lead" if is_clear else "too little to tell them apart"
    findings = {
        "Bayes factor": _bayes_factor(table),
        "PSIS-LOO": f"New persons are predicted best by {leaders}, ahead of {rival['model']} by "
        f"{gap:.1f} (SE {rival['elpd_diff_se']:.1f}), which is {verdict}.",
        "Pseudo-Bayes factor": f"Its log is {-rival['log_pseudo_bayes_factor']:z.1f} for "
        f"{best['model']} against {rival['model']}.",
        "DIC": _dic(comparison, is_clear),
    }
    if high := int(table["pareto_k_high"].max()):
        findings["PSIS-LOO"] += f" Persons for whom it is unreliable (a large k): {high:,}."
    if gap == 0:
        findings = {"Models": f"{leaders} have one posterior, so no criterion can part them."}
    elif "extreme_odds_ratios" in table:
        counts = table.sort_values("extreme_odds_ratios", kind="stable").itertuples()
        each = ", ".join(f"{row.extreme_odds_ratios:,.0f} for {row.model}" for row in counts)
        findings["Odds ratios"] = f"Pairs of items with an extreme odds ratio: {each}."
    return findings


def _lead(table: pd.DataFrame, criterion: str) -> tuple[str, pd.Series, pd.Series]:
    """The names of the best models, which tie if they share a fit; their row; the next row."""
    ranked = table.sort_values(criterion, ascending=False, kind="stable")
    leaders = ranked.loc[ranked[criterion] == ranked[criterion].iloc[0], "model"]
    return " and ".join(leaders), ranked.iloc[0], ranked.iloc[min(len(leaders), len(table) - 1)]


def _bayes_factor(table: pd.DataFrame) -> str:
    leaders, best, rival = _lead(table, "log_marginal_likelihood")
    gap = best["log_marginal_likelihood"] - rival["log_marginal_likelihood"]
    mcse = np.hypot(best["log_marginal_likelihood_mcse"], rival["log_marginal_likelihood_mcse"])
    verdict = "decisive" if gap - 2 * mcse > DECISIVE else "not decisive"
    return (
        f"Its log is {gap:.1f} (Monte Carlo SE {mcse:.2f}) for {leaders} against {rival['model']}, "
        f"which is {verdict} under their priors. {_priors(best, rival)}"
    )


def _priors(first: pd.Series, second: pd.Series) -> str:
    """The priors in which two models differ."""
    sentences = []
    for model, other in ((first, second), (second, first)):
        shared = other["priors"].split("; ")
        if differing := [prior for prior in model["priors"].split("; ") if prior not in shared]:
            sentences.append(f"Only {model['model']} has {'; '.join(differing)}.")
    return " ".join([*sentences, "The report lists them all."])


def _dic(comparison: ComparisonTables, loo_is_clear: bool) -> str:
    table = comparison.table
    lowest = table.loc[table["dic"] == table["dic"].min(), "model"]
    text = f"It is lowest for {' and '.join(lowest)}."
    if negative := list(table.loc[table["p_d"] < 0, "model"]):
        return f"{text} But pD is negative for {listed(negative)}, so do not trust it."
    if not loo_is_clear or comparison.best in set(lowest):
        return text
    if any(fit.parameters.family.unfolding for fit in comparison.fits.values()):
        reason = (
            "where a person's posterior has two modes, its mean fits badly, and that makes pD and "
            "the DIC too small"
        )
    else:
        reason = "the DIC judges predictions for these same persons, not for new ones"
    return f"{text} Prefer PSIS-LOO: {reason}."
