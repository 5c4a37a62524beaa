"""The prior of a population's parameters, and their coordinates without bounds."""

from math import lgamma, log, pi, prod
from typing import NamedTuple

import numpy as np

from simstudy.irt.background import GROUP_RHO, IN_TRAIT_UNITS, rescaled
from simstudy.irt.distributions import Density, Distribution
from simstudy.irt.linear_algebra import diagonal, invert_lower
from simstudy.irt.populations.base import CHOLESKY, Population, Values
from simstudy.irt.unconstraining import Array, correlation_cholesky, correlation_coordinates

WISHART_SCALE = 1e-3
LOG_SD_PRIOR = Distribution("normal", (0.0, 1.0))


class PopulationPrior(NamedTuple):
    """Densities here have every constant in place, as Bayes factors need.

    Attributes
    ----------
    stated : the density of each of the population's free parameters, by name.
    marker : whether the traits' SDs are free, since fixed slopes set their units.
    wishart : whether their covariance then has Wang and Wu's inverse Wishart prior, in place of
        uniform correlations and lognormal SDs.
    """

    population: Population
    stated: dict[str, Density]
    marker: bool
    wishart: bool

    @property
    def size(self) -> int:
        """The number of coordinates, without any SDs."""
        population = self.population
        of_parameters = sum(p.free_values(population.traits) for p in population.free_parameters)
        return self._pairs * (1 + population.other_correlations) + of_parameters

    @property
    def _pairs(self) -> int:
        traits = self.population.traits
        return traits * (traits - 1) // 2 if self.population.free_correlations else 0

    def coordinates(self, values: Values) -> Array:
        parts = [correlation_coordinates(values[CHOLESKY])] if self._pairs else []
        for parameter in self.population.free_parameters:
            free = values[parameter.name].reshape(-1)[
                : parameter.free_values(self.population.traits)
            ]
            parts.append(self.stated[parameter.name].bounds.unconstrain(free))
        if self.population.other_correlations:
            cholesky = values[GROUP_RHO].__array_namespace__().linalg.cholesky(values[GROUP_RHO])
            parts.append(correlation_coordinates(cholesky).ravel())
        return parts[0].__array_namespace__().concatenate(parts) if parts else np.zeros(0)

    def at(self, x: Array, log_sd: Array) -> tuple[dict[str, Array], Array]:
        """The values at coordinates ``x``, and the log prior density of ``x`` and any log SDs."""
        xp, traits = x.__array_namespace__(), self.population.traits
        values, log_density, start = {}, 0.0, self._pairs
        if self._pairs:
            values[CHOLESKY], log_density = correlation_cholesky(x[:start], traits)
            if not self.wishart:
                log_density -= _log_correlation_volume(traits)
        for parameter in self.population.free_parameters:
            density, end = self.stated[parameter.name], start + parameter.free_values(traits)
            free = density.bounds.constrain(x[start:end])
            log_density += (density.log(free) + density.bounds.log_jacobian(x[start:end])).sum()
            shape = parameter.shape(traits)
            values[parameter.name] = xp.broadcast_to(free, prod(shape)).reshape(shape)
            start = end
        if others := self.population.other_correlations:
            cholesky, log_jacobian = correlation_cholesky(x[start:].reshape(others, -1), traits)
            values[GROUP_RHO] = cholesky @ cholesky.mT
            log_density += log_jacobian - others * _log_correlation_volume(traits)
        return values, log_density + self.scale_log_density(values, log_sd).sum()

    def rescaled(self, values: Values, shift: Array, log_scale: Array) -> tuple[Values, Array]:
        """The groups and effects after θ → (θ − shift)·exp(log_scale).

        Also returns their log prior density with the map's log Jacobian: (traits,).
        """
        moved = rescaled(values, shift, log_scale.__array_namespace__().exp(log_scale))
        terms = (
            self.stated[name].log(moved[name]) + log_scale
            for name in IN_TRAIT_UNITS
            if name in moved
        )
        return moved, sum(term.sum(0) for term in terms)

    def scale_log_density(self, values: Values, log_sd: Array) -> Array:
        """Of any free log SDs: (traits,) terms, each with one SD.

        The inverse Wishart also involves the correlations R. Since Σ = diag(sd)·R·diag(sd) has the
        Jacobian ∏ 2·sd^(traits + 1), it is |R|^−(df + traits + 1)/2 · ∏ sd^−df · exp(−½ tr ΨΣ⁻¹).
        """
        xp = log_sd.__array_namespace__()
        if not self.marker:
            return xp.zeros_like(log_sd)
        if not self.wishart:
            return Density.of(LOG_SD_PRIOR).log(log_sd)
        df = self.population.traits if self._pairs else 1  # the traits in one covariance matrix
        cholesky = xp.asarray(self.population.cholesky(values))
        precision = (invert_lower(cholesky) ** 2).sum(0) * xp.exp(-2 * log_sd)
        determinant = -(2 * df + 1) * xp.log(diagonal(cholesky))
        kernel = determinant - df * log_sd - WISHART_SCALE / 2 * precision
        return kernel + _log_wishart_constant(df) / df


def _log_correlation_volume(traits: int) -> float:
    """Of the set of all correlation matrices (Lewandowski, Kurowicka and Joe, 2009)."""
    return sum(k * (k * log(2) + 2 * lgamma((k + 1) / 2) - lgamma(k + 1)) for k in range(1, traits))


def _log_wishart_constant(size: int) -> float:
    """With as many degrees of freedom as traits, and the Jacobian's factors of 2."""
    log_gamma = size * (size - 1) / 4 * log(pi) + sum(lgamma((k + 1) / 2) for k in range(size))
    return size**2 / 2 * log(WISHART_SCALE / 2) + size * log(2) - log_gamma
