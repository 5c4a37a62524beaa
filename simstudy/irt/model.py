"""A model as it is fitted: a family, a test, an identification and a prior for each parameter.

Nothing here loads JAX, so a design's methods can be checked in full before work starts.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.abilities import GENERAL, WITH_GENERAL, Form
from simstudy.irt.distributions import Distribution, Flat, Pooled, Prior
from simstudy.irt.items.family import Family, Roles, Row
from simstudy.irt.items.ogive import OGIVE
from simstudy.irt.priors.pooling import Pooling
from simstudy.irt.structure import Structure

Identification = Literal["unit-variance", "marker"]


@dataclass(frozen=True)
class Model:
    """Hashable, so that equal models share their compiled code.

    Attributes
    ----------
    correlated : False fits each trait by itself, or leaves them to the general ability.
    identification : "unit-variance" fixes the traits' variances. "marker" frees them, and needs a
        fixed slope in every trait.
    fixed_slopes : by item; None where the slope is free.
    priors : by row and item; None where the item lacks the parameter or it is fixed.
    wishart : whether free covariances have Wang and Wu's inverse Wishart prior, in place of
        uniform correlations and lognormal SDs.
    general : the form of a model that has a general ability beside its traits.
    loading_prior : of hierarchical 1's β.
    weights : of hierarchical 2's composite.
    general_correlations : whether the additive model's general–specific correlations are free.

    The array properties are (rows, traits, slots) unless they say otherwise.
    """

    family: Family
    structure: Structure
    correlated: bool
    identification: Identification
    fixed_slopes: tuple[float | None, ...]
    priors: tuple[tuple[Prior | None, ...], ...]
    wishart: bool
    general: Form | None = None
    loading_prior: Distribution | None = None
    weights: tuple[float, ...] = ()
    general_correlations: bool = False

    @property
    def abilities(self) -> tuple[str, ...]:
        """What covariance matrices and scores run over: the traits, then any general ability."""
        return self.structure.traits + (GENERAL,) * (self.general in WITH_GENERAL)

    @property
    def additive(self) -> bool:
        return self.general == "additive"

    @property
    def loadings(self) -> int:
        """How many β are free. Two subtests identify only their product, so they share one."""
        if self.general != "hierarchical-1":
            return 0
        return 1 if self.traits == 2 else self.traits

    @property
    def posterior(self) -> Model:
        """Equal for models whose items and traits have the same posterior."""
        return self.without_general if self.weights else self

    @cached_property
    def without_general(self) -> Model:
        """The multi-unidimensional model of the same items, which gives the others their starts."""
        if self.general is None:
            return self
        family, priors = (OGIVE, self.priors[:-1]) if self.additive else (self.family, self.priors)
        return Model(
            family, self.structure, True, "unit-variance", self.fixed_slopes, priors, False
        )

    @property
    def traits(self) -> int:
        return len(self.structure.traits)

    @property
    def marker(self) -> bool:
        return self.identification == "marker"

    @property
    def has_correlations(self) -> bool:
        return self.correlated and self.traits > 1

    @cached_property
    def rows(self) -> list[Row]:
        return self.family.rows(max(self.structure.categories))

    @cached_property
    def roles(self) -> Roles:
        return Roles(self.rows)

    @cached_property
    def categories(self) -> NDArray[np.int32]:
        """(traits, slots). Empty slots pose as the richest item, and have no answers."""
        counts = np.array(self.structure.categories, np.int32)
        return self.structure.to_slots(counts, counts.max())

    @cached_property
    def prior_table(self) -> NDArray[np.object_]:
        return self.structure.to_slots(np.array(self.priors, object), None)

    @cached_property
    def free(self) -> NDArray[np.bool_]:
        return ~self.has_prior(type(None))

    @cached_property
    def pooled(self) -> NDArray[np.bool_]:
        return self.has_prior(Pooled)

    @cached_property
    def pooling(self) -> Pooling:
        return Pooling(self.family, self.rows, self.prior_table)

    @cached_property
    def fixed(self) -> NDArray[np.bool_]:
        """Marks the fixed slopes."""
        fixed = np.zeros_like(self.free)
        fixed[0] = self.structure.to_slots(np.array([v is not None for v in self.fixed_slopes]))
        return fixed

    @cached_property
    def fixed_log_slopes(self) -> NDArray[np.float64]:
        """(traits, slots), zero where the slope is free."""
        return self.structure.to_slots(np.log([value or 1.0 for value in self.fixed_slopes]))

    @cached_property
    def reflectable(self) -> NDArray[np.bool_]:
        """Whether the posterior is unchanged by reversing each trait: (traits,)."""
        if not self.family.unfolding:
            return np.zeros(self.traits, bool)
        return np.vectorize(_is_symmetric)(self.prior_table[self.roles.location]).all((0, 2))

    @cached_property
    def rough_prior(self) -> NDArray[np.float64]:
        """Centre, SD, and lowest and highest value of each unconstrained parameter: (4, ...).

        This normal sketch guides starts and step sizes. It never enters a posterior density.
        """
        positive = np.broadcast_to(self.roles.positive[:, None, None], self.free.shape)
        return np.array(np.vectorize(_sketch)(self.prior_table, positive))

    def has_prior(self, kind: type) -> NDArray[np.bool_]:
        return np.vectorize(lambda prior: isinstance(prior, kind))(self.prior_table)


def _is_symmetric(prior: Prior | None) -> bool:
    if isinstance(prior, Distribution):
        return prior.is_symmetric
    return not isinstance(prior, Pooled) or prior.mean == 0


@cache
def _sketch(prior: Prior | None, positive: bool) -> tuple[float, float, float, float]:
    if prior is None or isinstance(prior, Flat):
        return 0.0, 1.0 if positive else 3.0, -np.inf, np.inf
    if isinstance(prior, Pooled):
        sd = max(prior.sd, prior.spread) if positive else prior.sd + prior.spread
        return prior.mean, sd, -np.inf, np.inf
    quartiles = np.quantile(prior.draw(np.random.default_rng(0), 4000), [0.25, 0.5, 0.75])
    values = np.array([*quartiles, *prior.bounds])
    with np.errstate(divide="ignore"):
        lower, median, upper, low, high = np.log(values) if positive else values
    return 0.0 if prior.is_symmetric else median, (upper - lower) / 1.349, low, high
