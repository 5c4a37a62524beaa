"""A density's normalising constant from its draws, by bridge sampling (Meng and Wong, 1996).

A proposal that was fitted to some draws overstates their density, by several log units in a model
of hundreds of parameters. So each chain is bridged to a proposal fitted to the other chains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr
lazy from scipy.optimize import brentq

from simstudy.mcmc.diagnostics import effective_size

KNOTS = np.array([-2.3, -1.2, 0.0, 1.2, 2.3])  # normal scores
KNOT_WEIGHT = 0.001  # mixing in the knots keeps the quantiles apart where a chain stood still
MAX_AXES = 400
FOLDS = 3  # of the cross-validation that measures the SDs along the axes
MIN_SD = 1e-3
JITTER = 1e-12  # added to a block's variances
MAX_GAP = 20  # between the two sets of log ratios; beyond it there is no equation to solve
BRACKET = 60  # the solution is sought this far beyond the log ratios


@dataclass(frozen=True)
class BridgeProposal:
    """A distribution close to some draws, as three maps that take them to a standard normal.

    The first whitens each block of coordinates, such as one item's. The second straightens each
    skewed margin with a piecewise linear map. The third whitens what the blocks share. Its
    variances are measured on draws that did not choose its axes, since a sample's extreme
    eigenvalues overshoot.
    """

    mean: NDArray
    blocks: Sequence[NDArray]
    cholesky_factors: Sequence[NDArray]  # of each block's covariance
    quantiles: NDArray  # (knots, coordinates)
    axes: NDArray  # (coordinates, axes), orthonormal
    sds: NDArray  # along each axis; 1 in all other directions

    @classmethod
    def fitted(cls, draws: NDArray, blocks: Sequence[NDArray]) -> BridgeProposal:
        """``draws`` is (draws, coordinates), chain after chain."""
        mean = draws.mean(0)
        factors = [_sample_cholesky(draws[:, block] - mean[block]) for block in blocks]
        white = _by_block(draws - mean, blocks, [np.linalg.inv(factor) for factor in factors])
        quantiles = np.quantile(white, ndtr(KNOTS), axis=0)
        quantiles = (1 - KNOT_WEIGHT) * quantiles + KNOT_WEIGHT * KNOTS[:, None]
        scores = _piecewise_linear(white, quantiles, KNOTS[:, None])[0]
        folds = np.array_split(np.arange(len(scores)), FOLDS)
        count = min(MAX_AXES, len(mean), len(scores) - len(folds[0]))
        held_out = [scores[fold] @ _axes(np.delete(scores, fold, 0), count) for fold in folds]
        sds = np.sqrt((np.vstack(held_out) ** 2).mean(0)).clip(MIN_SD)
        return cls(mean, blocks, factors, quantiles, _axes(scores, count), sds)

    def draw(self, rng: np.random.Generator, count: int) -> NDArray:
        scores = self._stretched(rng.normal(size=(count, len(self.mean))), self.sds)
        white = _piecewise_linear(scores, KNOTS[:, None], self.quantiles)[0]
        return self.mean + _by_block(white, self.blocks, self.cholesky_factors)

    def log_density(self, points: NDArray) -> NDArray:
        inverses = [np.linalg.inv(factor) for factor in self.cholesky_factors]
        white = _by_block(points - self.mean, self.blocks, inverses)
        scores, slopes = _piecewise_linear(white, self.quantiles, KNOTS[:, None])
        normal = self._stretched(scores, 1 / self.sds)
        scales = np.concatenate([self.sds, *map(np.diag, self.cholesky_factors)])
        log_jacobian = np.log(slopes).sum(1) - np.log(scales).sum()
        return log_jacobian - (normal**2 + np.log(2 * np.pi)).sum(1) / 2

    def _stretched(self, points: NDArray, factors: NDArray) -> NDArray:
        return points + (points @ self.axes * (factors - 1)) @ self.axes.T


def _sample_cholesky(centred: NDArray) -> NDArray:
    covariance = centred.T @ centred / len(centred)
    return np.linalg.cholesky(covariance + JITTER * np.eye(len(covariance)))


def _by_block(points: NDArray, blocks: Sequence[NDArray], matrices: Sequence[NDArray]) -> NDArray:
    result = np.empty_like(points)
    for block, matrix in zip(blocks, matrices, strict=True):
        result[:, block] = points[:, block] @ matrix.T
    return result


def _piecewise_linear(points: NDArray, before: NDArray, after: NDArray) -> tuple[NDArray, NDArray]:
    """Each coordinate's value on the line through its knots, and the slope there."""
    before, after = np.broadcast_arrays(before, after)
    piece = ((points > before[1:-1, None]).sum(0), np.arange(points.shape[1]))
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
        for chain in range(len(draws)):
            proposal = BridgeProposal.fitted(np.concatenate(np.delete(draws, chain, 0)), blocks)
            points.append(proposal.draw(rng, count))
            at_draws.append(proposal.log_density(draws[chain, kept]))
            at_points.append(proposal.log_density(points[-1]))
        self.points = np.array(points)
        self._proposal_at_draws = np.array(at_draws)
        self._proposal_at_points = np.array(at_points)

    def estimate(self, at_draws: NDArray, at_points: NDArray) -> Bridged:
        """From the log unnormalised density, as (chains, kept) and (chains, count).

        The error is Frühwirth-Schnatter's (2004), with the draws' effective number. Their part
        counts twice, since a chain's quirks also shape the other chains' proposals. Where the two
        sets of ratios do not overlap, the constant may lie anywhere in the gap between them, and
        the error is half of that.
        """
        # The log ratios of the density to the proposal's.
        drawn = at_draws - self._proposal_at_draws
        proposed = (at_points - self._proposal_at_points).ravel()
        log_odds = np.log(effective(drawn) / proposed.size)

        def terms(value: float) -> tuple[NDArray, NDArray]:
            """The chance of mistaking each draw for a proposed point, and the reverse."""
            return expit(value - log_odds - drawn), expit(proposed + log_odds - value)

        def imbalance(value: float) -> float:
            first, second = terms(value)
            return np.exp(log_odds) * first.mean() - second.mean()

        gap = drawn.min() - proposed.max()
        if gap > MAX_GAP:
            return Bridged(drawn.min() - gap / 2, gap / 2)
        highest = max(drawn.max(), proposed.max())
        value = brentq(imbalance, drawn.min() - BRACKET, highest + BRACKET)
        first, second = (term / term.mean() for term in terms(value))
        variance = 2 * first.var() / effective(first) + second.var() / second.size
        return Bridged(value, max(np.sqrt(variance), gap / 2))


def effective(values: NDArray) -> float:
    """The effective number of (chains, draws), for their mean."""
    return min(float(effective_size((values - values.mean())[None])[0]), values.size)
