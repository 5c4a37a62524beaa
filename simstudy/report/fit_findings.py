"""What a fit or a comparison shows, in sentences and rounded tables for pages and terminals."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.irt.assessment.item_fit import MISFIT
from simstudy.irt.assessment.tables import item_fit_summary
from simstudy.irt.io.responses.cautions import REVERSED
from simstudy.irt.io.responses.selection import listed
from simstudy.report.fit_convergence import convergence, diagnosis
from simstudy.report.fit_locations import of_locations
from simstudy.report.formats import BLANK

if TYPE_CHECKING:
    from simstudy.questionnaires import Comparison, Fit

CRITERIA = {
    "log_marginal_likelihood": "Log marginal likelihood",
    "log_marginal_likelihood_mcse": "its Monte Carlo SE",
    "log_bayes_factor": "Log Bayes factor",
    "elpd_loo": "PSIS-LOO elpd",
    "elpd_loo_se": "its SE",
    "elpd_diff": "Difference from the best",
    "elpd_diff_se": "SE of the difference",
    "p_loo": "Effective parameters (LOO)",
    "pareto_k_max": "Largest Pareto k",
    "pareto_k_high": "Persons with too large a k",
    "elpd_waic": "WAIC elpd",
    "p_waic": "Effective parameters (WAIC)",
    "log_likelihood": "Log-likelihood at the estimates",
    "integration_error": "Sampling error of the integrals",
    "dic": "DIC (conditional)",
    "dic_mcse": "its Monte Carlo SE",
    "p_d": "pD (conditional)",
    "mean_deviance": "Mean deviance (conditional)",
    "deviance_at_mean": "Deviance at the means (conditional)",
    "log_cpo": "Log CPO (conditional)",
    "log_pseudo_bayes_factor": "Log pseudo-Bayes factor (conditional)",
    "log_mean_likelihood": "Log mean likelihood (conditional)",
    "log_mean_likelihood_mcse": "its Monte Carlo SE",
    "log_posterior_bayes_factor": "Log posterior Bayes factor (conditional)",
    "chi_square_p": "Bayesian chi-square p",
    "underpredicted_pairs": "Under-predicted odds ratios",
    "overpredicted_pairs": "Over-predicted odds ratios",
}
DECISIVE = np.log(100)  # Jeffreys's bound for a Bayes factor
_FORMS = {
    **dict.fromkeys(CRITERIA, ".1f"),
    **dict.fromkeys(("ess_bulk", "ess_tail", "pareto_k_high"), ".0f"),
    **dict.fromkeys(("observed", "replicated", "chi_square"), ".1f"),
    **dict.fromkeys(("geweke_z", "ratio", "adjusted_ratio", "pareto_k_max"), ".2f"),
    **dict.fromkeys(("underpredicted_pairs", "overpredicted_pairs"), ".0f"),
    "log_marginal_likelihood_mcse": ".2f",
    "chi_square_p": ".3f",
    "length_increment": ".0%",
}


def as_flags(text: str) -> str:
    """Messages name Python's keywords as `codes=` or `reverse="q3"`. Here those become flags."""
    spelling = {"traits": "trait", "header": "header or --no-header"}

    def flag(found: re.Match[str]) -> str:
        name = f"--{spelling.get(found[1], found[1])}"
        return name if found[2] is None else f"{name} {shlex.quote(found[2])}"

    return re.sub(r'`([a-z]+)=(?:"([^`]*)")?`', flag, text)


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """A table as rounded text."""

    def text(name: str, column: pd.Series) -> list[str]:
        if column.dtype.kind != "f":
            return list(map(str, column))
        return [BLANK if np.isnan(x) else format(x, "z" + _FORMS.get(name, ".3f")) for x in column]

    return pd.DataFrame({name: text(name, column) for name, column in table.items()})


