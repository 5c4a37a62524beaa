"""Criteria for comparing models, and predictive checks, from one pass over the posterior draws.

*Marginal* criteria (WAIC, PSIS-LOO, the marginal likelihood) integrate the traits out.
*Conditional* ones (DIC, CPO, Aitkin's posterior mean of the likelihood) treat the traits as
parameters, as Wang and Wu and Sheng do. Estimators keep no draws of the traits, so the pass draws
them afresh, given each draw of everything else.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp

from simstudy.irt.assessment.bridge import Bridged, effective
from simstudy.irt.assessment.integration import fits_grid
from simstudy.irt.assessment.lattice import Lattice, pieces
from simstudy.irt.assessment.likelihood import PERSONS, REACH, Likelihood, log_likelihood
from simstudy.irt.assessment.predictive import TAIL, Conditional
from simstudy.irt.data import MISSING
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.parameters import Parameters
from simstudy.mcmc.diagnostics import effective_size

DRAWS, DRAWS_WHEN_SMALL, DRAWS_WHEN_LARGE = 1000, 4000, 400
SMALL = 1000  # answers
LARGE = (5000, 200)  # persons or items
TIES = 20
RECHECKED = 12  # draws


@dataclass(frozen=True)
class Criteria:
    """What the pass leaves: values by person, by draw and by pair of items."""

    by_person: dict[str, NDArray]  # elpd_loo, p_loo, pareto_k, elpd_waic, p_waic, log_cpo, noise
    deviance: NDArray  # (chains, draws), conditional on the traits
    deviance_at_mean: float
    chi_square: NDArray  # (2, draws, items): of the observed and the replicated answers
    by_pair: dict[str, NDArray]  # empty for a test with too many items
    evidence: Bridged | None  # the log marginal likelihood, if it was asked for

    @property
    def pareto_limit(self) -> float:
        """The k beyond which PSIS is unreliable with this many draws (Vehtari et al., 2024)."""
        return min(0.7, 1 - 1 / np.log10(self.deviance.size))

    @property
    def item_p(self) -> NDArray:
        """By item, the share of replicates whose chi-square is at least the observed one."""
        return (self.chi_square[1] >= self.chi_square[0]).mean(0)

    def summary(self) -> dict[str, float]:
        own, mean = self.by_person, self.deviance.mean()
        observed, replicated = self.chi_square.sum(-1)
        mcse = self.deviance.std() / np.sqrt(effective(self.deviance))
        by_chain = logsumexp(-self.deviance / 2, 1) - np.log(self.deviance.shape[1])
        values = {
            "elpd_loo": own["elpd_loo"].sum(),
            "elpd_loo_se": standard_error(own["elpd_loo"]),
            "p_loo": own["p_loo"].sum(),
            "pareto_k_max": own["pareto_k"].max(),
            "pareto_k_high": (own["pareto_k"] > self.pareto_limit).sum(),
            "elpd_waic": own["elpd_waic"].sum(),
            "p_waic": own["p_waic"].sum(),
            "waic": -2 * own["elpd_waic"].sum(),
            "integration_error": np.sqrt((own["noise"] ** 2).sum()),
            "dic": 2 * mean - self.deviance_at_mean,
            "dic_mcse": 2 * mcse,
            "p_d": mean - self.deviance_at_mean,
            "mean_deviance": mean,
            "deviance_at_mean": self.deviance_at_mean,
            "log_cpo": own["log_cpo"].sum(),
            "log_mean_likelihood": logsumexp(by_chain) - np.log(len(by_chain)),
            # The best draw decides it, so four chains are hardly steadier than one.
            "log_mean_likelihood_mcse": by_chain.std(ddof=1),
            "chi_square_p": (replicated >= observed).mean(),
        }
        if self.evidence:
            values["log_marginal_likelihood"], values["log_marginal_likelihood_mcse"] = (
                self.evidence
            )
        if self.by_pair:
            under, over = (self.by_pair["p"] < TAIL).sum(), (self.by_pair["p"] > 1 - TAIL).sum()
            values["extreme_odds_ratios"] = under + over
            values |= {"underpredicted_pairs": under, "overpredicted_pairs": over}
        return {name: float(value) for name, value in values.items()}


def standard_error(by_person: NDArray) -> float:
    """Of a sum over persons."""
    return float(np.sqrt(len(by_person)) * by_person.std(ddof=1))


def calibration_of(fit: Fitted) -> Parameters:
    return Parameters(fit.model.family, fit.model.structure, fit.items, fit.covariance)


def assess(
    fit: Fitted, answers: NDArray, rng: np.random.Generator, bridged: bool = False
) -> Criteria:
    """``answers`` is (persons, items), in the order of the fit's scores.

    The marginal likelihood takes about as long as all the rest, so ``bridged`` asks for it.
    """
    assert fit.draws is not None
    answered = (answers != MISSING).any(1)
    answers, calibration = answers[answered], calibration_of(fit)
    chains, length = fit.draws.items.shape[:2]
    usual = DRAWS_WHEN_SMALL if answers.size <= SMALL else DRAWS
    wanted = (DRAWS_WHEN_LARGE if np.greater(answers.shape, LARGE).any() else usual) // chains
    kept = np.linspace(0, length - 1, min(length, wanted)).astype(int)
    items, covariance = (
        np.concatenate(a[:, kept]) for a in (fit.draws.items, fit.draws.covariance)
    )
    lattice, evidence = Lattice.covering(calibration, REACH), None
    if bridged:
        from simstudy.irt.assessment.evidence import Evidence  # which loads JAX

        evidence = Evidence(fit.model, fit.draws, kept, wanted // 2, rng.spawn(1)[0])

    conditional, parts, at_draws, at_proposed = Conditional(answers, len(items)), [], [], []
    for persons in pieces(len(answers), PERSONS):
        own, likelihood = answers[persons].T.copy(), Likelihood(lattice, answers[persons], rng)
        marginal, noise = np.empty((2, len(items), own.shape[1]))
        inverse = np.zeros(own.shape)  # sums of 1/P
        for some, tables, result in likelihood.at(items, covariance, rng):
            marginal[some], noise[some] = result.log_likelihood, result.noise
            for k, draw in enumerate(some):
                logs = _at_nodes(lattice, [table[k] for table in tables], result.nodes[:, k])  # type: ignore[index]
                inverse += np.exp(-conditional.add(draw, own, logs, rng))
        by_person = _marginal_criteria(marginal.T.reshape(-1, chains, len(kept)))
        log_cpo = np.log(len(items) / inverse).sum(0)
        parts.append(by_person | {"log_cpo": log_cpo, "noise": noise.mean(0)})
        at_draws.append(marginal.sum(1))
        if evidence:
            at_proposed.append(likelihood.totals(*evidence.proposed)[0])

    totals = np.sum(at_draws, 0)
    found = evidence.estimate(totals, np.sum(at_proposed, 0)) if evidence else None
    if found and not fits_grid(lattice):
        some = np.linspace(0, len(items) - 1, RECHECKED).astype(int)
        checked = [replace(calibration, items=items[d], covariance=covariance[d]) for d in some]
        found = _rechecked(found, totals[some], [log_likelihood(c, answers, rng) for c in checked])
    return Criteria(
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
        conditional.deviance.reshape(chains, -1),
        _deviance(calibration, answers, fit.scores[answered]),
        conditional.chi_square,
        conditional.odds_ratios(answers),
        found,
    )


def _at_nodes(lattice: Lattice, tables: list[NDArray], nodes: NDArray) -> NDArray:
    """One draw's log probabilities where the persons stand: (categories, items, persons)."""
    calibration = lattice.calibration
    logs = np.empty((lattice.categories, calibration.items.shape[1], nodes.shape[1]), np.float32)
    for own, table, visited in zip(calibration.members, tables, nodes, strict=True):
        logs[:, own] = table.take(visited, 1).reshape(len(logs), len(own), -1)
    return logs


