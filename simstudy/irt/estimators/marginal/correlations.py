"""The second stage: each correlation from its two traits' answers, with the items held fixed."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from simstudy.irt.estimators.marginal.newton import MIN_INFORMATION, Climb
from simstudy.irt.estimators.marginal.posterior import LOG_TINY, Posterior

MAX_Z = 4.5  # Fisher's z of a correlation of 0.99975
MIN_EIGENVALUE = 1e-4
DIFFERENCE = 1e-4  # in z, for second derivatives


class Correlations(NamedTuple):
    """(traits, traits) arrays. Standard errors have zeros on the diagonal."""

    matrix: NDArray
    z_sd: NDArray  # of Fisher's z
    covariance_sd: NDArray  # of the covariance, in units of the two traits' SDs
    repair: float  # the largest change made to a correlation for a positive definite matrix
    converged: bool

    @classmethod
    def none(cls, traits: int) -> Correlations:
        zeros = np.zeros((traits, traits))
        return cls(np.eye(traits), zeros, zeros.copy(), 0.0, True)


class Pair:
    """Two traits' joint log posterior as a function of their correlation's Fisher z."""

    def __init__(self, nodes: NDArray, first: NDArray, second: NDArray, flat: bool) -> None:
        self.nodes, self.flat = nodes, flat
        self.first, self.second = (w * np.exp(nodes**2 / 2) for w in (first, second))

    def _population(self, z: float) -> tuple[NDArray, NDArray]:
        """The bivariate normal's weights on the grid, and their derivatives."""
        a, b = self.nodes[:, None], self.nodes
        apart, along = (a - b) ** 2 * np.exp(2 * z), (a + b) ** 2 * np.exp(-2 * z)
        weights = np.exp(np.maximum(-(a**2 + b**2) / 4 - (apart + along) / 8, LOG_TINY))
        weights /= weights.sum()
        score = (along - apart) / 4
        return weights, weights * (score - (weights * score).sum())

    def slope(self, z: float) -> float:
        """The prior is uniform on the correlation, so its density in z is 1 − tanh²z."""
        level, change = (
            np.einsum("pn,pn->p", self.first @ weights, self.second)
            for weights in self._population(z)
        )
        return float((change / level).sum() - (0 if self.flat else 2 * np.tanh(z)))

    def mode(self) -> float:
        """Walk uphill from zero until the slope turns, or give ±`MAX_Z` if it never does."""
        stops = np.copysign(np.linspace(0, MAX_Z, 7), self.slope(0))
        for near, far in pairwise(stops):
            if self.slope(far) * far < 0:
                return float(brentq(self.slope, near, far, xtol=1e-8))
        return float(stops[-1])

    def weight_changes(self, z: float) -> list[NDArray]:
        """For each trait, the derivative of the persons' posterior weights: (persons, nodes)."""
        changes = []
        for own, other in ((self.first, self.second), (self.second, self.first)):
            level, change = (own * (other @ weights) for weights in self._population(z))
            total = level.sum(1, keepdims=True)
            changes.append((change - level * change.sum(1, keepdims=True) / total) / total)
        return changes


def correlate(posterior: Posterior, climbs: Sequence[Climb], flat: bool) -> Correlations:
    """Pairwise estimates, with standard errors that allow for the error in the items.

    To first order, ẑ moves with the first stage's estimates by the pair's cross derivatives over
    its information. Its own score is uncorrelated with either trait's, so the variances add.
    """
    space, result = posterior.space, Correlations.none(len(climbs))
    matrix, z_sd, covariance_sd = result[:3]
    for a, b in combinations(range(len(climbs)), 2):
        both = climbs[a], climbs[b]
        pair = Pair(posterior.nodes, both[0].point.weights, both[1].point.weights, flat)
        z = pair.mode()
        rho = matrix[a, b] = matrix[b, a] = np.tanh(z)
        information = (pair.slope(z - DIFFERENCE) - pair.slope(z + DIFFERENCE)) / (2 * DIFFERENCE)
        own = 1 / information if abs(z) < MAX_Z and information > MIN_INFORMATION else np.nan
        moves = [
            own * posterior.score_sum(t, climbs[t].point, change)
            for t, change in zip((a, b), pair.weight_changes(z), strict=True)
        ]
        z_sd[a, b] = z_sd[b, a] = np.sqrt(own + _inherited(both, moves))
        moves = [
            (1 - rho**2) * move + rho * (np.flatnonzero(space.free[t]) == space.log_sd)
            for t, move in zip((a, b), moves, strict=True)
        ]
        variance = (1 - rho**2) ** 2 * own + _inherited(both, moves)
        covariance_sd[a, b] = covariance_sd[b, a] = np.sqrt(variance)

    repaired = positive_definite(matrix)
    change = np.abs(repaired - matrix)
    converged = bool((change <= z_sd * (1 - matrix**2)).all())
    return Correlations(repaired, z_sd, covariance_sd, float(change.max()), converged)


def _inherited(climbs: Sequence[Climb], moves: Sequence[NDArray]) -> float:
    """The variance of a weighted sum of two traits' estimates, which share their persons."""
    variances, influences = [], []
    for own, move in zip(climbs, moves, strict=True):
        weights = own.covariance @ move
        variances.append(move @ weights)
        influence = own.point.person_scores @ weights
        influence -= influence.mean()
        influences.append(influence * np.sqrt(variances[-1] / (influence @ influence + 1e-300)))
    return float(sum(variances) + 2 * influences[0] @ influences[1])


def positive_definite(matrix: NDArray) -> NDArray:
    """A correlation matrix with any eigenvalues that are too small raised."""
    values, axes = np.linalg.eigh(matrix)
    if values[0] >= MIN_EIGENVALUE:
        return matrix
    raised = axes * np.maximum(values, MIN_EIGENVALUE) @ axes.T
    return (raised + raised.T) / (2 * np.sqrt(np.outer(raised.diagonal(), raised.diagonal())))
