"""Moves of the item parameters, given weighted counts of the answers.

None of them depends on the number of persons.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.curvature import ItemCurvature, shared_in_use
from simstudy.irt.estimators.likelihood import (
    ResponseFunction,
    Table,
    response_function,
)
from simstudy.irt.estimators.position import ItemState, StandardPrior
from simstudy.irt.linear_algebra import covariance_factor
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Values
from simstudy.irt.priors.pooling import Pools
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.hmc import hmc
from simstudy.mcmc.noise import Noise

# Leapfrog steps. They make about two thirds of a half turn, which over-relaxes.
ITEM_STEPS, SHARED_STEPS = 3, 4


class ItemMetric(NamedTuple):
    """Linear maps from whitened moves to parameters."""

    items: Array  # (rows, rows, traits, slots)
    shared: Array  # (traits, shared, 3 + 3·rows or more): to the log SD, then the pools
    following: Array  # (traits, shared, rows·slots): to the items, which follow those

    @classmethod
    def at(cls, model: Model, state: ItemState, information: NDArray) -> ItemMetric:
        """``information`` is the likelihood's, (traits, slots, rows, rows)."""
        curvature = ItemCurvature.at(model, state, information)
        free, used = np.moveaxis(model.item_prior.own, 0, -1), shared_in_use(model).T
        shared = (covariance_factor(curvature.shared) * used[..., None])[..., used.any(0)]
        following = (curvature.regression @ shared[:, None]).transpose(0, 3, 2, 1)
        return cls(
            (covariance_factor(curvature.blocks) * free[..., None]).transpose(3, 2, 0, 1),
            shared.mT,
            following.reshape(*following.shape[:2], free[0].size),
        )


class ItemTarget(NamedTuple):
    """What the items' posterior is made of, beside the counts.

    ``followers`` is (traits, some): the only slots that follow the shared parameters, or None.
    """

    response: ResponseFunction
    nodes: Array
    prior: StandardPrior
    followers: Array | None

    @classmethod
    def of(cls, model: Model, nodes: NDArray, prior: StandardPrior) -> ItemTarget:
        """Only pooled items follow, and those with fixed slopes. Often that is one to a trait."""
        response, follows = response_function(model), (model.pooled | model.fixed).any(0)
        followers = np.argsort(~follows, 1, kind="stable")[:, : follows.sum(1).max()]
        is_plain = model.roles.groups == 1 and model.item_prior.tied is None
        few = is_plain and response.is_uniform and followers.shape != follows.shape
        return cls(response, nodes, prior, followers if few else None)

    def log_likelihood(self, items: Array, counts: Table) -> Array:
        """By item: (traits, slots)."""
        table = self.response.log_probabilities(items, self.nodes)
        return self.response.log_likelihood(table, counts)


class ItemInputs(NamedTuple):
    """What stands still during a chain's item moves."""

    counts: Table
    population: Values
    metric: ItemMetric
    usual_locations: Array  # (traits, slots)
    slide_together: Array


ItemMove = Callable[
    [ItemTarget, ItemInputs, ItemState, Array, Noise], tuple[ItemState, Array | None]
]


def move_items(
    moves: tuple[ItemMove, ...],
    target: ItemTarget,
    inputs: ItemInputs,
    state: ItemState,
    step_sizes: list[Array],
    key: Array,
) -> tuple[ItemState, list[Array | None]]:
    """One chain's turn of the ``moves``. Also returns their acceptance rates."""
    rows, traits, slots = state.items.shape
    normals = traits * ((rows + 1) * slots + 1 + inputs.metric.shared.shape[1])
    noise, rates = Noise(key, normals=normals, uniforms=traits * (5 * slots + 4)), []
    for move, step_size in zip(moves, step_sizes, strict=True):
        state, rate = move(target, inputs, state, step_size, noise)
        rates.append(rate)
    return state, rates


def move_each_item(
    target: ItemTarget, inputs: ItemInputs, now: ItemState, step_size: Array, noise: Noise
) -> tuple[ItemState, Array]:
    """A Hamiltonian move for every item at once, with its Fisher information as the metric.

    It keeps each item's posterior given the persons and the shared parameters.
    """

    def moved(move: Array) -> ItemState:
        return now._replace(items=now.items + (inputs.metric.items * move[:, None]).sum(0))

    def log_density(move: Array) -> Array:
        new = moved(move)
        return (target.log_likelihood(new.items, inputs.counts) + target.prior.by_item(new))[
            ..., None
        ]

    momentum, uniform = noise.normal(*now.items.shape), noise.uniform(2, *now.items.shape[1:])
    move, rate = hmc(log_density, momentum, uniform, step_size, ITEM_STEPS)
    return moved(move), rate


def move_shared(
    target: ItemTarget, inputs: ItemInputs, now: ItemState, step_size: Array, noise: Noise
) -> tuple[ItemState, Array]:
    """A Hamiltonian move of each trait's SD and pools, whose items follow by their regression.

    It keeps the joint posterior of a trait's items and shared parameters, given the persons. The
    move is linear, so it has no Jacobian.
    """
    metric, prior, counts, followers = inputs.metric, target.prior, inputs.counts, target.followers
    rows, _, slots = now.items.shape
    if followers is not None:
        index = followers[..., None]
        counts = [jnp.take_along_axis(c, index, 1, mode="promise_in_bounds") for c in counts]
        chosen = index == np.arange(slots)

    def moved(move: Array) -> ItemState:
        change, following = (
            jnp.einsum("st,tsp->tp", move, matrix) for matrix in (metric.shared, metric.following)
        )
        items = now.items + following.reshape(-1, rows, slots).swapaxes(0, 1)
        pools = now.pools
        if prior.items.pooling.in_use:
            pools = Pools.from_flat(pools.flat() + change.T[1 : 3 + 3 * rows])
        log_sd = now.log_sd + change[:, 0] if prior.population.marker else now.log_sd
        return prior.with_fixed_slopes(ItemState(items, pools, log_sd))

    def log_density(move: Array) -> Array:
        new = moved(move)
        items = new.items if followers is None else (new.items[:, :, None] * chosen).sum(-1)
        of_shared = prior.by_trait(new, inputs.population)
        return jnp.column_stack(
            [target.log_likelihood(items, counts), prior.by_item(new), of_shared]
        )

    traits, shared, _ = metric.shared.shape
    steps = 1 if shared == 1 else SHARED_STEPS
    momentum, uniform = noise.normal(shared, traits), noise.uniform(2, traits)
    move, rate = hmc(log_density, momentum, uniform, step_size / steps, steps)
    return moved(move), rate
