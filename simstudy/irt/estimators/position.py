"""Where a chain stands, and the prior density there.

Chains move on the *standard* scale, on which traits have mean 0 and variance 1, so that one grid
always fits. Under marker identification, priors are stated on that scale stretched by each trait's
SD. Arrays may be NumPy's or JAX's.
"""

from typing import NamedTuple

import numpy as np

from simstudy.irt.items.dif import split
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Values
from simstudy.irt.priors.item_prior import ItemPrior
from simstudy.irt.priors.pooling import Pools
from simstudy.irt.priors.population_prior import PopulationPrior
from simstudy.irt.unconstraining import Array

WALL = 1e4  # how fast the log density falls with a log slope beyond the steepest


class ItemState(NamedTuple):
    """The item parameters, with what a trait's items share."""

    items: Array  # (rows, traits, slots), unconstrained
    pools: Pools
    log_sd: Array  # (traits,): under marker identification, each trait's SD; otherwise 0


class Position(NamedTuple):
    """A point in the posterior, on the standard scale."""

    state: ItemState
    population: Values
    theta: Array  # (abilities that items measure, persons)


class StandardPrior(NamedTuple):
    """A model's prior on the standard scale.

    Attributes
    ----------
    stretched : how many free values grow with each trait's unit: a Jacobian's exponent, (traits,).
    steepest : the largest log slope that a chain may visit. A spline overshoots an item that is too
        steep for its grid, which would reward steeper ones. So every move meets a wall there, and a
        fit that comes near it is repeated on a finer grid.
    directions : the distinct design vectors of a within-item test, or else None. Arrays of items
        then have those in place of traits.
    """

    items: ItemPrior
    population: PopulationPrior
    stretched: Array
    steepest: Array
    directions: Array | None

    @classmethod
    def of(cls, model: Model, steepest: Array = np.inf) -> StandardPrior:
        prior = model.item_prior
        by_row = prior.free.sum(-1) + prior.pooling.used.centre.sum(0)
        stretched = by_row[model.roles.linear].sum(0).astype(float)
        directions = None if model.structure.is_between else model.structure.directions
        return cls(prior, model.population_prior, stretched, steepest, directions)

    def unit_by_direction(self, log_scale: Array) -> Array:
        """Each takes that of its first trait."""
        if self.directions is None:
            return log_scale
        return log_scale[(self.directions != 0).argmax(1)]

    def by_item(self, state: ItemState) -> Array:
        """The log density of the items, given what they share: (traits, slots)."""
        xp, stated = state.items.__array_namespace__(), self.on_stated_scale(state)
        # In steps, so that the wall has no gradient and still leads a stray chain back.
        log_slope = state.items[0]
        if self.items.roles.groups > 1:
            log_slope = log_slope + xp.maximum(split(self.items.roles, state.items)[1].max(0), 0)
        wall = xp.ceil(WALL * xp.maximum(log_slope - self.steepest, 0))
        return self.items.log_density(stated.items, stated.pools) - wall

    def by_trait(self, state: ItemState, population: Values) -> Array:
        """The log density of what each trait's items share: (traits,)."""
        total = self.items.pool_log_density(self.on_stated_scale(state).pools)
        if not self.population.marker:
            return total
        of_sd = self.population.scale_log_density(population, state.log_sd)
        return total + of_sd + self.stretched * state.log_sd

    def rescaled(self, state: ItemState, shift: Array, log_scale: Array) -> ItemState:
        """The same items after θ → (θ − shift)·exp(log_scale)."""
        xp, prior, pools = state.items.__array_namespace__(), self.items, state.pools
        roles, used = prior.roles, prior.pooling.used
        log_sd = state.log_sd - log_scale if self.population.marker else state.log_sd
        if self.directions is not None:
            shift, log_scale = self.directions @ shift, self.unit_by_direction(log_scale)
        items = roles.rescale(state.items, shift[:, None], log_scale[:, None])
        if prior.pooling.in_use:
            centre = roles.rescale(pools.centre.swapaxes(0, 1), shift, log_scale).swapaxes(0, 1)
            pools = pools._replace(
                centre=xp.where(used.centre & ~roles.intercept[:, None], centre, pools.centre),
                log_spread=pools.log_spread + (used.log_spread & roles.linear[:, None]) * log_scale,
            )
        return ItemState(prior.completed(items), pools, log_sd)

    def on_stated_scale(self, state: ItemState) -> ItemState:
        if not self.population.marker:
            return state
        return self.rescaled(state, np.zeros(len(state.log_sd)), state.log_sd)

    def with_fixed_slopes(self, state: ItemState) -> ItemState:
        """Bring the fixed slopes into line with the traits' SDs."""
        xp, slopes = state.items.__array_namespace__(), self.items.fixed_values
        items = xp.where(
            self.items.fixed, slopes + self.unit_by_direction(state.log_sd)[:, None], state.items
        )
        return state._replace(items=self.items.completed(items))
