"""Normal traits whose correlations are free, or are left out of the fit."""

from dataclasses import dataclass

from numpy.typing import NDArray

from simstudy.irt.populations.base import NormalPopulation, Values
from simstudy.irt.unconstraining import Array


@dataclass(frozen=True)
class Correlated(NormalPopulation):
    """θ ~ N(0, Σ), with every correlation matrix equally likely beforehand."""

    has_free_covariance = True

    def factor(self, values: Values) -> Array:
        return self.cholesky(values)

    def true_covariance(self, values: Values, sigma: NDArray) -> NDArray:
        return sigma


@dataclass(frozen=True)
class Uncorrelated(Correlated):
    """The traits are taken to be independent, as those of a bifactor pattern are."""

    @property
    def free_correlations(self) -> bool:
        return False


@dataclass(frozen=True)
class Separate(Uncorrelated):
    """The consecutive approach: the traits may be correlated, but each is fitted by itself."""

    correlates_scores = True
