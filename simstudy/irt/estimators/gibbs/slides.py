"""Long moves along the ridge in an unfolding item's likelihood.

Beyond most persons, moving an item further out while lowering its thresholds as much hardly
changes the answers. Local moves wander along that ridge slowly. The shears here keep volume.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.irt.estimators.gibbs.items import Conditional
from simstudy.irt.estimators.position import Parameters, log_prior
from simstudy.irt.items.family import by_row
from simstudy.irt.model import Model
from simstudy.mcmc.hmc import acceptance

AFRESH, SCALE = 0.7, 0.4  # the share of Cauchy proposals, and their scale


def slide(
    given: Conditional,
    now: Parameters,
    usual: Array,
    together: Array,
    normal: Array,
    uniform: Array,
) -> Parameters:
    """Slide each item by itself, or the items on one side of a trait ``together`` with their pools.

    Most items are offered a place from a Cauchy distribution around their ``usual`` location, which
    brings one back from far out in a single move. The noise is by slot, and ``uniform`` has three
    such. A trait uses its first slot's.
    """
    model, row = given.model, given.model.roles.location.argmax()
    normal, uniform = (jnp.where(together, noise[..., :1], noise) for noise in (normal, uniform))
    old, length = now.items[row], normal * (0.05 + 0.25 * 4 ** uniform[0])
    side = jnp.where(uniform[1] < 0.1, -1, 1)  # now and then an item tries the other side of zero
    picked = (uniform[1] * model.free[row].sum(1, keepdims=True)).astype(int)
    outward = jnp.sign(old) * (old * jnp.take_along_axis(old, picked, 1, mode="clip") > 0)
    new = jnp.where(together, old + outward * length / 2, side * (old + length))
    afresh = ~together & (uniform[1] > 1 - AFRESH)
    new = jnp.where(afresh, usual + SCALE * jnp.tan(np.pi * (uniform[0] - 0.5)), new)
    hastings = afresh * jnp.log((SCALE**2 + (new - usual) ** 2) / (SCALE**2 + (old - usual) ** 2))
    location, distance = (
        by_row(model.roles.location, now.items),
        by_row(model.roles.distance, now.items),
    )
    change = model.free * (location * (new - old) - distance * (jnp.abs(new) - jnp.abs(old)))

    pooling = model.pooling
    sides = jnp.round(pooling.sides(now.items)) * pooling.members
    # How far the centres follow must not depend on them, or the move could not be undone.
    uncentred = now.pools._replace(centre=jnp.zeros_like(now.pools.centre))

    def moved(change: Array) -> Parameters:
        before, after = (pooling.residuals(now.items + own, uncentred) for own in (0, change))
        follow = ((after - before) * sides).sum(-1) / jnp.maximum(sides.sum(-1), 1)
        pools = now.pools._replace(centre=now.pools.centre + together * follow)
        return Parameters(now.items + change, pools, now.log_sd)

    def log_density(parameters: Parameters) -> tuple[Array, Array]:
        by_item, by_trait = log_prior(model, given.grid, parameters, given.inverse_root)
        return given.log_likelihood(parameters.items) + by_item, by_trait

    by_item, by_trait = map(jnp.subtract, log_density(moved(change)), log_density(now))
    crossed = model.free[row] & (new * old <= 0)  # such a joint slide could not be undone
    joint = jnp.where(crossed, -jnp.inf, by_item).sum(1) + by_trait
    accepted = uniform[2] < acceptance(jnp.where(together, joint[:, None], by_item + hastings))
    return moved(jnp.where(accepted, change, 0))


def centre_of(model: Model, items: Array) -> Array:
    """Where each trait's items cluster: a mean of their locations that discounts outliers."""
    locations = items[model.roles.location.argmax()]
    weights = jnp.exp(items[0]) * (model.free | model.fixed)[0]
    mean = jnp.average(locations, 1, weights, keepdims=True)
    return jnp.average(locations, 1, weights / (1 + (locations - mean) ** 2))
