"""A normal approximation to the posterior of items and what they share, given the persons.

``information`` is the likelihood's throughout: (traits, slots, rows, rows).
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.estimators.information import restrict
from simstudy.irt.estimators.position import Parameters
from simstudy.irt.model import Model
from simstudy.irt.priors.pooling import Pools


def shared_in_use(model: Model) -> NDArray[np.bool_]:
    """Which of a trait's shared parameters are free: (3 + 3·rows, traits)."""
    return np.vstack([np.full(model.traits, model.marker), model.pooling.used.flat()])


def log_volume(model: Model, information: Array, now: Parameters) -> Array:
    """Half the log determinant of each trait's items' and shared parameters' covariance."""
    blocks, _, schur = normal_approximation(model, information, now)
    return -(jnp.linalg.slogdet(blocks)[1].sum(1) + jnp.linalg.slogdet(schur)[1]) / 2


def normal_approximation(
    model: Model, information: Array, now: Parameters
) -> tuple[Array, Array, Array]:
    """Each item's precision, how it follows the shared parameters, and their own precision.

    The whole precision has a block for each item, bordered by the shared parameters. An item
    follows a shared move by regression, and the Schur complement is what is left for that move.
    """
    rows, linear, pooling = len(model.rows), model.roles.linear[:, None, None], model.pooling
    own = jnp.exp(2 * linear * now.log_sd[:, None]) / model.rough_prior[1] ** 2
    stated = jnp.moveaxis(own * (model.free & ~model.pooled), 0, -1)[..., None] * np.eye(rows)
    pooled = _pooled_precision(model, now)
    free = np.moveaxis(model.free, 0, -1)
    blocks = restrict(information + stated + pooled[..., :rows, :rows], free)
    covariance = jnp.linalg.inv(blocks) * free[..., None]

    through_slope = information[..., 0] * model.fixed[0][..., None]  # (traits, slots, rows)
    border = pooled[..., :rows, rows:].at[..., 0].add(through_slope)
    # Stretching the reporting scale strains each stated prior, or else the pool's.
    share = jnp.where(model.pooled, 1 / np.maximum(model.pooled.sum(-1, keepdims=True), 1), 1)
    strain = model.free * share * own * jnp.where(linear, 1.5 * now.items**2, 1)
    of_pools = pooling.own_precision(now.items)
    of_pools = of_pools._replace(centre=of_pools.centre * jnp.exp(2 * linear[..., 0] * now.log_sd))
    diagonal = jnp.vstack([through_slope[..., 0].sum(-1) + strain.sum((0, 2)) + 1, of_pools.flat()])
    follow = -covariance @ border  # (traits, slots, rows, shared)
    schur = (pooled[..., rows:, rows:] + border.mT @ follow).sum(1)
    schur += diagonal.T[..., None] * np.eye(len(diagonal))
    return blocks, follow, restrict(schur, shared_in_use(model).T)


def _pooled_precision(model: Model, now: Parameters) -> Array:
    """What the pooled priors add, over an item's rows and then its trait's shared parameters.

    Returns (traits, slots, size, size).
    """
    pooling, rows, pools = model.pooling, len(model.rows), now.pools.flat()
    size = rows + 1 + len(pools)
    if not model.pooled.any():
        return jnp.zeros((*model.free.shape[1:], size, size))

    def residuals(move: Array) -> Array:
        moved = Pools.from_flat(pools + move[rows + 1 :, None])
        return pooling.residuals(now.items + move[:rows, None, None], moved)

    slopes = jax.jacfwd(residuals)(jnp.zeros(size))
    weights = pooling.precision(now.pools)
    return jnp.einsum("rtsa,rtsb->tsab", weights[..., None] * slopes, slopes)
