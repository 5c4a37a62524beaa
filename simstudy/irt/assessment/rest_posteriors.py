"""Where each person lies on an item's trait, judged by all their answers but the one to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import MISSING
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import pieces, scaled_exp
from simstudy.irt.quadrature.nodes import TraitGrid
from simstudy.irt.quadrature.propagation import expectation_propagation, log_factor

# In SDs of the trait. They only average one item's curves, so a longer test needs no more of them.
NODES = np.linspace(-5, 5, 51)
PERSONS = 5000  # at a time


@dataclass(frozen=True)
class RestPosteriors:
    """The persons' posteriors over one trait, from which any one item can be left out."""

    answers: NDArray  # (persons, items)
    tables: NDArray  # log probabilities: (items, categories, nodes)
    log_posterior: NDArray  # (persons, nodes)

    def without(self, item: int) -> tuple[NDArray, NDArray]:
        """The answers given to an item, and those persons' posteriors: (persons, `NODES`)."""
        answered = self.answers[:, item] != MISSING
        given = self.answers[answered, item]
        weights = scaled_exp(self.log_posterior[answered] - self.tables[item, given], 1)[0]
        return given, weights / weights.sum(1, keepdims=True)

    def replace(self, item: int, log_probabilities: NDArray) -> None:
        """Give an item other curves: (its categories, `NODES`)."""
        for category, curve in enumerate(log_probabilities):
            change = curve - self.tables[item, category]
            self.log_posterior[self.answers[:, item] == category] += change
            self.tables[item, category] = curve


def rest_posteriors(parameters: Parameters, answers: NDArray) -> Iterator[RestPosteriors]:
    """By trait.

    The answers to the trait's items enter exactly. Those to correlated traits enter through its
    cavity distribution under expectation propagation.
    """
    grid = TraitGrid(parameters, [NODES] * len(parameters.members))
    groups = [answers[some] for some in pieces(len(answers), PERSONS)]
    cavities = []
    for group in groups:
        log_likelihoods = grid.log_likelihoods(group)
        factors = expectation_propagation(grid.nodes, log_likelihoods, parameters.correlation)
        cavities.append([factors.cavity_precision, factors.cavity_shift])
    precision, shift = np.concatenate(cavities, -1)

    theta = parameters.sd[parameters.structure.home, None] * NODES
    tables = parameters.log_probabilities(theta).swapaxes(0, 1)
    for trait in range(len(grid.nodes)):
        log_posterior = np.hstack([grid.log_likelihood(trait, group) for group in groups])
        log_posterior += log_factor(NODES, precision[trait], shift[trait])
        yield RestPosteriors(answers, tables, log_posterior.T.copy())
