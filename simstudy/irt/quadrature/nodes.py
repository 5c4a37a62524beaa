"""Evenly spaced trait values, at which the response function is tabulated.

A sum over such nodes integrates a smooth, bell-shaped function with an error near
2·exp(−2π²·SD²/spacing²). So the spacing follows from the narrowest posterior that the test can
give, and neither a test of five items nor one of 1,500 needs a setting.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.items.ogive import independent_slopes
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import correlations_of
from simstudy.irt.quadrature.cohorts import standard_means

SPACING = 1.3  # in posterior SDs
MIN_SPACING = 0.005  # in SDs of the trait
# However little a test says, the nodes resolve a posterior of this SD, and so the items' curves.
MAX_SD = 0.33
MAX_NESTED_SD = 1.5 * MAX_SD
# These two keep a wild draw from asking for an enormous grid.
MAX_SLOPE = 10
MAX_INFORMATION_RATIO = 36
PROBIT_INFORMATION = 0.5  # of an item with slope 1: at most 2/π, and less away from its centre


@dataclass(frozen=True)
class TraitGrid:
    """``nodes`` holds each trait's nodes, in units of its SD.

    Items with a general slope also need nodes of the ``general`` ability. Then ``nodes`` stand for
    the part of a trait that is independent of it, and a trait's *points* are all pairs of the two.
    Otherwise its points are its nodes.
    """

    parameters: Parameters
    nodes: list[NDArray]
    general: NDArray | None = None

    @classmethod
    def covering(
        cls,
        parameters: Parameters,
        limit: float,
        spacing: float = SPACING,
        covariates: NDArray | None = None,
    ) -> TraitGrid:
        """Nodes out to ``limit`` SDs beyond all means, at most ``spacing`` posterior SDs apart."""
        if (means := standard_means(parameters, covariates)) is not None:
            limit += np.ceil(np.abs(means).max())
        (sds,) = posterior_sds(parameters, parameters.items[None], parameters.covariance[None])
        return cls.spaced(parameters, limit, spacing * sds)

    @classmethod
    def spaced(cls, parameters: Parameters, limit: float, spacings: NDArray) -> TraitGrid:
        """``spacings`` runs over the general ability, if items measure it, and then the traits."""
        per_side = np.ceil(limit / np.maximum(spacings, MIN_SPACING)).astype(int)
        nodes = [np.linspace(-limit, limit, 1 + 2 * count) for count in per_side]
        general = nodes.pop(0) if parameters.family.has_general_slope else None
        return cls(parameters, nodes, general)

    @property
    def limit(self) -> float:
        return self.nodes[0][-1]

    @property
    def categories(self) -> int:
        return max(self.parameters.structure.categories)

    @property
    def most_points(self) -> int:
        """Of any one trait."""
        return max(map(len, self.nodes)) * (1 if self.general is None else len(self.general))

    def points(self, trait: int, covariance: NDArray) -> tuple[NDArray, NDArray | None]:
        """The trait's values (..., points), and the general ability's, for some covariances."""
        nodes = self.nodes[trait]
        if self.general is None:
            return np.sqrt(covariance[..., trait, trait, None]) * nodes, None
        general = np.repeat(self.general, len(nodes))
        residual = np.tile(nodes, len(self.general))
        correlation = covariance[..., trait, -1, None]
        return correlation * general + np.sqrt(1 - correlation**2) * residual, general

    def masses(self, trait: int) -> NDArray:
        """The share of the population at each of the trait's points."""
        masses = normal_masses(self.nodes[trait])
        if self.general is None:
            return masses
        return np.outer(normal_masses(self.general), masses).ravel()

    def tables_at(self, items: NDArray, covariance: NDArray) -> list[NDArray]:
        """By trait, log probabilities as (draws, categories × items, points).

        ``items`` is (draws, rows, items), and sets the floating-point type.
        """
        tables = []
        for trait, members in enumerate(self.parameters.members):
            theta, general = self.points(trait, covariance)
            table = self.parameters.log_probabilities(
                theta[:, None], members, items.swapaxes(0, 1), general
            )
            tables.append(table.swapaxes(0, 1).reshape(len(items), -1, theta.shape[-1]))
        return tables

    @cached_property
    def tables(self) -> list[NDArray]:
        """By trait, log probabilities at `parameters`: (categories × items, points)."""
        items = self.parameters.items.astype(float)
        return [table[0] for table in self.tables_at(items[None], self.parameters.covariance[None])]

    def indicators(self, answers: NDArray, dtype: type = float) -> list[NDArray]:
        """By trait, one-hot answers as (categories × items, persons). No answer is all zeros."""
        return [self._one_hot(trait, answers, dtype) for trait in range(len(self.nodes))]

    def log_likelihood(self, trait: int, answers: NDArray) -> NDArray:
        """Of the answers to one trait's items, at `parameters`: (points, persons)."""
        return self.tables[trait].T @ self._one_hot(trait, answers, float)

    def log_likelihoods(self, answers: NDArray) -> list[NDArray]:
        """`log_likelihood` for each trait."""
        return [self.log_likelihood(trait, answers) for trait in range(len(self.nodes))]

    def tilted_log_likelihoods(self, answers: NDArray, covariates: NDArray | None) -> list[NDArray]:
        """With the linear terms by which ``covariates`` change the log of a prior centred on 0."""
        logs, means = self.log_likelihoods(answers), standard_means(self.parameters, covariates)
        if means is None:
            return logs
        tilts = np.linalg.solve(self.parameters.correlation, means)
        return [own + np.outer(*pair) for own, *pair in zip(logs, self.nodes, tilts, strict=True)]

    def _one_hot(self, trait: int, answers: NDArray, dtype: type) -> NDArray:
        codes = np.arange(self.categories, dtype=answers.dtype)[:, None, None]
        chosen = answers.T[self.parameters.members[trait]] == codes
        return chosen.reshape(-1, len(answers)).astype(dtype)


