"""The persons' likelihood, and a normal sketch of their posterior that follows the items.

Abilities are (traits + 1, persons), independent and standard, with the general one last. Items are
(3, items): α, γ and α₀. ``signs`` is (items, persons): 1 if right, −1 if wrong, 0 if missing.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from simstudy.irt.data import MISSING, Responses
from simstudy.irt.items.ogive import scaled_tail
from simstudy.irt.model import Model


def signs_of(data: Responses) -> NDArray[np.float32]:
    return np.ascontiguousarray((2 * data.values.T - 1) * (data.values.T != MISSING), np.float32)


def _log_cdf_and_slope(x: Array) -> tuple[Array, Array]:
    """log Φ(x) and its derivative."""
    tail, bell, below = scaled_tail(jnp.abs(x)), jnp.exp(-(x**2) / 2), x < 0
    scaled = jnp.where(below, tail, 1 - tail * bell)
    slope = jnp.where(below, 1, bell) / (np.sqrt(2 * np.pi) * scaled)
    return jnp.log(scaled) - jnp.where(below, x**2 / 2, 0), slope


@jax.custom_jvp
def _log_cdf(x: Array) -> Array:
    return _log_cdf_and_slope(x)[0]


@_log_cdf.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, slope = _log_cdf_and_slope(*primals)
    return value, slope * tangents[0]


@jax.custom_vjp
def _product(small: Array, by_person: Array) -> Array:
    """A matrix product whose gradient spares the CPU a transposed copy of the larger factor."""
    return small @ by_person


def _pull_back(factors: tuple[Array, Array], change: Array) -> tuple[Array, Array]:
    small, by_person = factors
    if len(change) > len(by_person):
        return lax.optimization_barrier(change @ by_person.T), small.T @ change
    return lax.optimization_barrier(by_person @ change.T).T, small.T @ change


_product.defvjp(lambda *factors: (jnp.matmul(*factors), factors), _pull_back)


def _members(model: Model) -> np.ndarray:
    """(traits, items)"""
    return np.array(model.structure.vectors, np.float32).T


def linear(model: Model, items: Array, theta: Array) -> Array:
    """α₀·θ₀ + α·θ − γ: (items, persons)."""
    weights = jnp.vstack([_members(model) * items[0], items[2], -items[1]])
    return _product(weights.T, jnp.vstack([theta, jnp.ones(theta.shape[1])]))


def log_density(model: Model, items: Array, theta: Array, signs: Array) -> Array:
    """Of each person's answers and abilities, up to a constant: (persons,)."""
    by_subtest = _members(model) @ _log_cdf(signs * linear(model, items, theta))
    return sum(by_subtest, -sum(theta**2, jnp.zeros(())) / 2)


def _spread(items: Array) -> Array:
    """The SD of each item's latent response, which is the unit of the sketch."""
    return jnp.sqrt(1 + items[0] ** 2 + items[2] ** 2)


class Sketch(NamedTuple):
    """Each answer's log probability as a parabola, pull·η − weight·η²/2: both (items, persons).

    It is learnt during warm-up and only shapes the moves.
    """

    pull: Array
    weight: Array

    @classmethod
    def touching(cls, model: Model, items: Array, theta: Array, signs: Array) -> Sketch:
        eta, unit = linear(model, items, theta), _spread(items)[:, None]
        slope = signs * _log_cdf_and_slope(signs * eta)[1]
        weight = jnp.clip(slope * (slope + eta), 0, 1)
        return cls((slope + weight * eta) * unit, weight * unit**2)


class Normal(NamedTuple):
    """Each person's sketched posterior. Given the general ability, the others are independent."""

    general_mean: Array  # (persons,)
    general_sd: Array
    intercept: Array  # (traits, persons): of a specific ability's regression on the general one
    slope: Array
    sd: Array

    @classmethod
    def given(cls, model: Model, items: Array, sketch: Sketch) -> Normal:
        alpha, gamma, alpha0 = items / _spread(items)
        traits, own = model.traits, _members(model) * alpha
        products = [own * alpha, own * alpha0, alpha0**2, own * gamma, alpha0 * gamma]
        # Unlike slicing, splitting has a gradient that is one quick copy.
        information, shared, (general,), offset = jnp.split(
            _product(jnp.vstack(products), sketch.weight), [traits, 2 * traits, 2 * traits + 1]
        )
        pull, (general_pull,) = jnp.split(
            _product(jnp.vstack([own, alpha0]), sketch.pull) + offset, [traits]
        )
        precision = 1 + information
        slope = -shared / precision
        left = 1 + general + sum(slope * shared)
        mean = (general_pull + sum(slope * pull)) / left
        return cls(mean, lax.rsqrt(left), pull / precision, slope, lax.rsqrt(precision))

    def abilities(self, places: Array) -> Array:
        general = self.general_mean + self.general_sd * places[-1]
        return jnp.vstack([self.intercept + self.slope * general + self.sd * places[:-1], general])

    def places(self, theta: Array) -> Array:
        """Abilities in standard units of this distribution."""
        specific = (theta[:-1] - self.intercept - self.slope * theta[-1]) / self.sd
        return jnp.vstack([specific, (theta[-1] - self.general_mean) / self.general_sd])

    def log_volume(self) -> Array:
        return jnp.log(self.general_sd) + sum(jnp.log(self.sd))


def scores(model: Model, items: Array, sketch: Sketch) -> Array:
    """The gradient of each person's sketched marginal log-likelihood: (3, items, persons)."""
    normal, home, unit = Normal.given(model, items, sketch), model.structure.home, _spread(items)
    mean = normal.abilities(jnp.zeros((model.traits + 1, 1)))
    alpha, _, alpha0 = (items / unit)[..., None]
    residual = sketch.pull - sketch.weight * linear(model, items / unit, mean)
    with_general = (alpha0 + alpha * normal.slope[home]) * normal.general_sd**2
    with_specific = with_general * normal.slope[home] + alpha * normal.sd[home] ** 2
    by_row = [
        residual * mean[home] - sketch.weight * with_specific,
        -residual,
        residual * mean[-1] - sketch.weight * with_general,
    ]
    return jnp.stack(by_row) / unit[:, None]
