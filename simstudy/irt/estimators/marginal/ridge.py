"""Longer intervals on the outer side of an extreme unfolding item.

Moving such an item out, while lowering its thresholds as much, changes its probabilities less and
less. So the likelihood's curvature at the mode overstates what it says further out.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.marginal.coordinates import Coordinates
from simstudy.irt.estimators.marginal.posterior import Point

ITERATIONS = 8
STEP = 1e-5  # for derivatives
NODES = np.linspace(-5, 5, 41)


def outer_widening(
    space: Coordinates, trait: int, x: NDArray, point: Point, reach: NDArray
) -> NDArray:
    """By what factor each lower and upper limit lies further from the mode: (2, size).

    ``reach`` is how far normal limits lie from it. The scores along each item's ridge are scaled by
    the share of their effect that is kept out to the item's limit. That moves the limit, until the
    two agree.
    """
    model, free = space.model, space.free[trait]
    row, widening = model.roles.location.argmax(), np.ones((2, space.size))
    slots = np.flatnonzero(model.free[row, trait] & ~space.bounded[:, trait].any(0))
    if not len(slots):
        return widening
    location = space.values(x)[row, trait, slots]
    # Each item's outward direction: (size, items).
    by_row = np.outer(model.roles.location, np.sign(location)) - model.roles.distance[:, None]
    outward = np.zeros((space.size, len(slots)))
    outward[space.rows * slots + np.arange(space.rows)[:, None], np.arange(len(slots))] = by_row
    outward = outward[free]
    own = np.searchsorted(np.flatnonzero(free), space.rows * slots + row)

    along = point.person_scores @ outward
    prior = space.prior_precision(x, trait)

    def errors(kept: NDArray) -> NDArray:
        scores = point.person_scores.copy()
        scores[:, own] -= along * (1 - kept) * np.sign(location)
        return np.sqrt(np.linalg.inv(scores.T @ scores + prior).diagonal())

    effect = _effect_of_sliding(space, trait, x, slots, by_row)
    normal, rate = reach[free][own], effect(STEP) / STEP + 1e-12
    at_mode, factor = errors(np.ones(len(own))), np.ones(free.sum())
    for _ in range(ITERATIONS):
        distance = normal * factor[own]
        kept = np.minimum(effect(distance) / distance / rate, 1)
        factor = np.maximum(errors(kept) / at_mode, 1)
    side = outward.sum(1)
    widening[:, free] = np.where([side < 0, side > 0], factor, 1)
    return widening


def _effect_of_sliding(
    space: Coordinates, trait: int, x: NDArray, slots: NDArray, outward: NDArray
) -> Callable[[NDArray | float], NDArray]:
    """How much sliding the items so far changes their answers, as a Hellinger distance.

    What their other parameters could make up for does not count.
    """
    model, values = space.model, space.values(x)[:, trait, slots]
    theta, categories = NODES * np.exp(x[trait, space.log_sd]), model.categories[trait, slots, None]

    def roots(values: NDArray) -> NDArray:
        """(items, categories × nodes)."""
        chances = model.family.probabilities(theta, values[..., None], categories)
        return np.hstack(np.sqrt(chances * np.exp(-(NODES**2) / 2)))

    here, others = roots(values), np.eye(len(values))[~model.roles.location, :, None]
    tangents = np.stack([roots(values + STEP * row) - here for row in others], -1)
    inverse = np.linalg.pinv(tangents)

    def effect(distance: NDArray | float) -> NDArray:
        change = (roots(values + distance * outward) - here)[..., None]
        return np.linalg.norm(change - tangents @ (inverse @ change), axis=(1, 2))

    return effect
