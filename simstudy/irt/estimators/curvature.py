"""A normal approximation to the posterior of items and what they share, given the persons."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.position import ItemState
from simstudy.irt.linear_algebra import restrict
from simstudy.irt.model import Model


class ItemCurvature(NamedTuple):
    """The precision has a block for each item, bordered by its trait's shared parameters.

    Those are the log SD, the flat pools, and then any rows that a trait's items have in common.
    """

    blocks: NDArray  # (traits, slots, rows, rows): each item's precision, given the shared ones
    regression: NDArray  # (traits, slots, rows, shared): how it follows them
    shared: NDArray  # (traits, shared, shared): their precision, with the items integrated out

    @classmethod
    def at(cls, model: Model, state: ItemState, information: NDArray) -> ItemCurvature:
        """``information`` is the likelihood's: (traits, slots, rows, rows)."""
        rows, pooling = len(model.rows), model.item_prior.pooling
        linear, free = model.roles.linear[:, None, None], np.moveaxis(model.item_prior.own, 0, -1)
        stretch = np.exp(2 * linear * model.by_direction(state.log_sd)[:, None])
        rough = stretch / model.rough_prior.sd**2
        stated = np.moveaxis(rough * (model.free & ~model.pooled), 0, -1)[..., None] * np.eye(rows)
        pooled = pooling.information(state.items, state.pools)
        blocks = restrict(information + stated + pooled[..., :rows, :rows], free)

        # A change of the log SD moves the fixed slopes, and strains every other prior.
        through_slope = information[..., :1] * model.fixed[0, ..., None, None]
        share = np.where(model.pooled, 1 / np.maximum(model.pooled.sum(-1, keepdims=True), 1), 1)
        strain = model.free * share * rough * np.where(linear, 1.5 * state.items**2, 1)
        of_log_sd = through_slope[..., 0, 0].sum(-1) + strain.sum((0, 2)) + 1
        of_pools = pooling.pool_precision(state.items)
        of_pools = of_pools._replace(centre=of_pools.centre * stretch[..., 0])

        tied = tied_rows(model)
        border = np.concatenate(
            [through_slope, pooled[..., :rows, rows:], information[..., tied]], -1
        )
        regression = -(np.linalg.inv(blocks) * free[..., None]) @ border
        shared = (border.mT @ regression).sum(1)
        pools, common = slice(1, 3 + 3 * rows), slice(3 + 3 * rows, None)
        shared[:, pools, pools] += pooled[..., rows:, rows:].sum(1)
        if len(tied):
            shared[:, common, common] += information[..., tied, :][..., tied].sum(1)
            shared[:, :1, common] += through_slope[..., tied, :].sum(1).mT
            shared[:, common, :1] += through_slope[..., tied, :].sum(1)
            regression[..., common] += np.eye(rows)[:, tied]
        of_priors = np.vstack([of_log_sd, of_pools.flat(), rough[tied, :, 0]])
        shared += of_priors.T[..., None] * np.eye(shared.shape[-1])
        return cls(blocks, regression, restrict(shared, shared_in_use(model).T))

    def log_volume(self) -> NDArray:
        """Half the log determinant of each trait's covariance: (traits,)."""
        return -(np.linalg.slogdet(self.blocks)[1].sum(1) + np.linalg.slogdet(self.shared)[1]) / 2


def tied_rows(model: Model) -> NDArray[np.intp]:
    return np.flatnonzero([row.parameter.shared for row in model.rows])


def shared_in_use(model: Model) -> NDArray[np.bool_]:
    """Which of a trait's shared parameters are free: (3 + 3·rows + tied rows, traits)."""
    pools, tied = model.item_prior.pooling.used.flat(), model.free[tied_rows(model), :, 0]
    return np.vstack([np.full(pools.shape[1], model.marker), pools, tied])
