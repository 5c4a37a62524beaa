"""Moves of the item parameters, given weighted counts of the answers.

None of them depends on the number of persons.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.hmc import hmc
from simstudy.irt.estimators.information import covariance_root, restrict
from simstudy.irt.estimators.position import Parameters, log_prior
from simstudy.irt.models.densities import Pools, log_probabilities
from simstudy.irt.models.model import Model

LEAPS = 3  # about two thirds of a half turn, which over-relaxes


class Conditional(NamedTuple):
    """The items' posterior given the persons."""

    model: Model
    grid: Grid
    counts: Array
    inverse_root: Array

    def log_likelihood(self, items: Array) -> Array:
        """By item, for the first so many slots: (traits, slots)."""
        table = log_probabilities(self.model, items, jnp.asarray(self.grid.nodes))
        by_node = sum(self.counts[:, :, : items.shape[-1]] * table)
        return jnp.matmul(by_node, np.ones(self.grid.size))  # a sum would not be vectorised

    def log_density(self, parameters: Parameters) -> Array:
        """By item: (traits, slots)."""
        prior = log_prior(self.model, self.grid, parameters, self.inverse_root)[0]
        return self.log_likelihood(parameters.items) + prior


class Metric(NamedTuple):
    """Linear maps from whitened moves to parameters, with the moves' coordinates first."""

    items: Array  # (rows, rows, traits, slots)
    shared: Array  # (shared, 1 + 2·rows, traits): the log SD, then both fields of the pools
    carried: Array  # (shared, rows, traits, slots): how items follow a move of those


def shared_in_use(model: Model) -> NDArray[np.bool_]:
    """Which of a trait's shared parameters are free: (1 + 2·rows, traits)."""
    pools = model.pooled.any(-1)
    return np.concatenate([np.full((1, model.traits), model.marker), pools, pools])


def move_items(
    given: Conditional, now: Parameters, metric: Metric, step: Array, normal: Array, uniform: Array
) -> tuple[Parameters, Array]:
    """A Hamiltonian move for every item at once."""

    def moved(move: Array) -> Parameters:
        return now._replace(items=now.items + (metric.items * move[:, None]).sum(0))

    move, rate = hmc(
        lambda move: given.log_density(moved(move))[..., None], normal, uniform, step, LEAPS
    )
    return moved(move), rate


def move_shared(
    given: Conditional, now: Parameters, metric: Metric, step: Array, normal: Array, uniform: Array
) -> tuple[Parameters, Array]:
    """Move each trait's SD and pools, carrying its items as far as they would follow."""
    model = given.model
    # Only pooled items and those with fixed slopes follow. Often that is just the first slot.
    slots = 1 + np.flatnonzero((model.pooled | model.fixed).any((0, 1)))[-1]

    def moved(move: Array) -> Parameters:
        change = (metric.shared * move[:, None]).sum(0)
        centre, log_spread = jnp.split(change[1:], 2)
        return Parameters(
            now.items + (metric.carried * move[:, None, :, None]).sum(0),
            Pools(now.pools.centre + centre, now.pools.log_spread + log_spread),
            now.log_sd + change[0],
        ).with_fixed_slopes(model)

    def log_density(move: Array) -> Array:
        new = moved(move)
        prior = log_prior(model, given.grid, new, given.inverse_root)
        return jnp.column_stack([given.log_likelihood(new.items[..., :slots]), *prior])

    leaps = 1 if len(normal) == 1 else LEAPS
    move, rate = hmc(log_density, normal, uniform, step / leaps, leaps)
    return moved(move), rate


def build_metric(model: Model, information: Array, now: Parameters) -> Metric:
    """Whiten both moves under a normal approximation.

    ``information`` is the likelihood's, (traits, slots, rows, rows). The approximate precision
    has a block for each item, bordered by the shared parameters. An item follows a shared move
    by regression, and the Schur complement is the precision that is left for that move.
    """
    rows, linear = len(model.rows), model.roles.linear[:, None, None]
    own = jnp.exp(2 * linear * now.log_sd[:, None]) / model.rough_prior[1] ** 2
    pooled = model.pooled * 0.7 * jnp.exp(-2 * now.pools.log_spread)[..., None]  # a t's share
    prior = jnp.where(model.pooled, pooled, own * model.free)
    free = np.moveaxis(model.free, 0, -1)
    blocks = restrict(information + jnp.moveaxis(prior, 0, -1)[..., None] * np.eye(rows), free)
    covariance = jnp.linalg.inv(blocks) * free[..., None]

    through_slope = information[..., 0] * model.fixed[0][..., None]  # (traits, slots, rows)
    through_centre = -jnp.moveaxis(pooled, 0, -1)[..., None] * np.eye(rows)
    border = jnp.concatenate([through_slope[..., None], through_centre, 0 * through_centre], -1)
    # Stretching the reporting scale strains each stated prior, or else the pool's.
    share = jnp.where(model.pooled, 1 / np.maximum(model.pooled.sum(-1, keepdims=True), 1), 1)
    strain = model.free * share * own * jnp.where(linear, 1.5 * now.items**2, 1)
    diagonal = jnp.concatenate(
        [
            (through_slope[..., 0].sum(-1) + strain.sum((0, 2)) + 1)[None],
            (pooled + model.pooled * share * own).sum(-1),
            1.2 * model.pooled.sum(-1) + 2,
        ]
    )
    follow = -covariance @ border  # (traits, slots, rows, shared)
    schur = diagonal.T[..., None] * np.eye(1 + 2 * rows) + (border.mT @ follow).sum(1)
    used = shared_in_use(model).T
    shared = (covariance_root(restrict(schur, used)) * used[..., None])[..., used.any(0)]
    return Metric(
        (covariance_root(blocks) * free[..., None]).transpose(3, 2, 0, 1),
        shared.transpose(2, 1, 0),
        (follow @ shared[:, None]).transpose(3, 2, 0, 1),
    )
