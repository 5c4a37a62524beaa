"""A model as it is fitted: a test's items, a population, an identification and the priors.

Nothing here loads JAX, so a design's methods can be checked in full before work starts.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.distributions import Density, Distribution, Pooled, Prior
from simstudy.irt.items.family import Family, Roles, Row
from simstudy.irt.orientation import linked_traits
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Population
from simstudy.irt.populations.correlated import Separate
from simstudy.irt.priors.item_prior import ItemPrior, RoughPrior, is_symmetric
from simstudy.irt.priors.population_prior import PopulationPrior
from simstudy.irt.structure import GENERAL, Structure

Identification = Literal["unit-variance", "marker"]


@dataclass(frozen=True)
class Model:
    """The array properties are (rows, traits, slots), unless they say otherwise.

    In a within-item test, the "traits" of such arrays are those of the `layout`.

    Attributes
    ----------
    identification : "unit-variance" fixes the traits' variances. "marker" frees them, and needs a
        fixed slope in every trait.
    fixed_slopes : by item; None where the slope is free.
    priors : by row and item; None where the item lacks the parameter or it is fixed.
    population_priors : of the population's free parameters, in their order.
    wishart : whether free covariances have Wang and Wu's inverse Wishart prior.
    """

    family: Family
    structure: Structure
    population: Population
    identification: Identification
    fixed_slopes: tuple[float | None, ...]
    priors: tuple[tuple[Prior | None, ...], ...]
    population_priors: tuple[Distribution, ...] = ()
    wishart: bool = False

    @property
    def traits(self) -> int:
        return len(self.structure.traits)

    @property
    def abilities(self) -> tuple[str, ...]:
        """What covariance matrices and scores run over: the traits, then any general ability."""
        traits = self.structure.traits
        return (*traits, GENERAL) if self.population.has_general else traits

    @property
    def marker(self) -> bool:
        return self.identification == "marker"

    @property
    def sampled_as(self) -> Model:
        """Equal for models whose items and traits have the same posterior."""
        return replace(self, population=self.population.sampled_as)

    @property
    def parameter_count(self) -> int:
        """Of those that are free, without any that only the items' priors have."""
        return int(self.free.sum()) + self.population_prior.size + self.traits * self.marker

    @property
    def layout(self) -> Structure:
        """How estimators hold the items: those with one design vector are curves of one value."""
        return self.structure.by_direction

    def by_direction(self, by_trait: NDArray) -> NDArray:
        """(..., directions): for each, the value of the first trait that it involves."""
        return by_trait[..., (self.structure.directions != 0).argmax(1)]

    @cached_property
    def trait_by_trait(self) -> Model:
        """The same items in one group, each measuring only its own trait, fitted by itself."""
        family = self.family.specific
        rows = len(family.rows(max(self.structure.categories)))
        return replace(
            self,
            family=family,
            structure=self.layout.without_background(),
            population=Separate(len(self.layout.traits)),
            priors=self.priors[:rows],
            population_priors=(),
        )

    @cached_property
    def rows(self) -> list[Row]:
        return self.family.rows(max(self.structure.categories))

    @property
    def roles(self) -> Roles:
        return self.item_prior.roles

    @cached_property
    def categories(self) -> NDArray[np.int32]:
        """(traits, slots). Empty slots pose as the richest item, and have no answers."""
        counts = np.array(self.structure.categories, np.int32)
        return self.layout.to_slots(counts, counts.max())

    @cached_property
    def prior_table(self) -> NDArray[np.object_]:
        return self.layout.to_slots(np.array(self.priors, object), None)

    @cached_property
    def item_prior(self) -> ItemPrior:
        slopes = self.layout.to_slots(np.array([slope or 0.0 for slope in self.fixed_slopes]))
        return ItemPrior.of(self.family, self.rows, self.prior_table, slopes)

    @cached_property
    def rough_prior(self) -> RoughPrior:
        return RoughPrior.of(self.roles, self.prior_table)

    @cached_property
    def population_prior(self) -> PopulationPrior:
        population = self.population.sampled_as
        pairs = zip(population.free_parameters, self.population_priors, strict=True)
        stated = {parameter.name: Density.of(prior) for parameter, prior in pairs}
        return PopulationPrior(population, stated, self.marker, self.wishart)

    @property
    def free(self) -> NDArray[np.bool_]:
        return self.item_prior.free

    @property
    def fixed(self) -> NDArray[np.bool_]:
        """Marks the fixed slopes."""
        return self.item_prior.fixed

    @cached_property
    def pooled(self) -> NDArray[np.bool_]:
        return self.has_prior(Pooled)

    def has_prior(self, kind: type) -> NDArray[np.bool_]:
        return np.vectorize(lambda prior: isinstance(prior, kind))(self.prior_table)

    def marker_log_sd(self, log_slopes: NDArray) -> NDArray:
        """The log SDs (traits,) that bring standard slopes (traits, slots) near the fixed ones."""
        if not self.marker:
            return np.zeros(self.traits)
        excess = self.layout.from_slots(log_slopes - self.item_prior.fixed_values[0])
        counted = self.structure.home == np.arange(self.traits)[:, None]
        counted &= self.layout.from_slots(self.fixed[0])
        return np.broadcast_to(excess, counted.shape).mean(1, where=counted)

    @cached_property
    def reflectable(self) -> NDArray[np.bool_]:
        """Whether the posterior is unchanged by reversing each trait: (traits,)."""
        if not self.family.unfolding:
            return np.zeros(self.traits, bool)
        of_items = np.vectorize(is_symmetric)(np.array(self.priors, object)[self.roles.signed])
        lopsided = ~of_items.all(0) @ linked_traits(self.structure)[self.structure.home]
        return lopsided == 0

    def reflected(self, parameters: Parameters, signs: NDArray) -> Parameters:
        """The same answers' parameters after the traits change by ``signs`` (..., traits)."""
        items = parameters.items.copy()
        items[..., self.roles.signed, :] *= signs[..., None, self.structure.home]
        general = np.ones_like(signs[..., : len(self.abilities) - self.traits])
        of_abilities = np.concatenate([signs, general], -1)
        return replace(
            parameters,
            items=items,
            covariance=parameters.covariance * of_abilities[..., None] * of_abilities[..., None, :],
            population=self.population.reflected(parameters.population, signs),
        )
