"""Sequential importance sampling, for many correlated traits whose likelihoods have several modes.

A point is drawn one trait at a time, from that trait's likelihood at its nodes times a normal
distribution. That is the trait's distribution given the earlier traits' values and a normal
approximation of the later traits' likelihoods. A person keeps the same points for all draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import draw_index, pieces, scaled_exp
from simstudy.irt.quadrature.draws import MAX_BATCH, tabulate
from simstudy.irt.quadrature.importance import TEMPERING, sobol_uniforms, weighted_integrals
from simstudy.irt.quadrature.interface import Integral, ability_moments
from simstudy.irt.quadrature.nodes import TraitGrid, log_central_mass
from simstudy.irt.quadrature.propagation import expectation_propagation

POINTS_AT_A_TIME = 20_000  # over persons
MAX_BATCH_VALUES = 12_000_000  # log-likelihoods, over persons, nodes and draws
UNIFORM_RANGE = (1e-6, 1 - 1e-5)  # float32's rounding must not pick a node without weight


@dataclass(frozen=True)
class SequentialImportance:
    """A `Quadrature` with ``points`` importance points for each person, drawn with ``rng``."""

    grid: TraitGrid
    answers: NDArray
    points: int
    rng: np.random.Generator

    def moments(self) -> tuple[NDArray, NDArray]:
        """Everyone has the same random numbers, so a score depends on the answers alone."""
        grid = self.grid
        persons, traits = len(self.answers), len(grid.nodes)
        uniform = sobol_uniforms(traits, 1, self.points, np.random.default_rng(0))
        precision = np.linalg.inv(grid.parameters.correlation)
        mean = np.empty((persons, traits))
        covariance = np.empty((persons, traits, traits))
        log_likelihoods = grid.log_likelihoods(self.answers)
        for some, nodes, theta, log_proposal in _propose(grid, log_likelihoods, uniform):
            theta = theta.swapaxes(0, 1).astype(float)  # (persons, traits, points)
            log_weights = -np.einsum("ntm,ntm->nm", precision @ theta, theta) / 2 - log_proposal
            for log_likelihood, node in zip(log_likelihoods, nodes, strict=True):
                log_weights += np.take_along_axis(log_likelihood.T[some], node, 1)
            weights = scaled_exp(log_weights, 1)[0][:, None]
            weights /= weights.sum(2, keepdims=True)
            mean[some] = (weights @ theta.mT)[:, 0]
            deviations = theta - mean[some, :, None]
            covariance[some] = weights * deviations @ deviations.mT
        return ability_moments(grid.parameters, mean, covariance)

    def integrate(
        self, draws: Parameters, rng: np.random.Generator | None = None
    ) -> Iterator[Integral]:
        grid = self.grid
        nodes, theta, log_proposal = self._sample
        indicators = grid.indicators(self.answers, np.float32)
        selection = _selection_matrix(grid, nodes)
        # The log prior is linear in the products θₐθᵦ, so one matrix product serves many draws.
        a, b = np.triu_indices(len(nodes))
        products = (theta[a] * theta[b]).reshape(len(a), -1)
        products[a == b] /= 2
        terms = np.vstack([products, log_proposal.ravel()]).T

        tabulated = tabulate(grid, draws.items, draws.covariance, adapt_spacing=False)
        batch_size = np.clip(MAX_BATCH_VALUES // selection.shape[1], 1, MAX_BATCH)
        while batch := list(islice(tabulated, batch_size)):
            log_likelihoods = []
            for trait, one_hot in enumerate(indicators):
                tables = np.stack([at.tables[trait] for at in batch], -1)
                log_likelihoods.append(one_hot.T @ tables.reshape(len(one_hot), -1))
            correlations = np.array([at.correlation for at in batch])
            coefficients = np.vstack([np.linalg.inv(correlations)[:, a, b].T, np.ones(len(batch))])
            log_weights = selection @ np.hstack(log_likelihoods).reshape(-1, len(batch))
            log_weights -= terms @ coefficients.astype(np.float32)
            log_weights = log_weights.reshape(*log_proposal.shape, len(batch))
            log_constant = log_central_mass(grid.nodes, correlations)
            yield from weighted_integrals(batch, log_weights, log_constant, nodes, rng)

    @cached_property
    def _sample(self) -> list[NDArray]:
        """The arrays that `_propose` yields, with other random numbers for each person."""
        grid = self.grid
        uniform = sobol_uniforms(len(grid.nodes), len(self.answers), self.points, self.rng)
        _, *parts = zip(*_propose(grid, grid.log_likelihoods(self.answers), uniform), strict=True)
        return [np.concatenate(arrays, -2) for arrays in parts]


def _propose(
    grid: TraitGrid, log_likelihoods: list[NDArray], uniform: NDArray
) -> Iterator[tuple[slice, NDArray, NDArray, NDArray]]:
    """Draw points for a few persons at a time, from uniform numbers (traits, persons or 1, points).

    Yields
    ------
    some : which persons.
    nodes, theta : the points' node numbers and values, (traits, persons, points).
    log_proposal : each point's log probability, (persons, points).
    """
    tempered = [TEMPERING * log_likelihood for log_likelihood in log_likelihoods]
    precision, shift = _conditional_normals(grid, tempered)
    persons, points = len(shift), uniform.shape[-1]
    uniform = np.broadcast_to(uniform.clip(*UNIFORM_RANGE), (len(tempered), persons, points))
    for some in pieces(persons, POINTS_AT_A_TIME // points):
        chosen = np.empty(uniform[:, some].shape, np.intp)
        theta = np.empty(chosen.shape, np.float32)
        log_proposal = np.zeros_like(theta[0])
        for t, nodes in enumerate(grid.nodes):
            linear = shift[some, t, None] - np.einsum(
                "nk,knm->nm", precision[some, t, :t], theta[:t]
            )
            log_weights = nodes.astype(np.float32)[:, None, None] * linear.astype(np.float32)
            by_person = tempered[t][:, some] - np.outer(nodes**2 / 2, precision[some, t, t])
            log_weights += (by_person - by_person.max(0)).astype(np.float32)[..., None]
            weights = scaled_exp(log_weights, 0)[0]
            chosen[t] = draw_index(weights, uniform[t, some])
            theta[t] = nodes[chosen[t]]
            chosen_weight = np.take_along_axis(weights, chosen[t][None], 0)[0]
            log_proposal += np.log(chosen_weight / weights.sum(0))
        yield some, chosen, theta, log_proposal


def _conditional_normals(
    grid: TraitGrid, log_likelihoods: list[NDArray]
) -> tuple[NDArray, NDArray]:
    """A precision (persons, traits, traits) and a shift (persons, traits).

    Row t, up to the diagonal, is the prior's once the later traits are integrated out against
    normal factors. Those are matched to each trait by itself, and so span all its modes.
    """
    correlation = grid.parameters.correlation
    factors = expectation_propagation(grid.nodes, log_likelihoods, np.eye(len(correlation)))
    shift = np.zeros_like(factors.shift.T)
    precision = np.tile(np.linalg.inv(correlation), (len(shift), 1, 1))
    for t in range(len(correlation) - 1, 0, -1):
        regression = precision[:, t, :t] / (precision[:, t, t] + factors.precision[t])[:, None]
        shift[:, :t] -= regression * (shift[:, t] + factors.shift[t])[:, None]
        precision[:, :t, :t] -= regression[:, :, None] * precision[:, t, None, :t]
    return precision, shift


def _selection_matrix(grid: TraitGrid, nodes: NDArray) -> sparse.csr_array:
    """It sums each point's log-likelihoods, from a column that runs over persons, traits, nodes."""
    traits, persons, points = nodes.shape
    sizes = np.array([len(axis) for axis in grid.nodes])
    starts = (sizes.cumsum() - sizes)[:, None] + sizes.sum() * np.arange(persons)
    columns = (nodes + starts[..., None]).reshape(traits, -1).T.ravel()
    row_starts = np.arange(0, len(columns) + 1, traits)
    shape = (persons * points, persons * sizes.sum())
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, row_starts), shape=shape)
