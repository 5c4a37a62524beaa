"""Hierarchical 2: correlated subtests, whose weighted sum is the general ability."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import (
    DrawPersons,
    NormalPopulation,
    Population,
    Truth,
    Values,
)
from simstudy.irt.populations.correlated import Correlated
from simstudy.irt.structure import Structure
from simstudy.irt.unconstraining import Array


@dataclass(frozen=True)
class Composite(NormalPopulation):
    """θ₀ = Σλᵥθᵥ. It never enters the likelihood, so the ``weights`` λ are given."""

    weights: tuple[float, ...]
    has_general = True
    options = ("weights",)

    def factor(self, values: Values) -> Array:
        return self._to_abilities @ self.cholesky(values)

    def general_given(self, values: Values, theta: Array) -> tuple[Array, Array]:
        return np.array(self.weights) @ theta, 0.0

    @property
    def _to_abilities(self) -> NDArray:
        return np.vstack([np.eye(self.traits), self.weights])

    @classmethod
    def for_test(cls, structure: Structure, options: Mapping[str, Any]) -> Self:
        """By default the composite is the mean of the specific abilities."""
        traits = len(structure.traits)
        weights = structure.by_trait(options.get("weights", 1 / traits), "weights")
        if weights.min() < 0 or weights.max() == 0:
            raise InputError("Give weights of 0 or more, and at least one above 0.", "weights")
        return cls(traits, tuple(weights.tolist()))

    @property
    def sampled_as(self) -> Population:
        return Correlated(self.traits)

    @classmethod
    def settings(cls) -> set[str]:
        return {"weights"}

    @classmethod
    def for_generator(cls, structure: Structure, settings: Mapping[str, Any]) -> Self:
        return cls.for_test(structure, settings)

    def sample(self, rng: np.random.Generator, draw: DrawPersons, truth: Parameters) -> NDArray:
        return self.with_all_abilities(draw(truth.covariance[:-1, :-1]))

    @property
    def given_abilities(self) -> int:
        return self.traits

    def with_all_abilities(self, theta: NDArray) -> NDArray:
        return (self._to_abilities @ theta.T).T

    def restate(self, truth: Truth, unknown: Truth) -> Truth:
        if truth.parameters.family.has_general_slope:
            return unknown
        parameters, _, theta, *_ = super().restate(truth, unknown)
        covariance = self._to_abilities @ parameters.covariance @ self._to_abilities.T
        return Truth(
            replace(parameters, covariance=covariance), self, self.with_all_abilities(theta)
        )
