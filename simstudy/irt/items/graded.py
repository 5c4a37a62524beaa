"""Samejima's (1969) graded response model: P(answer ≥ k) = logistic(a·(θ − bₖ)).

The boundaries bₖ must rise, so an item has its first boundary `b`, and a positive `gap` up to each
later one.
"""

from collections.abc import Sequence
from itertools import accumulate

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.family import Array, Family, Parameter
from simstudy.irt.items.two_pl import SLOPE


def log_weights(
    theta: Array, categories: Array, a: Array, b: Array, gap: Sequence[Array]
) -> list[Array]:
    """A difference of two logistics is written as a product, which keeps its tails accurate."""
    xp = a.__array_namespace__()
    logits = [a * (theta - boundary) for boundary in accumulate(gap, initial=b)]
    below = [-xp.logaddexp(0, logit) for logit in logits]  # log P(answer ≤ k)
    above = [logit + log_below for logit, log_below in zip(logits, below, strict=True)]
    weights = [below[0]]
    for k, width in enumerate(gap):
        between = above[k] + below[k + 1] + xp.log(-xp.expm1(-a * width))
        weights.append(xp.where(k + 2 == categories, above[k], between))
    return [*weights, above[-1]]


GRADED = Family(
    "graded",
    log_weights,
    (
        SLOPE,
        Parameter(
            "b",
            "location",
            "location",
            prior=Distribution("normal", (-0.5, 2.0)),
            truth=Distribution("normal", (-1.0, 0.6)),
        ),
        Parameter(
            "gap",
            "threshold",
            "gap",
            prior=Distribution("lognormal", (-0.1, 0.7)),
            count=lambda categories: categories - 2,
            truth=Distribution("uniform", (0.6, 1.2)),
        ),
    ),
)
