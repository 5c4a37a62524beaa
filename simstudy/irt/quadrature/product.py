"""Sums over the full grid of up to three correlated traits, or any number of independent ones.

The likelihood is a product over traits, so the grid is summed one trait at a time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import CACHE_VALUES, LOG_FLOORS, draw_index, pieces, scaled_exp
from simstudy.irt.quadrature.cohorts import standard_means
from simstudy.irt.quadrature.draws import DrawTables, tabulate
from simstudy.irt.quadrature.interface import Integral, ability_moments
from simstudy.irt.quadrature.nodes import TraitGrid, log_central_mass

MAX_CORRELATED = 3
MIN_PERSONS = 64  # at a time
LOG_PRIOR_OFFSET = 70.0  # keeps the prior's products with the likelihoods in float32's range
MIN_FLOAT32_LOG_SUM = LOG_FLOORS["float32"] + 12  # a lower sum may owe something to that floor


def product_size(grid: TraitGrid) -> float:
    """The points in the largest joint grid, or infinity if too many traits are correlated."""
    blocks = _independent_blocks(grid)
    if max(map(len, blocks)) > MAX_CORRELATED:
        return math.inf
    return max(math.prod(len(grid.nodes[trait]) for trait in block) for block in blocks)


@dataclass(frozen=True)
class ProductGrid:
    """A `Quadrature` that is as accurate as its nodes.

    A mean μ, which ``covariates`` give, multiplies the prior by exp(θ'Σ⁻¹μ − μ'Σ⁻¹μ/2). That only
    adds a linear term to each trait's log-likelihood.
    """

    grid: TraitGrid
    answers: NDArray
    covariates: NDArray | None = None

    def moments(self) -> tuple[NDArray, NDArray]:
        grid = self.grid
        persons, traits = len(self.answers), len(grid.nodes)
        tilted = grid.tilted_log_likelihoods(self.answers, self.covariates)
        likelihoods = [scaled_exp(logs, 0)[0] for logs in tilted]
        mean = np.empty((persons, traits))
        covariance = np.zeros((persons, traits, traits))
        # Each trait comes first once, which gives its moments and its covariance with the second.
        blocks = _independent_blocks(grid)
        for order in (block[k:] + block[:k] for block in blocks for k in range(len(block))):
            prior = _prior_masses(grid, order, grid.parameters.correlation, np.dtype(float))
            first = order[0]
            nodes = grid.nodes[first]
            for some in _person_pieces(persons, prior):
                factors = [likelihoods[trait][:, some] for trait in order]
                sums = _partial_sums(prior, factors)
                weights = factors[0] / (sums[0] * factors[0]).sum(0)
                mean[some, first] = nodes @ (weights * sums[0])
                deviations = weights * (nodes[:, None] - mean[some, first])
                covariance[some, first, first] = nodes @ (deviations * sums[0])
                if len(order) > 1:
                    second = order[1]
                    values = factors[1] * grid.nodes[second][:, None]
                    product = (np.einsum("abp,bp->ap", sums[1], values) * deviations).sum(0)
                    covariance[some, first, second] = covariance[some, second, first] = product
        return ability_moments(grid.parameters, mean, covariance)

    def integrate(
        self, draws: Parameters, rng: np.random.Generator | None = None
    ) -> Iterator[Integral]:
        persons = len(self.answers)
        blocks = _independent_blocks(self.grid)
        indicators = self.grid.indicators(self.answers, np.float32)
        for at in tabulate(self.grid, draws.items, draws.covariance, adapt_spacing=True):
            log_likelihood, tilts = np.zeros(persons), None
            if (
                means := standard_means(draws.map(itemgetter(at.draw)), self.covariates)
            ) is not None:
                tilts = np.linalg.solve(at.correlation, means)
                log_likelihood -= (tilts * means).sum(0) / 2
            points = np.empty((len(indicators), persons), np.intp)
            for block in blocks:
                of_block, points[block] = _integrate_block(at, block, indicators, tilts, rng)
                log_likelihood += of_block
            drawn = at.log_probabilities(points) if rng else None
            yield Integral(at.draw, log_likelihood, np.zeros(persons), drawn)


def _independent_blocks(grid: TraitGrid) -> list[list[int]]:
    """Sets of traits that are independent of each other."""
    traits = list(range(len(grid.nodes)))
    if np.count_nonzero(grid.parameters.correlation) > len(traits):
        return [traits]
    return [[trait] for trait in traits]


def _integrate_block(
    at: DrawTables,
    block: list[int],
    indicators: list[NDArray],
    tilts: NDArray | None,
    rng: np.random.Generator | None,
) -> tuple[NDArray, NDArray]:
    """The persons' log-likelihoods for some traits, and with ``rng`` nodes drawn for them."""
    scaled = []
    for trait in block:
        logs = at.tables[trait].T @ indicators[trait]
        if tilts is not None:
            logs += np.outer(at.grid.nodes[trait], tilts[trait])
        scaled.append(scaled_exp(logs, 0))
    likelihoods, log_scales = zip(*scaled, strict=True)
    prior = _prior_masses(at.grid, block, at.correlation, likelihoods[0].dtype)
    persons = indicators[0].shape[1]
    log_sum = np.empty(persons)
    points = np.zeros((len(block), persons), np.intp)
    for some in _person_pieces(persons, prior):
        factors = [likelihood[:, some] for likelihood in likelihoods]
        sums = _partial_sums(prior, factors)
        log_sum[some] = np.log((sums[0] * factors[0]).sum(0)) - LOG_PRIOR_OFFSET
        if rng:
            points[:, some] = _draw_nodes(sums, factors, rng)
    if prior.dtype == np.float32 and log_sum.min() < MIN_FLOAT32_LOG_SUM:
        in_float64 = at._replace(tables=[table.astype(float) for table in at.tables])
        return _integrate_block(in_float64, block, indicators, tilts, rng)
    return log_sum + np.sum(log_scales, 0, float), points


