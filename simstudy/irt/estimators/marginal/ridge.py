"""Longer intervals on the outer side of an extreme unfolding item.

Moving such an item out, while lowering its thresholds as much, changes its probabilities less and
less. So the likelihood's curvature at the mode overstates what it says further out.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from simstudy.irt.estimators.marginal.coordinates import TraitCoordinates
from simstudy.irt.estimators.marginal.optimisation import Expansion

ITERATIONS = 8
STEP = 1e-5  # for derivatives
NODES = np.linspace(-5, 5, 41)


def outer_widening(space: TraitCoordinates, mode: Expansion, half_width: NDArray) -> NDArray:
    """By what factor each free coordinate's lower and upper limit lies further out: (2, free).

    ``half_width`` is that of the normal intervals. The scores along each item's ridge are scaled by
    the share of their effect that is kept out to the item's limit. That moves the limit, until the
    two agree.
    """
    roles, free = space.model.roles, np.flatnonzero(space.free)
    has_low = np.isfinite(space.bounds.low) & roles.linear[:, None, None]
    bounded = (has_low | np.isfinite(space.bounds.high)).any(0)
    slots = np.flatnonzero(space.model.free[roles.location_row] & ~bounded)
    if not len(slots):
        return np.ones((2, len(free)))
    index = space.item_index[:, 0, slots]
    side = np.sign(mode.x[index[roles.location_row]])
    by_row = np.outer(roles.location, side) - roles.distance[:, None]
    outward = ((index == free[:, None, None]) * by_row).sum(1)  # (free, items)
    locations = np.searchsorted(free, index[roles.location_row])

    of_residuals, of_coordinates = space.prior_precision(mode.x)
    gradients = space.residual_gradients(mode.x)[:, free]
    prior = gradients.T * of_residuals @ gradients + np.diag(of_coordinates[free])
    information = mode.person_scores.T @ mode.person_scores

    def errors(kept: NDArray) -> NDArray:
        scaling = np.eye(len(free))
        scaling[:, locations] -= outward * (1 - kept) * side
        return np.sqrt(np.linalg.inv(scaling.T @ information @ scaling + prior).diagonal())

    effect = _effect_of_sliding(space, mode.x, slots, by_row)
    initial_rate = effect(STEP) / STEP + 1e-12
    at_mode = errors(np.ones(len(slots)))
    factor = np.ones(len(free))
    for _ in range(ITERATIONS):
        distance = (half_width * factor)[locations]
        kept = np.minimum(effect(distance) / distance / initial_rate, 1)
        factor = np.maximum(errors(kept) / at_mode, 1)
    return np.where([outward.sum(1) < 0, outward.sum(1) > 0], factor, 1)


def _effect_of_sliding(
    space: TraitCoordinates, x: NDArray, slots: NDArray, outward: NDArray
) -> Callable[[NDArray | float], NDArray]:
    """How much sliding the items so far changes their answers, as a Hellinger distance.

    What their other parameters could make up for does not count.
    """
    model = space.model
    values = space.values(x)[:, 0, slots]
    theta = NODES * np.exp(x[space.log_sd_index])

    def root_probabilities(values: NDArray) -> NDArray:
        """(items, categories × nodes)."""
        categories, most = model.categories[0, slots, None], int(model.categories.max())
        table = model.family.masked_log_weights(theta, values[..., None], categories, most)
        return np.hstack(np.sqrt(softmax(table, 0) * np.exp(-(NODES**2) / 2)))

    here = root_probabilities(values)
    others = np.eye(len(values))[~model.roles.location, :, None]
    tangents = np.stack([root_probabilities(values + STEP * row) - here for row in others], -1)
    inverse = np.linalg.pinv(tangents)

    def effect(distance: NDArray | float) -> NDArray:
        change = (root_probabilities(values + distance * outward) - here)[..., None]
        return np.linalg.norm(change - tangents @ (inverse @ change), axis=(1, 2))

    return effect
