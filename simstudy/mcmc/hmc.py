"""Short Hamiltonian moves, many side by side, each with its own acceptance."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def hmc(
    log_density: Callable[[Array], Array],
    momentum: Array,
    uniform: Array,
    step_size: Array,
    leapfrog_steps: Array | int,
) -> tuple[Array, Array]:
    """Hamiltonian Monte Carlo (Neal, 2011), from the origin of whitened coordinates.

    It leaves ``log_density`` invariant. The leapfrog's coefficients are those that turn a standard
    normal's orbit by exactly ``step_size`` radians. So long steps are accepted as far as the
    whitening is right, and few are needed.

    Parameters
    ----------
    log_density : from (coordinates, *blocks) to (*blocks, terms), whose sum is each block's log
        density. Terms are differenced before they are summed, which keeps float32 accurate.
    momentum : (coordinates, *blocks), standard normal.
    uniform : (2, *blocks), to vary the step size and to accept.
    step_size : (*blocks,)
    leapfrog_steps : how many to take.

    Returns
    -------
    The move, which is zero where it was rejected, and its acceptance probability.
    """
    origin = jnp.zeros_like(momentum)
    return hmc_between(
        lambda move: (log_density(move), move), origin, momentum, uniform, step_size, leapfrog_steps
    )


def hmc_between[Point](
    log_density: Callable[[Array], tuple[Array, Point]],
    start: Point,
    momentum: Array,
    uniform: Array,
    step_size: Array,
    leapfrog_steps: Array | int,
) -> tuple[Point, Array]:
    """As `hmc`, where ``log_density`` also returns the point that a move leads to.

    Returns that point or the ``start``, which saves computing it again.
    """
    angle = step_size * (0.75 + 0.5 * uniform[0])
    drift, half_kick = jnp.sin(angle), jnp.tan(angle / 2)
    origin = jnp.zeros_like(momentum)
    traced = jax.jit(log_density)  # so that finding its shape does not trace it a second time

    # The first pass does not move, so that one gradient serves the start and every step.
    def leapfrog(i: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        move, velocity, first_terms, _, _ = carry
        move = move + jnp.where(i == 0, 0, drift) * velocity
        terms, transpose, point = jax.vjp(traced, move, has_aux=True)
        kick = jnp.where((i == 0) | (i == leapfrog_steps), 1, 2) * half_kick
        velocity = velocity + kick * transpose(jnp.ones_like(terms))[0]
        return move, velocity, jnp.where(i == 0, terms, first_terms), terms, point

    blank = jnp.zeros_like(traced.eval_shape(origin)[0])
    _, velocity, first_terms, last_terms, end = lax.fori_loop(
        0, leapfrog_steps + 1, leapfrog, (origin, momentum, blank, blank, start)
    )
    kinetic_gain = (velocity**2 - momentum**2).sum(0) / 2
    rate = acceptance((last_terms - first_terms).sum(-1) - kinetic_gain)
    return jax.tree.map(partial(jnp.where, uniform[1] < rate), end, start), rate


def acceptance(log_ratio: Array) -> Array:
    """The Metropolis probability. A proposal that broke down is never accepted."""
    return jnp.where(log_ratio < jnp.inf, jnp.exp(jnp.minimum(log_ratio, 0)), 0)
