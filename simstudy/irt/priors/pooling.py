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

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.distributions import KINDS, Pooled
from simstudy.irt.items.family import Family, Row
from simstudy.irt.linear_algebra import in_one_row
from simstudy.irt.unconstraining import Array

# The trend is 1 − exp(u), with u normal. At 1 the prior would lie along the likelihood's ridge.
TREND_MEAN, TREND_SD = float(np.log(0.75)), 0.25
LEAN_SD = 2.0  # of the log odds that an item lies on the positive side
SIDES = np.array([1, -1], np.int8)[:, None, None]
FLOOR = 0.1  # a side's centre stops at zero, smoothly within about this distance
BLEND = 0.25  # the sides merge smoothly within about this distance of zero


class Pools(NamedTuple):
    """What `Pooled` priors learn from a trait's items."""

    centre: Array  # (2, rows, traits): the positive side's, or the only one; the negative side's
    log_spread: Array  # (rows, traits)
    trend: Array  # (traits,), unconstrained
    lean: Array  # (traits,): the log odds of the positive side

    def flat(self) -> Array:
        """(2 + 3·rows, traits)."""
        xp = self.centre.__array_namespace__()
        centres = self.centre.reshape(-1, len(self.trend))
        return xp.concatenate([self.trend[None], self.lean[None], centres, self.log_spread])

    @classmethod
    def from_flat(cls, flat: Array) -> Pools:
        by_row = flat[2:].reshape(3, -1, flat.shape[1])
        return cls(by_row[:2], by_row[2], flat[0], flat[1])


