"""Information criteria and the Bayesian chi-square, from one pass over the posterior draws.

*Marginal* criteria (WAIC, PSIS-LOO) integrate the traits out and predict whole persons.
*Conditional* ones (DIC, CPO) treat the traits as parameters, as Wang and Wu do. Estimators keep
no draws of the traits, so the pass draws them afresh, given each draw of everything else.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import log_softmax, logsumexp

from simstudy.irt.assessment.curves import Calibration
from simstudy.irt.assessment.integration import (
    FullGrid,
    Integrals,
    Particles,
    even_points,
    fits_grid,
)
from simstudy.irt.assessment.lattice import Lattice, pieces
from simstudy.irt.estimators.diagnostics import effective_size
from simstudy.irt.estimators.results import Draws, Fitted
from simstudy.irt.models.data import MISSING

DRAWS, DRAWS_WHEN_LARGE = 1000, 400
LARGE = (5000, 200)  # persons or items
REACH = 5.0
POINTS = 128
TIES = 20
PERSONS = 1500  # held at a time


@dataclass(frozen=True)
class Criteria:
    """What the pass leaves: values by person, and by draw."""

    by_person: dict[str, NDArray]  # elpd_loo, p_loo, pareto_k, elpd_waic, p_waic, log_cpo, noise
    deviance: NDArray  # (chains, draws), conditional on the traits
    deviance_at_mean: float
    chi_square: NDArray  # (2, draws, items): of the observed and the replicated answers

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
        mcse = self.deviance.std() / np.sqrt(effective_size(self.deviance[None] - mean)[0])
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
            "chi_square_p": (replicated >= observed).mean(),
        }
        return {name: float(value) for name, value in values.items()}


def standard_error(by_person: NDArray) -> float:
    """Of a sum over persons."""
    return float(np.sqrt(len(by_person)) * by_person.std(ddof=1))


def calibration_of(fit: Fitted) -> Calibration:
    return Calibration(fit.model.family, fit.model.structure, fit.items, fit.covariance)


def integrals(
    lattice: Lattice, answers: NDArray, draws: Draws, rng: np.random.Generator, points: int = POINTS
) -> Iterator[tuple[slice, list[NDArray], Integrals]]:
    """Some persons' marginal likelihoods and traits, for a few draws at a time.

    Yields the draws' positions, chain after chain, their tables and their results.
    """
    items = draws.items.reshape(-1, *draws.items.shape[2:])
    covariance = draws.covariance.reshape(-1, *draws.covariance.shape[2:]).astype(float)
    sd = np.sqrt(covariance.diagonal(0, 1, 2))
    correlation = covariance / sd[:, None] / sd[..., None]
    cells = answers.shape[1] * lattice.categories * max(map(len, lattice.nodes))
    batch = int(np.clip(2_000_000 // cells, 1, 32))
    if fits_grid(lattice):
        integrator: FullGrid | Particles = FullGrid(lattice, answers)
    else:
        spread = np.linspace(0, len(items) - 1, batch).astype(int)
        tables = lattice.tables(items[spread], covariance[spread])
        typical = [logsumexp(table, 0, keepdims=True) for table in tables]
        uniform = even_points(len(tables), len(answers), points, rng)
        integrator = Particles(lattice, answers, typical, uniform)
    for some in pieces(len(items), batch):
        tables = lattice.tables(items[some], covariance[some])
        yield some, tables, integrator.integrate(tables, correlation[some], rng)


def log_likelihood(calibration: Calibration, answers: NDArray, rng: np.random.Generator) -> float:
    """The marginal log-likelihood at one value of the parameters."""
    lattice = Lattice.covering(calibration, REACH + 1)
    one = Draws(calibration.items[None, None], calibration.covariance[None, None])
    return sum(
        float(result.log_likelihood.sum())
        for some in pieces(len(answers), PERSONS)
        for *_, result in integrals(lattice, answers[some], one, rng, 2 * POINTS)
    )


def assess(fit: Fitted, answers: NDArray, rng: np.random.Generator) -> Criteria:
    """``answers`` is (persons, items), in the order of the fit's scores."""
    assert fit.draws is not None
    answered = (answers != MISSING).any(1)
    answers, calibration = answers[answered], calibration_of(fit)
    chains, length = fit.draws.items.shape[:2]
    wanted = (DRAWS_WHEN_LARGE if np.greater(answers.shape, LARGE).any() else DRAWS) // chains
    kept = np.linspace(0, length - 1, min(length, wanted)).astype(int)
    draws = Draws(fit.draws.items[:, kept], fit.draws.covariance[:, kept])
    lattice, count = Lattice.covering(calibration, REACH), chains * len(kept)

    deviance, chi_square = np.zeros(count), np.zeros((2, count, answers.shape[1]))
    parts = []
    for persons in pieces(len(answers), PERSONS):
        indicators = lattice.indicators(answers[persons])
        inverse = [np.zeros_like(x) for x in indicators]  # sums of 1/P, for every category
        marginal, noise = np.empty((2, count, len(indicators[0])))
        for some, tables, result in integrals(lattice, answers[persons], draws, rng):
            marginal[some], noise[some] = result.log_likelihood, result.noise
            for t, (x, table) in enumerate(zip(indicators, tables, strict=True)):
                logs = table.swapaxes(1, 2).reshape(-1, x.shape[1])  # (draws × nodes, answers)
                visits = _visits(result.nodes[t], table.shape[-1])
                inverse[t] += visits @ np.exp(-logs)
                shape = (len(table), table.shape[-1], -1, lattice.categories)
                counts, logs = (visits.T @ x).reshape(shape), logs.reshape(shape)
                deviance[some] -= 2 * (counts * logs).sum((1, 2, 3))
                chi_square[:, some, calibration.members[t]] += _chi_squares(counts, logs, rng)
        pairs = zip(indicators, inverse, strict=True)
        log_cpo = sum((x * np.log(count / sums)).sum(1) for x, sums in pairs)
        by_person = _marginal_criteria(marginal.T.reshape(-1, chains, len(kept)))
        parts.append(by_person | {"log_cpo": log_cpo, "noise": noise.mean(0)})
    by_person = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    at_mean = _deviance(calibration, answers, fit.scores[answered])
    return Criteria(by_person, deviance.reshape(chains, -1), at_mean, chi_square)


