"""Criteria for comparing models, and predictive checks, from one pass over the posterior draws.

*Marginal* criteria (WAIC, PSIS-LOO, the marginal likelihood) integrate the traits out.
*Conditional* ones (DIC, CPO, Aitkin's posterior mean of the likelihood) treat the traits as
parameters, as Wang and Wu and Sheng do. Estimators keep no draws of the traits, so the pass draws
them afresh, given each draw of everything else.
"""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp
lazy from arviz_stats.base import array_stats

from simstudy.irt.assessment.bridge import Bridged, effective
from simstudy.irt.assessment.predictive import TAIL, PredictiveSums
from simstudy.irt.background import Background
from simstudy.irt.data import MISSING
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import pieces
from simstudy.irt.quadrature.choice import FOR_DRAWS, quadrature_for
from simstudy.irt.quadrature.cohorts import cohorts
from simstudy.irt.quadrature.interface import Quadrature
from simstudy.irt.quadrature.likelihood import PERSONS, log_likelihood, log_likelihood_by_draw
from simstudy.mcmc.diagnostics import effective_size
lazy from simstudy.irt.assessment.evidence import Evidence

DRAWS = 1000
DRAWS_WHEN_SMALL = 4000
SMALL_ANSWERS = 1000
DRAWS_WHEN_LARGE = 400
LARGE_PERSONS = 5000
LARGE_ITEMS = 200
MAX_TIES = 20  # among a person's largest importance ratios; with more, no Pareto tail is fitted
EFFICIENCY_PERSONS = 200  # this many show the draws' relative efficiency
RECHECKED_DRAWS = 12
ANSWERS_AT_A_TIME = 100_000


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
        observed, replicated = self.chi_square
        return (replicated >= observed).mean(0)

    def summary(self) -> dict[str, float]:
        terms = self.by_person
        mean_deviance = self.deviance.mean()
        deviance_mcse = self.deviance.std() / np.sqrt(effective(self.deviance))
        observed, replicated = self.chi_square.sum(-1)
        by_chain = logsumexp(-self.deviance / 2, 1) - np.log(self.deviance.shape[1])
        values = {
            "elpd_loo": terms["elpd_loo"].sum(),
            "elpd_loo_se": standard_error(terms["elpd_loo"]),
            "p_loo": terms["p_loo"].sum(),
            "pareto_k_max": terms["pareto_k"].max(),
            "pareto_k_high": (terms["pareto_k"] > self.pareto_limit).sum(),
            "elpd_waic": terms["elpd_waic"].sum(),
            "p_waic": terms["p_waic"].sum(),
            "waic": -2 * terms["elpd_waic"].sum(),
            "integration_error": np.linalg.norm(terms["noise"]),
            "dic": 2 * mean_deviance - self.deviance_at_mean,
            "dic_mcse": 2 * deviance_mcse,
            "p_d": mean_deviance - self.deviance_at_mean,
            "mean_deviance": mean_deviance,
            "deviance_at_mean": self.deviance_at_mean,
            "log_cpo": terms["log_cpo"].sum(),
            "log_mean_likelihood": logsumexp(by_chain) - np.log(len(by_chain)),
            # The best draw decides it, so four chains are hardly steadier than one.
            "log_mean_likelihood_mcse": by_chain.std(ddof=1),
            "chi_square_p": (replicated >= observed).mean(),
        }
        if self.evidence:
            values["log_marginal_likelihood"] = self.evidence.value
            values["log_marginal_likelihood_mcse"] = self.evidence.mcse
        if self.by_pair:
            under = (self.by_pair["p"] < TAIL).sum()
            over = (self.by_pair["p"] > 1 - TAIL).sum()
            values["extreme_odds_ratios"] = under + over
            values["underpredicted_pairs"] = under
            values["overpredicted_pairs"] = over
        return {name: float(value) for name, value in values.items()}


def standard_error(by_person: NDArray) -> float:
    """Of a sum over persons."""
    return float(np.sqrt(len(by_person)) * by_person.std(ddof=1))


