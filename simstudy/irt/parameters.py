"""A test's parameters, true or estimated, and the category curves and information they imply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import EFFECT, GROUP_MEAN, GROUP_RHO, GROUP_SD, Background, rescaled
from simstudy.irt.items.dif import by_group
from simstudy.irt.items.family import Family, Roles
from simstudy.irt.items.ogive import independent_slopes
from simstudy.irt.structure import GENERAL, Structure

STEP = 1e-4  # of the central differences


@dataclass(frozen=True)
class Parameters:
    """A truth, an item bank, a fit's estimates or, with leading axes (chains, draws), its draws.

    The curves need a single set of values. Their methods take ``theta``, values of an item's own
    trait that broadcast against (items, points), and ``items``, an index that selects some items.
    Where items differ between groups, the curves are the first group's.

    Attributes
    ----------
    items : (..., rows, items), in the order of `Family.rows`, and 1 where an item lacks a row.
    covariance : (..., abilities, abilities).
    population : the values of the population's own parameters, by name.
    """

    family: Family
    structure: Structure
    items: NDArray
    covariance: NDArray
    population: Mapping[str, NDArray] = field(default_factory=dict)

    def map(self, function: Callable[[NDArray], NDArray]) -> Parameters:
        """With ``function`` applied to every array, as to select or average draws."""
        return replace(
            self,
            items=function(self.items),
            covariance=function(self.covariance),
            population={name: function(values) for name, values in self.population.items()},
        )

    def rescaled(self, factor: NDArray) -> Parameters:
        """The same test after each trait is multiplied by its positive ``factor``."""
        power = (self.roles.linear + self.roles.power)[:, None]
        of_abilities = np.append(factor, 1)[: len(self.abilities)]
        return replace(
            self,
            items=self.items * factor[self.structure.home] ** power,
            covariance=self.covariance * np.outer(of_abilities, of_abilities),
            population=rescaled(self.population, 0 * factor, factor),
        )

    def shifted(self, origin: NDArray) -> Parameters:
        """The same test after θ → θ − ``origin``, which is (..., traits)."""
        along_items = origin @ np.transpose(self.structure.vectors)
        items = self.items.copy()
        items[..., self.roles.location, :] -= along_items[..., None, :]
        of_intercepts = np.where(along_items == 0, 0, items[..., 0, :] * along_items)
        items[..., self.roles.intercept, :] -= of_intercepts[..., None, :]
        return replace(
            self,
            items=items,
            population=rescaled(self.population, origin, np.ones_like(origin)),
        )

    def group_mean(self, group: int) -> NDArray:
        """(..., traits), where the covariates are 0."""
        if group:
            return self.population[GROUP_MEAN][..., group - 1, :]
        return np.zeros((*self.items.shape[:-2], len(self.structure.traits)))

    def of_group(self, group: int) -> Parameters:
        """One group's items and covariance, as a test of its own whose mean is `group_mean`."""
        items, covariance, values = self.items, self.covariance, self.population
        if self.family.without_dif:
            unconstrained = self.roles.unconstrain(np.moveaxis(items, -2, 0))
            own = self.roles.without_dif.constrain(by_group(self.roles, unconstrained)[:, group])
            items = np.moveaxis(own, 0, -2)
        if group:
            sd = values[GROUP_SD][..., group - 1, :]
            covariance = sd[..., None] * np.eye(sd.shape[-1]) * sd[..., None, :]
            if GROUP_RHO in values:
                covariance = (
                    sd[..., None] * values[GROUP_RHO][..., group - 1, :, :] * sd[..., None, :]
                )
        return Parameters(
            self.family.without_dif or self.family,
            replace(self.structure, groups=None, forms=None),
            items,
            covariance,
            {name: values[name] for name in values.keys() & {EFFECT}},
        )

    @cached_property
    def roles(self) -> Roles:
        return Roles(self.family.rows(max(self.structure.categories)))

    @property
    def abilities(self) -> tuple[str, ...]:
        """The traits, then any general ability."""
        return (*self.structure.traits, GENERAL)[: self.covariance.shape[-1]]

    @cached_property
    def sd(self) -> NDArray:
        """Of each ability."""
        return np.sqrt(self.covariance.diagonal())

    @cached_property
    def correlation(self) -> NDArray:
        """Of the traits alone."""
        traits = len(self.structure.traits)
        return (self.covariance / np.outer(self.sd, self.sd))[:traits, :traits]

    @cached_property
    def members(self) -> list[NDArray]:
        """The items of each trait."""
        return [np.flatnonzero(self.structure.home == t) for t in range(len(self.correlation))]

    @cached_property
    def peak_information(self) -> NDArray:
        """The most that each trait's items say about it, in units of its SD."""
        theta = np.linspace(-4, 4, 81)
        pairs = zip(self.members, self.sd, strict=False)
        return np.array(
            [self.information(sd * theta, items).sum(0).max() * sd**2 for items, sd in pairs]
        )

    @cached_property
    def curves(self) -> Parameters:
        """The items as curves of one ability each.

        Additive items become curves of the general ability, with the specific one integrated out.
        """
        if not self.family.has_general_slope:
            return self
        alpha, gamma, alpha0 = independent_slopes(
            self.structure, self.items, self.covariance[:-1, -1]
        )
        items = np.array([alpha0, gamma]) / np.hypot(1, alpha)
        return Parameters(self.family.specific, self.structure.as_one_trait(), items, np.eye(1))

    @cached_property
    def sections(self) -> list[Parameters]:
        """The items as curves of each ability that they measure, with the other one at 0."""
        if not self.family.has_general_slope:
            return [self]
        alpha, gamma, alpha0 = self.items
        return [
            Parameters(
                self.family.specific, self.structure, np.array([alpha, gamma]), self.correlation
            ),
            Parameters(
                self.family.specific,
                self.structure.as_one_trait(),
                np.array([alpha0, gamma]),
                np.eye(1),
            ),
        ]

    def chances(self, theta: NDArray, background: Background | None = None) -> NDArray:
        """Of each answer by persons with abilities ``theta``: (categories, persons, items)."""
        vectors, categories = np.array(self.structure.vectors), np.array(self.structure.categories)
        items = self.items
        if self.family.without_dif and background:
            of_groups = [self.of_group(group).items for group in range(len(background.groups))]
            items = np.stack(of_groups, 1)[:, background.groups.argmax(0)]
        measured, family = theta[:, : vectors.shape[1]] @ vectors.T, self.family
        return (family.without_dif or family).probabilities(
            measured, items, categories, theta[:, -1:]
        )

    def probabilities(self, theta: NDArray, items: Any = slice(None)) -> NDArray:
        """(categories, items, points), with zeros for the categories that an item lacks."""
        return np.exp(self.log_probabilities(theta, items))

    def log_probabilities(
        self,
        theta: NDArray,
        items: Any = slice(None),
        values: NDArray | None = None,
        general: NDArray | None = None,
    ) -> NDArray:
        """(categories, ..., items, points), in the precision of ``values``.

        ``values``, (rows, ..., items), replaces the item parameters. ``general`` is (points,).
        """
        values = self.items.astype(float) if values is None else values
        categories = np.array(self.structure.categories)
        weights = self.family.masked_log_weights(
            np.asarray(theta, values.dtype),
            values[..., items, None],
            categories[items, None],
            categories.max(),
            None if general is None else general.astype(values.dtype),
        )
        weights = weights - weights.max(0)
        np.maximum(weights, -600 if weights.dtype == float else -80, out=weights)
        return weights - np.log(np.exp(weights).sum(0))

    def expected(self, theta: NDArray, items: Any = slice(None)) -> NDArray:
        """The mean answer, counted from 0: (items, points)."""
        probabilities = self.probabilities(theta, items)
        return np.tensordot(np.arange(len(probabilities)), probabilities, 1)

    def information(self, theta: NDArray, items: Any = slice(None)) -> NDArray:
        """Fisher information about the trait, Σ P·(∂ log P / ∂θ)²: (items, points)."""
        below, above = (self.log_probabilities(theta + step, items) for step in (-STEP, STEP))
        return (np.exp((below + above) / 2) * ((above - below) / (2 * STEP)) ** 2).sum(0)

    def crossings(self, item: int) -> NDArray:
        """The trait values, within 8 SDs, at which another category becomes the most probable."""
        theta = np.linspace(-8, 8, 4001) * self.sd[self.structure.home[item]]
        logs = self.log_probabilities(theta, [item])[:, 0]
        best = logs.argmax(0)
        last = np.flatnonzero(np.diff(best))
        before, after = (logs[best[last], at] - logs[best[last + 1], at] for at in (last, last + 1))
        return theta[last] + (theta[1] - theta[0]) * before / (before - after)
