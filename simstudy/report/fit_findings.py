"""What a fit or a comparison shows, in sentences and rounded tables for pages and terminals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simstudy.irt.assessment.item_fit import MISFIT
from simstudy.irt.assessment.tables import item_fit_summary
from simstudy.irt.responses.selection import listed
from simstudy.report.formats import BLANK

if TYPE_CHECKING:
    from simstudy.questionnaires import Comparison, Fit

CRITERIA = {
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
    "chi_square_p": "Bayesian chi-square p",
}
_FORMS = {
    **dict.fromkeys(CRITERIA, ".1f"),
    **dict.fromkeys(("ess_bulk", "ess_tail", "pareto_k_high"), ".0f"),
    **dict.fromkeys(("observed", "replicated", "chi_square"), ".1f"),
    **dict.fromkeys(("geweke_z", "ratio", "adjusted_ratio", "pareto_k_max"), ".2f"),
    "chi_square_p": ".3f",
    "length_increment": ".0%",
}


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
    findings, values = {"Convergence": _convergence(fit)}, fit.criteria.iloc[0]
    pairs = zip(fit.reliability["trait"], fit.reliability["reliability"], strict=True)
    findings["Reliability"] = (
        ", ".join(f"{value:.3f} for trait {trait}" for trait, value in pairs) + "."
    )
    if "chi_square_p" in values:
        p, items = values["chi_square_p"], fit.predictive
        extreme = list(items.loc[~items["p"].between(0.025, 0.975), "item"])
        verdict = "no sign of misfit" if 0.025 <= p <= 0.975 else "a sign of misfit"
        findings["Predictive check"] = f"The Bayesian chi-square has p = {p:.3f}, {verdict}." + (
            f" Items with extreme p: {listed(extreme)}." * bool(extreme)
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


def _convergence(fit: Fit) -> str:
    details = fit.record["details"]
    verdict = "Converged." if fit.converged else "NOT CONVERGED: do not rely on these results."
    if "rhat_max" not in details:
        return verdict + (
            " Some estimate has no clear peak: use proper priors, or the gibbs estimator."
            * (not fit.converged)
        )
    remedy = " Raise max_draws, and look at the traces."
    if not details.get("grid_holds", True):
        remedy = (
            f" The grid of {details['nodes']:.0f} nodes is too coarse for these items: raise "
            "nodes, or use the nuts estimator."
        )
    within = (fit.estimates["geweke_z"].abs() < 1.96).mean()
    ess = min(details["ess_bulk_min"], details["ess_tail_min"])
    return (
        f"{verdict} After {details['draws']:,} draws a chain, R-hat is at most "
        f"{details['rhat_max']:.3f} and ESS at least {ess:,.0f}; {within:.0%} of Geweke's z lie "
        "within ±1.96." + remedy * (not fit.converged)
    )


def of_comparison(comparison: Comparison) -> dict[str, str]:
    table = comparison.table
    best, rival = table.iloc[0], table.iloc[1]
    gap, se = -rival["elpd_diff"], rival["elpd_diff_se"]
    verdict = "a clear lead" if gap > max(4, 2 * se) else "too little to tell them apart"
    findings = {
        "PSIS-LOO": f"{best['model']} predicts new persons best. It is ahead of {rival['model']} "
        f"by {gap:.1f} (SE {se:.1f}), which is {verdict}.",
        "Pseudo-Bayes factor": f"Its log is {-rival['log_pseudo_bayes_factor']:.1f} for "
        f"{best['model']} against {rival['model']}.",
        "DIC": f"It is lowest for {table.loc[table['dic'].idxmin(), 'model']}.",
    }
    if negative := list(table.loc[table["p_d"] < 0, "model"]):
        findings["DIC"] += f" But pD is negative for {listed(negative)}, so do not trust it."
    elif table["dic"].idxmin() != 0 and gap > max(4, 2 * se):
        findings["DIC"] += (
            " Prefer PSIS-LOO: where a person's posterior has two modes, its mean fits badly, "
            "and that makes pD and the DIC too small."
        )
    if high := int(table["pareto_k_high"].max()):
        findings["PSIS-LOO"] += f" Persons for whom it is unreliable (a large k): {high:,}."
    if unconverged := list(table.loc[~table["converged"], "model"]):
        findings["NOT CONVERGED"] = f"{listed(unconverged)}. Do not rely on this comparison."
    return findings
