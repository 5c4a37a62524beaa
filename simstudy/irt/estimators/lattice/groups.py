"""The move that trades a group's impact against the DIF of its items.

With few anchors or none, the answers hardly tell a group that lies higher from items that all lie
lower for it. Moves of the persons alone, or of the items alone, would creep along that ridge.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from simstudy.irt.background import EFFECT, GROUP_MEAN, GROUP_SD, Background
from simstudy.irt.estimators.lattice.items import ItemTarget
from simstudy.irt.estimators.likelihood import Table
from simstudy.irt.estimators.position import ItemState
from simstudy.irt.items.dif import placing_row, split
from simstudy.irt.populations.base import Values
from simstudy.mcmc.hmc import hmc
from simstudy.mcmc.noise import Noise

LEAPFROG_STEPS, ANGLE = 2, 0.8
STRETCH_SHARE = 0.6  # a group's log SD is known better than its mean, by about this factor


class Moved(NamedTuple):
    """A chain whose persons have yet to follow, by θ → offset + factor·θ."""

    state: ItemState
    values: Values
    offset: Array  # (other groups, traits)
    factor: Array


def move_groups(
    target: ItemTarget, counts: Table, now: ItemState, values: Values, spread: Array, key: Array
) -> tuple[Moved, Array]:
    """A Hamiltonian move of each trait's group means and SDs, which carries persons and DIF along.

    Persons keep their standard scores within their group, and so do the items that may differ. In
    those terms it is an ordinary update, which keeps the posterior. ``spread`` (traits,) is the
    scale of its steps. With covariates, the counts could not follow a stretch, so SDs stand still.
    """
    prior, stated = target.prior, target.prior.population.stated
    roles, (others, traits) = prior.items.roles, values[GROUP_MEAN].shape
    first, log_ratio, shift = split(roles, now.items)
    _, has_ratio, has_shift = split(roles, prior.items.free)
    place = first[placing_row(roles)] * (jnp.exp(-first[0]) if roles.intercept.any() else 1)
    stretch_spread = 0.0 if EFFECT in values else STRETCH_SHARE * spread

    def log_density(move: Array) -> tuple[Array, Moved]:
        mean, log_factor = (
            values[GROUP_MEAN] + spread * move[:others],
            stretch_spread * move[others:],
        )
        factor = jnp.exp(log_factor)
        offset, sd = mean - factor * values[GROUP_MEAN], factor * values[GROUP_SD]
        moved_shift = offset[..., None] + factor[..., None] * (place + shift) - place
        dif = has_ratio * (log_ratio - log_factor[..., None]), has_shift * moved_shift
        new = now._replace(items=jnp.concatenate([first, *dif]))

        # The counts stay at their nodes, which now stand for other values of the trait.
        nodes = offset[..., None] + factor[..., None] * target.nodes
        nodes = jnp.concatenate([target.nodes + 0 * nodes[:1], nodes]).swapaxes(0, 1)
        by_slot = jnp.repeat(nodes, first.shape[-1], 1)
        by_item = target._replace(nodes=by_slot).log_likelihood(new.items, counts)
        log_jacobian = (1 + has_shift.sum(-1)) * log_factor
        of_groups = stated[GROUP_MEAN].log(mean) + stated[GROUP_SD].log(sd) + log_jacobian
        terms = jnp.hstack([by_item, prior.by_item(new), of_groups.T])
        return terms, Moved(new, {GROUP_MEAN: mean, GROUP_SD: sd}, offset, factor)

    noise = Noise(key, normals=2 * others * traits, uniforms=2 * traits)
    momentum, uniform = noise.normal(2 * others, traits), noise.uniform(2, traits)
    move, rate = hmc(
        lambda move: log_density(move)[0], momentum, uniform, jnp.float32(ANGLE), LEAPFROG_STEPS
    )
    moved = log_density(move)[1]
    return moved._replace(values={**values, **moved.values}), rate


def follow_groups(background: Background, theta: Array, offset: Array, factor: Array) -> Array:
    """One chain's persons, after `move_groups`."""
    for members, by, times in zip(background.groups[1:], offset, factor, strict=True):
        theta = jnp.where(members > 0, by[:, None] + times[:, None] * theta, theta)
    return theta
