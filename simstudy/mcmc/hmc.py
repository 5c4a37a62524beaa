"""Short Hamiltonian moves, many side by side, each with its own acceptance."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def hmc(
    log_density: Callable[[Array], Array],
    momentum: Array,
    uniform: Array,
    step: Array,
    leaps: Array | int,
) -> tuple[Array, Array]:
    """Move from the origin of whitened coordinates. Returns the move and its acceptance rate.

    The leapfrog's coefficients are those that turn a standard normal's orbit by exactly ``step``
    radians. So long steps are accepted as far as the whitening is right, and few are needed.

    Parameters
    ----------
    log_density : from (coordinates, *blocks) to (*blocks, terms), whose sum is each block's log
        density. Terms are differenced before they are summed, which keeps float32 accurate.
    momentum : (coordinates, *blocks), standard normal.
    uniform : (2, *blocks), to vary the step and to accept.
    step : (*blocks,)
    """
    angle = step * (0.75 + 0.5 * uniform[0])
    drift, half_kick = jnp.sin(angle), jnp.tan(angle / 2)

    # One traced gradient serves the start too, which halves the code to compile.
    def leap(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        position, velocity, first, _ = carry
        position = position + jnp.where(i == 0, 0, drift) * velocity
        terms, pull_back = jax.vjp(log_density, position)
        kick = jnp.where((i == 0) | (i == leaps), 1, 2) * half_kick
        velocity = velocity + kick * pull_back(jnp.ones_like(terms))[0]
        return position, velocity, jnp.where(i == 0, terms, first), terms

    origin = jnp.zeros_like(momentum)
    blank = jnp.zeros_like(jax.eval_shape(log_density, origin))
    position, velocity, first, last = lax.fori_loop(
        0, leaps + 1, leap, (origin, momentum, blank, blank)
    )
    rate = acceptance((last - first).sum(-1) - (velocity**2 - momentum**2).sum(0) / 2)
    return jnp.where(uniform[1] < rate, position, 0), rate


def acceptance(log_ratio: Array) -> Array:
    """The Metropolis probability. A proposal that broke down is never accepted."""
    return jnp.where(log_ratio < jnp.inf, jnp.exp(jnp.minimum(log_ratio, 0)), 0)
