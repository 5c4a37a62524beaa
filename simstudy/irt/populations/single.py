"""One ability for all items, whatever their subtests."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import (
    DrawPersons,
    NormalPopulation,
    Truth,
    Values,
)
from simstudy.irt.structure import Structure
from simstudy.irt.unconstraining import Array


@dataclass(frozen=True)
class SingleAbility(NormalPopulation):
    """A method sees one trait. In the generator, every subtest's trait is a copy of it."""

    has_correlation_matrix = False
    has_latent_general = True
    has_free_covariance = True

    def factor(self, values: Values) -> Array:
        return np.ones((self.traits, 1))

    @classmethod
    def fitted_test(cls, structure: Structure) -> Structure:
        return structure.as_one_trait()

    @property
    def covariance_settings(self) -> set[str]:
        return {"covariance"} if self.traits == 1 else set()

    def true_covariance(self, values: Values, sigma: NDArray) -> NDArray:
        return sigma if self.traits == 1 else np.ones_like(sigma)

    def sample(self, rng: np.random.Generator, draw: DrawPersons, truth: Parameters) -> NDArray:
        return self.with_all_abilities(draw(truth.covariance[:1, :1]))

    @property
    def given_abilities(self) -> int:
        return 1

    def with_all_abilities(self, theta: NDArray) -> NDArray:
        return theta.repeat(self.traits, 1)

    def restate(self, truth: Truth, unknown: Truth) -> Truth:
        parameters = truth.parameters
        if truth.population.traits > 1 and not isinstance(truth.population, SingleAbility):
            return unknown._replace(theta=truth.general[:, None])
        structure = parameters.structure.as_one_trait()
        merged = replace(parameters, structure=structure, covariance=parameters.covariance[:1, :1])
        return Truth(merged, self, truth.theta[:, :1])