def _prior_masses(
    grid: TraitGrid, traits: list[int], correlation: NDArray, dtype: np.dtype
) -> NDArray:
    """Each point's prior mass times exp(`LOG_PRIOR_OFFSET`), with an axis for each trait."""
    nodes = [grid.nodes[trait] for trait in traits]
    correlation = correlation[np.ix_(traits, traits)]
    whitening = np.linalg.inv(np.linalg.cholesky(correlation)) / np.sqrt(2)
    axes = np.ix_(*nodes)
    log_mass = np.array(log_central_mass(nodes, correlation), dtype)
    for k, row in enumerate(whitening):
        residual = sum((row[j] * axes[j]).astype(dtype) for j in range(k + 1))
        log_mass = log_mass - residual**2
    masses = np.exp(np.maximum(log_mass, LOG_FLOORS[dtype.name]))
    return masses * dtype.type(np.exp(LOG_PRIOR_OFFSET))


def _person_pieces(persons: int, prior: NDArray) -> Iterator[slice]:
    sums_per_person = prior.size // prior.shape[-1]
    return pieces(persons, max(CACHE_VALUES // sums_per_person, MIN_PERSONS))


def _partial_sums(prior: NDArray, likelihoods: list[NDArray]) -> list[NDArray]:
    """For each trait, the prior summed against the later traits' likelihoods, (nodes, persons).

    Entry k has an axis for each trait up to k, and one of persons.
    """
    persons = likelihoods[0].shape[1]
    sums = [np.broadcast_to(prior[..., None], (*prior.shape, persons))]
    if prior.ndim > 1:
        product = prior.reshape(-1, prior.shape[-1]) @ likelihoods[-1]
        sums.insert(0, product.reshape(*prior.shape[:-1], persons))
    if prior.ndim > 2:
        sums.insert(0, np.einsum("abp,bp->ap", sums[0], likelihoods[1]))
    return sums


def _draw_nodes(
    sums: list[NDArray], likelihoods: list[NDArray], rng: np.random.Generator
) -> list[NDArray]:
    """Each trait's node number by person, drawn given the earlier traits' nodes."""
    persons = np.arange(likelihoods[0].shape[1])
    drawn: list[NDArray] = []
    for partial, likelihood in zip(sums, likelihoods, strict=True):
        given_earlier = partial.swapaxes(-1, -2)[*drawn, persons].T if drawn else partial
        drawn.append(draw_index(given_earlier * likelihood, rng.random(len(persons))))
    return drawn