def criteria(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each criterion and a column for each model."""
    names = [name for name in CRITERIA if name in table]
    cells = shown(table[names]).T.set_axis(list(table["model"]), axis=1)
    return cells.rename(index=CRITERIA).reset_index(names="Criterion", allow_duplicates=True)


def of_fit(fit: Fit) -> dict[str, str]:
    findings, values = {"Convergence": convergence(fit)}, fit.criteria.iloc[0]
    findings |= _cautions(fit) | of_locations(fit)
    pairs = zip(fit.reliability["trait"], fit.reliability["reliability"], strict=True)
    findings["Reliability"] = (
        ", ".join(f"{value:.3f} for trait {trait}" for trait, value in pairs) + "."
    )
    if "chi_square_p" in values:
        p, items = values["chi_square_p"], fit.predictive
        extreme = list(items.loc[~items["p"].between(0.025, 0.975), "item"])
        verdict = "no sign of misfit" if 0.025 <= p <= 0.975 else "a sign of misfit"
        if REVERSED in findings and 0.025 <= p <= 0.975:
            verdict = "but it cannot detect a reversed item, whose slope just shrinks to 0"
        findings["Predictive check"] = f"The Bayesian chi-square has p = {p:.3f}, {verdict}." + (
            f" Items with extreme p: {listed(extreme)}." * bool(extreme)
        )
    if "extreme_odds_ratios" in values:
        findings["Odds ratios"] = (
            f"Of {len(fit.odds_ratios):,} pairs of items, {values['underpredicted_pairs']:,.0f} "
            f"are under-predicted and {values['overpredicted_pairs']:,.0f} over-predicted. Chance "
            "alone flags up to 5%."
        )
    if len(fit.item_fit):
        parts = [
            f"{row.mean:.2f} for {row.kind}s ({row.misfits:,} of {row.sets:,} over {MISFIT:g})"
            for row in item_fit_summary(fit.item_fit, ["kind"]).itertuples()
        ]
        few = fit.item_fit["persons"].median() < 500
        findings["Item fit"] = f"The mean adjusted χ²/df is {', '.join(parts)}." + (
            " With so few persons the adjustment magnifies chance: see the plain ratios."
            * bool(few)
        )
    return findings


def _cautions(fit: Fit) -> dict[str, str]:
    return {topic: as_flags(text) for topic, text in fit.cautions.items()}


def of_comparison(comparison: Comparison) -> dict[str, str]:
    table = comparison.table
    leaders, best, rival = _lead(table, "elpd_loo")
    gap, se = -rival["elpd_diff"], rival["elpd_diff_se"]
    verdict = "a clear lead" if gap > max(4, 2 * se) else "too little to tell them apart"
    findings = {
        "Bayes factor": _bayes_factor(table),
        "PSIS-LOO": f"New persons are predicted best by {leaders}, ahead of {rival['model']} by "
        f"{gap:.1f} (SE {se:.1f}), which is {verdict}.",
        "Pseudo-Bayes factor": f"Its log is {-rival['log_pseudo_bayes_factor']:z.1f} for "
        f"{best['model']} against {rival['model']}.",
        "DIC": _dic(comparison, clear=gap > max(4, 2 * se)),
    }
    if high := int(table["pareto_k_high"].max()):
        findings["PSIS-LOO"] += f" Persons for whom it is unreliable (a large k): {high:,}."
    if gap == 0:
        findings = {"Models": f"{leaders} have one posterior, so no criterion can part them."}
    elif "extreme_odds_ratios" in table:
        counts = table.sort_values("extreme_odds_ratios", kind="stable").itertuples()
        each = ", ".join(f"{row.extreme_odds_ratios:,.0f} for {row.model}" for row in counts)
        findings["Odds ratios"] = f"Pairs of items with an extreme one: {each}."
    for fit in comparison.fits.values():
        findings |= _cautions(fit)
    for topic, text in of_locations(comparison.fits[comparison.best]).items():
        findings[f"{topic} ({comparison.best})"] = text
    if unconverged := list(table.loc[~table["converged"], "model"]):
        findings["NOT CONVERGED"] = f"{listed(unconverged)}. Do not rely on this comparison."
        for model in unconverged:
            findings[f"Convergence of {model}"] = diagnosis(comparison.fits[model])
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
        f"which is {verdict} under these priors. "
        + " ".join(f"{row['model']}: {row['priors']}." for row in (best, rival))
    )


def _dic(comparison: Comparison, clear: bool) -> str:
    table = comparison.table
    text = f"It is lowest for {_lead(table.assign(dic=-table['dic']), 'dic')[0]}."
    if negative := list(table.loc[table["p_d"] < 0, "model"]):
        return f"{text} But pD is negative for {listed(negative)}, so do not trust it."
    if not clear or table["dic"].idxmin() == 0:
        return text
    unfolding = any(fit.calibration.family.unfolding for fit in comparison.fits.values())
    return f"{text} Prefer PSIS-LOO: " + (
        "where a person's posterior has two modes, its mean fits badly, and that makes pD and the "
        "DIC too small."
        if unfolding
        else "the DIC judges predictions for these same persons, not for new ones."
    )