def assess(
    fit: Fitted,
    answers: NDArray,
    rng: np.random.Generator,
    bridged: bool = False,
    background: Background | None = None,
) -> Criteria:
    """All criteria and predictive checks of a sampler's fit.

    Parameters
    ----------
    fit : with posterior draws.
    answers : (persons, items), in the order of the fit's scores.
    rng : draws the traits, the replicated answers and any importance points.
    bridged : adds the marginal likelihood, which takes about as long as all the rest.
    background : the persons' groups and covariates, if the fit has any.
    """
    assert fit.draws is not None
    parameters = fit.parameters
    answered = (answers != MISSING).any(1)
    answers, background = answers[answered], background and background.of(answered)
    chains, length = fit.draws.items.shape[:2]
    per_chain = _draws_wanted(*answers.shape) // chains
    kept = np.linspace(0, length - 1, min(length, per_chain)).astype(int)
    draws = fit.draws.map(lambda values: np.concatenate(values[:, kept]))
    evidence = None
    if bridged:
        evidence = Evidence(fit.model, fit.draws, kept, per_chain // 2, rng.spawn(1)[0])

    sums = PredictiveSums(answers, len(draws.items))
    parts, at_draws, at_proposed, order = [], [], [], []
    deviance_at_mean = 0.0
    for cohort in cohorts(len(answers), background, PERSONS):
        own, theirs = cohort.centred(parameters), answers[cohort.persons]
        quadrature = quadrature_for(own, theirs, FOR_DRAWS, rng, cohort.covariates)
        marginal, terms = _visit_draws(quadrature, theirs, cohort.centred(draws), sums, rng)
        parts.append(_marginal_criteria(marginal.T.reshape(-1, chains, len(kept))) | terms)
        at_draws.append(marginal.sum(1))
        if evidence:
            at_proposed.append(
                log_likelihood_by_draw(quadrature, cohort.centred(evidence.proposed))
            )
        scores = fit.scores[answered][cohort.persons] - cohort.origin(parameters)
        deviance_at_mean += _deviance(own, theirs, scores)
        order.append(cohort.persons)
    back = np.concatenate(order).argsort()
    by_person = {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}

    totals = np.sum(at_draws, 0)
    estimate = evidence.estimate(totals, np.sum(at_proposed, 0)) if evidence else None
    if estimate and by_person["noise"].any():
        checked = np.linspace(0, len(totals) - 1, RECHECKED_DRAWS).astype(int)
        fresh = [
            log_likelihood(draws.map(itemgetter(d)), answers, rng, background) for d in checked
        ]
        estimate = _corrected_for_sampling(estimate, totals[checked], fresh)
    return Criteria(
        by_person=by_person,
        deviance=sums.deviance.reshape(chains, -1),
        deviance_at_mean=deviance_at_mean,
        chi_square=sums.chi_square,
        by_pair=sums.odds_ratios(answers),
        evidence=estimate,
    )


def _draws_wanted(persons: int, items: int) -> int:
    if persons > LARGE_PERSONS or items > LARGE_ITEMS:
        return DRAWS_WHEN_LARGE
    return DRAWS_WHEN_SMALL if persons * items <= SMALL_ANSWERS else DRAWS


def _visit_draws(
    quadrature: Quadrature,
    answers: NDArray,
    draws: Parameters,
    sums: PredictiveSums,
    rng: np.random.Generator,
) -> tuple[NDArray, dict[str, NDArray]]:
    """Add some persons to ``sums``.

    Returns their marginal log-likelihoods, (draws, persons), and their log CPO and mean noise.
    """
    by_item = answers.T.copy()
    marginal = np.empty((len(draws.items), len(answers)))
    noise = np.empty_like(marginal)
    inverse_sum: NDArray = np.zeros(by_item.shape)  # of 1/P(answer)
    for draw, marginal_at_draw, noise_at_draw, logs in quadrature.integrate(draws, rng):
        assert logs is not None
        marginal[draw] = marginal_at_draw
        noise[draw] = noise_at_draw
        inverse_sum += np.exp(-sums.add(draw, by_item, logs, rng))
    return marginal, {
        "log_cpo": np.log(len(draws.items) / inverse_sum).sum(0),
        "noise": noise.mean(0),
    }


def _corrected_for_sampling(
    estimate: Bridged, used: NDArray, fresh: list[tuple[float, float]]
) -> Bridged:
    """Allow for importance points, whose error is largely the same in every draw.

    ``fresh`` has the log-likelihood of a few draws, with its variance, each from points made for
    it alone. Their mean difference from the ``used`` values corrects the estimate. What varies
    between draws can bias the bridge by up to half its variance, and half of that counts as error.
    """
    values, variances = np.transpose(fresh)
    differences = values - used
    between_draws = max(differences.var(ddof=1) - variances.mean(), 0)
    variance = estimate.mcse**2 + differences.var(ddof=1) / len(used) + (between_draws / 4) ** 2
    return Bridged(estimate.value + differences.mean(), np.sqrt(variance))


def _marginal_criteria(log_likelihoods: NDArray) -> dict[str, NDArray]:
    """PSIS-LOO and WAIC by person, from (persons, chains, draws)."""
    logs = log_likelihoods.reshape(len(log_likelihoods), -1)
    sample = log_likelihoods[:EFFICIENCY_PERSONS]
    likelihoods = np.exp(sample - sample.max((1, 2), keepdims=True))
    efficiency = min(1.0, np.median(effective_size(likelihoods)) / logs.shape[1])
    log_weights = log_softmax(-logs, 1)
    pareto_k = np.full(len(logs), np.inf)
    # A chain that stood still leaves a tail of ties, to which no Pareto distribution can be fitted.
    untied = np.partition(logs, MAX_TIES, 1)[:, MAX_TIES] > logs.min(1)
    if untied.any():
        with np.errstate(all="ignore"):
            smoothed = array_stats.psislw(logs[untied], r_eff=efficiency)
        log_weights[untied], pareto_k[untied] = smoothed
    lppd = logsumexp(logs, 1) - np.log(logs.shape[1])
    elpd_loo = logsumexp(logs + log_weights, 1)
    p_waic = logs.var(1, ddof=1)
    return {
        "elpd_loo": elpd_loo,
        "p_loo": lppd - elpd_loo,
        "pareto_k": np.where(np.isnan(pareto_k), np.inf, pareto_k),
        "elpd_waic": lppd - p_waic,
        "p_waic": p_waic,
    }


def _deviance(parameters: Parameters, answers: NDArray, theta: NDArray) -> float:
    """Given the abilities, (persons, abilities)."""
    total = 0.0
    for some in pieces(len(answers), ANSWERS_AT_A_TIME // answers.shape[1]):
        abilities = theta[some].T
        by_item = (
            np.array(parameters.structure.vectors) @ abilities[: len(parameters.structure.traits)]
        )
        logs = parameters.log_probabilities(by_item, general=abilities[-1])
        total += logs[np.arange(len(logs))[:, None, None] == answers[some].T].sum()
    return -2 * total
