"""The tables of a fit or a comparison as rounded text, for pages and terminals."""

import numpy as np
import pandas as pd

from simstudy.report.formats import BLANK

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
    "parameters": "Free parameters",
    "aic": "AIC",
    "bic": "BIC",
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
FORMATS = {
    **dict.fromkeys(CRITERIA, ".1f"),
    **dict.fromkeys(("ess_bulk", "ess_tail", "pareto_k_high"), ".0f"),
    **dict.fromkeys(("observed", "replicated", "chi_square"), ".1f"),
    **dict.fromkeys(("geweke_z", "ratio", "adjusted_ratio", "pareto_k_max"), ".2f"),
    **dict.fromkeys(("underpredicted_pairs", "overpredicted_pairs"), ".0f"),
    "log_marginal_likelihood_mcse": ".2f",
    "parameters": ".0f",
    "chi_square_p": ".3f",
    "length_increment": ".0%",
}


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """A table as rounded text."""

    def text(name: str, column: pd.Series) -> list[str]:
        if column.dtype.kind != "f":
            return list(map(str, column))
        form = "z" + FORMATS.get(name, ".3f")
        return [BLANK if np.isnan(value) else format(value, form) for value in column]

    return pd.DataFrame({name: text(name, column) for name, column in table.items()})


def criteria_by_model(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each criterion and a column for each model."""
    names = [name for name in CRITERIA if name in table]
    cells = rounded(table[names]).T.set_axis(list(table["model"]), axis=1)
    return cells.rename(index=CRITERIA).reset_index(names="Criterion", allow_duplicates=True)
