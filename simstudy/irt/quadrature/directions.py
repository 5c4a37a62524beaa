"""Importance sampling for items that measure several traits, or for many traits with covariates.

A person's log-likelihood is a sum of curves, one along each design vector. Those are tabulated at
nodes, and read at the person's points by quadratic interpolation. The points come from two normal
distributions: one matched to the posterior, and a wider one that spans every curve's modes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logsumexp, ndtri

from simstudy.irt.background import EFFECT
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import cholesky, pieces, scaled_exp
from simstudy.irt.quadrature.draws import MAX_BATCH, tabulate
from simstudy.irt.quadrature.importance import TEMPERING, sobol_uniforms, weighted_integrals
from simstudy.irt.quadrature.interface import Integral
from simstudy.irt.quadrature.nodes import TraitGrid
from simstudy.irt.quadrature.propagation import expectation_propagation

SPACING = 0.5  # of the nodes, in posterior SDs
WIDE_EVERY, WIDE_TEMPERING = 4, 0.4  # one point in so many comes from the wider distribution
UNIFORM_MARGIN = 1e-6
POINTS_AT_A_TIME = 200_000  # over persons
MAX_BATCH_VALUES = 12_000_000  # log-likelihoods, over persons, nodes and draws


class _Sample(NamedTuple):
    theta: NDArray  # (persons, traits, points)
    log_proposal: NDArray  # (persons, points), without its factors of 2π
    nearest: NDArray  # (directions, persons, points): node numbers
    interpolation: sparse.csr_array  # from (persons × all directions' nodes) to the points


@dataclass(frozen=True)
class AlongDirections:
    """A `Quadrature` with ``points`` importance points for each person, drawn with ``rng``."""

    parameters: Parameters
    limit: float
    answers: NDArray
    covariates: NDArray | None
    points: int
    rng: np.random.Generator

    def moments(self) -> tuple[NDArray, NDArray]:
        """Everyone has the same random numbers, so a score depends on their own data alone."""
        uniform = sobol_uniforms(len(self.parameters.sd), 1, self.points, np.random.default_rng(0))
        parts = []
        for some in pieces(len(self.answers), POINTS_AT_A_TIME // self.points):
            logs = self._grid.log_likelihoods(self.answers[some])
            sample = self._propose(logs, self._means(self.parameters)[some], uniform)
            log_weights = (sample.interpolation @ np.vstack(logs).T.ravel()).reshape(
                -1, self.points
            )
            log_weights += _log_normal(
                sample.theta, self._means(self.parameters)[some], self._factor
            )
            weights = scaled_exp(log_weights - sample.log_proposal, 1)[0][:, None]
            weights /= weights.sum(2, keepdims=True)
            mean = (weights * sample.theta).sum(2)
            parts.append([mean, (weights * (sample.theta - mean[..., None]) ** 2).sum(2)])
        mean, variance = np.concatenate(parts, 1)
        return mean, variance

    def integrate(
        self, draws: Parameters, rng: np.random.Generator | None = None
    ) -> Iterator[Integral]:
        grid, sample, count = self._grid, self._sample, len(draws.items)
        indicators = grid.indicators(self.answers, np.float32)
        factors, theta = cholesky(draws.covariance), sample.theta.astype(np.float32)
        fixed = np.broadcast_to(
            grid.parameters.covariance, (count, *grid.parameters.covariance.shape)
        )
        tabulated = tabulate(grid, draws.items, fixed, adapt_spacing=False)
        batch_size = np.clip(MAX_BATCH_VALUES // sample.interpolation.shape[1], 1, MAX_BATCH)
        while batch := list(islice(tabulated, batch_size)):
            at_nodes = []
            for direction, one_hot in enumerate(indicators):
                tables = np.stack([at.tables[direction] for at in batch], -1)
                at_nodes.append(one_hot.T @ tables.reshape(len(one_hot), -1))
            log_weights = sample.interpolation @ np.hstack(at_nodes).reshape(-1, len(batch))
            log_weights = log_weights.reshape(-1, self.points, len(batch))
            of_priors = [
                _log_normal(theta, self._means(draws.map(itemgetter(at.draw))), factors[at.draw])
                for at in batch
            ]
            log_weights += np.stack(of_priors, -1) - sample.log_proposal[..., None].astype(
                np.float32
            )
            yield from weighted_integrals(batch, log_weights, np.zeros(1), sample.nearest, rng)

    def _means(self, parameters: Parameters) -> NDArray:
        """(persons, traits)."""
        if self.covariates is None:
            return np.zeros((len(self.answers), len(self.parameters.sd)))
        return self.covariates.T @ parameters.population[EFFECT]

    @cached_property
    def _factor(self) -> NDArray:
        return cholesky(self.parameters.covariance[None])[0]

    @cached_property
    def _directions(self) -> NDArray:
        """Scaled so that the traits have variance 1 along each."""
        return self.parameters.structure.directions / self._grid.parameters.sd[:, None]

    @cached_property
    def _grid(self) -> TraitGrid:
        """Of the between-item test whose traits are the directions."""
        parameters, directions = self.parameters, self.parameters.structure.directions
        variances = (directions @ parameters.covariance * directions).sum(1)
        layout = parameters.structure.by_direction
        along = Parameters(parameters.family, layout, parameters.items, np.diag(variances))
        furthest = np.abs(self._means(parameters) @ directions.T / along.sd).max()
        return TraitGrid.covering(along, self.limit + np.ceil(furthest), SPACING)

    @cached_property
    def _sample(self) -> _Sample:
        """With other random numbers for each person."""
        uniform = sobol_uniforms(len(self._factor), len(self.answers), self.points, self.rng)
        logs = self._grid.log_likelihoods(self.answers)
        return self._propose(logs, self._means(self.parameters), uniform)

    def _propose(self, log_likelihoods: list[NDArray], means: NDArray, uniform: NDArray) -> _Sample:
        nodes, directions = self._grid.nodes, self._directions
        loadings, expected = directions @ self._factor, directions @ means.T
        normal = ndtri(uniform.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN)).swapaxes(0, 1)
        proposals = []
        for tempering, correlation in (
            (TEMPERING, loadings @ loadings.T),
            (WIDE_TEMPERING, np.eye(len(nodes))),
        ):
            found = expectation_propagation(nodes, log_likelihoods, correlation, expected)
            # In terms of z, where θ = mean + factor·z, the prior is standard normal.
            precision = tempering * found.precision
            shift = (tempering * found.shift - precision * expected).T @ loadings
            covariance = np.linalg.inv(
                np.eye(len(self._factor)) + loadings.T * precision.T[:, None] @ loadings
            )
            centre = means + (self._factor @ covariance @ shift[..., None])[..., 0]
            proposals.append((centre, self._factor @ np.linalg.cholesky(covariance)))

        # Consecutive Sobol points are spread evenly, so the wide ones are each half's last.
        half = self.points // 2
        is_wide = np.arange(self.points) % half >= half - half // WIDE_EVERY
        matched, wide = (centre[..., None] + factor @ normal for centre, factor in proposals)
        theta = np.where(is_wide, wide, matched)
        shares = np.array([1 - is_wide.mean(), is_wide.mean()])[:, None, None]
        log_proposal = logsumexp([_log_normal(theta, *each) for each in proposals], 0, shares)
        return _Sample(theta, log_proposal, *_interpolation(nodes, directions @ theta))


def _log_normal(theta: NDArray, mean: NDArray, factor: NDArray) -> NDArray:
    """At (persons, traits, points). The covariance's lower ``factor`` may differ by person."""
    inverse = np.linalg.inv(factor).astype(theta.dtype)
    whitened = inverse @ (theta - mean[..., None].astype(theta.dtype))
    log_determinant = np.log(inverse.diagonal(0, -2, -1)).sum(-1, keepdims=True)
    return log_determinant - np.einsum("ptm,ptm->pm", whitened, whitened) / 2


def _interpolation(nodes: list[NDArray], places: NDArray) -> tuple[NDArray, sparse.csr_array]:
    """For `_Sample`, from places (persons, directions, points). Curves stay level beyond the nodes."""
    sizes = np.array([len(axis) for axis in nodes])
    position = (places.swapaxes(1, 2) / nodes[0][-1] + 1).clip(0, 2) * (sizes - 1) / 2
    nearest = np.rint(position).clip(1, sizes - 2).astype(np.intp)
    t = (position - nearest).astype(np.float32)
    weights = np.stack([t * (t - 1) / 2, 1 - t**2, t * (t + 1) / 2], -1)
    first = np.arange(len(places))[:, None, None] * sizes.sum() + sizes.cumsum() - sizes
    columns = (first + nearest)[..., None] + [-1, 0, 1]
    starts = np.arange(0, weights.size + 1, 3 * len(sizes))
    shape = len(starts) - 1, len(places) * sizes.sum()
    matrix = sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape)
    return np.moveaxis(nearest, -1, 0), matrix
