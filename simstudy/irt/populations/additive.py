"""The additive model: items measure a general ability beside their subtest's own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from simstudy.contracts import InputError
from simstudy.irt.distributions import Distribution
from simstudy.irt.items.ogive import independent_slopes
from simstudy.irt.populations.base import (
    NormalPopulation,
    PopulationParameter,
    Truth,
    Values,
)
from simstudy.irt.populations.one_factor import factor_correlations, one_factor
from simstudy.irt.structure import GENERAL, Structure
from simstudy.irt.unconstraining import Array

WITH_GENERAL = PopulationParameter(
    "rho",
    "correlation",
    Distribution("uniform", (-1.0, 1.0)),
    setting="general_correlations",
    truth=0,
    suffix=f",{GENERAL}",
)


@dataclass(frozen=True)
class Additive(NormalPopulation):
    """All abilities are standard normal, and the specific ones are independent given the general.

    Their correlations with it trade off exactly against the slopes, so they are 0 unless
    ``general_correlations`` frees them.
    """

    general_correlations: bool = True
    parameters = (WITH_GENERAL,)
    has_correlation_matrix = False
    has_general = True
    has_latent_general = True
    options = ("general_correlations",)

    def factor(self, values: Values) -> Array:
        rho = values.get("rho", np.zeros(self.traits))
        return one_factor(rho, rho.__array_namespace__().sqrt(1 - rho**2))

    def standard_cholesky(self, values: Values) -> Array:
        covariance = self.covariance(values)
        return covariance.__array_namespace__().linalg.cholesky(covariance)

    @classmethod
    def for_test(cls, structure: Structure, options: Mapping[str, Any]) -> Self:
        free = options.get("general_correlations", False)
        if not isinstance(free, bool):
            raise InputError(
                f"`general_correlations` is {free!r}. It should be true or false.",
                "general_correlations",
            )
        return cls(len(structure.traits), free)

    @property
    def free_parameters(self) -> tuple[PopulationParameter, ...]:
        return self.parameters if self.general_correlations else ()

    def restate(self, truth: Truth, unknown: Truth) -> Truth:
        items, true_items = unknown.parameters.items, truth.parameters.items
        is_additive = truth.parameters.family.has_general_slope
        if is_additive and not self.general_correlations:
            return self._without_correlations(truth) or unknown

        unknown.theta[:, -1] = truth.general
        if is_additive:
            items[1] = true_items[1]  # free correlations trade off against both slopes
        elif found := factor_correlations(truth):
            with_factor, residual_sd = found
            items[1] = true_items[1]
            # Two subtests can share their correlation out in many ways, unless it is 1.
            if not self.general_correlations and (self.traits > 2 or not residual_sd.any()):
                home = truth.parameters.structure.home
                items[0] = true_items[0] * residual_sd[home]
                items[2] = true_items[0] * with_factor[home]
        return unknown

    def _without_correlations(self, truth: Truth) -> Truth | None:
        """The slopes absorb them. None if a general slope would then be negative."""
        parameters = truth.parameters
        rho = parameters.covariance[:-1, -1]
        items = independent_slopes(parameters.structure, parameters.items, rho)
        if not items[-1].min() >= 0:
            return None
        theta = np.linalg.solve(self.factor({"rho": rho}), truth.theta.T).T
        restated = replace(parameters, items=items, covariance=self.covariance({}), population={})
        return Truth(restated, self, theta)
