"""The additive items' prior, and coordinates in which their posterior is close to normal.

Answers fix an item's share of correct answers well, the length of its two slopes less well, and
their angle hardly at all. So those are its coordinates: the probit of the angle as a share of its
range, γ/√(1 + length²), and the log of the length.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray
from scipy.special import ndtri

from simstudy.irt.distributions import Density
from simstudy.irt.estimators.additive import ridge
from simstudy.irt.model import Model
from simstudy.irt.unconstraining import Array

LARGEST_SHARE = 1 - 1e-7  # of an angle's range. Beyond it, float32 would round a slope to 0


class AdditiveItems(NamedTuple):
    """Each is (..., items) or (..., traits, slots), for uncorrelated abilities.

    Free general–specific correlations leave these values and the likelihood alone. They only
    change the reported slopes, on which the priors are stated.
    """

    alpha: Array
    gamma: Array
    alpha0: Array

    @property
    def latent_sd(self) -> Array:
        """Of the normal response behind an answer, in the population."""
        return (1 + self.alpha**2 + self.alpha0**2) ** 0.5

    def reported(self, rho: Array) -> AdditiveItems:
        """Items in slots, for subtests that have these correlations with the general ability."""
        rho = rho[..., None]
        alpha = self.alpha / (1 - rho**2) ** 0.5
        return AdditiveItems(alpha, self.gamma, self.alpha0 - alpha * rho)


class AdditiveTest(NamedTuple):
    """What the moves need to know of a model. Its arrays and floats are a program's data."""

    members: Array  # (traits, items): 1 where an item belongs to a subtest
    slots: Array  # (traits, slots): each subtest's items. Empty slots repeat the test's first
    in_use: Array  # (traits, slots)
    persons: float
    priors: tuple[tuple[Array, Density], ...]  # `ItemPrior.stated`
    widest_angle: float  # from the general ability. Beyond a right angle, α₀ is negative
    has_ridge: bool

    @classmethod
    def of(cls, model: Model, persons: int) -> AdditiveTest:
        structure, correlated = model.structure, bool(model.population.free_parameters)
        return cls(
            members=np.array(structure.vectors, np.float32).T,
            slots=structure.to_slots(np.arange(len(structure.items))),
            in_use=model.free[0],
            persons=float(persons),
            priors=model.item_prior.stated,
            widest_angle=np.pi if correlated else np.pi / 2,
            has_ridge=model.traits == 2 and not correlated,
        )

    def in_slots(self, items: AdditiveItems) -> AdditiveItems:
        stacked = items.alpha.__array_namespace__().stack(items)
        return AdditiveItems(*stacked[..., self.slots])

    def log_prior(self, items: AdditiveItems, rho: Array) -> Array:
        """Of each of the items `in_slots`, given the subtests' correlations."""
        values = jnp.stack(items.reported(rho))
        total = sum(jnp.where(applies, density.log(values), 0) for applies, density in self.priors)
        return jnp.sum(total, 0) - self.in_use * jnp.log1p(-(rho[:, None] ** 2)) / 2

    def coordinates(self, items: AdditiveItems) -> NDArray:
        """In NumPy: (..., 3·items), with the angles first."""
        share = np.arctan2(items.alpha, items.alpha0) / self.widest_angle
        probits = ndtri(np.minimum(share, LARGEST_SHARE))
        if self.has_ridge:
            probits = ridge.straightened(self.members, self.persons, probits)
        log_length = np.log(np.hypot(items.alpha, items.alpha0))
        return np.concatenate([probits, items.gamma / items.latent_sd, log_length], -1)

    def items_at(self, x: Array) -> tuple[AdditiveItems, Array]:
        """The inverse of `coordinates`, and the terms of its log Jacobian up to a constant."""
        probits, threshold, log_length = jnp.split(x, 3)
        log_jacobian = 0.0
        if self.has_ridge:
            probits, log_jacobian = ridge.restored(self.members, self.persons, probits)
        angle = self.widest_angle * lax.erfc(-probits / np.sqrt(2)) / 2
        length = jnp.exp(log_length)
        latent_sd = jnp.sqrt(1 + length**2)
        items = AdditiveItems(
            length * jnp.sin(angle), threshold * latent_sd, length * jnp.cos(angle)
        )
        return items, log_jacobian + 2 * log_length - probits**2 / 2 + jnp.log(latent_sd)
