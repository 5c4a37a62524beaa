"""Persons' posterior means and SDs, given estimated items and correlations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.marginal.posterior import LOG_TINY

SWEEPS = 4
MAX_GRID = 2_000_000  # points: two traits on any of the fit's nodes, or three on 121
CELLS = 500_000  # of partial sums, held at a time


def person_moments(
    nodes: NDArray, weights: Sequence[NDArray], correlation: NDArray
) -> tuple[NDArray, NDArray]:
    """Means and SDs (persons, traits), from each trait's own posterior weights (persons, nodes).

    Two or three correlated traits are summed over their joint grid. Where that is too large, or
    too coarse for nearly collinear traits, expectation propagation approximates the sum.
    """
    traits = len(weights)
    narrowest = np.linalg.inv(correlation).diagonal().max() ** -0.5  # a trait's SD given the rest
    resolved = narrowest > (nodes[1] - nodes[0]) / 2
    if np.triu(correlation, 1).any() and len(nodes) ** traits <= MAX_GRID and resolved:
        return _summed(nodes, weights, correlation)
    return _propagated(nodes, weights, correlation)


def _summed(
    nodes: NDArray, weights: Sequence[NDArray], correlation: NDArray
) -> tuple[NDArray, NDArray]:
    """The exact moments. The likelihood is a product, so traits are summed out one at a time."""
    traits, persons = len(weights), len(weights[0])
    axes = np.ix_(*[nodes] * traits)
    # Each trait's weights already hold a standard normal prior, so the grid holds what is left.
    excess = np.linalg.inv(correlation) - np.eye(traits)
    log_prior = -sum(excess[a, b] * axes[a] * axes[b] for a, b in np.ndindex(excess.shape)) / 2
    prior = np.exp(np.maximum(log_prior, LOG_TINY))

    mean, square = np.empty((2, persons, traits))
    size = CELLS * len(nodes) // prior.size
    for trait in range(traits):
        first, *later = (other for other in range(traits) if other != trait)
        table = np.moveaxis(prior, trait, -1).reshape(len(nodes), -1)
        for start in range(0, persons, size):
            some = slice(start, start + size)
            margin = weights[first][some] @ table
            for other in later:
                margin = margin.reshape(len(margin), len(nodes), -1)
                margin = (weights[other][some, None] @ margin)[:, 0]
            margin *= weights[trait][some]
            margin /= margin.sum(1, keepdims=True)
            mean[some, trait], square[some, trait] = margin @ nodes, margin @ nodes**2
    return mean, np.sqrt(np.maximum(square - mean**2, 1e-12))


def _propagated(
    nodes: NDArray, weights: Sequence[NDArray], correlation: NDArray
) -> tuple[NDArray, NDArray]:
    """Expectation propagation, which is exact for uncorrelated traits.

    A trait's exact likelihood meets a normal summary of what the other traits say about it, and is
    then summarised in turn.
    """
    traits, persons = len(weights), len(weights[0])
    log_likelihoods = [np.log(own.T) + nodes[:, None] ** 2 / 2 for own in weights]
    mean, variance, centre, precision, shift = np.zeros((5, traits, persons))
    covariance = np.repeat(correlation[..., None], persons, -1)
    narrowest = (nodes[1] - nodes[0]) / 2  # the SD below which the nodes would miss a normal
    for _ in range(SWEEPS if np.triu(correlation, 1).any() else 1):
        for t, log_likelihood in enumerate(log_likelihoods):
            column = covariance[t].copy()
            others = 1 / column[t] - precision[t]
            expected = (centre[t] / column[t] - shift[t]) / others
            penalty = np.minimum(others, narrowest**-2) * (nodes[:, None] - expected) ** 2 / 2
            joint = log_likelihood - penalty
            joint = np.exp(np.maximum(joint - joint.max(0), LOG_TINY))
            total, first, second = nodes ** np.arange(3)[:, None] @ joint
            mean[t] = first / total
            variance[t] = np.maximum(second / total - mean[t] ** 2, 1e-12)

            # A likelihood with two peaks may widen the posterior. Its summary may not.
            matched = np.maximum(1 / variance[t], others)
            precision[t], shift[t] = matched - others, matched * mean[t] - others * expected
            gain = column / column[t]
            centre += gain * (mean[t] - centre[t])
            covariance += gain[:, None] * gain * (1 / matched - column[t])
    return mean.T, np.sqrt(variance.T)
