"""What defines a population: the distribution of the persons' traits, and its parameters.

Every population is a finite mixture of normal distributions, and most have one component. Methods
that take ``values`` get one value of each parameter by name, as NumPy or as JAX arrays.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.background import Background
from simstudy.irt.distributions import Distribution, is_number
from simstudy.irt.linear_algebra import diagonal, invert_lower
from simstudy.irt.parameters import Parameters
from simstudy.irt.structure import GENERAL, Structure
from simstudy.irt.unconstraining import Array

CHOLESKY = "cholesky"  # among the values: the Cholesky factor of any free correlation matrix
Values = Mapping[str, Array]
# From a covariance matrix to (persons, its size) values with mean 0, of the generator's shape.
DrawPersons = Callable[[NDArray], NDArray]


@dataclass(frozen=True)
class PopulationParameter:
    """One kind of parameter of a population.

    Parameters
    ----------
    name, group : as they appear in tables, such as "beta" and "loading".
    prior : the default prior. Its bounds are those of any other prior, and of true values.
    setting : the generator's key for its true value.
    truth : that key's default.
    by_trait : whether each trait has one, or the test has a single one.
    signed : whether it changes sign when its trait is reversed, as a mean does.
    tied : whether an estimator gives all traits the same value.
    suffix : what follows the trait in its label, such as ",general".
    rows : how many groups or covariates each have their own, if its ``setting`` is of those.
    """

    name: str
    group: str
    prior: Distribution
    setting: str
    truth: float
    by_trait: bool = True
    signed: bool = False
    tied: bool = False
    suffix: str = ""
    rows: int = 0

    def labels(self, structure: Structure) -> list[str]:
        if not self.by_trait:
            return [self.name]
        if self.rows:
            rows = getattr(structure, self.setting)[-self.rows :]
            return [f"{self.name}[{row},{trait}]" for row in rows for trait in structure.traits]
        return [f"{self.name}[{trait}{self.suffix}]" for trait in structure.traits]

    def shape(self, traits: int) -> tuple[int, ...]:
        if self.rows:
            return self.rows, traits
        return (traits,) if self.by_trait else ()

    def free_values(self, traits: int) -> int:
        return 1 if self.tied else math.prod(self.shape(traits))

    def each_trait(self, by_trait: Array) -> Array:
        """A (..., traits) array, shaped to broadcast against its values."""
        return by_trait[..., None, :] if self.rows else by_trait

    def read(self, structure: Structure, given: Any) -> NDArray:
        """Its true values, from the generator's setting."""
        if not self.by_trait and not is_number(given):
            raise InputError(f"`{self.setting}` is {given!r}. Give a number.", self.setting)
        values = (
            structure.by_trait(given, self.setting) if self.by_trait else np.array(given, float)
        )
        low, high = self.prior.bounds
        if high == np.inf and values.min() < low:
            raise InputError(f"{given} is out of range. Give {low:g} or more.", self.setting)
        if high < np.inf and not low < values.min() <= values.max() < high:
            limits = f"{low:g} and {high:g}".replace("-", "−")
            raise InputError(f"{given} is out of range. Stay between {limits}.", self.setting)
        return values


class Components(NamedTuple):
    """A mixture of normal distributions of the abilities that items measure."""

    log_weights: Array  # (components,), of weights that sum to 1
    means: Array  # (components, abilities)
    cholesky: Array  # (components, abilities, abilities), of the covariance matrices

    @property
    def covariance(self) -> Array:
        """Of the whole mixture."""
        weights = self.cholesky.__array_namespace__().exp(self.log_weights)
        apart = self.means - weights @ self.means
        spread = self.cholesky @ self.cholesky.mT + apart[:, :, None] * apart[:, None]
        return (weights[:, None, None] * spread).sum(0)

    def log_terms(self, theta: Array) -> Array:
        """Each one's log weight and log density, up to a constant: (components, persons)."""
        whitened = invert_lower(self.cholesky) @ (theta - self.means[..., None])
        log_determinant = theta.__array_namespace__().log(diagonal(self.cholesky)).sum(1)
        return (self.log_weights - log_determinant)[:, None] - (whitened**2).sum(1) / 2


