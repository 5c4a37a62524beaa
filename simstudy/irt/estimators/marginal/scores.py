"""Persons' posterior means and SDs, given estimated items and correlations."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.marginal.posterior import LOG_TINY

SWEEPS = 4


def person_moments(
    nodes: NDArray, weights: Sequence[NDArray], correlation: NDArray
) -> tuple[NDArray, NDArray]:
    """Means and SDs (persons, traits), from each trait's own posterior weights (persons, nodes).

    This is expectation propagation. A trait's exact likelihood meets a normal summary of what the
    other traits say about it, and is then summarised in turn. With uncorrelated traits it is exact.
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
