"""Luo's (2001) hyperbolic cosine model for graded answers, with a slope for each item.

P(k)/P(k − 1) = cosh(α·λₖ) / cosh(α·(θ − δ)). So category k is likelier than the one below it
within the *latitude* λₖ of the item's location.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.family import Array, Family, Parameter
from simstudy.irt.items.ggum import GGUM, threshold_mean


def log_weights(
    theta: Array, categories: Array, alpha: Array, delta: Array, latitude: Sequence[Array]
) -> list[Array]:
    xp = alpha.__array_namespace__()

    def log_cosh(length: Array) -> Array:
        """Up to log 2, which cancels."""
        return xp.logaddexp(alpha * length, -alpha * length)

    of_distance = log_cosh(theta - delta)
    return [0 * of_distance, *accumulate(log_cosh(each) - of_distance for each in latitude)]


def log_median(step: int, steps: int) -> float:
    """Of a latitude: half a unit beyond where the GGUM's default thresholds lie."""
    return float(np.log(0.5 - threshold_mean(step, steps)))


_, _location, _ = GGUM.parameters
HYPERBOLIC_COSINE = Family(
    "hyperbolic-cosine",
    log_weights,
    (
        Parameter(
            "alpha",
            "slope",
            "slope",
            prior=Distribution("lognormal", (0.3, 0.5)),
            truth=Distribution("lognormal", (0.4, 0.25)),
        ),
        _location,
        Parameter(
            "latitude",
            "threshold",
            "gap",
            prior=lambda *step: Distribution("lognormal", (log_median(*step), 0.5)),
            count=lambda categories: categories - 1,
            truth=lambda *step: Distribution("lognormal", (log_median(*step), 0.15)),
        ),
    ),
    unfolding=True,
)
