"""A normal approximation, for many correlated traits whose likelihoods have one mode each.

Expectation propagation gives the moments. For likelihoods, its factors times the prior are the
proposal of an importance sampler. They combine exactly with any draw's correlations, so the points
follow even a nearly singular matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.draws import tabulate
from simstudy.irt.quadrature.importance import TEMPERING, sobol_uniforms, weighted_integrals
from simstudy.irt.quadrature.interface import Integral, ability_moments
from simstudy.irt.quadrature.nodes import TraitGrid
from simstudy.irt.quadrature.propagation import expectation_propagation, log_factor

FINE_SPACING = 0.3  # in posterior SDs: a point's weight is read at the nearest node
UNIFORM_MARGIN = 1e-6  # keeps normal quantiles finite


@dataclass(frozen=True)
class NormalApproximation:
    """A `Quadrature` with ``points`` importance points for each person, drawn with ``rng``."""

    grid: TraitGrid
    answers: NDArray
    points: int
    rng: np.random.Generator

    def moments(self) -> tuple[NDArray, NDArray]:
        grid = self.grid
        log_likelihoods = grid.log_likelihoods(self.answers)
        factors = expectation_propagation(grid.nodes, log_likelihoods, grid.parameters.correlation)
        return ability_moments(grid.parameters, factors.mean.T, factors.covariance)

    def integrate(
        self, draws: Parameters, rng: np.random.Generator | None = None
    ) -> Iterator[Integral]:
        grid = TraitGrid.covering(self.grid.parameters, self.grid.limit, FINE_SPACING)
        indicators = grid.indicators(self.answers, np.float32)
        precision, shift, log_factors = _tempered_factors(grid, self.answers)
        persons = np.arange(len(self.answers))[:, None]
        for at in tabulate(grid, draws.items, draws.covariance, adapt_spacing=False):
            theta, log_constant = _propose(at.correlation, precision, shift, self._standard_normals)
            log_weights = np.zeros_like(theta[0])
            nearest = np.empty(theta.shape, np.intp)
            for t, nodes in enumerate(grid.nodes):
                position = theta[t] / np.float32(nodes[1] - nodes[0]) + len(nodes) / 2
                nearest[t] = position.clip(0, len(nodes) - 1)
                log_ratio = indicators[t].T @ at.tables[t] - log_factors[t]
                log_weights += log_ratio.take(nearest[t] + len(nodes) * persons)
            yield from weighted_integrals(
                [at], log_weights[..., None], log_constant[:, None], nearest, rng
            )

    @cached_property
    def _standard_normals(self) -> NDArray:
        """(persons, traits, points)."""
        uniform = sobol_uniforms(len(self.grid.nodes), len(self.answers), self.points, self.rng)
        normal = ndtri(uniform.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN))
        return normal.swapaxes(0, 1).astype(np.float32, "C")


def _tempered_factors(grid: TraitGrid, answers: NDArray) -> tuple[NDArray, NDArray, list[NDArray]]:
    """The proposal's normal factors.

    Returns
    -------
    precision, shift : (persons, traits)
    log_factors : by trait, (persons, nodes), with Sheppard's correction for rounding to a node.
    """
    log_likelihoods = grid.log_likelihoods(answers)
    factors = expectation_propagation(grid.nodes, log_likelihoods, grid.parameters.correlation)
    precision = TEMPERING * factors.precision
    shift = TEMPERING * factors.shift
    log_factors = []
    for t, nodes in enumerate(grid.nodes):
        logs = log_factor(nodes, precision[t], shift[t])
        gradient = np.gradient(log_likelihoods[t] - logs, axis=0)
        logs += (np.gradient(gradient, axis=0) + gradient**2) / 24
        log_factors.append(logs.T.astype(np.float32, "C"))
    return precision.T.copy(), shift.T.copy(), log_factors


def _propose(
    correlation: NDArray, precision: NDArray, shift: NDArray, standard_normals: NDArray
) -> tuple[NDArray, NDArray]:
    """Points (traits, persons, points) from the prior times the factors, and its log integral.

    This works in z, where θ = Lz and L is the correlation's Cholesky factor, so it never inverts a
    nearly singular matrix.
    """
    prior_cholesky = np.linalg.cholesky(correlation)
    z_precision = np.eye(len(correlation)) + prior_cholesky.T * precision[:, None] @ prior_cholesky
    z_cholesky = np.linalg.cholesky(z_precision)
    scale = prior_cholesky @ np.linalg.inv(z_cholesky).mT  # θ = scale·(centre + standard normal)
    centre = (shift[:, None] @ scale).mT
    log_integral = (centre**2).sum((1, 2)) / 2 - np.log(z_cholesky.diagonal(0, 1, 2)).sum(1)
    theta = scale.astype(np.float32) @ (centre.astype(np.float32) + standard_normals)
    return theta.swapaxes(0, 1), log_integral
