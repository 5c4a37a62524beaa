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
    structure, group = responses.structure, responses.group
    # Persons with different forms are ranked apart, since their answers have little in common.
    forms = np.unique(structure.given, axis=0, return_inverse=True)[1]
    form = np.zeros(len(responses.values), int) if group is None else forms[group]
    by_trait = [
        _scores(responses.values[:, structure.home == trait], form) for trait in range(model.traits)
    ]
    principal, correspondence = np.swapaxes(by_trait, 0, 1)
    if not model.family.unfolding:
        return [Guess(principal)]
    return [
        Guess(principal),
        Guess(correspondence),
        Guess(principal, outward=BEYOND),
        Guess(principal, limit=WITHIN),
    ]


def _scores(answers: NDArray, form: NDArray) -> NDArray:
    """Two kinds of standard scores, (2, persons), which face alike in forms with common items."""
    scores, loadings = np.zeros((2, len(answers))), np.zeros((2, answers.shape[1]))
    waiting = list(np.unique(form))
    while waiting:
        overlaps = [
            (answers[form == each][:, loadings.any(0)] != MISSING).any(0).sum() for each in waiting
        ]
        persons = form == waiting.pop(int(np.argmax(overlaps)))
        found, of_items = _scores_in_one_form(answers[persons])
        signs = np.where((of_items * loadings).sum(1, keepdims=True) < 0, -1, 1)
        scores[:, persons] = signs * found
        loadings += signs * of_items
    return scores


def _scores_in_one_form(answers: NDArray) -> tuple[NDArray, NDArray]:
    """From the principal component and from correspondence analysis; and the items' loadings."""
    answered = answers != MISSING
    means = (answers * answered).sum(0) / np.maximum(answered.sum(0), 1)
    filled = np.where(answered, answers, means)
    component = _leading_axis(filled - means)
    component *= np.copysign(1, component @ (filled - means).sum(1))
    mass = filled + 0.05
    row, column = mass.sum(1, keepdims=True), mass.sum(0)
    residual = (mass - row * column / mass.sum()) / np.sqrt(row * column)
    both = [component, _leading_axis(residual) / np.sqrt(row[:, 0])]
    ranks = np.argsort(np.argsort(both, kind="stable"), kind="stable")
    scores = ndtri((ranks + 0.5) / len(answers))
    return scores, scores @ (filled - means)


def _leading_axis(matrix: NDArray) -> NDArray:
    return matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, -1]
