"""Integrating each person's traits out of their likelihood.

Both integrators hold some persons and answer the same questions about them. `FullGrid` is exact
to the lattice's accuracy. `Particles` samples the lattice where it has too many points to visit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from simstudy.irt.assessment.lattice import Lattice, choose, normalised, pieces

MAX_GRID = 300_000  # points, in up to three correlated traits
TEMPER = 0.85  # proposals use the likelihood to this power, so that their tails are heavy enough


class Integrals(NamedTuple):
    """Results for several draws of the parameters."""

    log_likelihood: NDArray  # (draws, persons), with the traits integrated out
    nodes: NDArray  # (traits, draws, persons): one draw of the traits from their posterior
    noise: NDArray  # (draws, persons): distributed like the error in log_likelihood


def fits_grid(lattice: Lattice, most: int = MAX_GRID) -> bool:
    sizes = [[len(lattice.nodes[trait]) for trait in block] for block in _blocks(lattice)]
    return all(len(own) <= 3 and math.prod(own) <= most for own in sizes)


def _blocks(lattice: Lattice) -> list[list[int]]:
    """Sets of traits that are independent of each other."""
    traits = list(range(len(lattice.nodes)))
    correlated = np.count_nonzero(lattice.calibration.covariance) > len(traits)
    return [traits] if correlated else [[trait] for trait in traits]


def _prior_terms(nodes: list[NDArray], correlation: NDArray) -> tuple[NDArray, NDArray]:
    """A point's log prior mass is ``constant − θ'·precision·θ / 2``."""
    volume = sum(np.log((own[1] - own[0]) / np.sqrt(2 * np.pi)) for own in nodes)
    return np.linalg.inv(correlation), volume - np.linalg.slogdet(correlation)[1] / 2


class FullGrid:
    """The likelihood is a product over traits, so the grid is summed one trait at a time."""

    def __init__(self, lattice: Lattice, answers: NDArray) -> None:
        self.lattice, self.indicators = lattice, lattice.indicators(answers)
        self.persons = len(answers)

    def integrate(
        self, tables: list[NDArray], correlations: NDArray, rng: np.random.Generator
    ) -> Integrals:
        total = np.zeros((len(correlations), self.persons))
        uniform = rng.random((len(tables), *total.shape))
        nodes = np.empty(uniform.shape, np.intp)
        for draw, correlation in enumerate(correlations):
            weights, peaks = self._likelihoods(tables, draw)
            total[draw] = sum(peaks)
            for block in _blocks(self.lattice):
                prior, own = self._prior(block, correlation), [weights[trait] for trait in block]
                for some in pieces(self.persons, 400_000 * prior.shape[-1] // prior.size):
                    partial = _sum_out(prior, [w[some] for w in own])
                    chosen = [np.arange(some.stop - some.start)]
                    for trait, rest in zip(block, partial, strict=True):
                        conditional = (rest[*chosen] * weights[trait][some]).T.copy()
                        if trait == block[0]:
                            total[draw, some] += np.log(conditional.sum(0))
                        chosen.append(choose(conditional, uniform[trait, draw, some]))
                    nodes[block, draw, some] = chosen[1:]
        return Integrals(total, nodes, np.zeros_like(total))

    def moments(self, tables: list[NDArray]) -> NDArray:
        """The posterior means of θ and θ² at the calibration: (2, traits, persons)."""
        weights = self._likelihoods(tables, 0)[0]
        moments = np.empty((2, len(tables), self.persons))
        for block in _blocks(self.lattice):
            for trait in block:
                order = [trait, *(other for other in block if other != trait)]
                prior = self._prior(order, self.lattice.calibration.correlation)
                for some in pieces(self.persons, 400_000 * prior.shape[-1] // prior.size):
                    posterior = _sum_out(prior, [weights[t][some] for t in order])[0]
                    posterior = posterior * weights[trait][some]
                    powers = self.lattice.nodes[trait] ** np.array([[1], [2]])
                    moments[:, trait, some] = powers @ posterior.T / posterior.sum(1)
        return moments

    def _likelihoods(self, tables: list[NDArray], draw: int) -> tuple[list[NDArray], list[NDArray]]:
        pairs = [normalised(x @ t[draw]) for x, t in zip(self.indicators, tables, strict=True)]
        return [weights for weights, _ in pairs], [peak for _, peak in pairs]

    def _prior(self, traits: list[int], correlation: NDArray) -> NDArray:
        nodes = [self.lattice.nodes[trait] for trait in traits]
        precision, log_mass = _prior_terms(nodes, correlation[np.ix_(traits, traits)])
        axes = np.ix_(*nodes)
        for a, axis in enumerate(axes):
            earlier = sum(precision[a, b] * axes[b] for b in range(a))
            log_mass = log_mass - axis * (precision[a, a] / 2 * axis + earlier)
        return np.exp(np.maximum(log_mass, -200))


def _sum_out(prior: NDArray, weights: list[NDArray]) -> list[NDArray]:
    """For each trait, the prior summed against the later traits' likelihoods.

    Entry k has an axis of persons, and one for each trait up to k.
    """
    persons = len(weights[0])
    partial = [np.broadcast_to(prior, (persons, *prior.shape))]
    if prior.ndim > 1:
        product = weights[-1] @ prior.reshape(-1, prior.shape[-1]).T
        partial.insert(0, product.reshape(persons, *prior.shape[:-1]))
    if prior.ndim > 2:
        partial.insert(0, (partial[0] @ weights[1][..., None])[..., 0])
    return partial


class Particles:
    """Importance sampling, with points that each person keeps for all draws.

    A point is drawn one trait at a time from that trait's own likelihood, with all its modes,
    times the normal distribution that the earlier traits and a normal sketch of the later ones
    imply. ``uniform``, (traits, persons or 1, points), drives this; its two halves along the last
    axis must be independent, since their disagreement measures the error.
    """

    def __init__(
        self, lattice: Lattice, answers: NDArray, tables: list[NDArray], uniform: NDArray
    ) -> None:
        self.lattice = lattice
        self.indicators = [x.astype(np.float32) for x in lattice.indicators(answers)]
        curves = lattice.curves(answers, tables)
        uniform = np.broadcast_to(uniform, (len(curves), len(answers), uniform.shape[-1]))
        parts = [
            _propose(lattice, [TEMPER * curve[some] for curve in curves], uniform[:, some])
            for some in pieces(len(answers), 20_000 // uniform.shape[-1])
        ]
        self.index, self.theta, self.log_proposal = (
            np.concatenate(part, -2) for part in zip(*parts, strict=True)
        )
        # This matrix picks each point's terms out of the stacked curves, and adds them.
        sizes = np.array([curve.shape[1] for curve in curves])
        starts = (sizes.cumsum() - sizes)[:, None] + sizes.sum() * np.arange(len(answers))
        columns = (self.index + starts[..., None]).reshape(len(sizes), -1).T.ravel()
        self.gather = sparse.csr_array(
            (np.ones(len(columns), np.float32), columns, range(0, len(columns) + 1, len(sizes))),
            shape=(self.log_proposal.size, sizes.sum() * len(answers)),
        )
        self.pairs = np.triu_indices(len(sizes))
        products = self.theta[self.pairs[0]] * self.theta[self.pairs[1]]
        self.features = np.concatenate([products, self.log_proposal[None]])

    def _weights(self, tables: list[NDArray], correlations: NDArray) -> tuple[NDArray, NDArray]:
        """Importance weights (persons, points, draws), and the log of the factor removed."""
        draws, (a, b) = len(correlations), self.pairs
        curves = np.hstack(
            [
                x @ table.transpose(1, 2, 0).reshape(x.shape[1], -1).astype(np.float32)
                for x, table in zip(self.indicators, tables, strict=True)
            ]
        )
        precision, constant = _prior_terms(self.lattice.nodes, correlations)
        factors = np.vstack([precision[:, a, b].T / (1 + (a == b))[:, None], np.ones(draws)])
        logs = self.gather @ curves.reshape(-1, draws)
        logs -= self.features.reshape(len(factors), -1).T @ factors.astype(np.float32)
        weights, peak = normalised(logs.reshape(len(curves), -1, draws), 1)
        return weights, peak + constant

    def integrate(
        self, tables: list[NDArray], correlations: NDArray, rng: np.random.Generator
    ) -> Integrals:
        weights, removed = self._weights(tables, correlations)
        first, second = (half.mean(1) for half in np.split(weights, 2, 1))
        point = choose(weights.swapaxes(0, 1), rng.random(removed.shape))
        return Integrals(
            (removed + np.log((first + second) / 2)).T,
            np.take_along_axis(self.index, point[None], 2).swapaxes(1, 2),
            ((first - second) / (first + second)).T,
        )

    def moments(self, tables: list[NDArray]) -> NDArray:
        weights = self._weights(tables, self.lattice.calibration.correlation[None])[0][..., 0]
        return (np.stack([self.theta, self.theta**2]) * weights).sum(-1) / weights.sum(-1)


def even_points(traits: int, persons: int, points: int, rng: np.random.Generator) -> NDArray:
    """Uniform numbers for `Particles`: Sobol points, shifted anew for each half and person."""
    from scipy.stats import qmc  # slow to import

    base = qmc.Sobol(traits, rng=rng).random(points // 2).T[:, None, None]
    return ((base + rng.random((traits, persons, 2, 1))) % 1).reshape(traits, persons, points)


def _propose(lattice: Lattice, curves: list[NDArray], uniform: NDArray) -> tuple[NDArray, ...]:
    """Node numbers and values, (traits, persons, points), and each point's log probability."""
    traits, persons = uniform.shape[:2]
    precision = np.tile(np.linalg.inv(lattice.calibration.correlation), (persons, 1, 1))
    pull = np.zeros((persons, traits))
    for t in range(traits - 1, 0, -1):  # integrate out the sketch of each later trait
        nodes = lattice.nodes[t]
        alone = normalised(curves[t] - nodes**2 / 2)[0]
        mean, square = (alone @ nodes**power / alone.sum(1) for power in (1, 2))
        sharpness = 1 / np.clip(square - mean**2, 1e-6, 1)
        share = precision[:, t, :t] / (precision[:, t, t] + sharpness - 1)[:, None]
        pull[:, :t] -= share * (pull[:, t] + sharpness * mean)[:, None]
        precision[:, :t, :t] -= share[:, :, None] * precision[:, t, None, :t]

    index, theta = np.empty(uniform.shape, np.intp), np.empty(uniform.shape, np.float32)
    log_probability = np.zeros(uniform.shape[1:], np.float32)
    for t, nodes in enumerate(lattice.nodes):
        slope = pull[:, t, None] - np.einsum("nk,knm->nm", precision[:, t, :t], theta[:t])
        own = (curves[t] - precision[:, t, t, None] / 2 * nodes**2).T
        logs = nodes.astype(np.float32)[:, None, None] * slope.astype(np.float32)
        logs += (own - own.max(0)).astype(np.float32)[..., None]
        weights = normalised(logs, 0)[0]
        index[t] = choose(weights, np.clip(uniform[t], 1e-6, 1 - 1e-5))
        theta[t] = nodes[index[t]]
        log_probability += np.log(
            np.take_along_axis(weights, index[t][None], 0)[0] / weights.sum(0)
        )
    return index, theta, log_probability
