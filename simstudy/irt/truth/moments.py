"""The population behind a researcher's own traits: as stated, or else as the traits show it."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError

# Standard errors between a sample's moment and the population's. Chance gives two in a billion.
CONTRADICTION = 6.0


class TraitMoments(NamedTuple):
    """NaN marks what is not stated."""

    mean: NDArray  # (traits,)
    variance: NDArray  # (traits,)
    correlation: NDArray  # (traits, traits)

    @property
    def covariance(self) -> NDArray:
        sd = np.sqrt(self.variance)
        return self.correlation * np.outer(sd, sd)

    def completed(self, theta: NDArray | None, variance: NDArray | float = 1.0) -> TraitMoments:
        """With a mean of 0 and this ``variance`` where none is stated.

        If the persons' traits ``theta`` (persons, traits) plainly have others, theirs are taken,
        since a truth on another scale than the fit's would show as bias. That, and traits that
        contradict what is stated, are warned of.
        """
        assumed = self._replace(
            mean=np.nan_to_num(self.mean),
            variance=np.where(np.isnan(self.variance), variance, self.variance),
        )
        if theta is None:
            return assumed
        sample_variance = theta.var(0)
        if not sample_variance.all():
            raise InputError(
                "All persons have the same true trait, so items have no scale to be estimated on. "
                "Let `theta` vary."
            )
        means, variances, correlations = assumed._contradicted_by(theta)
        no_mean, no_variance = np.isnan(self.mean), np.isnan(self.variance)
        not_standard = (means & no_mean) | (variances & no_variance)
        new_mean, new_variance = not_standard & no_mean, not_standard & no_variance
        if not_standard.any():
            warnings.warn(
                "The true traits are not standard, so the truth was put on the fit's scale by the "
                "persons' own mean and variance. To use the population's, state them as the truths "
                "`theta_mean` and `sigma`.",
                stacklevel=2,
            )
        if (means & ~new_mean).any() or (variances & ~new_variance).any() or correlations.any():
            warnings.warn(
                "The true traits `theta` are far from their stated mean or covariance, against "
                "which the fit was scored. Correct the truths `theta_mean`, `sigma` and `rho`.",
                stacklevel=2,
            )
        return assumed._replace(
            mean=np.where(new_mean, theta.mean(0), assumed.mean),
            variance=np.where(new_variance, sample_variance, assumed.variance),
        )

    def _contradicted_by(self, theta: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Which means, variances and correlations the sample rules out.

        A moment's standard error is the larger of the sample's own and a normal population's.
        """
        limit = CONTRADICTION / np.sqrt(len(theta))
        centred = theta - theta.mean(0)
        variance = centred.var(0)
        mean_sd = np.sqrt(np.maximum(variance, self.variance))
        variance_sd = np.maximum((centred**2).std(0), np.sqrt(2) * self.variance)
        standard = centred / np.sqrt(variance)
        correlation = standard.T @ standard / len(theta)
        product_variance = (standard**2).T @ standard**2 / len(theta) - correlation**2
        correlation_sd = np.sqrt(np.maximum(product_variance, 1))
        return (
            np.abs(theta.mean(0) - self.mean) > limit * mean_sd,
            np.abs(variance - self.variance) > limit * variance_sd,
            np.abs(correlation - self.correlation) > limit * correlation_sd,
        )
