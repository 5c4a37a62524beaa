"""Where each person lies on an item's trait, judged by all their answers but the one to it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.assessment.lattice import normalised, pieces
from simstudy.irt.data import MISSING
from simstudy.irt.parameters import Parameters

# In SDs of the trait. They only average one item's curves, so a longer test needs no more of them.
NODES = np.linspace(-5, 5, 51)
PROPAGATIONS = 3  # rounds of expectation propagation between correlated traits
PERSONS = 5000  # at a time, in those rounds


class RestPosteriors:
    """The persons' posteriors over one trait, from which any one item can be left out."""

    def __init__(self, answers: NDArray, tables: NDArray, log_posterior: NDArray) -> None:
        self.answers, self.tables, self.log_posterior = answers, tables, log_posterior

    def without(self, item: int) -> tuple[NDArray, NDArray]:
        """The answers given to an item, and those persons' posteriors: (persons, `NODES`)."""
        answered = self.answers[:, item] != MISSING
        given = self.answers[answered, item]
        weights = normalised(self.log_posterior[answered] - self.tables[item, given])[0]
        return given, weights / weights.sum(1, keepdims=True)

    def replace(self, item: int, log_probabilities: NDArray) -> None:
        """Give an item other curves: (its categories, `NODES`)."""
        for category, curve in enumerate(log_probabilities):
            change = curve - self.tables[item, category]
            self.log_posterior[self.answers[:, item] == category] += change
            self.tables[item, category] = curve


def rest_posteriors(calibration: Parameters, answers: NDArray) -> Iterator[RestPosteriors]:
    """By trait.

    The answers to the trait's own items enter exactly. Those to correlated traits enter through a
    normal approximation.
    """
    tables = _tables(calibration)
    parts = [_priors(calibration, tables, answers[some]) for some in pieces(len(answers), PERSONS)]
    precision, shift = np.concatenate(parts, 1)
    for trait, members in enumerate(calibration.members):
        log_posterior = _log_likelihood(tables, answers, members)
        log_posterior += _log_normal(precision[:, trait], shift[:, trait])
        yield RestPosteriors(answers, tables, log_posterior)


def _tables(calibration: Parameters) -> NDArray:
    """Log probabilities as (items, categories, nodes)."""
    theta = calibration.sd[calibration.structure.home, None] * NODES
    return calibration.log_probabilities(theta).swapaxes(0, 1)


def _log_likelihood(tables: NDArray, answers: NDArray, items: NDArray) -> NDArray:
    """Of the answers to some items: (persons, nodes)."""
    total = np.zeros((len(answers), len(NODES)))
    for category in range(tables.shape[1]):
        total += (answers[:, items] == category) @ tables[items, category]
    return total


def _log_normal(precision: NDArray, shift: NDArray) -> NDArray:
    """Up to a constant, from each person's precision and precision × mean: (persons, nodes)."""
    return np.outer(shift, NODES) - np.outer(precision, NODES**2 / 2)


def _priors(calibration: Parameters, tables: NDArray, answers: NDArray) -> NDArray:
    """Each trait's normal distribution given the answers to the other traits.

    These are the cavity distributions of expectation propagation, which replaces each trait's
    likelihood by the normal factor that gives the same posterior mean and variance.

    Returns
    -------
    The precision, and the precision times the mean: (2, persons, traits).
    """
    correlation = calibration.correlation
    identity = np.eye(len(correlation))
    precision = np.ones((len(answers), len(correlation)))
    shift = np.zeros_like(precision)
    if np.allclose(correlation, identity):
        return np.array([precision, shift])

    likelihoods = [_log_likelihood(tables, answers, members) for members in calibration.members]
    factor_precision, factor_shift = np.zeros((2, *shift.shape))
    for _ in range(PROPAGATIONS):
        for trait, likelihood in enumerate(likelihoods):
            weights = normalised(likelihood + _log_normal(precision[:, trait], shift[:, trait]))[0]
            weights /= weights.sum(1, keepdims=True)
            mean = weights @ NODES
            # A posterior that sits on one node is still as wide as that node's cell.
            variance = np.maximum(weights @ NODES**2 - mean**2, (NODES[1] - NODES[0]) ** 2 / 12)
            matched = np.maximum(1 / variance, precision[:, trait])
            factor_precision[:, trait] = matched - precision[:, trait]
            factor_shift[:, trait] = matched * mean - shift[:, trait]
        covariance = np.linalg.inv(identity + correlation * factor_precision[:, None]) @ correlation
        variances = covariance.diagonal(0, 1, 2)
        precision = 1 / variances - factor_precision
        shift = np.einsum("pab,pb->pa", covariance, factor_shift) / variances - factor_shift
    return np.array([precision, shift])
