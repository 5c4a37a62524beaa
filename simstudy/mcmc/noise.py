"""The random numbers of a sweep."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def keyed(key: Array, sweep: Array | int, stream: Array | int = 0) -> Array:
    """The key of one sweep, and of one stream within it.

    Philox is made to give independent streams for consecutive keys (Salmon et al., 2011), so no
    key needs hashing. On a CPU it is also one fused loop, where JAX's default is dozens.
    """
    offset = jnp.array([stream, sweep], jnp.uint32)
    return jax.random.wrap_key_data(jax.random.key_data(key) + offset, impl="philox4x32")


def deal(key: Array, normal: dict[str, Any], uniform: dict[str, Any]) -> list[dict[str, Array]]:
    """Normal and uniform numbers in the named shapes, from one draw: each is slow to compile."""
    sizes = [int(np.prod(shape)) for shape in (*normal.values(), *uniform.values())]
    numbers = jax.random.uniform(key, (sum(sizes),)) + 2.0**-24  # strictly between 0 and 1
    first, rest = jnp.split(numbers, [sum(sizes[: len(normal)])])
    return [_named(np.sqrt(2) * lax.erf_inv(2 * first - 1), normal), _named(rest, uniform)]


def _named(numbers: Array, shapes: dict[str, Any]) -> dict[str, Array]:
    ends = np.cumsum([np.prod(shape) for shape in shapes.values()], dtype=int)
    parts = zip(shapes.items(), jnp.split(numbers, ends), strict=False)
    return {name: part.reshape(shape) for (name, shape), part in parts}
