"""Coordinates in which an additive item's posterior is close to normal.

Answers fix an item's share of correct answers well, the length of its two slopes less well, and
their angle hardly at all. So those are its coordinates: γ/√(1 + length²), the log of the length,
and the probit of the angle as a share of its range.

Slopes here belong to uncorrelated abilities. Free general–specific correlations leave them and
the likelihood alone, and only change the reported slopes, on which the priors are stated.
"""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc, ndtri

from simstudy.irt.densities import item_log_prior
from simstudy.irt.model import Model


def _widest(model: Model) -> float:
    """The largest angle from the general ability. Beyond a right angle its slope is negative."""
    return np.pi if model.general_correlations else np.pi / 2


def _polar(model: Model, x: Array) -> tuple[Array, Array, Array]:
    """The angle, the intercept and the length, from (3, items) coordinates."""
    length = jnp.exp(x[2])
    return _widest(model) / 2 * erfc(-x[0] / np.sqrt(2)), x[1] * jnp.sqrt(1 + length**2), length


def coordinates(model: Model, items: Array) -> Array:
    """From α, γ and α₀, (3, items)."""
    length = jnp.hypot(items[0], items[2])
    share = jnp.minimum(jnp.arctan2(items[0], items[2]) / _widest(model), 1 - 1e-7)  # rounding
    return jnp.stack([ndtri(share), items[1] / jnp.sqrt(1 + length**2), jnp.log(length)])


def values(model: Model, x: Array) -> Array:
    """α, γ and α₀: (3, items)."""
    angle, gamma, length = _polar(model, x)
    return jnp.stack([length * jnp.sin(angle), gamma, length * jnp.cos(angle)])


def log_jacobian(x: Array) -> Array:
    """Of `values`, up to a constant: (items,)."""
    return 2 * x[2] - x[0] ** 2 / 2 + jax.nn.softplus(2 * x[2]) / 2


def in_slots(model: Model, by_item: Array) -> Array:
    """(..., items) as (..., traits, slots). Empty slots repeat the first item."""
    return by_item[..., model.structure.to_slots(np.arange(by_item.shape[-1]))]


def reported(items: Array, correlations: Array) -> Array:
    """Items (3, traits, slots) as they are reported, unconstrained. A negative slope is NaN."""
    alpha = items[0] / jnp.sqrt(1 - correlations**2)[:, None]
    return jnp.stack([jnp.log(alpha), items[1], jnp.log(items[2] - alpha * correlations[:, None])])


def log_prior(model: Model, items: Array, correlations: Array) -> Array:
    """The log prior density of α, γ and α₀, (3, traits, slots), by item."""
    logs, no_pools = reported(items, correlations), model.pooling.mean
    density = item_log_prior(model, logs, no_pools) - jnp.log(items[0]) - logs[2]
    return jnp.where(model.free[0], jnp.where(jnp.isnan(density), -jnp.inf, density), 0)


def derivatives(function: Callable[[Array], Array], x: Array) -> Array:
    """Of a function that acts on each item by itself: (coordinates, values, items)."""
    directions = np.eye(len(x))[..., None] * jnp.ones_like(x)
    return jax.vmap(lambda direction: jax.jvp(function, (x,), (direction,))[1])(directions)
