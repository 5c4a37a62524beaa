"""Operations on small matrices, for NumPy and JAX arrays with any leading axes."""

from collections.abc import Callable

import numpy as np
lazy from jax.lax import optimization_barrier
lazy from jax.lax.linalg import triangular_solve

from simstudy.irt.unconstraining import Array


def invert_lower(lower: Array) -> Array:
    """The inverse of a lower triangular matrix."""
    xp = lower.__array_namespace__()
    if xp is np:
        return np.linalg.inv(lower)

    identity = xp.broadcast_to(xp.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return triangular_solve(lower, identity, left_side=True, lower=True)


def in_one_row(function: Callable[[Array], Array], values: Array) -> Array:
    """A costly elementwise function, which XLA would not vectorise along a short last axis."""
    if values.__array_namespace__() is np:
        return function(values)

    row = optimization_barrier(values).ravel()
    return optimization_barrier(function(optimization_barrier(row))).reshape(values.shape)


def diagonal(matrix: Array) -> Array:
    """Compiles to less than ``jnp.diagonal``, whose gradient is a scatter."""
    return (matrix * np.eye(matrix.shape[-1])).sum(-1)


def covariance_factor(precision: Array) -> Array:
    """A matrix whose product with its transpose is the inverse of ``precision``."""
    return invert_lower(precision.__array_namespace__().linalg.cholesky(precision)).mT


def restrict(matrix: Array, free: Array) -> Array:
    """Give the coordinates that are not ``free`` the rows and columns of an identity matrix."""
    xp = matrix.__array_namespace__()
    return xp.where(free[..., None] & free[..., None, :], matrix, np.eye(free.shape[-1]))
