"""Starting values for a test whose items measure several traits.

Items with like design vectors are first fitted as a scale of their own. Those scales' scores give
the traits, and the traits give every item its place.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.estimators.em import Mode, items_given_scores, modes_by_trait
from simstudy.irt.model import Model
from simstudy.irt.structure import Structure, numbered

FEWEST_ITEMS = 3  # of a scale
MOST_SCALES = 12
SCORE_NOISE = 0.25  # a variance, in finding which way the scales face


def within_item_mode(model: Model, data: Responses) -> Mode:
    """Its items are laid out by direction, and its persons by trait."""
    scales, along = _scales(model.structure)
    of_scales = replace(model.trait_by_trait, structure=scales).trait_by_trait
    found = modes_by_trait(of_scales, [Responses(data.values, scales)])[0].select(0)
    signs = _facing(along, found.mean) if model.reflectable.any() else np.ones(len(along))

    # Scores are taken to be the traits along each scale, plus independent errors.
    variance = (found.sd**2).mean(1).clip(0.02, 0.8)
    weights = along.T * (1 - variance) / variance
    precision = np.eye(model.traits) + weights @ along
    theta = np.linalg.solve(precision, along.T / variance) @ (signs[:, None] * found.mean)
    sd = np.broadcast_to(precision.diagonal()[:, None] ** -0.5, theta.shape)

    places = model.structure.directions @ theta
    width = places.std(1, keepdims=True)
    items, spread = items_given_scores(model, data, places / width)
    return Mode(
        model.roles.without_dif.rescale(items, 0, np.log(width)), spread, theta, sd, np.zeros(1), {}
    )


def _scales(structure: Structure) -> tuple[Structure, NDArray]:
    """A between-item test of the same items, and its traits' directions (scales, traits).

    Common design vectors each get a scale, and so does a trait that those leave out. Every other
    item joins the scale nearest to it.
    """
    vectors = np.array(structure.vectors)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    distinct, counts = np.unique(vectors.round(6), axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_SCALES]
    centres = distinct[commonest[counts[commonest] >= FEWEST_ITEMS]]
    centres = np.vstack([centres, np.eye(vectors.shape[1])[~centres.any(0)]])
    nearest = (vectors @ centres.T).argmax(1)
    members = nearest[:, None] == np.unique(nearest)
    along = members.T @ vectors
    scales = Structure(structure.items, numbered(len(along)), structure.categories, members)
    return scales, along / np.linalg.norm(along, axis=1, keepdims=True)


def _facing(along: NDArray, scores: NDArray) -> NDArray:
    """±1 for each unfolding scale, so that the scores correlate as their shared traits imply."""
    expected = along @ along.T + SCORE_NOISE * np.eye(len(along))
    misfit = np.linalg.inv(expected) * np.atleast_2d(np.corrcoef(scores))
    choices = np.array([(1, *rest) for rest in product((1, -1), repeat=len(along) - 1)])
    return choices[((choices @ misfit) * choices).sum(1).argmin()]
