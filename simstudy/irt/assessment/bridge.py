"""A density's normalising constant from its draws, by bridge sampling (Meng and Wong, 1996).

A proposal that was fitted to some draws flatters them, by several log units in a model of
hundreds of parameters. So each chain is bridged to a proposal fitted to the other chains.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

from simstudy.mcmc.diagnostics import effective_size

KNOTS = np.array([-2.3, -1.2, 0.0, 1.2, 2.3])  # normal scores
MOST_AXES = 400
FOLDS = 3


@dataclass(frozen=True)
class Proposal:
    """A distribution close to some draws, as three maps that take them to a standard normal.

    The first whitens each block of coordinates, such as one item's. The second straightens each
    skewed margin with a broken line. The third whitens what the blocks share. Its variances are
    measured on draws that did not choose its axes, since a sample's extreme eigenvalues overshoot.
    """

    mean: NDArray
    blocks: Sequence[NDArray]
    roots: Sequence[NDArray]
    quantiles: NDArray  # (knots, coordinates)
    axes: NDArray  # (coordinates, axes), orthonormal
    sds: NDArray  # along each axis; 1 in all other directions

    @classmethod
    def fitted(cls, draws: NDArray, blocks: Sequence[NDArray]) -> Proposal:
        """``draws`` is (draws, coordinates), chain after chain."""
        mean = draws.mean(0)
        roots = [_root(draws[:, block] - mean[block]) for block in blocks]
        white = _by_block(draws - mean, blocks, [np.linalg.inv(root) for root in roots])
        # Mixing in the knots keeps the quantiles apart where a chain stood still.
        quantiles = 0.999 * np.quantile(white, ndtr(KNOTS), axis=0) + 0.001 * KNOTS[:, None]
        scores = _broken_line(white, quantiles, KNOTS[:, None])[0]
        folds = np.array_split(np.arange(len(scores)), FOLDS)
        count = min(MOST_AXES, len(mean), len(scores) - len(folds[0]))
        held_out = [scores[own] @ _axes(np.delete(scores, own, 0), count) for own in folds]
        sds = np.sqrt((np.vstack(held_out) ** 2).mean(0)).clip(1e-3)
        return cls(mean, blocks, roots, quantiles, _axes(scores, count), sds)

    def draw(self, rng: np.random.Generator, count: int) -> NDArray:
        normal = rng.normal(size=(count, len(self.mean)))
        white = _broken_line(self._stretched(normal, self.sds), KNOTS[:, None], self.quantiles)[0]
        return self.mean + _by_block(white, self.blocks, self.roots)

    def log_density(self, points: NDArray) -> NDArray:
        inverses = [np.linalg.inv(root) for root in self.roots]
        white = _by_block(points - self.mean, self.blocks, inverses)
        scores, slopes = _broken_line(white, self.quantiles, KNOTS[:, None])
        normal = self._stretched(scores, 1 / self.sds)
        volume = np.log(np.concatenate([self.sds, *map(np.diag, self.roots)])).sum()
        return (np.log(slopes) - normal**2 / 2 - np.log(2 * np.pi) / 2).sum(1) - volume

    def _stretched(self, points: NDArray, factors: NDArray) -> NDArray:
        return points + (points @ self.axes * (factors - 1)) @ self.axes.T


def _root(centred: NDArray) -> NDArray:
    return np.linalg.cholesky(centred.T @ centred / len(centred) + 1e-12 * np.eye(len(centred.T)))


def _by_block(points: NDArray, blocks: Sequence[NDArray], matrices: Sequence[NDArray]) -> NDArray:
    result = np.empty_like(points)
    for block, matrix in zip(blocks, matrices, strict=True):
        result[:, block] = points[:, block] @ matrix.T
    return result


def _broken_line(points: NDArray, before: NDArray, after: NDArray) -> tuple[NDArray, NDArray]:
    """Each coordinate's value on the line through its knots, and the slope there."""
    before, after = np.broadcast_arrays(before, after)
    piece = (points > before[1:-1, None]).sum(0), np.arange(points.shape[1])
    slopes = (np.diff(after, axis=0) / np.diff(before, axis=0))[piece]
    return after[piece] + (points - before[piece]) * slopes, slopes


def _axes(points: NDArray, count: int) -> NDArray:
    """The leading principal axes, as columns."""
    if len(points) < points.shape[1]:
        return np.linalg.svd(points, full_matrices=False)[2][:count].T
    return np.linalg.eigh(points.T @ points)[1][:, ::-1][:, :count]


class Bridged(NamedTuple):
    """A log normalising constant with its Monte Carlo SE."""

    value: float
    mcse: float


class Bridge:
    """Proposed points for some chains. `estimate` needs the density at these and at the draws.

    ``draws`` is (chains, draws, coordinates), and ``kept`` picks those at which the density
    will be known. ``points`` is (chains, ``count``, coordinates).
    """

    def __init__(
        self,
        draws: NDArray,
        kept: NDArray,
        blocks: Sequence[NDArray],
        count: int,
        rng: np.random.Generator,
    ) -> None:
        points, at_draws, at_points = [], [], []
        for chain, own in enumerate(draws):
            proposal = Proposal.fitted(np.concatenate(np.delete(draws, chain, 0)), blocks)
            points.append(proposal.draw(rng, count))
            at_draws.append(proposal.log_density(own[kept]))
            at_points.append(proposal.log_density(points[-1]))
        self.points, self._at_draws, self._at_points = map(np.array, (points, at_draws, at_points))

    def estimate(self, at_draws: NDArray, at_points: NDArray) -> Bridged:
        """From the log unnormalised density, as (chains, kept) and (chains, count).

        The error is Frühwirth-Schnatter's (2004), with the draws' effective number. Their part
        counts twice, since a chain's quirks also shape the other chains' proposals. Where the two
        sets of ratios do not overlap, the constant may lie anywhere in the gap between them, and
        the error is half of that.
        """
        from scipy.optimize import brentq  # slow to import

        drawn, proposed = at_draws - self._at_draws, (at_points - self._at_points).ravel()
        odds = np.log(effective(drawn) / proposed.size)

        def terms(value: float) -> tuple[NDArray, NDArray]:
            """The chance of mistaking each draw for a proposed point, and the reverse."""
            return expit(value - odds - drawn), expit(proposed + odds - value)

        def imbalance(value: float) -> float:
            first, second = terms(value)
            return np.exp(odds) * first.mean() - second.mean()

        gap = drawn.min() - proposed.max()
        if gap > 20:
            return Bridged(drawn.min() - gap / 2, gap / 2)
        value = brentq(imbalance, drawn.min() - 60, max(drawn.max(), proposed.max()) + 60)
        first, second = (term / term.mean() for term in terms(value))
        variance = 2 * first.var() / effective(first) + second.var() / second.size
        return Bridged(value, max(np.sqrt(variance), gap / 2))


def effective(values: NDArray) -> float:
    """The effective number of (chains, draws), for their mean."""
    return min(float(effective_size((values - values.mean())[None])[0]), values.size)
