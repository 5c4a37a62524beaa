"""Choosing the direction of traits that the data cannot orient."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from simstudy.irt.models.data import Structure
from simstudy.irt.models.family import Array


def linked_traits(structure: Structure) -> NDArray[np.float32]:
    """(traits, traits): 1 where shared items force two traits to be reversed together."""
    measures = np.array(structure.vectors) != 0
    label = connected_components(measures.T @ measures)[1]
    return (label[:, None] == label).astype(np.float32)


def signs_towards(structure: Structure, locations: Array, reference: Array) -> Array:
    """±1 by trait, (..., traits), that turns ``locations`` (..., items) towards ``reference``."""
    xp = locations.__array_namespace__()
    agreement = (locations * reference) @ linked_traits(structure)[structure.home]
    return xp.where(agreement < 0, -1, 1).astype(locations.dtype)


def default_signs(structure: Structure, locations: NDArray, anchors: Sequence[str]) -> NDArray:
    """±1 by trait that makes its anchor's location positive, or else most of its items'.

    A tie goes to the later items.
    """
    later = np.arange(len(locations)) / len(locations) ** 2
    votes = 1 + later + 2 * len(locations) * np.isin(structure.items, anchors)
    return signs_towards(structure, np.sign(locations), votes)
