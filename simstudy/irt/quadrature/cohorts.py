"""Dividing the persons into sets that one quadrature can serve."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import EFFECT, Background
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import pieces


class Cohort(NamedTuple):
    """Some persons of one group."""

    persons: NDArray  # their positions
    group: int
    covariates: NDArray | None  # (covariates, persons)

    def centred(self, parameters: Parameters) -> Parameters:
        """Their own items and covariance, with the origin at their group's mean."""
        if not parameters.structure.groups:
            return parameters
        return parameters.of_group(self.group).shifted(parameters.group_mean(self.group))

    def origin(self, parameters: Parameters) -> NDArray | float:
        """What to add to abilities on the `centred` scale."""
        return parameters.group_mean(self.group) if self.group else 0.0


def cohorts(persons: int, background: Background | None, most: int) -> Iterator[Cohort]:
    """Each of at most ``most`` persons, one group after another."""
    groups, covariates = background or (np.ones((1, persons)), np.zeros((0, persons)))
    for group, indicators in enumerate(groups):
        members = np.flatnonzero(indicators)
        for some in pieces(len(members), most) if len(members) else ():
            yield Cohort(
                members[some], group, covariates[:, members[some]] if len(covariates) else None
            )


def standard_means(parameters: Parameters, covariates: NDArray | None) -> NDArray | None:
    """What ``covariates`` predict of the traits, in their SDs: (..., traits, persons)."""
    if covariates is None:
        return None
    sd = np.sqrt(parameters.covariance.diagonal(0, -2, -1))
    return parameters.population[EFFECT].mT @ covariates / sd[..., None]


def as_one_normal(
    parameters: Parameters, background: Background | None
) -> tuple[Parameters, NDArray]:
    """A plain test whose traits have these persons' expected moments about 0, and their mean.

    Its items are those of the first group that any of them belongs to.
    """
    if background is None:
        return parameters, np.zeros(len(parameters.structure.traits))
    shares, means = background.groups.mean(1), background.means(parameters.population)
    within = [parameters.of_group(group).covariance for group in range(len(shares))]
    covariance = np.tensordot(shares, within, 1) + np.cov(means, bias=True)
    first = parameters.of_group(int(np.flatnonzero(shares)[0])).shifted(means.mean(1))
    structure = first.structure.without_background()
    return replace(first, structure=structure, covariance=covariance, population={}), means.mean(1)