class Pooling(NamedTuple):
    """The constants of a model's pools, and their arithmetic in NumPy or JAX.

    Attributes
    ----------
    in_use, by_side, folds : whether anything is pooled; by side of zero; and locations so.
    location : the row of an unfolding item's location.
    contrasts : (rows, rows, traits, slots), from an item's parameters to its pooled values. The
        map keeps volume. A level takes the first threshold's row, and a gap its upper threshold's.
    members : (rows, traits, slots), which pooled values an item has.
    offset : like ``members``, from the centre, where items with different numbers of categories
        share a pool.
    level, folded : (rows,), which rows hold levels, and which hold locations pooled by side.
    df, log_normaliser : (rows, traits), of the pools' Student t distributions.
    used : which of the `Pools` have items.
    mean, sd : of the normal prior of each of the `Pools`.
    """

    in_use: bool
    by_side: bool
    folds: bool
    location: int
    contrasts: Array
    members: Array
    offset: Array
    level: Array
    folded: Array
    df: Array
    log_normaliser: Array
    used: Pools
    mean: Pools
    sd: Pools

    @classmethod
    def of(cls, family: Family, rows: Sequence[Row], priors: NDArray[np.object_]) -> Pooling:
        """``priors`` is (rows, traits, slots)."""
        pooled = np.vectorize(lambda prior: isinstance(prior, Pooled))(priors)
        table = np.where(pooled, priors, Pooled(0.0, 1.0, 1.0))
        positive = np.array([row.parameter.positive for row in rows])[:, None, None]
        mean, *other_numbers = np.vectorize(Pooled.numbers)(table, positive)
        location = np.array([family.unfolding and row.parameter.role == "location" for row in rows])
        folded = location & pooled.any((1, 2)) & ~mean.any((1, 2))
        level = np.zeros(len(rows), bool)
        contrasts = np.eye(len(rows))[..., None, None] * pooled
        for parameter in family.parameters:
            steps = np.flatnonzero([row.parameter is parameter for row in rows])
            if location.any() and parameter.role == "distance" and pooled[steps].any():
                level[steps[0]] = True
                contrasts[np.ix_(steps, steps)] = _level_and_gaps(pooled[steps])
        members = contrasts.any(1)

        used = members.any(-1)
        sided = used & (level | folded)[:, None]
        expected = (contrasts * mean).sum(1)
        centre = _average(expected, members)
        # A level's or a gap's pool takes its other numbers from the thresholds that it involves.
        shares = np.abs(contrasts)
        shares /= np.maximum(shares.sum(1, keepdims=True), 1)
        sd, spread, spread_sd, df = (
            np.where(used, _average((shares * numbers).sum(1), members), 1)
            for numbers in other_numbers
        )
        ones = np.ones(used.shape[1])
        centres = centre + SIDES * folded[:, None] * sd
        return cls(
            in_use=bool(used.any()),
            by_side=bool(sided.any()),
            folds=bool(folded.any()),
            location=int(location.argmax()),
            contrasts=contrasts,
            members=members,
            offset=expected - centre[..., None],
            level=level,
            folded=folded,
            df=df,
            log_normaliser=np.vectorize(KINDS["student-t"].log_normaliser)(df, 0, 1),
            used=Pools(np.stack([used, sided]), used, used[level].any(0), used[folded].any(0)),
            mean=Pools(centres, np.log(spread), TREND_MEAN * ones, 0 * ones),
            sd=Pools(np.stack([sd, sd]), spread_sd, TREND_SD * ones, LEAN_SD * ones),
        )

    def sides(self, items: Array) -> Array:
        """How far each pooled value belongs to the two centres: (2, rows, traits, slots)."""
        xp = items.__array_namespace__()
        negative = self.used.centre[1, ..., None] * _logistic(-items[self.location] / BLEND)
        return xp.stack([1 - negative, negative])

    def centres(self, pools: Pools) -> Array:
        """The pools' centres, with those of locations kept on their own sides of zero."""
        if not self.folds:
            return pools.centre
        xp = pools.centre.__array_namespace__()
        kept = SIDES * FLOOR * xp.logaddexp(0, SIDES * pools.centre / FLOOR)
        return xp.where(self.folded[:, None], kept, pools.centre)

    def residuals(self, items: Array, pools: Pools) -> Array:
        """How far the pooled values lie from what the pools expect: (rows, traits, slots)."""
        xp = items.__array_namespace__()
        values = (self.contrasts * items).sum(1) - self.offset
        if not self.by_side:
            return values - pools.centre[0, ..., None]
        location = items[self.location]
        distance = xp.sqrt(location**2 + BLEND**2)
        values += self.level[:, None, None] * (1 - xp.exp(pools.trend))[:, None] * distance
        positive, negative = self.centres(pools)[..., None]
        share = self.used.centre[1, ..., None] * _logistic(-location / BLEND)
        return values - positive - share * (negative - positive)

    def log_density(self, items: Array, pools: Pools) -> Array:
        """Of each pooled value: (rows, traits, slots), and zero where there is none."""
        xp = items.__array_namespace__()
        df, log_spread = self.df[..., None], pools.log_spread[..., None]
        power, precision = -(df + 1) / 2, xp.exp(-2 * log_spread) / df
        density = power * in_one_row(xp.log1p, self.residuals(items, pools) ** 2 * precision)
        if self.folds:
            # With its mirror image, each side's t is even. Weights that sum to 1 at δ and −δ then
            # keep exactly half of it (Azzalini, 1985), so their mixture is a density.
            row, location = self.location, items[self.location]
            centres = self.centres(pools)[:, row, :, None]
            residuals = location - SIDES[..., None] * centres  # (mirror, side, traits, slots)
            weights = _logistic(SIDES * pools.lean[:, None]) * _logistic(SIDES * location / BLEND)
            log_kernels = power[row] * in_one_row(xp.log1p, residuals**2 * precision[row])
            kernels = in_one_row(xp.exp, log_kernels)
            mixture = xp.log((weights * kernels).sum((0, 1)))
            density = xp.where(self.folded[:, None, None], mixture, density)
        return xp.where(self.members, density - self.log_normaliser[..., None] - log_spread, 0)

    def log_hyperprior(self, pools: Pools) -> Array:
        """The log prior density of each of the flat pools in use: (2 + 3·rows, traits)."""
        xp, sd = pools.centre.__array_namespace__(), self.sd.flat()
        standard = (pools.flat() - self.mean.flat()) / sd
        return xp.where(self.used.flat(), -(standard**2) / 2 - xp.log(sd * np.sqrt(2 * np.pi)), 0)

    def residual_gradients(self, items: Array, pools: Pools) -> Array:
        """The derivatives of `residuals`, by an item's own rows and then by the flat pools.

        Returns (rows, traits, slots, rows + 2 + 3·rows).
        """
        xp, identity = items.__array_namespace__(), np.eye(len(items))
        location, level = items[self.location], self.level[:, None, None]
        distance = xp.sqrt(location**2 + BLEND**2)
        complement = xp.exp(pools.trend)[:, None]  # 1 − trend
        sides = self.sides(items)
        positive, negative = self.centres(pools)[..., None]
        by_location = level * (1 - complement) * location / distance
        by_location += sides[0] * sides[1] / BLEND * (negative - positive)
        by_item = (
            xp.moveaxis(self.contrasts, 1, -1) + by_location[..., None] * identity[self.location]
        )
        floor_slope = xp.where(self.folded[:, None], _logistic(SIDES * pools.centre / FLOOR), 1)
        by_centre = (-sides * floor_slope[..., None])[..., None] * identity[:, None, None]
        by_trend = (-complement * distance * level)[..., None]
        by_lean, by_spread = xp.zeros_like(by_trend), xp.zeros_like(by_item)
        return xp.concatenate([by_item, by_trend, by_lean, *by_centre, by_spread], -1)

    def precision(self, pools: Pools) -> Array:
        """Each residual's Fisher information about its centre: (rows, traits, slots)."""
        xp = pools.log_spread.__array_namespace__()
        information = (self.df + 1) / (self.df + 3) * xp.exp(-2 * pools.log_spread)
        return self.members * information[..., None]

    def information(self, items: Array, pools: Pools) -> Array:
        """What each item's pooled prior adds to the precision of its rows and the flat pools.

        Returns (traits, slots, size, size), with the size of `residual_gradients`.
        """
        xp = items.__array_namespace__()
        gradients = xp.moveaxis(self.residual_gradients(items, pools), 0, -1)
        return gradients * xp.moveaxis(self.precision(pools), 0, -1)[:, :, None] @ gradients.mT

    def pool_precision(self, items: Array) -> Pools:
        """Each pool's from its prior, with roughly what items say about a spread and the lean."""
        xp, prior = items.__array_namespace__(), Pools(*(sd**-2.0 for sd in self.sd))
        sides = (self.sides(items) * self.members)[:, self.location].sum(-1)
        return prior._replace(
            log_spread=prior.log_spread + 2 * self.df / (self.df + 3) * self.members.sum(-1),
            lean=prior.lean + sides.prod(0) / xp.maximum(sides.sum(0), 1),
        )

    def typical(self, items: Array) -> Pools:
        """Pools that suit these items."""
        xp, weights = items.__array_namespace__(), self.sides(items) * self.members
        at_zero = self.mean._replace(centre=0 * self.mean.centre)
        sums = (weights * self.residuals(items, at_zero)).sum(-1)
        pools = at_zero._replace(centre=(sums + 0.01 * self.mean.centre) / (weights.sum(-1) + 0.01))
        spread = xp.sqrt(_average(self.residuals(items, pools) ** 2, self.members))
        positive, negative = xp.log(weights[:, self.location].sum(-1) + 0.5)
        lean = (positive - negative) * self.used.lean
        return Pools(pools.centre, xp.log(spread + 0.2), pools.trend, lean)


def _logistic(x: Array) -> Array:
    return (1 + x.__array_namespace__().tanh(x / 2)) / 2


def _average(values: Array, members: Array) -> Array:
    xp = values.__array_namespace__()
    return (values * members).sum(-1) / xp.maximum(members.sum(-1), 1)


def _level_and_gaps(pooled: NDArray[np.bool_]) -> NDArray:
    """The contrasts of thresholds, of which the ``pooled`` ones (steps, traits, slots) count."""
    contrasts = np.zeros((len(pooled), *pooled.shape))
    contrasts[0] = pooled / np.maximum(pooled.sum(0), 1)
    for item in np.ndindex(pooled.shape[1:]):
        for lower, upper in pairwise(np.flatnonzero(pooled[:, *item])):
            contrasts[upper, lower, *item], contrasts[upper, upper, *item] = -1, 1
    return contrasts
