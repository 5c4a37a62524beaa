"""Moves of the traits' mean, scale and correlations."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.irt.estimators.gibbs.hmc import hmc
from simstudy.irt.estimators.gibbs.persons import Sketch, combine
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.position import Parameters, invert, log_prior, stretched
from simstudy.irt.models.densities import covariance_log_prior
from simstudy.irt.models.model import Model


def restandardise(
    model: Model,
    parameters: Parameters,
    theta: Array,
    root: Array,
    step: Array,
    normal: Array,
    uniform: Array,
) -> tuple[Parameters, Array, Array, Array]:
    """Let the mean and covariance float given the persons, then standardise everything again.

    This parameter expansion removes the slow modes in which all items shift or stretch
    together. The working prior is the right Haar measure, flat in the mean and the log SDs (Liu
    and Sabatti, 2000). Coordinates are relative to the persons' sample moments, so the move is
    the same from whichever scale it starts. ``normal`` is (traits + 1, traits).
    """
    traits, persons = theta.shape
    z = combine(invert(root), theta)
    centred = z - z.mean(1, keepdims=True)
    scatter = centred @ centred.T / persons
    base = jnp.linalg.cholesky(scatter if model.correlated else scatter * np.eye(traits))
    inverse_base = invert(base)
    frame = root @ base  # a root of the persons' sample covariance

    # The covariance is frame·F·Fᵀ·frameᵀ, with F lower triangular and a log on its diagonal.
    floats = model.marker or not model.fixed.any()
    below = np.tri(traits, k=-1) * model.correlated
    unit = floats * (below + np.eye(traits) / np.sqrt(2)) / np.sqrt(persons)
    start = -inverse_base @ z.mean(1)

    def unpack(move: Array) -> tuple[Array, Array, Array, Array]:
        change = unit * move[1:]
        factor = inverse_base * jnp.exp(change * np.eye(traits)) + change * below
        offset = start + move[0] / np.sqrt(persons)
        chol = frame @ factor
        log_sd = jnp.log((chol**2).sum(1)) / 2 * floats
        return offset, factor, log_sd, chol * jnp.exp(-log_sd)[:, None]

    def standardised(offset: Array, log_sd: Array) -> Parameters:
        return parameters.rescaled(model, frame @ (offset - start), -log_sd)

    def log_density(move: Array) -> Array:
        offset, factor, log_sd, new_root = unpack(move.reshape(normal.shape))
        inverse, log_diagonal = invert(factor), jnp.log(jnp.diagonal(factor))
        fit = log_diagonal + ((inverse**2).sum(1) - 1 + (inverse @ offset) ** 2) / 2
        by_item, by_trait = log_prior(model, standardised(offset, log_sd), invert(new_root))
        jacobian = -stretched(model) * log_sd
        if model.correlated:  # from F to the covariance, and from that to (log SDs, correlations)
            jacobian += np.arange(traits + 1, 1, -1) * log_diagonal - (traits + 1) * log_sd
        return by_item.sum(1) + by_trait + jacobian - persons * fit

    move, rate = hmc(log_density, normal.ravel(), uniform, step, leaps=2)
    offset, _, log_sd, new_root = unpack(move.reshape(normal.shape))
    theta = (theta - (frame @ (offset - start))[:, None]) * jnp.exp(-log_sd)[:, None]
    return standardised(offset, log_sd), theta, new_root, rate


def to_root(free: Array, traits: int) -> Array:
    """A correlation matrix's Cholesky factor, accurate near singularity. For two traits,
    ``free`` is Fisher's z.
    """
    rows = jnp.eye(traits).at[np.tril_indices(traits, -1)].set(jnp.sinh(free))
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


def from_root(root: Array) -> Array:
    return jnp.arcsinh((root / jnp.diagonal(root)[:, None])[np.tril_indices(len(root), -1)])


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
    normal: Array,
    uniform: Array,
) -> tuple[Array, Array, Array]:
    """Move the correlations and carry the persons along.

    Each person keeps their standardised place within their sketched posterior. Were the sketch
    exact, this would equal summing the traits out. So correlations mix well even where they are
    near 1 or subscales are short, and the persons' traits would otherwise pin them down.
    """
    traits, persons = theta.shape
    start, factor = from_root(root), sketch.precision_root(root)
    residual = combine(factor.T @ invert(root), theta) - combine(
        invert(factor) @ root.T, sketch.pull
    )
    inputs = jnp.concatenate([residual, sketch.pull])

    def place(move: Array) -> tuple[Array, Array, Array, Array]:
        """The new correlations, and the matrix that takes ``inputs`` to whitened traits."""
        free = start + spread @ move
        root = to_root(free, traits)
        inverse = invert(sketch.precision_root(root))
        return free, root, inverse, inverse.T @ jnp.hstack([jnp.eye(traits), inverse @ root.T])

    def log_density(move: Array) -> Array:
        free, root, inverse, whiten = place(move)
        z, theta = jnp.split(jnp.vstack([whiten, root @ whiten]) @ inputs, 2)
        by_person = (grid.evaluate(curves, theta) - z**2 / 2).sum(0)
        shared = (
            covariance_log_prior(model, invert(root), log_sd).sum()
            + (traits + 1) * jnp.log(jnp.diagonal(root)).sum()  # from the rows to correlations
            + jnp.log(jnp.cosh(free)).sum()
            + persons * jnp.log(jnp.diagonal(inverse) / jnp.diagonal(invert(factor))).sum()
        )
        return jnp.append(by_person, shared)

    move, rate = hmc(log_density, normal, uniform, step, leaps=2)
    _, new_root, _, whiten = place(move)
    return combine(new_root @ whiten, inputs), new_root, rate


def correlation_information(root: Array, sketch: Sketch) -> Array:
    """The information in the sketched likelihood about the free form of the correlations."""
    traits, persons = sketch.pull.shape

    def covariance(free: Array) -> Array:
        root = to_root(free, traits)
        return root @ root.T + jnp.diag(1 / sketch.information)

    free = from_root(root)
    change = jnp.einsum(
        "ab,bcp->acp", jnp.linalg.inv(covariance(free)), jax.jacfwd(covariance)(free)
    )
    return persons / 2 * jnp.einsum("abp,baq->pq", change, change) + 4 * np.eye(len(free))