@dataclass(frozen=True)
class Population:
    """A latent structure. A subclass states its `parameters` and its `components`.

    Instances hold only what shapes the code, so equal ones share compiled programs.

    Attributes
    ----------
    traits : how many there are.
    parameters : its own, beside any free correlations.
    has_correlation_matrix : whether ``values[CHOLESKY]`` is free, with a uniform prior.
    has_general : whether a general ability follows the traits, in covariances and scores.
    has_latent_general : whether one ability lies behind all traits.
    has_free_covariance : whether the traits' variances could be freed by a fixed slope.
    correlates_scores : whether the scores' correlations are reported in place of the traits'.
    options : the keys that a method takes for it, and passes to `for_test`.
    """

    traits: int
    parameters: ClassVar[tuple[PopulationParameter, ...]] = ()
    has_correlation_matrix: ClassVar[bool] = True
    has_general: ClassVar[bool] = False
    has_latent_general: ClassVar[bool] = False
    has_free_covariance: ClassVar[bool] = False
    correlates_scores: ClassVar[bool] = False
    options: ClassVar[tuple[str, ...]] = ()

    def components(self, values: Values) -> Components:
        """The distribution on the standard scale: each trait has mean 0 and variance 1."""
        raise NotImplementedError

    # What estimators need.

    @classmethod
    def check_test(cls, structure: Structure, model: str) -> None:
        """Refuse a test that this population does not suit. ``model`` is its name for users."""
        if (cls.has_general or cls.has_latent_general) and not structure.is_between:
            raise InputError(
                f"`{model}` needs every item to belong to one subtest. Remove the design vectors.",
                "model",
            )
        if cls.has_general and len(structure.traits) < 2:
            raise InputError(
                f"`{model}` needs two or more subtests. Name them as traits, or use "
                "`ogive-unidimensional`.",
                "model",
            )
        if cls.has_general and GENERAL in structure.traits:
            raise InputError(
                f"`{model}` calls its general ability `{GENERAL}`. Rename that subtest."
            )

    @classmethod
    def fitted_test(cls, structure: Structure) -> Structure:
        """The test as a method sees it."""
        return structure

    @classmethod
    def for_test(cls, structure: Structure, options: Mapping[str, Any]) -> Self:
        return cls(len(structure.traits))

    @property
    def free_parameters(self) -> tuple[PopulationParameter, ...]:
        """Those that an estimator estimates."""
        return self.parameters

    @property
    def free_correlations(self) -> bool:
        return self.has_correlation_matrix and self.traits > 1

    @property
    def other_correlations(self) -> int:
        """How many groups beside the first have a free correlation matrix of their own."""
        return 0

    @property
    def correlated(self) -> bool:
        """Whether the traits' correlations are estimated, freely or through other parameters."""
        return self.free_correlations

    @property
    def sampled_as(self) -> Population:
        """The simplest population that gives the items and traits the same posterior."""
        return self

    def cholesky(self, values: Values) -> Array:
        """Of the free correlations. With one trait there are none."""
        return values.get(CHOLESKY, np.eye(self.traits))

    def covariance(self, values: Values) -> Array:
        """Of the abilities, as it is reported."""
        return self.components(values).covariance

    def unit(self, values: Values) -> Array:
        """What a unit of the standard scale is on the reported one: (traits,)."""
        return np.ones(self.traits)

    def general_given(self, values: Values, theta: Array) -> tuple[Array, Array]:
        """The mean and variance of a general ability that no item measures, given the traits."""
        raise NotImplementedError

    def reflected(self, values: Values, signs: Array) -> dict[str, Array]:
        """The values after the traits change by ``signs``. Both may have leading axes."""
        turned = dict(values)
        if CHOLESKY in values:
            turned[CHOLESKY] = values[CHOLESKY] * signs[..., None] * signs[..., None, :]
        for parameter in self.free_parameters:
            if parameter.signed:
                turned[parameter.name] = values[parameter.name] * parameter.each_trait(signs)
        return turned

    # What the generator needs.

    @classmethod
    def settings(cls) -> set[str]:
        """The generator's keys for this population alone."""
        return {parameter.setting for parameter in cls.parameters}

    @classmethod
    def for_generator(cls, structure: Structure, settings: Mapping[str, Any]) -> Self:
        return cls(len(structure.traits))

    @property
    def covariance_settings(self) -> set[str]:
        """Which of the generator's `correlation` and `covariance` it uses."""
        return {"correlation", "covariance"} if self.has_correlation_matrix else set()

    def true_values(
        self, structure: Structure, settings: Mapping[str, Any], sigma: NDArray
    ) -> dict[str, NDArray]:
        """From the ``settings`` that were given, and the covariance ``sigma`` that they state."""
        values = {
            parameter.name: parameter.read(
                structure, settings.get(parameter.setting, parameter.truth)
            )
            for parameter in self.parameters
        }
        if self.free_correlations:
            values[CHOLESKY] = np.linalg.cholesky(sigma) / np.sqrt(sigma.diagonal())[:, None]
        return values

    def true_covariance(self, values: Values, sigma: NDArray) -> NDArray:
        sd = np.sqrt(sigma.diagonal())
        return self.covariance(values) * np.outer(sd, sd)

    def sample(self, rng: np.random.Generator, draw: DrawPersons, truth: Parameters) -> NDArray:
        """Abilities as (persons, abilities)."""
        log_weights, means, cholesky = self.components(truth.population)
        noise = draw(np.eye(self.traits))
        component = rng.choice(len(means), len(noise), p=np.exp(log_weights))
        return (means[component] + (cholesky[component] @ noise[..., None])[..., 0]) * truth.sd

    @property
    def given_abilities(self) -> int:
        """How many columns a researcher's own ``theta`` has."""
        return self.traits + self.has_general

    def with_all_abilities(self, theta: NDArray) -> NDArray:
        """(persons, abilities), from a researcher's own ``theta``."""
        return theta

    # What scoring against the truth needs.

    def restate(self, truth: Truth, unknown: Truth) -> Truth:
        """The ``truth`` of any population, in the terms of this one as it is fitted.

        ``unknown`` has the right shapes, and NaN for every value. What this model cannot recover
        stays so. A misspecified model is never scored against numbers that only share its names.
        """
        if truth.parameters.family.has_general_slope:
            return unknown
        subtests = truth.of_traits()
        values = dict(unknown.parameters.population)
        if type(truth.population) is type(self):
            values |= truth.parameters.population
        parameters = replace(subtests.parameters, population=values)
        return subtests._replace(parameters=parameters, population=self)


