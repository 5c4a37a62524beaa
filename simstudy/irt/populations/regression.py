"""Normal traits whose distribution depends on the persons' groups and covariates."""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.irt.background import EFFECT, GROUP_MEAN, GROUP_RHO, GROUP_SD
from simstudy.irt.distributions import Distribution
from simstudy.irt.populations.base import Components, Population, PopulationParameter, Values
from simstudy.irt.populations.correlated import Correlated
from simstudy.irt.structure import Structure
from simstudy.irt.unconstraining import Array

MEAN = PopulationParameter(
    GROUP_MEAN, "impact", Distribution("normal", (0.0, 1.5)), "groups", 0, signed=True
)
SD = PopulationParameter(GROUP_SD, "impact", Distribution("lognormal", (0.0, 0.5)), "groups", 1)
REGRESSION = PopulationParameter(
    EFFECT, "effect", Distribution("normal", (0.0, 1.0)), "covariates", 0, signed=True
)


@dataclass(frozen=True)
class LatentRegression(Correlated):
    """Its components are the groups. Their members are known, so their weights mean nothing.

    The first group is standard where the covariates are 0. All groups share the effects.
    """

    groups: int = 1
    covariates: int = 0
    correlations: bool = True

    @classmethod
    def around(cls, plain: Population, structure: Structure) -> Population:
        """The ``plain`` population, given any groups and covariates that the data have."""
        if not structure.has_background:
            return plain
        counts = structure.group_count, len(structure.covariates or ())
        return cls(plain.traits, *counts, plain.free_correlations)

    @classmethod
    def of_test(cls, structure: Structure) -> Population:
        """With free correlations."""
        return cls.around(Correlated(len(structure.traits)), structure)

    @property
    def free_parameters(self) -> tuple[PopulationParameter, ...]:
        rows = {MEAN: self.groups - 1, SD: self.groups - 1, REGRESSION: self.covariates}
        return tuple(replace(parameter, rows=count) for parameter, count in rows.items() if count)

    @property
    def free_correlations(self) -> bool:
        return self.correlations and self.traits > 1

    @property
    def other_correlations(self) -> int:
        return self.groups - 1 if self.free_correlations else 0

    def components(self, values: Values) -> Components:
        first = super().components(values)
        if self.groups == 1:
            return first
        xp, sd = values[GROUP_SD].__array_namespace__(), values[GROUP_SD][..., None]
        others = xp.linalg.cholesky(values[GROUP_RHO]) if GROUP_RHO in values else first.cholesky
        return Components(
            np.full(self.groups, -np.log(self.groups)),
            xp.concatenate([first.means, values[GROUP_MEAN]]),
            xp.concatenate([first.cholesky, sd * others]),
        )

    def reflected(self, values: Values, signs: Array) -> dict[str, Array]:
        turned = super().reflected(values, signs)
        if GROUP_RHO in values:
            of_pairs = signs[..., None] * signs[..., None, :]
            turned[GROUP_RHO] = values[GROUP_RHO] * of_pairs[..., None, :, :]
        return turned
