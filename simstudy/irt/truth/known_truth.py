"""From a researcher's truth by name to the arrays that the built-in generator keeps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.abilities import GENERAL, WITH_GENERAL, Form
from simstudy.irt.items.family import Family, Roles
from simstudy.irt.items.ogive import ADDITIVE, LOADING, OGIVE
from simstudy.irt.model import Model
from simstudy.irt.truth.alignment import Truth
from simstudy.irt.truth.ogive_truth import OgiveTruth
from simstudy.irt.truth.true_population import Population
from simstudy.irt.truth.truth_table import THETA_MEAN, TruthTable

RHO_TOLERANCE = 0.01  # lets `rho` be a rounded form of what `sigma` implies


@dataclass(frozen=True)
class KnownTruth:
    """What is known of the model behind a data set.

    Attributes
    ----------
    form : how an ability test's subtests relate, or None to tell from the truth's names.
    theta : (persons, columns), or None if the truth has none.
    """

    table: TruthTable
    family: Family
    form: Form | None
    persons: int
    theta: NDArray | None

    def arrays(self, scale: str | None, fitted: Model | None) -> Truth | OgiveTruth:
        """NaN marks what is not stated. For a method that names its scale, traits have mean 0."""
        table, structure = self.table, self.table.structure
        traits, population = len(structure.traits), self._population()
        form = self._form(population, fitted)

        links, usual_variance = np.zeros(traits), np.ones(traits)
        if form == "additive":
            links = np.nan_to_num(table.by_trait("rho", f",{GENERAL}"))
        elif form == "hierarchical-1":
            links = table.by_trait(LOADING.name)
            usual_variance = 1 + np.nan_to_num(links) ** 2
            implied = np.outer(links, links) / np.sqrt(np.outer(usual_variance, usual_variance))
            np.copyto(population.correlation, implied, where=np.isnan(population.correlation))
        elif form == "single":
            population.correlation[:] = 1

        items, theta = table.items(self.family), self._abilities(form)
        has_scale = scale in ("marker", "unit-variance")
        sample = theta[:, :traits] if has_scale and self.theta is not None else None
        population = population.completed(sample, usual_variance)
        if has_scale:
            theta[:, :traits] -= population.mean
            items = self._from_origin(items, population.mean)
        covariance = population.covariance
        if form is None:
            return Truth(self.family, structure, items, covariance, theta)
        if form in WITH_GENERAL:
            covariance = np.block([[covariance, links[:, None]], [links, 1]])
        return OgiveTruth(form, structure, items, covariance, theta)

    def _population(self) -> Population:
        table, traits = self.table, len(self.table.structure.traits)
        sigma, rho = (
            np.full((traits, traits), np.nan) if name in self.family.names else table.pairs(name)
            for name in ("sigma", "rho")
        )
        if (sigma.diagonal() <= 0).any():
            raise InputError("The truth `sigma` is a covariance matrix. Give variances above 0.")
        sd = np.sqrt(sigma.diagonal())
        implied = sigma / np.outer(sd, sd)
        if table.strict and (np.abs(rho - implied) > RHO_TOLERANCE).any():
            raise InputError("The truths `rho` and `sigma` disagree. Correct or remove one.")
        correlation = np.where(np.isnan(rho), implied, rho)
        np.fill_diagonal(correlation, 1)
        return Population(table.by_trait(THETA_MEAN), sigma.diagonal(), correlation)

    def _form(self, population: Population, fitted: Model | None) -> Form | None:
        """How an ability test's subtests relate. None for other families."""
        table, theta = self.table, self.theta
        if self.family is ADDITIVE:
            return "additive"
        if self.family is not OGIVE:
            return None
        if self.form not in (None, "correlated", "hierarchical-2"):
            return self.form
        if LOADING.name in table.stems - table.item_stems and len(table.structure.traits) > 1:
            return "hierarchical-1"
        one_ability = theta is not None and (theta == theta[:, :1]).all()
        if self.form is None and (one_ability or (population.correlation == 1).all()):
            return "single"
        if np.isnan(population.correlation).any() and fitted is not None:
            if self.form is None and theta is None and fitted.traits == 1:
                return "single"  # nothing in the truth speaks against the fit's one ability
            if fitted.general in ("hierarchical-1", "additive"):
                raise InputError(
                    f"The truth cannot be put in the terms of the {fitted.general} model without "
                    "the subtests' correlations. Give `simulate` a `correlation`, or state the "
                    "truth `rho`, the loadings `beta` or the general slopes `alpha0`."
                )
        return self.form or "correlated"

    def _abilities(self, form: Form | None) -> NDArray:
        """(persons, abilities). A single column stands for every trait."""
        traits = len(self.table.structure.traits)
        count = traits + 1 if form in WITH_GENERAL else traits
        abilities = np.full((self.persons, count), np.nan)
        if self.theta is not None:
            abilities[:, :traits] = self.theta[:, :traits]
            if count == self.theta.shape[1]:
                abilities[:, -1] = self.theta[:, -1]
        return abilities

    def _from_origin(self, items: NDArray, mean: NDArray) -> NDArray:
        """The same items (rows, items) after θ → θ − mean."""
        structure = self.table.structure
        roles = Roles(self.family.rows(max(structure.categories)))
        shift = np.array(structure.vectors) @ mean
        moved = items.copy()
        moved[roles.location] -= shift
        moved[roles.intercept] -= np.where(shift == 0, 0, items[0] * shift)
        return moved
