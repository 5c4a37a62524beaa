"""Finding a trait's posterior mode by Newton's method in a trust region."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

TRUST_REGION = {"initial_trust_radius": 0.5, "max_trust_radius": 10.0, "maxiter": 200, "gtol": 0}
MIN_INFORMATION = 4e-4  # in any direction: a standard error of 50
ROUNDING = 1e-13  # the relative error of a log posterior
RIDGE_TOLERANCE = 1e-5  # a gain in the log posterior that is not worth following a ridge for


@dataclass(frozen=True)
class Expansion:
    """A trait's log posterior to second order around ``x``, in the free coordinates."""

    x: NDArray
    log_posterior: float
    gradient: NDArray
    information: NDArray  # minus the Hessian
    log_likelihood: float
    weights: NDArray  # (persons, nodes): each person's posterior
    cell_scores: NDArray  # (cells, inputs, nodes): gradients of the log probabilities
    person_scores: NDArray  # (persons, free): gradients of the persons' log-likelihoods

    @cached_property
    def _eigen(self) -> tuple[NDArray, NDArray]:
        values, vectors = np.linalg.eigh(self.information)
        return values, vectors

    @property
    def least_information(self) -> float:
        return float(self._eigen[0][0])

    @property
    def decrement(self) -> float:
        """Newton's: the squared distance to the mode, in standard errors."""
        values, vectors = self._eigen
        return float(((self.gradient @ vectors) ** 2 / (np.abs(values) + ROUNDING)).sum())

    @property
    def converged(self) -> bool:
        """At a peak. Along a ridge the gradient vanishes too, but so does the curvature."""
        stationary = self.decrement < ROUNDING * abs(self.log_posterior) < np.inf
        return bool(stationary and self.least_information > MIN_INFORMATION)

    @property
    def on_ridge(self) -> bool:
        level = abs(self.least_information) <= MIN_INFORMATION
        return level and self.decrement < RIDGE_TOLERANCE

    @cached_property
    def covariance(self) -> NDArray:
        """The inverse of the information. It means nothing away from a peak, so is NaN there."""
        return np.linalg.inv(self.information) if self.converged else np.nan * self.information


def maximise(
    expand: Callable[[NDArray], Expansion], start: NDArray, free: NDArray, enough: float = 0
) -> tuple[Expansion, int]:
    """Where the optimiser stops when it varies the ``free`` coordinates, and its iterations.

    It may stop short of the mode, once Newton's decrement is below ``enough``.
    """

    @lru_cache(3)
    def at(*values: float) -> Expansion:
        x = start.copy()
        x[free] = values
        return expand(x)

    def stop_if_finished(values: NDArray) -> None:
        here = at(*values)
        if here.converged or here.on_ridge or here.decrement < enough:
            raise StopIteration

    result = minimize(  # a step to where the numbers overflow is rejected
        lambda values: np.nan_to_num(-at(*values).log_posterior, nan=np.inf, posinf=np.inf),
        start[free],
        method="trust-exact",
        jac=lambda values: -at(*values).gradient,
        hess=lambda values: np.nan_to_num(at(*values).information, posinf=0, neginf=0),
        callback=stop_if_finished,
        options=TRUST_REGION,
    )
    return at(*result.x), result.nit