def _rechecked(found: Bridged, rough: NDArray, fresh: list[tuple[float, float]]) -> Bridged:
    """Allow for importance points, whose error is largely the same in every draw.

    ``fresh`` has the log-likelihood of a few draws, with its variance, each from points made for
    it alone. Their mean difference from the ``rough`` values corrects the estimate. What varies
    between draws can bias the bridge by up to half its variance, and half of that counts as error.
    """
    values, variances = np.transpose(fresh)
    variance = (values - rough).var(ddof=1)
    varying = max(variance - variances.mean(), 0)
    error = np.sqrt(found.mcse**2 + variance / len(rough) + (varying / 4) ** 2)
    return Bridged(found.value + (values - rough).mean(), error)


def _marginal_criteria(logs: NDArray) -> dict[str, NDArray]:
    """From marginal log-likelihoods, (persons, chains, draws)."""
    from arviz_stats.base import array_stats  # slow to import

    flat = logs.reshape(len(logs), -1)
    likelihoods = np.exp(logs - flat.max(1)[:, None, None])
    efficiency = min(1.0, np.median(effective_size(likelihoods[:200])) / flat.shape[1])
    # A chain that stood still leaves a tail of ties, to which no Pareto distribution can be fitted.
    smooth = np.partition(flat, TIES, 1)[:, TIES] > flat.min(1)
    weights, pareto_k = log_softmax(-flat, 1), np.full(len(flat), np.inf)
    if smooth.any():
        with np.errstate(all="ignore"):
            weights[smooth], pareto_k[smooth] = array_stats.psislw(flat[smooth], r_eff=efficiency)
    fitted = logsumexp(flat, 1) - np.log(flat.shape[1])
    loo, penalty = logsumexp(flat + weights, 1), flat.var(1, ddof=1)
    return {
        "elpd_loo": loo,
        "p_loo": fitted - loo,
        "pareto_k": np.where(np.isnan(pareto_k), np.inf, pareto_k),
        "elpd_waic": fitted - penalty,
        "p_waic": penalty,
    }


def _deviance(calibration: Parameters, answers: NDArray, theta: NDArray) -> float:
    total = 0.0
    for some in pieces(len(answers), 100_000 // answers.shape[1]):
        own = theta[some].T
        logs = calibration.log_probabilities(own[calibration.structure.home], general=own[-1])
        total += logs[np.arange(len(logs))[:, None, None] == answers[some].T].sum()
    return -2 * total
