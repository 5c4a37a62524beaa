"""What the `Pooled` priors of a test pool, and the priors of the pools themselves.

Most parameters are pooled as they stand. Unfolding items need more care. The answers place the
point where agreement with an extreme item begins, but hardly divide that between its location and
its thresholds, so the prior does. It must then claim no more than is true of real tests:

- Thresholds are pooled as their *level*, which is their mean, and the *gaps* between neighbours.
  So they count as one clue to the location, not as one each.
- The level falls with the location's distance from zero, at a learnt rate: the *trend*.
- Locations and levels have a centre on each *side* of zero, since a scale's positively and
  negatively worded items need not mirror each other. The share of items on each side is learnt
  too: the *lean*.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.distributions import Pooled
from simstudy.irt.items.family import Array, Family, Row

# The trend is 1 − exp(u), with u normal. At 1 the prior would lie along the likelihood's ridge.
TREND_MEAN, TREND_SD = float(np.log(0.75)), 0.25
LEAN_SD = 2.0  # of the log odds that an item lies on the positive side
SIDES = np.array([1, -1], np.int8)[:, None, None]
FLOOR = 0.1  # a side's centre stops at zero, smoothly within about this distance
BLEND = 0.25  # the sides merge smoothly within about this distance of zero


class Pools(NamedTuple):
    """What `Pooled` priors learn from a trait's items."""

    centre: Any  # (2, rows, traits): the positive side's, or the only one; the negative side's
    log_spread: Any  # (rows, traits)
    trend: Any  # (traits,), unconstrained
    lean: Any  # (traits,): the log odds of the positive side

    def flat(self) -> Array:
        """(2 + 3·rows, traits)."""
        xp = self.trend.__array_namespace__()
        return xp.concatenate([self.trend[None], self.lean[None], *self.centre, self.log_spread])

    @classmethod
    def from_flat(cls, flat: Array) -> Pools:
        by_row = flat[2:].reshape(3, -1, flat.shape[1])
        return cls(by_row[:2], by_row[2], flat[0], flat[1])


