"""Two-parameter logistic items (Birnbaum, 1968): P(correct) = logistic(a·(θ − b))."""

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.family import Array, Family, Parameter

# Every logistic model has this slope.
SLOPE = Parameter(
    "a",
    "slope",
    "slope",
    prior=Distribution("lognormal", (0.2, 0.6)),
    truth=Distribution("lognormal", (0.3, 0.3)),
)
DIFFICULTY = Parameter(
    "b",
    "location",
    "location",
    prior=Distribution("normal", (0.0, 2.0)),
    truth=Distribution("normal", (0.0, 1.0)),
)


def log_weights(theta: Array, categories: Array, a: Array, b: Array) -> list[Array]:
    log_odds = a * (theta - b)
    return [0 * log_odds, log_odds]


TWO_PL = Family("2pl", log_weights, (SLOPE, DIFFICULTY), binary=True)
