"""Which way items point: whether their answers rise or fall with those to the other items."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import MISSING, Responses

# An item–rest correlation this many SEs below 0 is no accident: an item that measures nothing
# gets there once in 740 samples, and a sound one far more rarely.
CLEARLY_NEGATIVE = -3.0
NO_LOADING = 1e-6  # what rounding leaves of an item that shares no person with the others


def falling_items(responses: Responses, below: float = 0.0) -> list[str]:
    """Those whose `item_rest` correlation within their trait has a z score ``below`` this."""
    layout = responses.structure.by_direction
    z = np.zeros(len(layout.items))
    for trait in np.unique(layout.home):
        z[layout.home == trait] = item_rest(responses.values[:, layout.home == trait])[1]
    return [item for item, score in zip(layout.items, z, strict=True) if score < below]


def reversed_answers(responses: Responses, items: Sequence[str]) -> NDArray[np.int8]:
    """With these items turned end for end, each on its own scale."""
    values, structure = responses.values, responses.structure
    top = np.array(structure.categories, np.int8) - 1
    return np.where(np.isin(structure.items, items) & (values != MISSING), top - values, values)


def standardised(values: NDArray) -> NDArray[np.float32]:
    """(persons, items), with 0 for no answer and for a constant item."""
    scores = np.zeros(values.shape, np.float32, order="F")
    for item, answers in enumerate(values.T):
        is_given = answers != MISSING
        given = answers[is_given]
        if len(given) and given.min() < given.max():
            scores[is_given, item] = (given - given.mean()) / given.std()
    return scores


def item_rest(values: NDArray) -> tuple[NDArray, NDArray]:
    """Each item's correlation with the sum of the other items that point the majority's way, and z.

    A plain sum of the others would cancel out where nearly half are reversed. So the signs of the
    first principal component first part the items into those that point each way.
    """
    scores = standardised(values)
    is_given = values != MISSING
    products = (scores.T @ scores).astype(float)
    np.fill_diagonal(products, 0)
    loadings = np.linalg.eigh(products).eigenvectors[:, -1]
    signs = np.where(np.abs(loadings) > NO_LOADING, np.sign(loadings), 0)
    majority = np.sign(signs.sum()) or signs[np.abs(signs).argmax()]  # a tie goes to the first
    is_forward = signs != -majority

    total = scores @ is_forward.astype(np.float32)
    correlations, z = np.zeros((2, len(signs)))
    for item, (score, given) in enumerate(zip(scores.T, is_given.T, strict=True)):
        rest = (total - score * is_forward[item])[given].astype(float)
        terms = score[given] * rest
        if terms.any():
            correlations[item] = terms.sum() / np.sqrt(len(rest) * (rest @ rest))
            z[item] = terms.sum() / np.sqrt(terms @ terms)
    return correlations, z
