"""Rough scores from the answers alone, from which EM can start."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from simstudy.irt.data import MISSING, Responses
from simstudy.irt.model import Model

BEYOND = 2.5  # how much further out items are tried, so that nobody lies past them
WITHIN = 0.7  # how near to zero items are first held, so that some persons must lie past them


class Guess(NamedTuple):
    scores: NDArray  # (traits, persons)
    outward: NDArray | float = 0.0  # how much further out than usual to try items
    limit: NDArray | float = np.inf  # on the locations' distance from zero, in the first round


def guesses_for(model: Model, responses: Responses) -> list[Guess]:
    """Correspondence analysis finds an unfolding scale whose items span the trait.

    Where they all lie to one side or at both ends, as in most Likert scales, the first principal
    component does, and the items may then lie beyond everybody, or among the persons.
    """
    by_trait = []
    for trait in range(model.traits):
        block = responses.values[:, model.structure.home == trait]
        answered = block != MISSING
        means = (block * answered).sum(0) / np.maximum(answered.sum(0), 1)
        filled = np.where(answered, block, means)
        component = _leading_axis(filled - means)
        component *= np.copysign(1, component @ (filled - means).sum(1))
        mass = filled + 0.05
        row, column = mass.sum(1, keepdims=True), mass.sum(0)
        residual = (mass - row * column / mass.sum()) / np.sqrt(row * column)
        by_trait.append([component, _leading_axis(residual) / np.sqrt(row[:, 0])])
    ranks = np.argsort(np.argsort(by_trait, kind="stable"), kind="stable")
    principal, correspondence = ndtri((ranks + 0.5) / ranks.shape[-1]).swapaxes(0, 1)
    if not model.family.unfolding:
        return [Guess(principal)]
    return [
        Guess(principal),
        Guess(correspondence),
        Guess(principal, outward=BEYOND),
        Guess(principal, limit=WITHIN),
    ]


def _leading_axis(matrix: NDArray) -> NDArray:
    return matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, -1]