def _visits(nodes: NDArray, size: int) -> sparse.csr_array:
    """(persons, draws × nodes): 1 where a person stands at that node in that draw."""
    draws, persons = nodes.shape
    columns = (nodes.T + size * np.arange(draws)).ravel()
    starts = np.arange(persons + 1) * draws
    return sparse.csr_array((np.ones(nodes.size), columns, starts), (persons, draws * size))


def _chi_squares(counts: NDArray, logs: NDArray, rng: np.random.Generator) -> NDArray:
    """Σ (answer − mean)² / variance, observed and replicated: (2, draws, items).

    The arguments are (draws, nodes, items, categories). Persons at one node are exchangeable, so
    a multinomial replicates all their answers to an item at once.
    """
    probabilities, codes = np.exp(logs), np.arange(logs.shape[-1])
    squares = (codes - (probabilities @ codes)[..., None]) ** 2
    variance = (probabilities * squares).sum(-1, keepdims=True)
    replicated = rng.multinomial(counts.sum(-1).astype(int), probabilities * (1 - 1e-12))
    replicated[logs < -100] = 0  # rounding's remainder goes to the last category, even if absent
    return (np.stack([counts, replicated]) * (squares / variance)).sum((2, 4))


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


def _deviance(calibration: Calibration, answers: NDArray, theta: NDArray) -> float:
    total = 0.0
    for some in pieces(len(answers), 100_000 // answers.shape[1]):
        logs = calibration.log_probabilities(theta[some].T[calibration.structure.home])
        total += logs[np.arange(len(logs))[:, None, None] == answers[some].T].sum()
    return -2 * total
