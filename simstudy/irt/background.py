"""What is known of the persons beside their answers, and how their traits depend on it.

A person's traits are normal, with the mean `group_mean` + covariates × `effect` and their group's
covariance. The first group's mean is 0 and its covariance is the test's, so the values below have
a row for each *other* group, or for each covariate.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from simstudy.irt.unconstraining import Array

GROUP_MEAN, GROUP_SD, EFFECT = "group_mean", "group_sd", "effect"  # each (..., rows, traits)
GROUP_RHO = "group_rho"  # (..., other groups, traits, traits)
IN_TRAIT_UNITS = (GROUP_MEAN, GROUP_SD, EFFECT)


class Background(NamedTuple):
    groups: Array  # (groups, persons): 1 for each person's own
    covariates: Array  # (covariates, persons)

    def of(self, persons: Any) -> Background:
        """Of the persons that an index selects."""
        return Background(self.groups[:, persons], self.covariates[:, persons])

    def padded(self, size: int) -> Background:
        """In float32, filled up with persons of the first group whose covariates are 0."""
        persons = self.groups.shape[1]
        groups, covariates = (np.pad(part, ((0, 0), (0, size - persons))) for part in self)
        groups[0, persons:] = 1
        return Background(groups.astype(np.float32), covariates.astype(np.float32))

    def means(self, values: Mapping[str, Array]) -> Array:
        """What each person's traits are expected to be: (..., traits, persons)."""
        means: Array = 0
        if GROUP_MEAN in values:
            means += values[GROUP_MEAN].mT @ self.groups[1:]
        if EFFECT in values:
            means += values[EFFECT].mT @ self.covariates
        return means


def rescaled(values: Mapping[str, Array], shift: Array, factor: Array) -> dict[str, Array]:
    """A population's values after θ → (θ − shift)·factor. Both of those are (..., traits)."""
    moved = dict(values)
    if GROUP_MEAN in values:
        moved[GROUP_MEAN] = values[GROUP_MEAN] - shift[..., None, :]
    for name in values.keys() & set(IN_TRAIT_UNITS):
        moved[name] = moved[name] * factor[..., None, :]
    return moved
