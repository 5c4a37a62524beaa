"""What the populations share whose subtests are independent given a general ability."""

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.populations.base import Truth
from simstudy.irt.unconstraining import Array

ROUNDING = 1e-9


def one_factor(loadings: Array, residual_sd: Array) -> Array:
    """From independent standard (ε, θ₀) to (θ, θ₀), where θᵥ = loadingᵥ·θ₀ + residual_sdᵥ·εᵥ."""
    xp, identity = loadings.__array_namespace__(), np.eye(len(loadings) + 1)
    diagonal = identity * xp.append(residual_sd * xp.ones_like(loadings), 1)
    return diagonal + xp.outer(xp.append(loadings, 0), identity[-1])


def factor_correlations(truth: Truth) -> tuple[NDArray, NDArray] | None:
    """Each subtest's correlation with one factor that explains all of theirs, and the SD left.

    ``truth`` has unit variances. Two subtests get equal ones. None if there is no such factor.
    """
    traits, covariance = truth.population.traits, truth.parameters.covariance
    pairs = np.triu_indices(traits, 1)
    if truth.population.has_latent_general and len(covariance) > traits > 2:
        with_factor = covariance[:-1, -1]
    elif covariance[pairs].min() > 0:
        sums = np.eye(traits)[pairs[0]] + np.eye(traits)[pairs[1]]
        with_factor = np.exp(np.linalg.lstsq(sums, np.log(covariance[pairs]))[0])
        implied = np.outer(with_factor, with_factor)[pairs]
        explained = np.allclose(implied, covariance[pairs], atol=ROUNDING)
        if not explained or with_factor.max() >= 1 + ROUNDING:
            return None
    else:
        return None
    return with_factor, np.sqrt(np.maximum(1 - with_factor**2, 0).round(12))
