"""The move of the correlations that carries the persons along."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.irt.estimators.gibbs.hmc import hmc
from simstudy.irt.estimators.gibbs.persons import Sketch, combine
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.position import diagonal, invert
from simstudy.irt.models.densities import covariance_log_prior
from simstudy.irt.models.model import Model


def _unpack(free: Array, traits: int) -> tuple[Array, Array]:
    """The correlations' Cholesky factor and the log SDs of the matrix U·D²·Uᵀ.

    ``free`` holds U, which is unit lower triangular, with log D in place of its diagonal. These
    coordinates keep a similar scale from zero correlations to a singular matrix. The SDs are
    spare: they get a narrow normal distribution, and are drawn afresh for each move.
    """
    matrix = _lower_triangle(traits) @ free
    rows = (matrix * np.tri(traits, k=-1) + np.eye(traits)) * jnp.exp(diagonal(matrix))
    log_sd = jnp.log((rows**2).sum(1)) / 2
    return rows * jnp.exp(-log_sd)[:, None], log_sd


def _pack(root: Array, log_sd: Array) -> Array:
    rows = root * jnp.exp(log_sd)[:, None]
    matrix = jnp.where(np.eye(len(root)), jnp.log(diagonal(rows)), rows / diagonal(rows))
    return matrix[np.tril_indices(len(root))]


def _lower_triangle(traits: int) -> np.ndarray:
    """(traits, traits, entries): multiplying a vector by it fills a lower triangle."""
    return np.eye(traits**2).reshape(traits, traits, -1)[..., np.tri(traits, dtype=bool).ravel()]


def _slack(persons: int) -> float:
    return 2 / persons**0.5


def move_correlations(
    model: Model,
    grid: Grid,
    curves: Array,
    theta: Array,
    root: Array,
    log_sd: Array,
    sketch: Sketch,
    spread: Array,
    step: Array,
    leaps: Array,
    normal: Array,
    uniform: Array,
) -> tuple[Array, Array, Array]:
    """Returns the traits, the correlations' Cholesky factor and the acceptance rate.

    Each person keeps their standardised place within their sketched posterior. Were the sketch
    exact, this would equal summing the traits out. So correlations mix well even where they are
    near 1 or subscales are short, and the persons' traits would otherwise pin them down.
    """
    traits, persons = theta.shape
    start = _pack(root, _slack(persons) * normal[:traits])
    factor = sketch.precision_root(root)
    centre = combine(invert(factor) @ root.T, sketch.pull)
    inputs = jnp.concatenate([combine(factor.T @ invert(root), theta) - centre, sketch.pull])

    def place(move: Array) -> tuple[Array, Array, Array, Array]:
        """Also returns the matrix that takes ``inputs`` to whitened traits."""
        root, spare = _unpack(start + spread @ move, traits)
        inverse = invert(sketch.precision_root(root))
        return root, spare, inverse, inverse.T @ jnp.hstack([jnp.eye(traits), inverse @ root.T])

    def log_density(move: Array) -> Array:
        root, spare, inverse, whiten = place(move)
        z, theta = jnp.split(jnp.vstack([whiten, root @ whiten]) @ inputs, 2)
        by_person = (grid.evaluate(curves, theta) - z**2 / 2).sum(0)
        by_trait = (
            covariance_log_prior(model, invert(root), log_sd)
            - (spare / _slack(persons)) ** 2 / 2
            + np.arange(2 * traits, 0, -2) * (jnp.log(diagonal(root)) + spare)  # (U, log D) to Σ
            - (traits + 1) * spare  # Σ to (log SDs, correlations)
            + persons * jnp.log(diagonal(inverse) * diagonal(factor))  # places to whitened traits
        )
        return jnp.append(by_person, by_trait)

    move, rate = hmc(log_density, normal[traits:], uniform, step, leaps)
    new_root, _, _, whiten = place(move)
    return combine(new_root @ whiten, inputs), new_root, rate


def correlation_information(root: Array, sketch: Sketch) -> Array:
    """The sketched posterior's precision in the move's coordinates."""
    traits, persons = sketch.pull.shape
    noise = jnp.diag(1 / sketch.information)

    def moments(free: Array) -> tuple[Array, Array]:
        root, spare = _unpack(free, traits)
        return root @ root.T, spare / _slack(persons)

    covariance, spare = jax.jacfwd(moments)(_pack(root, jnp.zeros(traits)))
    change = jnp.einsum("ab,bcp->acp", jnp.linalg.inv(root @ root.T + noise), covariance)
    from_data = persons / 2 * jnp.einsum("abp,baq->pq", change, change)
    return from_data + spare.T @ spare + 3 * np.eye(len(from_data))


def leaps_needed(root: Array, sketch: Sketch) -> Array:
    """More where the data cannot tell the matrix from a singular one, as its tails are long."""
    clarity = (diagonal(root) ** 2 * sketch.information).min() * sketch.pull.shape[1] ** 0.5
    return jnp.clip(20 / clarity, 2, 10)
