"""Where a chain stands, and the prior density there.

Chains move on the *standard* scale, on which traits have mean 0 and variance 1, so that one grid
always fits. Priors are stated on the *reporting* scale, which under marker identification is the
standard one stretched by each trait's SD. Hierarchical 1 reports on a stretched scale too, but its
priors are on the standard one: otherwise every slope's prior would pull on the loadings.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from numpy.typing import NDArray

from simstudy.irt.densities import (
    covariance_log_prior,
    item_log_prior,
    pool_log_prior,
)
from simstudy.irt.estimators.grid import STEEPEST, Grid
from simstudy.irt.model import Model
from simstudy.irt.priors.pooling import Pools


class Parameters(NamedTuple):
    """The item parameters, with what a trait's items share."""

    items: Array  # (rows, traits, slots), unconstrained
    pools: Pools
    log_sd: Array  # (traits,): each trait's SD on the reporting scale

    def rescaled(self, model: Model, shift: Array, log_scale: Array) -> Parameters:
        """The same model after θ → (θ − shift)·exp(log_scale)."""
        roles, (centre, log_spread, *others) = model.roles, self.pools
        items = roles.rescale(self.items, shift[:, None], log_scale[:, None])
        used = model.pooling.used
        moved = jnp.stack([roles.rescale(side, shift, log_scale) for side in centre])
        pools = Pools(
            jnp.where(used.centre & ~roles.intercept[:, None], moved, centre),
            log_spread + (used.log_spread & roles.linear[:, None]) * log_scale,
            *others,
        )
        log_sd = self.log_sd - log_scale if model.marker else self.log_sd
        return Parameters(jnp.where(model.free | model.fixed, items, 0), pools, log_sd)

    def reported(self, model: Model) -> Parameters:
        if not (model.marker or model.loadings):
            return self
        return self.rescaled(model, jnp.zeros_like(self.log_sd), self.log_sd)

    def as_in_priors(self, model: Model) -> Parameters:
        return self.reported(model) if model.marker else self

    @property
    def loadings(self) -> Array:
        """Hierarchical 1's β, since a trait's variance is 1 + β²: (traits,)."""
        return jnp.sqrt(jnp.expm1(2 * self.log_sd))

    def with_fixed_slopes(self, model: Model) -> Parameters:
        """Bring the fixed slopes into line with the traits' SDs."""
        slopes = model.fixed_log_slopes + self.log_sd[:, None]
        return self._replace(items=jnp.where(model.fixed, slopes, self.items))


class Position(NamedTuple):
    """A point in the posterior, on the standard scale."""

    parameters: Parameters
    theta: Array  # (traits, persons)
    root: Array  # Cholesky factor of the correlation matrix


def stretched(model: Model) -> NDArray[np.int_]:
    """How many free values grow with each trait's unit: the Jacobian's exponent, (traits,)."""
    return (model.free.sum(-1) + model.pooling.used.centre.sum(0))[model.roles.linear].sum(0)


def log_prior(
    model: Model, grid: Grid, parameters: Parameters, inverse_root: Array
) -> tuple[Array, Array]:
    """The log prior density on the standard scale: by item (traits, slots) and by trait.

    A spline overshoots an item that is too steep for the grid, which would reward steeper ones.
    So every move meets a wall there, and a fit that comes near it is repeated on a finer grid.
    """
    excess = lax.stop_gradient(parameters.items[0]) - np.log(STEEPEST / grid.spacing)
    items, pools, _ = parameters.as_in_priors(model)
    by_trait = (
        pool_log_prior(model, pools)
        + covariance_log_prior(model, inverse_root, parameters.log_sd)
        + model.marker * stretched(model) * parameters.log_sd
    )
    return item_log_prior(model, items, pools) - 1e4 * jnp.maximum(excess, 0), by_trait


def invert(lower: Array) -> Array:
    return solve_triangular(lower, jnp.eye(len(lower)), lower=True)


def diagonal(matrix: Array) -> Array:
    """Compiles to less than ``jnp.diagonal``, whose gradient is a scatter."""
    return (matrix * np.eye(len(matrix))).sum(0)
