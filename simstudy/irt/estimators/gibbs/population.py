"""The move that shifts and stretches persons and items together."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.irt.estimators.gibbs.persons import combine
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.information import covariance_root
from simstudy.irt.estimators.position import Parameters, diagonal, invert, log_prior, stretched
from simstudy.irt.model import Model
from simstudy.mcmc.hmc import hmc


def restandardise(
    model: Model,
    grid: Grid,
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
    if model.loadings:
        return _keeping_correlations(model, grid, parameters, theta, root, step, normal, uniform)
    traits, persons = theta.shape
    z = combine(invert(root), theta)
    centred = z - z.mean(1, keepdims=True)
    scatter = (centred[:, None] * centred).mean(-1)  # XLA's product is slow for so few rows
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
        inverse, log_diagonal = invert(factor), jnp.log(diagonal(factor))
        fit = log_diagonal + ((inverse**2).sum(1) - 1 + (inverse @ offset) ** 2) / 2
        by_item, by_trait = log_prior(model, grid, standardised(offset, log_sd), invert(new_root))
        jacobian = -stretched(model) * log_sd
        if model.correlated:  # from F to the covariance, and from that to (log SDs, correlations)
            jacobian += np.arange(traits + 1, 1, -1) * log_diagonal - (traits + 1) * log_sd
        return by_item.sum(1) + by_trait + jacobian - persons * fit

    move, rate = hmc(log_density, normal.ravel(), uniform, step, leaps=2)
    offset, _, log_sd, new_root = unpack(move.reshape(normal.shape))
    theta = (theta - (frame @ (offset - start))[:, None]) * jnp.exp(-log_sd)[:, None]
    return standardised(offset, log_sd), theta, new_root, rate


def _keeping_correlations(
    model: Model,
    grid: Grid,
    parameters: Parameters,
    theta: Array,
    root: Array,
    step: Array,
    normal: Array,
    uniform: Array,
) -> tuple[Parameters, Array, Array, Array]:
    """Where correlations have a structure, move only the persons' sample means and log SDs."""
    persons, inverse = theta.shape[1], invert(root)
    mean, correlation, precision = theta.mean(1), root @ root.T, inverse.T @ inverse
    centred = theta - mean[:, None]
    scatter = centred @ centred.T / persons * precision
    spread = covariance_root(jnp.eye(model.traits) + correlation * precision)

    def unpack(move: Array) -> tuple[Array, Array, Parameters]:
        new_mean, log_scale = mean + root @ move[0] / persons**0.5, spread @ move[1] / persons**0.5
        shift = mean - new_mean * jnp.exp(-log_scale)
        return new_mean, log_scale, parameters.rescaled(model, shift, log_scale)

    def log_density(move: Array) -> Array:
        new_mean, log_scale, moved = unpack(move.reshape(2, -1))
        growth = jnp.expm1(log_scale[:, None] + log_scale)
        fit = ((scatter * growth).sum(1) + (inverse @ new_mean) ** 2) / 2
        by_item, by_trait = log_prior(model, grid, moved, inverse)
        jacobian = (persons - 1 + stretched(model)) * log_scale
        return by_item.sum(1) + by_trait + jacobian - persons * fit

    move, rate = hmc(log_density, normal[:2].ravel(), uniform, step, leaps=2)
    new_mean, log_scale, moved = unpack(move.reshape(2, -1))
    return moved, new_mean[:, None] + centred * jnp.exp(log_scale)[:, None], root, rate
