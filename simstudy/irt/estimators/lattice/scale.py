"""Moves that shift and stretch persons and items together, and so change no answer's probability.

They remove the slow modes in which all items drift together. Each is a generalised Gibbs step on
the group of changes of origin and unit, with its Haar measure (Liu and Sabatti, 2000), so it keeps
the whole posterior. Coordinates are relative to the persons' sample moments, which makes a move the
same from whichever scale it starts. Neither depends on the number of persons, except as a number.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.irt.estimators.lattice.persons import SampleMoments
from simstudy.irt.estimators.position import ItemState, StandardPrior
from simstudy.irt.linear_algebra import covariance_factor, diagonal, invert_lower
from simstudy.irt.populations.base import CHOLESKY, Values
from simstudy.mcmc.hmc import hmc_between
from simstudy.mcmc.noise import Noise

LEAPFROG_STEPS = 2


class Rescaled(NamedTuple):
    """A chain after θ → (θ − shift)·exp(log_scale), which the persons have yet to follow."""

    state: ItemState
    values: Values
    shift: Array
    log_scale: Array


def rescale_persons(theta: Array, shift: Array, log_scale: Array) -> Array:
    return (theta - shift[..., None]) * jnp.exp(log_scale)[..., None]


def expand_covariance(
    prior: StandardPrior,
    units_are_free: bool,
    state: ItemState,
    values: Values,
    moments: SampleMoments,
    step_size: Array,
    key: Array,
) -> tuple[Rescaled, Array]:
    """Let the mean and covariance float given the persons, then standardise everything again.

    This parameter expansion (Liu and Wu, 1999) needs a normal population with a free covariance,
    and moves its correlations too. Without ``units_are_free``, only the mean floats.
    """
    population, persons = prior.population.population, moments.persons
    traits, correlated = population.traits, population.free_correlations
    noise = Noise(key, normals=(traits + 1) * traits, uniforms=2)
    identity, below = np.eye(traits), np.tri(traits, k=-1) * correlated
    sample = jnp.linalg.cholesky(
        moments.covariance[0] * (identity + below + below.T), symmetrize_input=False
    )
    inverse_sample = invert_lower(sample)
    frame = population.cholesky(values) @ sample  # the Cholesky factor of θ's sample covariance
    start = -inverse_sample @ moments.mean[0]
    step_unit = units_are_free * (below + identity / np.sqrt(2)) / jnp.sqrt(persons)

    def log_density(move: Array) -> tuple[Array, Rescaled]:
        # The covariance is frame·F·Fᵀ·frameᵀ, with F lower triangular and a log on its diagonal.
        change, mean_move = step_unit * move[traits:].reshape(traits, -1), move[:traits]
        factor = inverse_sample * jnp.exp(change * identity) + change * below
        offset = start + mean_move / jnp.sqrt(persons)
        cholesky = frame @ factor
        log_sd = units_are_free * jnp.log((cholesky**2).sum(1)) / 2
        shift = frame @ mean_move / jnp.sqrt(persons)
        new_values, of_groups = prior.population.rescaled(values, shift, -log_sd)
        if correlated:
            new_values = {**new_values, CHOLESKY: cholesky * jnp.exp(-log_sd)[:, None]}
        new = prior.rescaled(state, shift, -log_sd)

        inverse, log_diagonal = invert_lower(factor), jnp.log(diagonal(factor))
        misfit = log_diagonal + ((inverse**2).sum(1) - 1 + (inverse @ offset) ** 2) / 2
        log_jacobian = -prior.stretched * log_sd
        if correlated:  # from F to the covariance, and from that to (log SDs, correlations)
            log_jacobian += np.arange(traits + 1, 1, -1) * log_diagonal - (traits + 1) * log_sd
        log_prior = prior.by_item(new).sum(1) + prior.by_trait(new, new_values) + of_groups
        return log_prior + log_jacobian - persons * misfit, Rescaled(
            new, new_values, shift, -log_sd
        )

    unmoved = Rescaled(state, values, jnp.zeros(traits), jnp.zeros(traits))
    momentum = noise.normal((traits + 1) * traits)
    return hmc_between(log_density, unmoved, momentum, noise.uniform(2), step_size, LEAPFROG_STEPS)


def move_origin_and_unit(
    prior: StandardPrior,
    units_are_free: bool,
    state: ItemState,
    values: Values,
    moments: SampleMoments,
    step_size: Array,
    key: Array,
) -> tuple[Rescaled, Array]:
    """Move the persons' sample means and log SDs, within any population, which stands still.

    Traits that share items are stretched alike. Any other groups follow the first.
    """
    population, persons, shares = prior.population.population, moments.persons, moments.shares
    traits = population.traits
    noise = Noise(key, normals=2 * traits, uniforms=2)
    _, means, cholesky = (part[: len(shares)] for part in population.components(values))
    whitening = invert_lower(cholesky)
    component_means = means + (cholesky * moments.mean[:, None]).sum(-1)
    mean = shares @ component_means

    precisions = shares[:, None, None] * whitening.mT @ whitening
    squares = cholesky @ cholesky.mT + means[:, :, None] * means[:, None]
    mean_spread = covariance_factor(persons * precisions.sum(0))
    of_scales = persons * (np.eye(traits) + (squares * precisions).sum(0))
    alike = np.eye(traits) if prior.directions is None else _averaging(prior.directions)
    scale_spread = alike @ covariance_factor(
        alike @ of_scales @ alike + persons * (np.eye(traits) - alike)
    )

    def log_density(move: Array) -> tuple[Array, Rescaled]:
        mean_change = mean_spread @ move[:traits]
        log_scale = units_are_free * scale_spread @ move[traits:]
        growth = jnp.expm1(log_scale)
        # Each component's whitened traits go from z to z + stretch·(z − their mean) + drift.
        stretch = whitening * growth @ cholesky
        drift = (whitening * (mean_change + growth * (component_means - mean))[:, None]).sum(-1)
        of_spread = (stretch @ moments.covariance * (2 * np.eye(traits) + stretch)).sum(-1)
        misfit = shares @ (of_spread + drift * (2 * moments.mean + drift)) / 2

        shift = mean - (mean + mean_change) * jnp.exp(-log_scale)
        new = prior.rescaled(state, shift, log_scale)
        new_values, of_groups = prior.population.rescaled(values, shift, log_scale)
        of_items = prior.by_item(new).sum(1) + prior.by_trait(new, values)
        of_items += prior.stretched * prior.unit_by_direction(log_scale)
        of_persons = of_groups + (persons - 1) * log_scale - persons * misfit
        return jnp.append(of_items, of_persons), Rescaled(new, new_values, shift, log_scale)

    unmoved = Rescaled(state, values, jnp.zeros(traits), jnp.zeros(traits))
    momentum = noise.normal(2 * traits)
    return hmc_between(log_density, unmoved, momentum, noise.uniform(2), step_size, LEAPFROG_STEPS)


def _averaging(directions: Array) -> Array:
    """(traits, traits): the matrix that averages over traits which items link, even indirectly."""
    linked = jnp.abs(directions.T) @ jnp.abs(directions) > 0
    for _ in range(len(linked).bit_length()):
        linked = linked @ linked
    return linked / linked.sum(1)