@dataclass(frozen=True)
class NormalPopulation(Population):
    """One normal distribution with mean 0. A subclass states its `factor`."""

    def factor(self, values: Values) -> Array:
        """A matrix whose product with its transpose is the abilities' reported covariance."""
        raise NotImplementedError

    def standard_cholesky(self, values: Values) -> Array:
        """Of the correlations between the abilities that items measure."""
        return self.cholesky(values)

    def components(self, values: Values) -> Components:
        cholesky = self.standard_cholesky(values)
        return Components(np.zeros(1), np.zeros((1, len(cholesky))), cholesky[None])

    def covariance(self, values: Values) -> Array:
        factor = self.factor(values)
        return factor @ factor.T

    def true_covariance(self, values: Values, sigma: NDArray) -> NDArray:
        return self.covariance({**values, CHOLESKY: np.linalg.cholesky(sigma)})

    def sample(self, rng: np.random.Generator, draw: DrawPersons, truth: Parameters) -> NDArray:
        if self.has_general:  # drawn first, it has the generator's shape exactly
            return draw(truth.covariance[::-1, ::-1])[:, ::-1]
        return draw(truth.covariance)


class Truth(NamedTuple):
    """What generated a data set. NaN marks what is not known."""

    parameters: Parameters
    population: Population
    theta: NDArray  # (persons, abilities)
    background: Background | None = None
    styles: NDArray | None = None  # (persons,): the name of each one's way of answering

    @property
    def general(self) -> NDArray:
        """The persons' general ability, or NaN if no one ability lies behind all traits."""
        return self.theta[:, -1] * (1 if self.population.has_latent_general else np.nan)

    def of_traits(self) -> Truth:
        """Without any general ability."""
        traits = self.population.traits
        covariance = self.parameters.covariance[:traits, :traits]
        return self._replace(
            parameters=replace(self.parameters, covariance=covariance), theta=self.theta[:, :traits]
        )

    def rescaled(self, factor: NDArray) -> Truth:
        """After each trait is multiplied by its ``factor``."""
        theta = self.theta.copy()
        theta[:, : len(factor)] *= factor
        return self._replace(parameters=self.parameters.rescaled(factor), theta=theta)
