"""Samejima's graded response model, added from outside the package.

P(answer ≥ k) = logistic(a·(θ − bₖ)). The boundaries bₖ must rise, so an item is given by its
first boundary and the positive gaps up to each later one.
"""

from itertools import accumulate

from simstudy.irt import Distribution, Family, Parameter


def log_weights(theta, categories, a, b, gap):
    xp = a.__array_namespace__()  # NumPy when simulating, JAX when fitting
    logits = [a * (theta - boundary) for boundary in accumulate(gap, initial=b)]
    above = [-xp.logaddexp(0, -logit) for logit in logits]  # log P(answer > k)
    below = [-xp.logaddexp(0, logit) for logit in logits]
    weights = [below[0]]
    for k, width in enumerate(gap):
        between = above[k] + below[k + 1] + xp.log(-xp.expm1(-a * width))
        weights.append(xp.where(k + 2 == categories, above[k], between))  # an item's top category
    return [*weights, above[-1]]


graded = Family(
    "graded",
    log_weights,
    [
        Parameter("a", "slope", role="slope", prior=Distribution("lognormal", (0.3, 0.4))),
        Parameter("b", "location", role="location", prior=Distribution("normal", (-1.0, 1.0))),
        Parameter(
            "gap",
            "threshold",
            role="gap",
            prior=Distribution("lognormal", (0.0, 0.4)),
            count=lambda categories: categories - 2,
        ),
    ],
)
