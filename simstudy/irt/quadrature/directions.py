"""Importance sampling for items that measure several traits, or for many traits with covariates.

A person's log-likelihood is a sum of curves, one along each design vector. Those are tabulated at
nodes, and read at the person's points by quadratic interpolation. The points come from two normal
distributions: one matched to the posterior, and a wider one that spans its minor modes. Both are
fitted to a pilot sample, since expectation propagation alone can settle on the wrong mode.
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
from scipy.special import ndtri

from simstudy.irt.background import EFFECT
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import cholesky, pieces, scaled_exp
from simstudy.irt.quadrature.draws import MAX_BATCH, tabulate
from simstudy.irt.quadrature.importance import TEMPERING, sobol_uniforms, weighted_integrals
from simstudy.irt.quadrature.interface import Integral
from simstudy.irt.quadrature.nodes import TraitGrid
from simstudy.irt.quadrature.propagation import expectation_propagation

SPACING = 0.5  # of the nodes, in posterior SDs
PILOT_POINTS = 512
WIDE_EVERY, WIDE_TEMPERING = 4, 0.35  # one point in so many comes from the wider distribution
UNIFORM_MARGIN = 1e-6
POINTS_AT_A_TIME = 200_000  # over persons
MAX_BATCH_VALUES = 12_000_000  # log-likelihoods, over persons, nodes and draws


class _Normal(NamedTuple):
    mean: NDArray  # (persons, traits)
    factor: NDArray  # the lower Cholesky factor of its covariance, which may differ by person


class _Sample(NamedTuple):
    theta: NDArray  # (persons, traits, points)
    log_proposal: NDArray  # (persons, points), without its factors of 2π
    nearest: NDArray  # (directions, persons, points): node numbers
    interpolation: sparse.csr_array  # from (persons × all directions' nodes) to the points

    def read(self, log_likelihoods: list[NDArray]) -> NDArray:
        """The sum of curves (nodes, persons) at the points: (persons, points)."""
        return (self.interpolation @ np.vstack(log_likelihoods).T.ravel()).reshape(
            len(self.theta), -1
        )

    def moments(self, log_weights: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The points' mean and covariance by person, and the sum of their squared weights."""
        weights = scaled_exp(log_weights, 1)[0][:, None]
        weights /= weights.sum(2, keepdims=True)
        mean = (weights * self.theta).sum(2)
        deviations = self.theta - mean[..., None]
        return mean, weights * deviations @ deviations.mT, weights @ weights.mT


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
            log_prior = _log_normal(sample.theta, self._means(self.parameters)[some], self._factor)
            mean, covariance, _ = sample.moments(
                sample.read(logs) + log_prior - sample.log_proposal
            )
            parts.append([mean, covariance.diagonal(0, 1, 2)])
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
        parts = [
            self._fit_proposals([logs[:, some] for logs in log_likelihoods], means[some])
            for some in pieces(len(means), POINTS_AT_A_TIME // PILOT_POINTS)
        ]
        matched, wide = (
            _Normal(*map(np.concatenate, zip(*each, strict=True)))
            for each in zip(*parts, strict=True)
        )
        return self._draw(matched, wide, WIDE_EVERY, uniform)

    def _fit_proposals(self, log_likelihoods: list[NDArray], means: NDArray) -> list[_Normal]:
        """The pilot's points come equally from the prior and from expectation propagation."""
        rough, traits = self._propagated(log_likelihoods, means), len(self._factor)
        uniform = sobol_uniforms(traits, 1, PILOT_POINTS, np.random.default_rng(0))
        pilot = self._draw(rough, _Normal(means, self._factor), 2, uniform)
        log_likelihood = pilot.read(log_likelihoods)
        log_ratio = _log_normal(pilot.theta, means, self._factor) - pilot.log_proposal
        proposals = []
        for tempering in (TEMPERING, WIDE_TEMPERING):
            mean, covariance, squares = pilot.moments(log_ratio + tempering * log_likelihood)
            # As if a few more points had the rough covariance, in case one has all the weight.
            share = 1 / (1 + 1 / (squares * (traits + 1)))
            covariance += share * (TEMPERING / tempering * rough.factor @ rough.factor.mT)
            if tempering == WIDE_TEMPERING:  # a minor mode lies across the prior, and may be missed
                offset = (mean - means)[..., None]
                covariance += self.parameters.covariance / 2 + offset @ offset.mT
            proposals.append(_Normal(mean, np.linalg.cholesky(covariance)))
        return proposals

    def _propagated(self, log_likelihoods: list[NDArray], means: NDArray) -> _Normal:
        """It works in z, where θ = mean + factor·z, and so inverts no nearly singular matrix."""
        loadings, expected = self._directions @ self._factor, self._directions @ means.T
        found = expectation_propagation(
            self._grid.nodes, log_likelihoods, loadings @ loadings.T, expected
        )
        precision = TEMPERING * found.precision
        shift = (TEMPERING * found.shift - precision * expected).T @ loadings
        covariance = np.linalg.inv(
            np.eye(len(self._factor)) + loadings.T * precision.T[:, None] @ loadings
        )
        centre = means + (self._factor @ covariance @ shift[..., None])[..., 0]
        return _Normal(centre, self._factor @ np.linalg.cholesky(covariance))

    def _draw(self, usual: _Normal, wide: _Normal, wide_every: int, uniform: NDArray) -> _Sample:
        """Consecutive Sobol points are spread evenly, so the wide ones are each half's last."""
        normal = ndtri(uniform.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN)).swapaxes(0, 1)
        half = normal.shape[-1] // 2
        is_wide = np.arange(2 * half) % half >= half - half // wide_every
        theta = np.where(
            is_wide, *(mean[..., None] + factor @ normal for mean, factor in (wide, usual))
        )
        log_proposal = np.logaddexp(
            _log_normal(theta, *usual) + np.log1p(-1 / wide_every),
            _log_normal(theta, *wide) - np.log(wide_every),
        )
        return _Sample(
            theta, log_proposal, *_interpolation(self._grid.nodes, self._directions @ theta)
        )


def _log_normal(theta: NDArray, mean: NDArray, factor: NDArray) -> NDArray:
    """At (persons, traits, points). The covariance's lower ``factor`` may differ by person."""
    inverse = np.linalg.inv(factor).astype(theta.dtype)
    whitened = inverse @ (theta - mean[..., None].astype(theta.dtype))
    log_determinant = np.log(inverse.diagonal(0, -2, -1)).sum(-1, keepdims=True)
    return log_determinant - np.einsum("ptm,ptm->pm", whitened, whitened) / 2


def _interpolation(nodes: list[NDArray], places: NDArray) -> tuple[NDArray, sparse.csr_array]:
    """For `_Sample`, from places (persons, directions, points). Curves are level past the ends."""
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
