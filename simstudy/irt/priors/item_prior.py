"""The prior of a test's item parameters, as arrays that NumPy and compiled code both take."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.distributions import KINDS, Density, Distribution, Flat, Pooled, Prior
from simstudy.irt.items.family import Family, Roles, Row
from simstudy.irt.priors.pooling import Pooling, Pools
from simstudy.irt.unconstraining import Array, Bounds

NORMAL_IQR = 1.349


class ItemPrior(NamedTuple):
    """Arrays are (rows, traits, slots), and items are unconstrained as `Roles` has them.

    Attributes
    ----------
    free : which parameters are estimated.
    proper : which of those have a prior that is not flat.
    fixed : which are slopes that the method fixes.
    fixed_values : their logarithms, and zero elsewhere.
    stated : for each kind of stated distribution, where it applies, and its density.
    tied : which are shared by a trait's items, or None. Only those of the first slot are free.
    bounds : of the constrained values, or None if no prior narrows those of its role.
    """

    roles: Roles
    free: Array
    proper: Array
    fixed: Array
    fixed_values: Array
    stated: tuple[tuple[Array, Density], ...]
    pooling: Pooling
    tied: Array | None
    bounds: Bounds | None

    @classmethod
    def of(
        cls, family: Family, rows: Sequence[Row], priors: NDArray[np.object_], slopes: NDArray
    ) -> ItemPrior:
        """``priors`` has None for no parameter. ``slopes`` (traits, slots) has the fixed, or 0."""
        shared = np.array([row.parameter.shared for row in rows])[:, None, None]
        tied, bounds = shared & np.not_equal(priors, None), _bounds(Roles(rows), priors)
        priors = np.where(tied & (np.arange(priors.shape[-1]) > 0), None, priors)
        kinds = np.vectorize(lambda prior: getattr(prior, "kind", ""), otypes="O")(priors)
        stated = []
        for kind in KINDS:
            if (applies := kinds == kind).any():
                # Where a kind does not apply, it repeats some valid arguments.
                stated.append((applies, Density.of(np.where(applies, priors, priors[applies][0]))))
        fixed, fixed_values = np.zeros(priors.shape, bool), np.zeros(priors.shape)
        fixed[0] = slopes > 0
        fixed_values[fixed] = np.log(slopes[fixed[0]])
        free = np.vectorize(lambda prior: prior is not None)(priors)
        roles, pooling = Roles(rows), Pooling.of(family, rows, priors)
        tied = tied if tied.any() else None
        proper = free & ~np.vectorize(lambda prior: isinstance(prior, Flat))(priors)
        return cls(roles, free, proper, fixed, fixed_values, tuple(stated), pooling, tied, bounds)

    @property
    def own(self) -> Array:
        """Which parameters an item can change by itself."""
        return self.free if self.tied is None else self.free & ~self.tied

    def completed(self, items: Array) -> Array:
        """With the tied parameters equal to their first slot's, and 0 where there is none."""
        xp = items.__array_namespace__()
        kept = xp.where(self.free | self.fixed, items, 0)
        return kept if self.tied is None else xp.where(self.tied, kept[..., :1], kept)

    def at(self, x: Array) -> tuple[Array, Array]:
        """The items at coordinates that know no bounds, and the log Jacobian by item.

        Coordinates are the unconstrained items themselves, unless a prior has narrower bounds.
        """
        xp, items, log_jacobian = x.__array_namespace__(), x, x * 0
        if self.bounds is not None:
            items = self.roles.unconstrain(self.bounds.constrain(x))
            log_jacobian = self.bounds.log_jacobian(x) - self.roles.positive[:, None, None] * items
        items = self.completed(xp.where(self.free, items, self.fixed_values))
        return items, (self.proper * log_jacobian).sum(0)

    def coordinates(self, items: Array) -> Array:
        """The inverse of `at`."""
        if self.bounds is None:
            return items
        return self.bounds.unconstrain(self.roles.constrain(items))

    def log_density(self, items: Array, pools: Pools) -> Array:
        """Of each item, given the pools: (traits, slots)."""
        xp = items.__array_namespace__()
        total = xp.zeros_like(items)
        values = self.roles.constrain(items)
        log_jacobian = xp.where(self.roles.positive[:, None, None], items, 0)
        for applies, density in self.stated:
            total = xp.where(applies, density.log(values) + log_jacobian, total)
        if self.pooling.in_use:
            total += self.pooling.log_density(items, pools)
        return total.sum(0)

    def pool_log_density(self, pools: Pools) -> Array:
        """Of each trait's pools: (traits,)."""
        if not self.pooling.in_use:
            return np.zeros(len(pools.trend), np.float32)
        return self.pooling.log_hyperprior(pools).sum(0)


def _bounds(roles: Roles, priors: NDArray[np.object_]) -> Bounds | None:
    of_role = np.where(roles.positive, 0, -np.inf)[:, None, None]
    low, high = np.vectorize(lambda prior: getattr(prior, "bounds", (-np.inf, np.inf)))(priors)
    narrower = (low > of_role) | (high < np.inf)
    return Bounds(np.maximum(low, of_role), high) if narrower.any() else None


class RoughPrior(NamedTuple):
    """A normal approximation to each unconstrained parameter's prior, within its bounds.

    It guides starts and step sizes, and never enters a posterior density.
    """

    centre: NDArray
    sd: NDArray
    low: NDArray
    high: NDArray

    @classmethod
    def of(cls, roles: Roles, priors: NDArray[np.object_]) -> RoughPrior:
        return cls(*np.vectorize(_approximate)(priors, roles.positive[:, None, None]))

    def within_bounds(self, items: NDArray, margin: float) -> NDArray:
        """Items moved, where need be, to a ``margin`` of SDs inside the bounds."""
        return np.clip(items, self.low + margin * self.sd, self.high - margin * self.sd)


@cache
def _approximate(prior: Prior | None, positive: bool) -> tuple[float, float, float, float]:
    if isinstance(prior, Flat) and np.isfinite(prior.bounds).all():
        low, high = prior.bounds  # most such parameters, as a chance of guessing, are small
        return low + (high - low) / 5, (high - low) / 10, low, high
    if prior is None or isinstance(prior, Flat):
        return 0.0, 1.0 if positive else 3.0, -np.inf, np.inf
    if isinstance(prior, Pooled):
        sd = max(prior.sd, prior.spread) if positive else prior.sd + prior.spread
        return float(prior.mean), float(sd), -np.inf, np.inf
    quartiles = np.quantile(prior.draw(np.random.default_rng(0), 4000), [0.25, 0.5, 0.75])
    values = np.array([*quartiles, *prior.bounds])
    with np.errstate(divide="ignore"):
        lower, median, upper, low, high = np.log(values) if positive else values
    return 0.0 if prior.is_symmetric else median, (upper - lower) / NORMAL_IQR, low, high


def is_symmetric(prior: Prior | None) -> bool:
    """Whether x and −x are equally likely."""
    if isinstance(prior, Distribution):
        return prior.is_symmetric
    return not isinstance(prior, Pooled) or prior.mean == 0
