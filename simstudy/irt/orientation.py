"""Choosing the direction of traits that the data cannot orient."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from simstudy.checking import unknown
from simstudy.irt.items.family import Array
from simstudy.irt.structure import Structure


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


def principal_locations(structure: Structure, locations: NDArray) -> NDArray:
    """What draws of the locations (chains, draws, items) are most like, whichever way each faces.

    That is their first principal axis about zero, turned towards their mean.
    """
    draws, axis = locations.reshape(-1, locations.shape[-1]), np.zeros_like(locations[0, 0])
    for linked in np.unique(linked_traits(structure), axis=0)[:, structure.home] > 0:
        axis[linked] = np.linalg.eigh(draws[:, linked].T @ draws[:, linked])[1][:, -1]
    return axis * signs_towards(structure, axis, draws.mean(0))[structure.home]


def anchor_sides(structure: Structure, anchors: Sequence[str]) -> NDArray[np.float64]:
    """By item: 1 for an anchor, −1 for one named with a leading minus, and 0 for the rest."""
    sides = np.zeros(len(structure.items))
    for anchor in anchors:
        negative = anchor not in structure.items and anchor.startswith(("-", "−"))
        item = anchor[1:] if negative else anchor
        if item not in structure.items:
            raise unknown("item", item, structure.items, "anchors")
        sides[structure.items.index(item)] = -1 if negative else 1
    return sides


def default_signs(structure: Structure, locations: NDArray, anchors: Sequence[str]) -> NDArray:
    """±1 by trait that puts its anchor on the stated side, or else most items on the positive.

    A tie goes to the later items.
    """
    later = np.arange(len(locations)) / len(locations) ** 2
    votes = 1 + later + 2 * len(locations) * anchor_sides(structure, anchors)
    return signs_towards(structure, np.sign(locations), votes)
