"""Moving chains out of modes that hold next to none of the posterior.

Where a whole subscale can be read in two ways, no move crosses between them. This happens between
warm-ups, whose draws are dropped, so it need not keep the posterior invariant.
"""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp

from simstudy.irt.data import Responses
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.curvature import ItemCurvature
from simstudy.irt.estimators.grid import Grid, answer_counts
from simstudy.irt.estimators.likelihood import derivatives, response_function, tabulate
from simstudy.irt.estimators.position import Position, StandardPrior
from simstudy.irt.model import Model
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import CHOLESKY
from simstudy.irt.quadrature.likelihood import log_likelihood
from simstudy.mcmc.compilation import Program
from simstudy.mcmc.stopping import CHAINS
from simstudy.mcmc.trees import assign, select, stack

MARGIN = 8.0  # log units, for what the estimate of a mode's mass leaves out
STANDARD_ERRORS = 3
LATE_DRAWS = 12


def leave_minor_modes(
    model: Model,
    grid: Grid,
    answers: Answers,
    visited: Sequence[Position],
    disputed: NDArray[np.bool_],
) -> Position | None:
    """The chains' last positions, with a trait from the best chain wherever theirs is far worse.

    Returns None if it nowhere is.

    Parameters
    ----------
    answers : of one data set.
    visited : positions of all its chains, at least as many times as there are chains.
    disputed : (traits,), where the chains disagree. Others are left alone.
    """
    masses = np.array([_log_masses(model, grid, answers, positions) for positions in visited])
    positions, moved = select(visited[-1], slice(None)), False
    for trait in np.flatnonzero(disputed):
        best, worse = _best_and_worse(masses[..., trait])
        # Each takes another of the best chain's earlier positions, so that they start apart.
        for chain, earlier in zip(worse, visited[-2::-1], strict=False):
            moved = True
            for target, source in zip(_by_trait(positions), _by_trait(earlier), strict=True):
                target[chain, ..., trait] = source[best, ..., trait]
            if model.population.free_correlations:
                correlation = 0.95 * np.corrcoef(positions.theta[chain])
                np.fill_diagonal(correlation, 1)
                positions.population[CHOLESKY][chain] = np.linalg.cholesky(correlation)
    return positions if moved else None


def leave_minor_facings(
    data: Responses, draws: Parameters, visited: Sequence[Position], rng: np.random.Generator
) -> Position | None:
    """As `leave_minor_modes` for a within-item test, whose chains move whole.

    Its modes differ in how the traits face each other. They are about equally wide, so the
    likelihood at some late ``draws`` compares their masses.
    """

    def at(chain: int, draw: int) -> float:
        parameters = draws.map(itemgetter((chain, draw)))
        return log_likelihood(parameters, data.values, rng, data.background)[0]

    length = draws.items.shape[1]
    late = np.linspace(length / 2, length - 1, LATE_DRAWS).astype(int)
    best, worse = _best_and_worse(np.array([[at(c, draw) for c in range(CHAINS)] for draw in late]))
    positions = visited[-1]
    for chain, earlier in zip(worse, visited[-2::-1], strict=False):
        positions = assign(positions, chain, select(earlier, best))
    return positions if len(worse) else None


def _best_and_worse(log_masses: NDArray) -> tuple[int, NDArray]:
    """From estimates (times, chains): the best chain, and those that are clearly far below it."""
    mean, variance = log_masses.mean(0), log_masses.var(0, ddof=1) / len(log_masses)
    best = int(mean.argmax())
    error = np.sqrt(variance + variance[best])
    return best, np.flatnonzero(mean < mean[best] - MARGIN - STANDARD_ERRORS * error)


def _by_trait(positions: Position) -> list[NDArray]:
    """Views of all that belongs to one trait or another, with the traits last."""
    items, pools, log_sd = positions.state
    return [items.swapaxes(-1, -2), positions.theta.swapaxes(-1, -2), *pools, log_sd]


def _log_masses(model: Model, grid: Grid, answers: Answers, positions: Position) -> NDArray:
    """Laplace's approximation to the mass around each chain's position: (chains, traits).

    It is that of a trait's items given the other traits, with its own persons integrated out.
    """
    response, items, prior = (
        response_function(model),
        positions.state.items,
        StandardPrior.of(model),
    )
    tables = Program.vectorised(tabulate, response, grid.nodes)(items)
    counts = stack([answer_counts(grid, items.shape[-1], answers, t) for t in positions.theta])
    differentiate = Program.vectorised(derivatives, response, grid.nodes)
    information = np.asarray(differentiate(items, counts)[2])
    masses = []
    for chain in range(len(items)):
        table = select(tables, chain)
        state, values, theta = select(positions, chain)
        precision = np.linalg.inv(model.population.components(values).covariance.astype(float))
        conditional_variance = 1 / precision.diagonal()[:, None]
        expected = theta - conditional_variance * precision @ theta
        variance = np.maximum(conditional_variance, grid.spacing**2)[:, None]
        log_prior = log_softmax(-((grid.nodes[:, None] - expected[:, None]) ** 2) / variance / 2, 1)
        marginal = logsumexp(answers.by_person(table) + log_prior, 1).sum(1)
        volume = ItemCurvature.at(model, state, information[chain].astype(float)).log_volume()
        masses.append(
            marginal + prior.by_item(state).sum(1) + prior.by_trait(state, values) + volume
        )
    return np.array(masses)
