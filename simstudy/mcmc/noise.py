"""The random numbers of a compiled move."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from simstudy.mcmc.compilation import apart


def draw_keys(rng: np.random.Generator, count: int) -> NDArray[np.uint32]:
    """The keys of ``count`` chains: (count, 2)."""
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def keys_at(keys: NDArray[np.uint32], sweeps: NDArray, stream: int) -> NDArray[np.uint32]:
    """The chains' keys for one of the streams of their current ``sweeps``.

    Philox is made to give independent streams for consecutive keys (Salmon et al., 2011), so no
    key needs hashing. On a CPU it is also one fused loop, where JAX's default is dozens.
    """
    shifted = keys.copy()
    shifted[:, 0] += np.uint32(stream)
    shifted[:, 1] += sweeps.astype(np.uint32)
    return shifted


class Noise:
    """Up to so many random numbers, drawn at once because each draw is slow to compile."""

    def __init__(self, key: Array, *, normals: int, uniforms: int) -> None:
        key = jax.random.wrap_key_data(key, impl="philox4x32")
        numbers = jax.random.uniform(key, (normals + uniforms,)) + 2.0**-24  # never 0 or 1
        normal, uniform = jnp.split(apart(numbers), [normals])
        normal = apart(math.sqrt(2) * lax.erf_inv(2 * normal - 1))
        self._left = {"normal": normal, "uniform": uniform}

    def normal(self, *shape: int) -> Array:
        return self._take("normal", shape)

    def uniform(self, *shape: int) -> Array:
        return self._take("uniform", shape)

    def _take(self, kind: str, shape: tuple[int, ...]) -> Array:
        numbers, size = self._left[kind], math.prod(shape)
        self._left[kind] = numbers[size:]
        return numbers[:size].reshape(shape)
