"""Expectation propagation (Minka, 2001) between correlated traits.

Each trait's likelihood is replaced by a normal *factor*, exp(shift·θ − precision·θ²/2). A trait's
*cavity* is its normal distribution under the prior and the other traits' factors. Each factor in
turn is set so that, times its cavity, it has the mean and variance that the true likelihood gives.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.quadrature.arrays import scaled_exp

ROUNDS = 4


class NormalFactors(NamedTuple):
    """Arrays are (traits, persons), in units of the traits' SDs."""

    precision: NDArray
    shift: NDArray
    cavity_precision: NDArray
    cavity_shift: NDArray
    mean: NDArray  # of the posterior
    covariance: NDArray  # of the posterior: (persons, traits, traits)


def log_factor(nodes: NDArray, precision: NDArray, shift: NDArray) -> NDArray:
    """The logs of the persons' normal factors: (nodes, persons)."""
    return np.column_stack([nodes, -(nodes**2) / 2]) @ np.array([shift, precision])


def expectation_propagation(
    nodes: list[NDArray],
    log_likelihoods: list[NDArray],
    correlation: NDArray,
    prior_mean: NDArray | float = 0.0,
) -> NormalFactors:
    """Approximate each person's posterior. Its moments are exact for uncorrelated traits.

    Parameters
    ----------
    nodes : by trait, evenly spaced.
    log_likelihoods : by trait, (nodes, persons).
    correlation : (traits, traits), of the normal prior, whose variances are 1.
    prior_mean : (traits, persons)
    """
    traits, persons = len(nodes), log_likelihoods[0].shape[1]
    precision, shift, cavity_precision, cavity_shift = np.zeros((4, traits, persons))
    # The moments of the prior times all factors, and those of each cavity times its likelihood.
    mean, true_mean, true_variance = np.zeros((3, traits, persons))
    mean += prior_mean
    covariance = np.repeat(correlation[..., None], persons, -1)
    for _ in range(ROUNDS if np.triu(correlation, 1).any() else 1):
        for t, log_likelihood in enumerate(log_likelihoods):
            variance = covariance[t, t].copy()
            cavity_precision[t] = 1 / variance - precision[t]
            cavity_shift[t] = mean[t] / variance - shift[t]
            log_posterior = log_factor(nodes[t], cavity_precision[t], cavity_shift[t])
            log_posterior += log_likelihood
            true_mean[t], true_variance[t] = _moments(nodes[t], log_posterior)

            # A likelihood with two modes can widen the posterior, which a factor must not.
            matched_precision = np.maximum(1 / true_variance[t], cavity_precision[t])
            precision[t] = matched_precision - cavity_precision[t]
            shift[t] = matched_precision * true_mean[t] - cavity_shift[t]

            regression = covariance[t] / variance
            mean += regression * (true_mean[t] - mean[t])
            covariance += regression[:, None] * (regression * (1 / matched_precision - variance))
    covariance[range(traits), range(traits)] = true_variance
    return NormalFactors(precision, shift, cavity_precision, cavity_shift, true_mean, covariance.T)


def _moments(nodes: NDArray, log_weights: NDArray) -> tuple[NDArray, NDArray]:
    """The mean and variance by person, from (nodes, persons)."""
    total, first, second = np.vander(nodes, 3, increasing=True).T @ scaled_exp(log_weights, 0)[0]
    mean = first / total
    cell_variance = (nodes[1] - nodes[0]) ** 2 / 12  # of a posterior that sits on one node
    return mean, np.maximum(second / total - mean**2, cell_variance)
