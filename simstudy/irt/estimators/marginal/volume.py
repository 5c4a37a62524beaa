"""The correction that keeps pooled priors from collapsing.

The joint density of items and pools peaks where a spread is near zero and all items agree, though
that peak holds little probability. Adding the log volume of the items' posterior,
−½ log det(data's precision + prior's precision), makes the pools maximise Laplace's approximation
to their marginal posterior instead.
"""

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.marginal.coordinates import TraitCoordinates


class PoolVolume:
    """One trait's log volume, as a function of its coordinates.

    The data's precision is measured once, at ``origin``, so that one fixed function is optimised.
    But that about an item's location and distances grows with the square of its slope.
    Otherwise the fit would gain by shrinking them all, with their spreads, and raising the slopes.
    """

    def __init__(self, space: TraitCoordinates, origin: NDArray, person_scores: NDArray) -> None:
        self.free = np.flatnonzero(space.free)
        self.origin = origin
        items = space.item_index[space.model.free]
        scores = person_scores[:, : len(items)]
        self.precision, stated = space.prior_precision(origin)
        self.information = scores.T @ scores + np.diag(stated[items])
        self.gradients = space.residual_gradients(origin)[:, items]

        # Linear maps from the free coordinates to each residual's log slope and log spread.
        row, _, slot = np.nonzero(space.prior.pooling.members)
        rates = space.jacobian(origin)[0, 0, slot] / space.values(origin)[0, 0, slot]
        is_slope = space.item_index[0, 0, slot, None] == self.free
        self.to_log_slope = (rates * space.model.roles.linear[row])[:, None] * is_slope
        self.to_log_spread = space.pool_index.log_spread[row] == self.free

    def at(self, x: NDArray) -> tuple[float, NDArray, NDArray]:
        """The value, and its gradient and Hessian in the free coordinates."""
        change = (x - self.origin)[self.free]
        to_log_scale = self.to_log_spread + self.to_log_slope
        weighted = self.gradients.T * self.precision * np.exp(-2 * to_log_scale @ change)
        total = self.information + weighted @ self.gradients
        # The share of each residual's precision that comes from its pool is on the diagonal.
        shares = self.gradients @ np.linalg.solve(total, weighted)
        return (
            -np.linalg.slogdet(total)[1] / 2 - self.to_log_slope.sum(0) @ change,
            shares.diagonal() @ to_log_scale - self.to_log_slope.sum(0),
            2 * to_log_scale.T @ (shares * shares.T - np.diag(shares.diagonal())) @ to_log_scale,
        )
