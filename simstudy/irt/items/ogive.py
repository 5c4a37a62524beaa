"""Two-parameter normal-ogive items: P(correct) = Φ(α·θ − γ), or Φ(α₀·θ₀ + α·θ − γ)."""

from functools import cache

import numpy as np
lazy from scipy.special import erfcx

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.family import Array, Family, Parameter
from simstudy.irt.structure import Structure

POSITIVE_PRIOR = Distribution("half-normal", (2.0,))
BEND, DEGREE = 0.3, 8  # of the polynomial in `scaled_tail`


def scaled_tail(x: Array) -> Array:
    """Φ(−x)·exp(x²/2) for x ≥ 0, which stays representable where the tail underflows.

    In JAX and in float32 it is a polynomial in 1/(1 + 0.3·x), with a relative error under 1e-6.
    """
    if x.__array_namespace__() is np and x.dtype != np.float32:
        return erfcx(x / np.sqrt(2)) / 2
    t, total = 1 / (1 + BEND * x), 0.0
    for coefficient in _tail_polynomial():
        total = (total + coefficient) * t
    return total


@cache
def _tail_polynomial() -> list[float]:
    t = (np.polynomial.chebyshev.chebpts1(DEGREE + 1) + 1) / 2
    return np.polyfit(t, scaled_tail((1 / t - 1) / BEND) / t, DEGREE).tolist()


def log_odds(eta: Array) -> Array:
    """log Φ(η) − log Φ(−η)."""
    xp = eta.__array_namespace__()
    sign = 1 - 2 * (eta < 0).astype(eta.dtype)
    tail = scaled_tail(sign * eta)
    return sign * (eta**2 / 2 + xp.log(1 / tail - xp.exp(-(eta**2) / 2)))


def log_weights(
    theta: Array,
    categories: Array,
    alpha: Array,
    gamma: Array,
    alpha0: Array = 0,
    general: Array = 0,
) -> list[Array]:
    odds = log_odds(alpha * theta + (alpha0 * general - gamma))
    return [odds.__array_namespace__().zeros_like(odds), odds]


OGIVE = Family(
    "ogive",
    log_weights,
    (
        Parameter(
            "alpha", "slope", "slope", POSITIVE_PRIOR, truth=Distribution("uniform", (0.3, 1.0))
        ),
        Parameter(
            "gamma",
            "intercept",
            "intercept",
            Distribution("normal", (0.0, 2.0)),
            truth=Distribution("uniform", (-1.0, 1.0)),
        ),
    ),
    binary=True,
)
ADDITIVE = Family(
    "ogive-additive",
    log_weights,
    (
        *OGIVE.parameters,
        Parameter(
            "alpha0",
            "general_slope",
            "general_slope",
            POSITIVE_PRIOR,
            truth=Distribution("uniform", (0.3, 1.0)),
        ),
    ),
    binary=True,
    without_general=OGIVE,
)


def independent_slopes(structure: Structure, items: Array, correlations: Array) -> Array:
    """Additive items (..., rows, items) that answer alike when all abilities are uncorrelated.

    The part of a specific ability that goes with the general one moves to the general slope,
    which may then be negative. ``correlations`` is (..., traits).
    """
    xp, r = items.__array_namespace__(), correlations[..., structure.home]
    alpha, gamma, alpha0 = xp.moveaxis(items, -2, 0)
    return xp.stack([alpha * xp.sqrt(1 - r**2), gamma, alpha0 + alpha * r], -2)
