"""The correction that keeps pooled priors from collapsing.

The joint density of items and pools peaks where a spread is near zero and all items agree, though
that peak holds little probability. Adding the log volume of the items' posterior,
−½ log det(data's precision + prior's precision), makes the pools maximise Laplace's approximation
to their own marginal posterior instead.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.marginal.coordinates import Coordinates


class Volume:
    """One trait's log volume, as a function of its coordinates.

    The data's precision is measured once, at ``x``, so that there is one fixed function to climb.
    But that about an item's location and distances grows with the square of its slope.
    Otherwise the fit would gain by shrinking them all, with their spreads, and raising the slopes.
    """

    def __init__(self, space: Coordinates, trait: int, x: NDArray, person_scores: NDArray) -> None:
        model, self.free = space.model, np.flatnonzero(space.free[trait])
        slot, row = np.divmod(self.free[self.free < space.log_sd], space.rows)
        scores = person_scores[:, : len(row)]
        stated = ~model.pooled[row, trait, slot] / model.rough_prior[1, row, trait, slot] ** 2
        self.information = scores.T @ scores + np.diag(stated)
        self.slopes = space.residual_slopes(x, trait)[:, self.free[: len(row)]]

        # Linear maps from the free coordinates to each residual's log slope and log spread.
        slot, row = np.nonzero(model.pooling.members[:, trait].T)
        rates = (space.value_slopes(x)[0] / space.values(x)[0])[trait, slot]
        rates *= model.roles.linear[row]
        self.gains = rates[:, None] * (space.rows * slot[:, None] == self.free)
        self.origin = self.gains @ x[trait, self.free]
        self.spreads = (space.size - space.rows + row)[:, None] == self.free
        self.t_information = model.pooling.t_information[row, trait]

    def at(self, x: NDArray) -> tuple[float, NDArray, NDArray]:
        """The value, gradient and Hessian at one trait's coordinates."""
        gain = self.gains @ x[self.free] - self.origin
        precision = self.t_information * np.exp(-2 * (self.spreads @ x[self.free] + gain))
        weighted = self.slopes.T * precision
        total = self.information + weighted @ self.slopes
        # The share of each residual's precision that comes from its pool is on the diagonal.
        shares = self.slopes @ np.linalg.solve(total, weighted)
        moves = self.spreads + self.gains
        return (
            -np.linalg.slogdet(total)[1] / 2 - gain.sum(),
            shares.diagonal() @ moves - self.gains.sum(0),
            2 * moves.T @ (shares * shares.T - np.diag(shares.diagonal())) @ moves,
        )
