"""The unbounded coordinates in which a mode is sought, and the model as a function of them.

Each trait has one vector: its items' parameters slot by slot, its log SD, and its `Pools`.
Positive parameters are logarithms, and those whose prior has two bounds are logits. All are on the
reporting scale.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import expit, logit

from simstudy.irt import densities
from simstudy.irt.distributions import Flat
from simstudy.irt.estimators.runtime import compiled
from simstudy.irt.model import Model
from simstudy.irt.priors.pooling import Pools


class Coordinates:
    """The layout of (traits, size) arrays. ``free`` marks the entries that are estimated."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.rows, traits, self.slots = model.free.shape
        self.log_sd = self.rows * self.slots  # its index, which follows the items'
        self.free = self.join(model.free, np.full(traits, model.marker), model.pooling.used)
        self.size = self.free.shape[1]
        shared = self.size - self.log_sd

        bounds = np.vectorize(lambda prior: getattr(prior, "bounds", (0.0, np.inf)))
        low, high = bounds(model.prior_table)
        self.bounded = np.isfinite(high)
        self.low = np.where(self.bounded, low, 1.0)
        self.width = np.where(self.bounded, high - low, 1.0)

        # Items do not interact given θ, so one direction differentiates a row of them all.
        self.direction = np.r_[
            np.tile(np.arange(self.rows), self.slots), self.rows + np.arange(shared)
        ]
        self.directions = np.eye(self.rows + shared)[self.direction].T
        # The directions that move the likelihood, and what each item's derivatives add up to.
        self.moving = self.rows + model.marker
        cells = np.arange(self.log_sd).reshape(self.slots, self.rows)
        targets = np.c_[cells, np.full(self.slots, self.log_sd)][:, : self.moving]
        self.fold = np.eye(self.size)[targets.ravel()]

    def join(self, items: NDArray, log_sd: NDArray, pools: Pools) -> NDArray:
        own = items.transpose(1, 2, 0).reshape(len(log_sd), -1)
        return np.c_[own, log_sd, pools.flat().T]

    def split(self, x: Array | NDArray) -> tuple[Any, Any, Pools]:
        """Items (rows, traits, slots), log SDs and pools."""
        items = x[:, : self.log_sd].reshape(len(x), self.slots, -1).transpose(2, 0, 1)
        shared: Any = x[:, self.log_sd :].T
        return items, shared[0], Pools.from_flat(shared[1:])

    def values(self, x: NDArray) -> NDArray:
        """The item parameters as they are reported: (rows, traits, slots)."""
        own = self.split(x)[0]
        inside = self.low + self.width * expit(own)
        return np.where(self.bounded, inside, self.model.roles.constrain(own))

    def value_slopes(self, x: NDArray) -> NDArray:
        """The derivative of each of `values` with respect to its coordinate."""
        own, positive = self.split(x)[0], self.model.roles.positive[:, None, None]
        plain = np.where(positive, self.values(x), 1)
        return np.where(self.bounded, self.width * expit(own) * expit(-own), plain)

    def start(self, standard: NDArray) -> NDArray:
        """Coordinates near unconstrained items on the standard scale."""
        model, log_sd = self.model, np.zeros(self.model.traits)
        standard = standard.astype(float)
        if model.marker:
            log_sd = (standard[0] - model.fixed_log_slopes).mean(1, where=model.fixed[0])
        items = model.roles.rescale(standard, 0, log_sd[:, None])
        items = np.where(model.free, items, model.fixed * model.fixed_log_slopes)
        share = np.clip((model.roles.constrain(items) - self.low) / self.width, 0.02, 0.98)
        pools = model.pooling.typical(items)
        return self.join(np.where(self.bounded, logit(share), items), log_sd, pools)

    def residual_slopes(self, x: NDArray, trait: int) -> NDArray:
        """The derivatives of a trait's pooled residuals, slot by slot: (residuals, size)."""
        model, step = self.model, 1e-6

        def residuals(x: NDArray) -> NDArray:
            items = model.roles.unconstrain(self.values(x))
            return model.pooling.residuals(items, self.split(x)[2])[:, trait].T.ravel()

        along = np.array([residuals(x + step * own) - residuals(x) for own in self.directions])
        slopes, slot = along.T[:, self.direction] / step, np.arange(self.log_sd) // self.rows
        slopes[:, : self.log_sd] *= slot[:, None] == slot
        return slopes[model.pooling.members[:, trait].T.ravel()]

    def prior_precision(self, x: NDArray, trait: int) -> NDArray:
        """The prior's typical curvature over a trait's free coordinates. It is never negative."""
        model, pooling = self.model, self.model.pooling
        of_pools = pooling.own_precision(model.roles.unconstrain(self.values(x)))
        stated = ~model.pooled / model.rough_prior[1] ** 2
        own = self.join(stated, np.ones(model.traits), of_pools)[trait]
        weights = pooling.precision(self.split(x)[2])[:, trait].T[pooling.members[:, trait].T]
        slopes = self.residual_slopes(x, trait)
        return (slopes.T * weights @ slopes + np.diag(own))[np.ix_(*[self.free[trait]] * 2)]

    def unconstrained(self, x: Array) -> tuple[Array, Array]:
        """Items as the densities take them, and the log Jacobian of the logits by trait."""
        own, roles = self.split(x)[0], self.model.roles
        if not self.bounded.any():
            return own, jnp.zeros(len(x))
        inside = roles.unconstrain(self.low + self.width * jax.nn.sigmoid(own))
        jacobian = jax.nn.log_sigmoid(own) + jax.nn.log_sigmoid(-own)
        jacobian -= roles.positive[:, None, None] * inside
        return jnp.where(self.bounded, inside, own), (self.bounded * jacobian).sum((0, 2))

    def table(self, x: Array, nodes: Array) -> Array:
        """Log probabilities at standard nodes: (traits, nodes, slots, categories)."""
        theta = jnp.exp(x[:, self.log_sd, None, None]) * nodes
        table = densities.log_probabilities(self.model, self.unconstrained(x)[0], theta)
        return table.transpose(1, 3, 2, 0)

    def log_prior(self, x: Array) -> Array:
        """The density of the coordinates: (traits,)."""
        model, (_, log_sd, pools) = self.model, self.split(x)
        items, jacobian = self.unconstrained(x)
        total = jacobian + densities.item_log_prior(model, items, pools).sum(1)
        if model.pooled.any():
            total += densities.pool_log_prior(model, pools)
        if not is_flat(model):
            total += densities.covariance_log_prior(model, jnp.eye(model.traits), log_sd)
        return total


