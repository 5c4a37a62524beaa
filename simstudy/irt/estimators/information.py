"""Fisher information about item parameters."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.densities import log_probabilities
from simstudy.irt.model import Model


def table_and_scores(model: Model, items: Array, nodes: NDArray) -> tuple[Array, Array]:
    """Log probabilities at the nodes, and their derivatives with the parameter's row first."""
    table, differentiate = jax.linearize(
        lambda items: log_probabilities(model, items, jnp.asarray(nodes)), items
    )
    directions = jnp.eye(len(items))[..., None, None] + jnp.zeros_like(items)
    return table, jax.vmap(differentiate)(directions)


def fisher(table: Array, scores: Array, counts: Array) -> Array:
    """Each item's information, given how many persons answered it at each node.

    Returns (traits, slots, rows, rows).
    """
    weighted = scores * jnp.sqrt(jnp.maximum(counts.sum(0), 0) * jnp.exp(table))
    return jnp.einsum("actsn,bctsn->ctsab", weighted, weighted).sum(0)


def restrict(matrix: Array, free: NDArray[np.bool_]) -> Array:
    """Give the coordinates that are not free the rows and columns of an identity matrix."""
    return jnp.where(free[..., None] & free[..., None, :], matrix, np.eye(free.shape[-1]))


def covariance_root(precision: Array) -> Array:
    """A matrix whose product with its transpose is the inverse of ``precision``."""
    return jnp.linalg.inv(jnp.linalg.cholesky(precision)).mT