def posterior_sds(parameters: Parameters, items: NDArray, covariance: NDArray) -> NDArray:
    """What the nodes must resolve at some draws: (draws, axes), in `TraitGrid.spaced`'s order.

    That is each trait's SD given the earlier ones, since the later ones are summed out first.
    """
    traits = len(parameters.members)
    vectors = np.array(parameters.structure.vectors)
    if parameters.family.has_general_slope:
        independent = independent_slopes(parameters.structure, items, covariance[:, :-1, -1])
        specific, _, general = independent.swapaxes(0, 1)
        slopes = np.dstack([general, specific[..., None] * vectors]).clip(-MAX_SLOPE, MAX_SLOPE)
        precision = np.eye(traits + 1) + PROBIT_INFORMATION * slopes.mT @ slopes
        largest = MAX_NESTED_SD
    else:
        # Information grows with the squares of the slopes, in units of the trait's SD.
        covariance = covariance[:, :traits, :traits]
        at_draws = items[:, 0] ** 2 @ vectors * covariance.diagonal(0, 1, 2)
        at_parameters = parameters.items[0] ** 2 @ vectors * parameters.sd[:traits] ** 2
        ratio = np.minimum(at_draws / at_parameters, MAX_INFORMATION_RATIO)
        precision = np.linalg.inv(correlations_of(covariance))
        precision += (parameters.peak_information * ratio)[..., None] * np.eye(traits)
        largest = MAX_SD
    sds = np.linalg.cholesky(np.linalg.inv(precision)).diagonal(0, 1, 2)
    return np.minimum(sds, largest)


def normal_masses(nodes: NDArray) -> NDArray:
    return np.exp(-(nodes**2) / 2) * (nodes[1] - nodes[0]) / np.sqrt(2 * np.pi)


def log_central_mass(nodes: list[NDArray], correlation: NDArray) -> NDArray:
    """The log prior mass of the joint grid's cell at θ = 0, for (..., traits, traits)."""
    log_volume = sum(np.log((axis[1] - axis[0]) / np.sqrt(2 * np.pi)) for axis in nodes)
    return log_volume - np.linalg.slogdet(correlation)[1] / 2