@lru_cache(64)
def coordinates_of(model: Model) -> Coordinates:
    return Coordinates(model)


def is_flat(model: Model) -> bool:
    """Whether no item has a prior. The covariances then have none either."""
    return bool((model.has_prior(Flat) == model.free).all())


@compiled
def tabulate(space: Coordinates, x: Array, nodes: Array) -> tuple[Array, Array]:
    return space.table(x, nodes), space.log_prior(x)


@compiled
def differentiate(
    space: Coordinates, x: Array, nodes: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Derivatives of the log posterior, were ``counts`` of answers observed at the nodes.

    Returns its gradient (traits, size), the gradient's derivatives (traits, directions, size),
    and those of the table (traits, nodes, slots, categories, moving directions).
    """

    def expected(x: Array) -> tuple[Array, Array]:
        table = space.table(x, nodes)
        return (table * counts).sum(), table

    def along(function: Callable[[Array], Any], directions: NDArray) -> Any:
        tangents = directions[:, None] + jnp.zeros_like(x)
        return jax.vmap(lambda v: jax.jvp(function, (x,), (v,)), out_axes=(None, 0))(tangents)

    (gradient, _), (bends, scores) = along(
        jax.grad(expected, has_aux=True), space.directions[: space.moving]
    )
    pull, prior_bends = along(jax.grad(lambda x: space.log_prior(x).sum()), space.directions)
    bends = prior_bends.at[: space.moving].add(bends)
    return gradient + pull, bends.swapaxes(0, 1), jnp.moveaxis(scores, 0, -1)
