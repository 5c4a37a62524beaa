"""Long moves along the ridge in an unfolding item's likelihood.

Beyond most persons, moving an item further out while lowering its thresholds as much hardly
changes the answers. Local moves wander along that ridge slowly. The shears here are symmetric and
keep volume.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from simstudy.irt.estimators.gibbs.hmc import acceptance
from simstudy.irt.estimators.gibbs.items import Conditional
from simstudy.irt.estimators.position import Parameters, log_prior
from simstudy.irt.models.model import Model


def slide(given: Conditional, now: Parameters, normal: Array, uniform: Array) -> Parameters:
    """Slide each item, and then each trait's items together.

    The noise has one entry per slot and a last one for the trait; ``uniform`` has three such.
    """
    model = given.model
    location, distance = (flags[:, None] for flags in (model.roles.location, model.roles.distance))
    real, length = model.free[location.argmax()], normal * (0.05 + 0.25 * 4 ** uniform[0])

    def shear(items: Array, new: Array) -> Array:
        old = items[location.argmax()]
        outward = jnp.abs(new) - jnp.abs(old)
        return model.free * (location[..., None] * (new - old) - distance[..., None] * outward)

    # Now and then an item tries the other side of zero.
    side = jnp.where(uniform[1, :, :-1] < 0.1, -1, 1)
    change = shear(now.items, side * (now.items[location.argmax()] + length[:, :-1]))
    before, after = (given.log_density(now._replace(items=now.items + c)) for c in (0, change))
    accept = uniform[2, :, :-1] < acceptance(after - before)
    now, before = now._replace(items=now.items + accept * change), jnp.where(accept, after, before)

    old = now.items[location.argmax()]
    new = old + jnp.sign(old) * length[:, -1:] / 2
    change = shear(now.items, new)
    follow = (change * model.pooled).sum(-1) / jnp.maximum(model.pooled.sum(-1), 1)

    def moved(share: Array | int) -> Parameters:
        pools = now.pools._replace(centre=now.pools.centre + share * follow)
        return Parameters(now.items + jnp.expand_dims(share, -1) * change, pools, now.log_sd)

    shared = [log_prior(model, given.grid, p, given.inverse_root)[1] for p in (now, moved(1))]
    log_ratio = (given.log_density(moved(1)) - before).sum(1) + shared[1] - shared[0]
    reversible = ((new * old > 0) | ~real).all(1)
    return moved(reversible & (uniform[2, :, -1] < acceptance(log_ratio)))


def centre_of(model: Model, items: Array) -> Array:
    """Where each trait's items cluster: a mean of their locations that discounts outliers."""
    locations = items[model.roles.location.argmax()]
    weights = jnp.exp(items[0]) * (model.free | model.fixed)[0]
    mean = jnp.average(locations, 1, weights, keepdims=True)
    return jnp.average(locations, 1, weights / (1 + (locations - mean) ** 2))
