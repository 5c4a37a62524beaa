"""From a researcher's truth by name to the arrays that the built-in generator keeps."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.background import EFFECT, GROUP_RHO, Background
from simstudy.irt.catalogue import related_models
from simstudy.irt.items.dif import from_differences, with_dif
from simstudy.irt.items.family import Family
from simstudy.irt.model import Model
from simstudy.irt.naming import correlations_from_pairs, group_pair_labels
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Population, PopulationParameter, Truth
from simstudy.irt.populations.correlated import Correlated
from simstudy.irt.populations.regression import LatentRegression
from simstudy.irt.truth.alignment import SCALES
from simstudy.irt.truth.moments import TraitMoments
from simstudy.irt.truth.truth_table import THETA_MEAN, TruthTable

RHO_TOLERANCE = 0.01  # lets `rho` be a rounded form of what `sigma` implies


@dataclass(frozen=True)
class KnownTruth:
    """What is known of the model behind a data set.

    Attributes
    ----------
    population : the generating one, or None to tell it from the truth.
    theta : (persons, columns), or None if the truth has none.
    background : the persons' groups and covariates, if the data have any.
    """

    table: TruthTable
    family: Family
    population: Population | None
    persons: int
    theta: NDArray | None
    background: Background | None

    def arrays(self, scale: str | None, fitted: Model | None) -> Truth:
        """NaN marks what is not stated. For a method that names its scale, traits have mean 0."""
        structure, moments = self.table.structure, self._moments()
        population, traits = self._population(moments, fitted), len(structure.traits)
        values = {parameter.name: self._values(parameter) for parameter in population.parameters}

        covariance = np.eye(traits)
        if not population.has_correlation_matrix:  # its parameters imply what is not stated
            covariance = population.covariance(values)
            implied = _correlations(covariance[:traits, :traits])
            if not self.family.has_general_slope:  # whose parameters may be merely assumed
                np.copyto(moments.correlation, implied, where=np.isnan(moments.correlation))
        usual_variance = np.nan_to_num(covariance.diagonal()[:traits], nan=1)

        items, theta = self.table.items(self.family), self._abilities(len(covariance))
        sample = theta[:, :traits] if scale in SCALES and self.theta is not None else None
        if self.background is not None:  # the first group sets the scale, given the covariates
            values = self._group_values(population)
            of_first = {name: rows for name, rows in values.items() if name == EFFECT}
            residuals = (theta.T - self.background.means(of_first)).T[self.background.groups[0] > 0]
            sample = residuals if sample is not None and np.isfinite(residuals).all() else None
        moments = moments.completed(sample, usual_variance)
        covariance[:traits, :traits] = moments.covariance
        parameters = self._with_dif(Parameters(self.family, structure, items, covariance, values))
        if scale in SCALES:
            theta[:, :traits] -= moments.mean
            parameters = parameters.shifted(moments.mean)
        return Truth(parameters, population, theta, self.background)

    def _group_values(self, population: Population) -> dict[str, NDArray]:
        structure, traits = self.table.structure, population.traits
        values = {
            each.name: self.table.elements(each.labels(structure)).reshape(each.shape(traits))
            for each in population.free_parameters
        }
        if population.other_correlations:
            by_pair = self.table.elements(group_pair_labels(structure))
            values[GROUP_RHO] = correlations_from_pairs(
                by_pair, population.other_correlations, traits
            )
        return values

    def _with_dif(self, plain: Parameters) -> Parameters:
        structure = plain.structure
        if not structure.groups:
            return plain
        extended = replace(plain, family=with_dif(plain.family, structure.groups))
        rows = extended.family.rows(max(structure.categories))[len(plain.items) :]
        labels = [[p.label(item, step) for item in structure.items] for p, step in rows]
        stated = np.array(list(map(self.table.elements, labels)))
        if np.isfinite(stated).any():  # then the items that are not named have none
            stated = np.nan_to_num(stated)
        differences = np.vstack([plain.items, stated])
        return replace(extended, items=from_differences(extended.roles, differences))

    def _moments(self) -> TraitMoments:
        table, traits = self.table, len(self.table.structure.traits)
        sigma, rho = (
            np.full((traits, traits), np.nan) if name in self.family.names else table.pairs(name)
            for name in ("sigma", "rho")
        )
        if (sigma.diagonal() <= 0).any():
            raise InputError("The truth `sigma` is a covariance matrix. Give variances above 0.")
        implied = _correlations(sigma)
        if table.strict and (np.abs(rho - implied) > RHO_TOLERANCE).any():
            raise InputError("The truths `rho` and `sigma` disagree. Correct or remove one.")
        correlation = np.where(np.isnan(rho), implied, rho)
        np.fill_diagonal(correlation, 1)
        return TraitMoments(table.by_trait(THETA_MEAN), sigma.diagonal(), correlation)

    def _values(self, parameter: PopulationParameter) -> NDArray:
        """A correlation that is not stated is 0."""
        values = self.table.by_trait(parameter.name, parameter.suffix)
        if parameter.group == "correlation":
            values = np.nan_to_num(values)
        return values if parameter.by_trait else values[0]

    def _population(self, moments: TraitMoments, fitted: Model | None) -> Population:
        """The built-in one that the truth's names and values show, or else correlated traits."""
        table, theta, traits = self.table, self.theta, len(self.table.structure.traits)
        given = self.population
        if table.structure.has_background:
            return LatentRegression.of_test(table.structure)
        if given is not None and given.sampled_as != Correlated(traits):
            return given
        candidates = [
            e.population for _, e in related_models(self.family) if e.family is self.family
        ]
        if self.family.has_general_slope:
            return candidates[0](traits)
        for candidate in candidates:
            names = {parameter.name for parameter in candidate.parameters}
            named = names and names <= table.stems - table.item_stems
            if named and (traits > 1 or not candidate.has_general):
                return candidate(traits)

        unknown = np.isnan(moments.correlation).any()
        one_column = theta is not None and (theta == theta[:, :1]).all()
        unopposed = unknown and theta is None and fitted is not None and fitted.traits == 1
        if given is None and (one_column or (moments.correlation == 1).all() or unopposed):
            for candidate in candidates:
                if candidate.has_latent_general and not candidate.has_general:
                    return candidate(traits)
        if unknown and fitted and _needs_correlations(fitted, self.family):
            raise InputError(
                "The truth cannot be put in the terms of a model with a general ability without "
                "the subtests' correlations. Give `simulate` a `correlation`, or state the truth "
                "`rho`, the loadings `beta` or the general slopes `alpha0`."
            )
        return given or Correlated(traits)

    def _abilities(self, count: int) -> NDArray:
        """(persons, abilities). A single column stands for every trait."""
        traits = len(self.table.structure.traits)
        abilities = np.full((self.persons, count), np.nan)
        if self.theta is not None:
            abilities[:, :traits] = self.theta[:, :traits]
            if count == self.theta.shape[1]:
                abilities[:, -1] = self.theta[:, -1]
        return abilities


def _needs_correlations(fitted: Model, family: Family) -> bool:
    population = fitted.population
    has_factor = population.has_general and population.has_latent_general
    return has_factor and fitted.family.specific is family


def _correlations(covariance: NDArray) -> NDArray:
    sd = np.sqrt(covariance.diagonal())
    return covariance / np.outer(sd, sd)
