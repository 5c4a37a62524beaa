"""Long moves along the ridge in an unfolding item's likelihood.

Beyond most persons, moving an item further out while lowering its thresholds as much hardly
changes the answers. Local moves wander along that ridge slowly.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from simstudy.irt.estimators.lattice.items import ItemInputs, ItemTarget
from simstudy.irt.estimators.position import ItemState
from simstudy.irt.priors.item_prior import ItemPrior
from simstudy.mcmc.hmc import acceptance
from simstudy.mcmc.noise import Noise

# The shares of single items' proposals that come from a Cauchy distribution, and that cross zero.
CAUCHY_SHARE, CROSSING_SHARE = 0.7, 0.1
CAUCHY_SCALE = 0.4
STRETCH_SHARE, STRETCH_SD = 0.6, 0.5  # of joint slides; and of the logarithm of their stretch


def slide(
    target: ItemTarget, inputs: ItemInputs, now: ItemState, _: Array, noise: Noise
) -> tuple[ItemState, None]:
    """Slide each item by itself or, now and then, one side of a trait together with its pools.

    A slide is a shear, which keeps volume. So with its Metropolis–Hastings step it keeps the
    posterior of the items and pools given the persons. Most single items are offered a place from
    a Cauchy distribution around their usual one, which brings one back from far out in one move.

    A joint slide may also stretch the side about its mean, together with the locations' spread and
    against the trend. Those would otherwise hold each other in place. That has a Jacobian.
    """
    prior, together, usual = target.prior, inputs.slide_together, inputs.usual_locations
    roles, free, pooling = prior.items.roles, prior.items.own, prior.items.pooling
    old, is_item = now.items[roles.location_row], free[roles.location_row]
    # Together, a trait's items all take its first slot's random numbers.
    normal, (size, kind, accept) = (
        jnp.where(together, numbers[..., :1], numbers)
        for numbers in (noise.normal(*old.shape), noise.uniform(3, *old.shape))
    )
    stretches, of_trend = noise.uniform(2, len(old))
    log_stretch = STRETCH_SD * noise.normal(len(old)) * together * (stretches < STRETCH_SHARE)
    length = normal * (0.05 + 0.25 * 4**size)
    picked = (kind * is_item.sum(1, keepdims=True)).astype(int) == np.arange(old.shape[1])
    outward = jnp.sign(old) * (old * (picked * old).sum(1, keepdims=True) > 0)
    alone = jnp.where(kind < CROSSING_SHARE, -1, 1) * (old + length)
    cauchy = ~together & (kind > 1 - CAUCHY_SHARE)
    alone = jnp.where(cauchy, usual + CAUCHY_SCALE * jnp.tan(np.pi * (size - 0.5)), alone)
    on_side = is_item & (outward != 0)
    count = jnp.maximum(on_side.sum(1), 1)
    deviation = on_side * (old - ((on_side * old).sum(1) / count)[:, None])
    jointly_moved = old + outward * length / 2 + jnp.expm1(log_stretch)[:, None] * deviation
    new = jnp.where(together, jointly_moved, alone)
    hastings = cauchy * jnp.log(
        (CAUCHY_SCALE**2 + (new - usual) ** 2) / (CAUCHY_SCALE**2 + (old - usual) ** 2)
    )
    location, distance = roles.location[:, None, None], roles.distance[:, None, None]
    outward_by = jnp.abs(new) - jnp.abs(old)
    items = now.items + free * (location * (new - old) - distance * outward_by)
    log_jacobian: Array | float = 0.0
    if (gap := roles.power > 0).any():  # latitudes, which grow as thresholds fall
        growth = jnp.log1p(free * gap[:, None, None] * outward_by * jnp.exp(-now.items))
        items, log_jacobian = items + growth, -growth.sum(0)

    pools = now.pools
    if pooling.in_use:
        of_locations = pooling.used.log_spread & roles.location[:, None]
        pools = pools._replace(
            log_spread=pools.log_spread + of_locations * log_stretch,
            trend=pools.trend - pooling.used.trend * of_trend * log_stretch,
        )
        # How far the centres follow must not depend on them, or the move could not be undone.
        before, after = (each._replace(centre=0 * each.centre) for each in (now.pools, pools))
        gain = pooling.residuals(items, after) - pooling.residuals(now.items, before)
        sides = jnp.round(pooling.sides(now.items)) * pooling.members
        follow = (gain * sides).sum(-1) / jnp.maximum(sides.sum(-1), 1)
        pools = pools._replace(centre=pools.centre + together * follow)
    proposal = ItemState(items, pools, now.log_sd)

    def log_density(state: ItemState) -> tuple[Array, Array]:
        by_item = target.log_likelihood(state.items, inputs.counts) + prior.by_item(state)
        return by_item, prior.by_trait(state, inputs.population)

    # In a loop, the density is compiled once for both states.
    both = jax.tree.map(lambda *values: jnp.stack(values), now, proposal)
    by_item, by_trait = (after - before for before, after in lax.map(log_density, both))
    by_item += log_jacobian
    crossed = is_item & (new * old <= 0)  # such a joint slide could not be undone
    jointly = jnp.where(crossed, -jnp.inf, by_item).sum(1) + by_trait + (count - 1) * log_stretch
    accepted = accept < acceptance(jnp.where(together, jointly[:, None], by_item + hastings))
    pools = jax.tree.map(partial(jnp.where, accepted[:, 0]), pools, now.pools)
    return ItemState(jnp.where(accepted, items, now.items), pools, now.log_sd), None


def item_centre(prior: ItemPrior, widths: Array, items: Array) -> Array:
    """Where each trait's items cluster: a mean of their locations that discounts outliers."""
    locations = items[prior.roles.location_row]
    weights = jnp.exp(items[0]) * (prior.free | prior.fixed)[0]
    mean = jnp.average(locations, 1, weights, keepdims=True)
    return jnp.average(locations, 1, weights / (1 + (locations - mean) ** 2)) / widths
