"""Integrating each person's traits out of their likelihood.

The integrators hold some persons and answer the same questions about them. `FullGrid` and, for
the additive model, `NestedGrid` are exact to the lattice's accuracy. `Particles` samples the
lattice where it has too many points to visit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from simstudy.irt.assessment.lattice import (
    FLOORS,
    Lattice,
    choose,
    normal_masses,
    normalised,
    pieces,
)
from simstudy.irt.parameters import Parameters

MAX_GRID = 300_000  # points, in up to three correlated traits
CACHED = 300_000  # values at a time
LIFT = 70.0  # on the log prior, so that its products with weights stay normal in float32
TRUSTED = FLOORS["float32"] + 12  # a lower log sum may owe something to that floor
TEMPER = 0.85  # proposals use the likelihood to this power, so that their tails are heavy enough


class Integrals(NamedTuple):
    """Results for several draws of the parameters."""

    log_likelihood: NDArray  # (draws, persons), with the traits integrated out
    nodes: NDArray | None  # (traits, draws, persons): table points drawn from their posterior
    noise: NDArray  # (draws, persons): distributed like the error in log_likelihood


def fits_grid(lattice: Lattice, most: int = MAX_GRID) -> bool:
    sizes = [[len(lattice.nodes[trait]) for trait in block] for block in _blocks(lattice)]
    small = all(len(own) <= 3 and math.prod(own) <= most for own in sizes)
    return small or lattice.general is not None


def exact(lattice: Lattice, indicators: list[NDArray]) -> FullGrid | NestedGrid:
    return (FullGrid if lattice.general is None else NestedGrid)(lattice, indicators)


def _blocks(lattice: Lattice) -> list[list[int]]:
    """Sets of traits that are independent of each other."""
    traits = list(range(len(lattice.nodes)))
    correlated = np.count_nonzero(lattice.calibration.correlation) > len(traits)
    return [traits] if correlated else [[trait] for trait in traits]


def _prior_terms(nodes: list[NDArray], correlation: NDArray) -> tuple[NDArray, NDArray]:
    """A point's log prior mass is ``constant − θ'·precision·θ / 2``."""
    volume = sum(np.log((own[1] - own[0]) / np.sqrt(2 * np.pi)) for own in nodes)
    return np.linalg.inv(correlation), volume - np.linalg.slogdet(correlation)[1] / 2


def of_abilities(calibration: Parameters, mean: NDArray, covariance: NDArray) -> NDArray:
    """The abilities' means and variances, (2, persons, abilities), from the standard traits'.

    Items do not measure a hierarchical model's general ability, so it follows its regression.
    """
    traits = len(calibration.correlation)
    shared = calibration.covariance[:, :traits] / calibration.sd[:traits]
    weights = np.linalg.solve(calibration.correlation, shared.T).T
    residual = calibration.sd**2 - (weights * shared).sum(1)
    return np.array([mean @ weights.T, (weights @ covariance * weights).sum(-1) + residual])


class FullGrid:
    """The likelihood is a product over traits, so the grid is summed one trait at a time."""

    def __init__(self, lattice: Lattice, indicators: list[NDArray]) -> None:
        self.lattice, self.indicators, self.persons = lattice, indicators, len(indicators[0])
        self.blocks = _blocks(lattice)

    def integrate(
        self, tables: list[NDArray], correlations: NDArray, rng: np.random.Generator | None
    ) -> Integrals:
        """Without ``rng``, no traits are drawn."""
        total = np.zeros((len(correlations), self.persons))
        nodes = np.empty((len(tables), *total.shape), np.intp)
        for draw, correlation in enumerate(correlations):
            for block in self.blocks:
                own = [tables[trait][draw] for trait in block]
                logs, nodes[block, draw] = self._block(block, own, correlation, rng)
                total[draw] += logs
        return Integrals(total, nodes if rng else None, np.zeros_like(total))

    def _block(
        self,
        block: list[int],
        tables: list[NDArray],
        correlation: NDArray,
        rng: np.random.Generator | None,
    ) -> tuple[NDArray, NDArray]:
        weights, peak = self._likelihoods(block, tables)
        prior = self._prior(block, correlation, weights[0].dtype)
        total, nodes = np.empty(self.persons), np.zeros((len(block), self.persons), np.intp)
        for some in pieces(self.persons, max(CACHED * prior.shape[-1] // prior.size, 64)):
            own = [w[:, some] for w in weights]
            partial = _sum_out(prior, own)
            total[some] = np.log((partial[0] * own[0]).sum(0)) - LIFT
            if rng is None:
                continue
            for k, rest in enumerate(partial):
                given = rest[*nodes[:k, some], :, np.arange(rest.shape[-1])].T if k else rest
                nodes[k, some] = choose(given * own[k], rng.random(given.shape[1:]))
        if total.min() < TRUSTED and prior.dtype == np.float32:
            return self._block(block, [table.astype(float) for table in tables], correlation, rng)
        return total + peak, nodes

    def moments(self, tables: list[NDArray]) -> NDArray:
        """The abilities' posterior means and variances at the calibration."""
        calibration, traits = self.lattice.calibration, len(tables)
        mean, covariance = (
            np.empty((self.persons, traits)),
            np.zeros((self.persons, traits, traits)),
        )
        for block in self.blocks:
            for turn in range(len(block)):  # each trait leads once, with the next one behind it
                order = block[turn:] + block[:turn]
                weights = self._likelihoods(order, [tables[trait][0] for trait in order])[0]
                prior = self._prior(order, calibration.correlation, weights[0].dtype)
                a, nodes = order[0], self.lattice.nodes[order[0]][:, None]
                for some in pieces(self.persons, max(CACHED * prior.shape[-1] // prior.size, 64)):
                    own = [w[:, some] for w in weights]
                    partial = _sum_out(prior, own)
                    first = own[0] / (partial[0] * own[0]).sum(0)
                    mean[some, a] = (first * partial[0] * nodes).sum(0)
                    first *= nodes - mean[some, a]
                    covariance[some, a, a] = (first * partial[0] * nodes).sum(0)
                    for b in order[1:2]:
                        second = own[1] * self.lattice.nodes[b][:, None]
                        product = np.einsum("abp,ap,bp->p", partial[1], first, second)
                        covariance[some, a, b] = covariance[some, b, a] = product
        return of_abilities(calibration, mean, covariance)

    def _likelihoods(
        self, traits: list[int], tables: list[NDArray]
    ) -> tuple[list[NDArray], NDArray]:
        """By trait, weights as (nodes, persons), and the log of all the factors removed."""
        pairs = zip(traits, tables, strict=True)
        weights, peaks = zip(
            *(normalised(t.T @ self.indicators[k].T, 0) for k, t in pairs), strict=True
        )
        return list(weights), np.sum(peaks, 0, float)

    def _prior(self, traits: list[int], correlation: NDArray, dtype: np.dtype) -> NDArray:
        """Each point's prior mass, lifted, with an axis for each trait."""
        nodes = [self.lattice.nodes[trait] for trait in traits]
        own = correlation[np.ix_(traits, traits)]
        whitener, axes = np.linalg.inv(np.linalg.cholesky(own)) / np.sqrt(2), np.ix_(*nodes)
        log_mass = np.array(_prior_terms(nodes, own)[1], dtype)
        for k, row in enumerate(whitener):
            log_mass = log_mass - sum((row[j] * axes[j]).astype(dtype) for j in range(k + 1)) ** 2
        return np.exp(np.maximum(log_mass, FLOORS[dtype.name])) * dtype.type(np.exp(LIFT))


def _sum_out(prior: NDArray, weights: list[NDArray]) -> list[NDArray]:
    """For each trait, the prior summed against the later traits' likelihoods.

    Entry k has an axis for each trait up to k, and one of persons.
    """
    persons = weights[0].shape[1]
    partial = [np.broadcast_to(prior[..., None], (*prior.shape, persons))]
    if prior.ndim > 1:
        product = prior.reshape(-1, prior.shape[-1]) @ weights[-1]
        partial.insert(0, product.reshape(*prior.shape[:-1], persons))
    if prior.ndim > 2:
        partial.insert(0, np.einsum("abp,bp->ap", partial[0], weights[1]))
    return partial


class NestedGrid:
    """Given the general ability, subtests are independent, so each is summed by itself."""

    def __init__(self, lattice: Lattice, indicators: list[NDArray]) -> None:
        assert lattice.general is not None
        self.lattice, self.general = lattice, lattice.general
        self.indicators, self.persons = indicators, len(indicators[0])
        self.pieces = list(pieces(self.persons, max(CACHED // max(lattice.sizes), 32)))

    def posterior(
        self, tables: list[NDArray], draw: int, some: slice
    ) -> tuple[NDArray, NDArray, list[NDArray]]:
        """Some persons' log-likelihoods, and their posterior on the general ability's nodes.

        Also each subtest's likelihood, as (general nodes, own nodes, persons).
        """
        logs, likelihoods = np.log(normal_masses(self.general))[:, None], []
        for x, table, nodes in zip(self.indicators, tables, self.lattice.nodes, strict=True):
            curves = (table[draw].T @ x[some].T).reshape(len(self.general), len(nodes), -1)
            weights, peak = normalised(curves, 1)
            logs = logs + peak + np.log(normal_masses(nodes).astype(weights.dtype) @ weights)
            likelihoods.append(weights)
        weights, peak = normalised(logs, 0)
        return peak + np.log(weights.sum(0)), weights / weights.sum(0), likelihoods

    def integrate(
        self, tables: list[NDArray], correlations: NDArray, rng: np.random.Generator | None
    ) -> Integrals:
        total = np.empty((len(correlations), self.persons))
        nodes = np.empty((len(tables), *total.shape), np.intp)
        for draw in range(len(total)):
            for some in self.pieces:
                total[draw, some], posterior, likelihoods = self.posterior(tables, draw, some)
                if rng is None:
                    continue
                general = choose(posterior, rng.random(posterior.shape[1:]))
                for t, (weights, own) in enumerate(
                    zip(likelihoods, self.lattice.nodes, strict=True)
                ):
                    given = (weights[general, :, np.arange(len(general))] * normal_masses(own)).T
                    nodes[t, draw, some] = general * len(own) + choose(
                        given, rng.random(general.shape)
                    )
        return Integrals(total, nodes if rng else None, np.zeros_like(total))

    def moments(self, tables: list[NDArray]) -> NDArray:
        lattice, powers = self.lattice, np.array([[1], [2]])
        moments = np.empty((2, self.persons, len(tables) + 1))
        for some in self.pieces:
            _, posterior, likelihoods = self.posterior(tables, 0, some)
            moments[:, some, -1] = self.general**powers @ posterior
            for t, weights in enumerate(likelihoods):
                weights *= normal_masses(lattice.nodes[t])[:, None]
                weights *= (posterior / weights.sum(1))[:, None]
                theta = lattice.points(t, lattice.calibration.covariance)[0]
                moments[:, some, t] = theta**powers @ weights.reshape(len(theta), -1)
        moments[1] -= moments[0] ** 2
        return moments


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
        self.indicators = lattice.indicators(answers, np.float32)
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
        self, tables: list[NDArray], correlations: NDArray, rng: np.random.Generator | None
    ) -> Integrals:
        return sampled(*self._weights(tables, correlations), self.index, rng)

    def moments(self, tables: list[NDArray]) -> NDArray:
        calibration = self.lattice.calibration
        weights = self._weights(tables, calibration.correlation[None])[0].astype(float)
        weights /= weights.sum(1, keepdims=True)
        theta = self.theta.transpose(1, 2, 0)
        mean = (weights * theta).sum(1)
        centred = theta - mean[:, None]
        return of_abilities(calibration, mean, (weights * centred).mT @ centred)


def sampled(
    weights: NDArray, removed: NDArray, index: NDArray, rng: np.random.Generator | None
) -> Integrals:
    """From importance weights (persons, points, draws), and the log of the factor removed.

    ``index`` has the points' nodes, as (traits, persons, points).
    """
    first, second = (half.mean(1) for half in np.split(weights, 2, 1))
    nodes = None
    if rng:
        point = choose(weights.swapaxes(0, 1), rng.random(removed.shape))
        nodes = np.take_along_axis(index, point[None], 2).swapaxes(1, 2)
    noise = (first - second) / (first + second)
    return Integrals((removed + np.log((first + second) / 2)).T, nodes, noise.T)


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
