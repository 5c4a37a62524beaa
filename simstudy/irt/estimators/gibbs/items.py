"""Moves of the item parameters, given weighted counts of the answers.

None of them depends on the number of persons.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.irt.densities import log_probabilities
from simstudy.irt.estimators.curvature import normal_approximation, shared_in_use
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.information import covariance_root
from simstudy.irt.estimators.position import Parameters, log_prior
from simstudy.irt.model import Model
from simstudy.irt.priors.pooling import Pools
from simstudy.mcmc.hmc import hmc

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
    shared: Array  # (shared, 3 + 3·rows, traits): the log SD, then the pools
    carried: Array  # (shared, rows, traits, slots): how items follow a move of those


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
        return Parameters(
            now.items + (metric.carried * move[:, None, :, None]).sum(0),
            Pools.from_flat(now.pools.flat() + change[1:]),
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
    """Whiten both moves. ``information`` is the likelihood's, (traits, slots, rows, rows)."""
    blocks, follow, schur = normal_approximation(model, information, now)
    free, used = np.moveaxis(model.free, 0, -1), shared_in_use(model).T
    shared = (covariance_root(schur) * used[..., None])[..., used.any(0)]
    return Metric(
        (covariance_root(blocks) * free[..., None]).transpose(3, 2, 0, 1),
        shared.transpose(2, 1, 0),
        (follow @ shared[:, None]).transpose(3, 2, 0, 1),
    )
