"""Hierarchical 1: a general ability behind the subtests' abilities."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.distributions import Distribution
from simstudy.irt.populations.base import (
    NormalPopulation,
    PopulationParameter,
    Truth,
    Values,
)
from simstudy.irt.populations.one_factor import factor_correlations, one_factor
from simstudy.irt.structure import Structure
from simstudy.irt.unconstraining import Array

LOADING = PopulationParameter(
    "beta", "loading", Distribution("half-normal", (2.0,)), setting="loadings", truth=1
)


@dataclass(frozen=True)
class SecondOrder(NormalPopulation):
    """θᵥ ~ N(βᵥθ₀, 1), with θ₀ standard normal.

    Items are reported for traits of variance 1 + β², but their priors are on the standard scale.
    Otherwise every slope's prior would pull on the loadings.
    """

    parameters = (LOADING,)
    has_correlation_matrix = False
    has_general = True
    has_latent_general = True

    def factor(self, values: Values) -> Array:
        return one_factor(values["beta"], 1)

    def unit(self, values: Values) -> Array:
        return (1 + values["beta"] ** 2) ** 0.5

    def standard_cholesky(self, values: Values) -> Array:
        beta = values["beta"]
        xp = beta.__array_namespace__()
        covariance = xp.outer(beta, beta) + np.eye(self.traits)
        return xp.linalg.cholesky(covariance) / self.unit(values)[:, None]

    def general_given(self, values: Values, theta: Array) -> tuple[Array, Array]:
        variance = 1 / (1 + values["beta"] @ values["beta"])
        return variance * values["beta"] @ theta, variance

    @property
    def free_parameters(self) -> tuple[PopulationParameter, ...]:
        """Two subtests identify only the product of their loadings, so they share one."""
        return (replace(LOADING, tied=self.traits == 2),)

    @property
    def correlated(self) -> bool:
        return True

    @property
    def covariance_settings(self) -> set[str]:
        return {"correlation"}

    def true_values(
        self, structure: Structure, settings: Mapping[str, Any], sigma: NDArray
    ) -> dict[str, NDArray]:
        """Subtests that all have the loading β correlate at β² / (1 + β²)."""
        if "loadings" in settings or not settings.keys() & {"correlation", "covariance"}:
            return super().true_values(structure, settings, sigma)
        key = "covariance" if "covariance" in settings else "correlation"
        rho = set(np.ravel(settings[key])) - {1}  # a matrix has a diagonal too
        if key == "covariance" or isinstance(settings[key], str) or len(rho) > 1 or min(rho) < 0:
            raise InputError(
                f"Hierarchical 1 cannot have this {key}. Give one `correlation` of 0 or more for "
                "all subtests, or set `loadings`.",
                key,
            )
        return {"beta": np.full(self.traits, np.sqrt(min(rho) / (1 - min(rho))))}

    def restate(self, truth: Truth, unknown: Truth) -> Truth:
        parameters, theta = unknown.parameters, unknown.theta
        theta[:, -1] = truth.general
        if truth.parameters.family.has_general_slope or not (found := factor_correlations(truth)):
            return unknown
        with_factor, residual_sd = found
        if not residual_sd.all():  # a loading would be infinite, and the slopes 0
            parameters.items[1:] = truth.parameters.items[1:]
            return unknown
        subtests, values = truth.of_traits().rescaled(1 / residual_sd), with_factor / residual_sd
        theta[:, :-1] = subtests.theta
        restated = replace(
            subtests.parameters,
            covariance=self.covariance({"beta": values}),
            population={"beta": values},
        )
        return Truth(restated, self, theta)