class Pooling:
    """The constants of a model's pools, and the arithmetic that NumPy and JAX share.

    Attributes
    ----------
    contrasts : (rows, rows, traits, slots), from an item's parameters to its pooled values. The
        map keeps volume. A level takes the first threshold's row, and a gap its upper threshold's.
    members : (rows, traits, slots), which pooled values an item has.
    offset : like ``members``, from the centre, where items with different numbers of categories
        share a pool.
    level, folded : (rows,), which rows hold levels, and which hold locations pooled by side.
    df : (rows, traits), of the pools' Student t distributions.
    t_information : like ``df``, such a t's information about its centre, at a scale of 1.
    used : which of the `Pools` have items.
    mean, sd : of the normal prior of each of the `Pools`.
    """

    def __init__(self, family: Family, rows: Sequence[Row], priors: NDArray[np.object_]) -> None:
        pooled = np.vectorize(lambda prior: isinstance(prior, Pooled))(priors)
        table = np.where(pooled, priors, Pooled(0.0, 1.0, 1.0))  # type: ignore[call-overload]
        positive = np.array([row.parameter.positive for row in rows])[:, None, None]
        mean, *others = np.vectorize(Pooled.numbers)(table, positive)
        location = np.array([family.unfolding and row.parameter.role == "location" for row in rows])
        self.location = int(location.argmax())
        self.folded = location & pooled.any((1, 2)) & ~mean.any((1, 2))
        self.level = np.zeros(len(rows), bool)
        self.contrasts = np.eye(len(rows))[..., None, None] * pooled
        for parameter in family.parameters:
            own = np.flatnonzero([row.parameter is parameter for row in rows])
            if location.any() and parameter.role == "distance" and pooled[own].any():
                self.level[own[0]] = True
                self.contrasts[np.ix_(own, own)] = _level_and_gaps(pooled[own])
        self.members = self.contrasts.any(1)

        used = self.members.any(-1)
        sided = used & (self.level | self.folded)[:, None]
        self.used = Pools(
            np.stack([used, sided]), used, used[self.level].any(0), used[self.folded].any(0)
        )
        centre = self._average(self.values(mean))
        self.offset = self.values(mean) - centre[..., None]
        # A level's or a gap's pool takes its other numbers from the thresholds that it involves.
        shares = np.abs(self.contrasts)
        shares /= np.maximum(shares.sum(1, keepdims=True), 1)
        sd, spread, spread_sd, self.df = (
            np.where(used, self._average((shares * numbers).sum(1)), 1) for numbers in others
        )
        self.t_information = (self.df + 1) / (self.df + 3)
        ones = np.ones(used.shape[1])
        self.mean = Pools(
            centre + SIDES * self.folded[:, None] * sd, np.log(spread), TREND_MEAN * ones, 0 * ones
        )
        self.sd = Pools(np.stack([sd, sd]), spread_sd, TREND_SD * ones, LEAN_SD * ones)

    def _average(self, values: Array) -> Array:
        return (values * self.members).sum(-1) / np.maximum(self.members.sum(-1), 1)

    def values(self, items: Array) -> Array:
        """The pooled values of unconstrained items."""
        # JAX would reuse the float32 copy of a constant in `map`'s double precision.
        return (self.contrasts.astype(items.dtype) * items).sum(1)

    def sides(self, items: Array) -> Array:
        """How far each pooled value belongs to the two centres: (2, rows, traits, slots)."""
        xp = items.__array_namespace__()
        negative = (1 - xp.tanh(items[self.location] / (2 * BLEND))) / 2
        negative = self.used.centre[1, ..., None] * negative
        return xp.stack([1 - negative, negative])

    def centres(self, pools: Pools) -> Array:
        """The pools' centres, with those of locations kept on their own sides of zero."""
        xp = pools.centre.__array_namespace__()
        kept = SIDES * FLOOR * xp.logaddexp(0, SIDES * pools.centre / FLOOR)
        return xp.where(self.folded[:, None], kept, pools.centre)

    def residuals(self, items: Array, pools: Pools) -> Array:
        """How far the pooled values lie from what the pools expect: (rows, traits, slots)."""
        xp = items.__array_namespace__()
        values = self.values(items) - self.offset.astype(items.dtype)
        if not self.used.centre[1].any():
            return values - pools.centre[0, ..., None]
        distance = xp.sqrt(items[self.location] ** 2 + BLEND**2)
        values += self.level[:, None, None] * (1 - xp.exp(pools.trend))[:, None] * distance
        positive, negative = self.sides(items) * self.centres(pools)[..., None]
        return values - positive - negative

    def precision(self, pools: Pools) -> Array:
        """Each residual's Fisher information about its centre: (rows, traits, slots)."""
        xp = pools.log_spread.__array_namespace__()
        return self.members * (self.t_information * xp.exp(-2 * pools.log_spread))[..., None]

    def own_precision(self, items: Array) -> Pools:
        """Each pool's from its prior, with roughly what items say about a spread and the lean."""
        xp, prior = items.__array_namespace__(), Pools(*(sd**-2.0 for sd in self.sd))
        sides = (self.sides(items) * self.members)[:, self.location].sum(-1)
        return prior._replace(
            log_spread=prior.log_spread + 2 * self.df / (self.df + 3) * self.members.sum(-1),
            trend=xp.asarray(prior.trend),
            lean=prior.lean + sides.prod(0) / xp.maximum(sides.sum(0), 1),
        )

    def typical(self, items: Array) -> Pools:
        """Pools that suit these items."""
        xp, weights = items.__array_namespace__(), self.sides(items) * self.members
        at_zero = self.mean._replace(centre=0 * self.mean.centre)
        sums = (weights * self.residuals(items, at_zero)).sum(-1)
        pools = at_zero._replace(centre=(sums + 0.01 * self.mean.centre) / (weights.sum(-1) + 0.01))
        spread = xp.sqrt(self._average(self.residuals(items, pools) ** 2))
        positive, negative = xp.log(weights[:, self.location].sum(-1) + 0.5)
        lean = (positive - negative) * self.used.lean
        return Pools(pools.centre, xp.log(spread + 0.2), xp.asarray(pools.trend), lean)


def _level_and_gaps(pooled: NDArray[np.bool_]) -> NDArray:
    """The contrasts of thresholds, of which the ``pooled`` ones (steps, traits, slots) count."""
    contrasts = np.zeros((len(pooled), *pooled.shape))
    contrasts[0] = pooled / np.maximum(pooled.sum(0), 1)
    for item in np.ndindex(pooled.shape[1:]):
        for lower, upper in pairwise(np.flatnonzero(pooled[:, *item])):
            contrasts[upper, lower, *item], contrasts[upper, upper, *item] = -1, 1
    return contrasts
