"""Several models of the same answers, side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.irt.assessment.criteria import standard_error
from simstudy.irt.assessment.scoring import length_increment
from simstudy.irt.structure import GENERAL
from simstudy.questionnaires.fit_tables import FitTables

# Each kind of log Bayes factor, and the criterion of which it is a difference.
FACTORS = {
    "log_bayes_factor": "log_marginal_likelihood",
    "log_posterior_bayes_factor": "log_mean_likelihood",
    "log_pseudo_bayes_factor": "log_cpo",
}


@dataclass(frozen=True)
class ComparisonTables:
    fits: Mapping[str, FitTables]

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each model's criteria, the best by PSIS-LOO first.

        ``elpd_diff`` and the log Bayes factors are against that model, so are 0 for it. Fits
        without draws go by BIC.
        """
        if "bic" in (table := self._stacked("criteria")):
            table = table.sort_values("bic", kind="stable", ignore_index=True)
            table.insert(1, "converged", [self.fits[model].converged for model in table["model"]])
            return table.assign(
                priors=[self.fits[model].record["priors"] for model in table["model"]]
            )
        table = table.sort_values("elpd_loo", ascending=False, kind="stable")
        ranked = [self.fits[model] for model in table["model"]]
        terms = [fit.pointwise["elpd_loo"].to_numpy() for fit in ranked]
        table.insert(1, "converged", [fit.converged for fit in ranked])
        table.insert(4, "elpd_diff", table["elpd_loo"] - table["elpd_loo"].iloc[0])
        table.insert(5, "elpd_diff_se", [standard_error(term - terms[0]) for term in terms])
        for factor, criterion in FACTORS.items():
            difference = table[criterion] - table[criterion].iloc[0]
            table.insert(table.columns.get_loc(criterion), factor, difference)
            if (error := table.get(f"{criterion}_mcse")) is not None:
                # Models that share a fit differ by exactly 0.
                both = np.hypot(error, error.iloc[0]).where(difference != 0, 0)
                table.insert(table.columns.get_loc(criterion), f"{factor}_mcse", both)
        table["priors"] = [fit.record["priors"] for fit in ranked]
        return table.reset_index(drop=True)

    @property
    def best(self) -> str:
        return str(self.table["model"].iloc[0])

    @property
    def baseline(self) -> str:
        """The first model that takes each trait by itself, or else the last one."""
        apart = (name for name, fit in self.fits.items() if not fit.record["correlated"])
        return next(apart, list(self.fits)[-1])

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """``length_increment``: the share by which the baseline's test must grow to match this.

        It is blank unless both models score the same traits, and nothing more general.
        """
        table = self._stacked("reliability")
        baseline = self.fits[self.baseline]
        lower = baseline.reliability.set_index("trait")["reliability"]
        alike = [
            name
            for name, fit in self.fits.items()
            if fit is not baseline and fit.parameters.abilities == baseline.parameters.abilities
            if GENERAL not in fit.parameters.abilities
        ]
        increment = length_increment(table["reliability"], table["trait"].map(lower))
        return table.assign(
            length_increment=np.where(table["model"].isin(alike), increment, np.nan)
        )

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """Each model's, with every trait turned the way that the first model has it.

        A trait whose items fall evenly on both sides may point either way in separate fits.
        """
        first = next(iter(self.fits.values()))
        tables = []
        for model, fit in self.fits.items():
            table = fit.correlations.copy()
            signs = _agreement(fit, first)
            turn = table["trait_1"].map(signs) * table["trait_2"].map(signs)
            table[["direct", "of_scores"]] = table[["direct", "of_scores"]].mul(turn, axis=0)
            table.insert(0, "model", model)
            tables.append(table)
        return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)

    def _stacked(self, name: str) -> pd.DataFrame:
        tables = {model: getattr(fit, name) for model, fit in self.fits.items()}
        return pd.concat(tables, names=["model"]).reset_index(0).reset_index(drop=True)


def _agreement(fit: FitTables, other: FitTables) -> dict[str, int]:
    """By trait, −1 where two fits' scores run in opposite directions."""
    signs = dict.fromkeys(fit.parameters.structure.traits, 1)
    if not (fit.parameters.family.unfolding or other.parameters.family.unfolding):
        return signs
    for trait in signs:
        if (column := f"eap_{trait}") in fit.scores and column in other.scores:
            signs[trait] = -1 if np.dot(fit.scores[column], other.scores[column]) < 0 else 1
    return signs
