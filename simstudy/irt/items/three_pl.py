"""Three-parameter logistic items (Birnbaum, 1968): P(correct) = c + (1 − c)·logistic(a·(θ − b))."""

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.family import Array, Family, Parameter
from simstudy.irt.items.two_pl import DIFFICULTY, SLOPE

MARGIN = 1e-7  # keeps the logarithms finite where c is 0 or 1


def log_weights(theta: Array, categories: Array, a: Array, b: Array, c: Array) -> list[Array]:
    """The odds of a correct answer are (c + exp(a·(θ − b))) / (1 − c)."""
    xp = a.__array_namespace__()
    c = xp.clip(c, MARGIN, 1 - MARGIN)
    return [xp.log1p(-c), xp.logaddexp(xp.log(c), a * (theta - b))]


GUESSING = Parameter(
    "c",
    "asymptote",
    "constant",
    prior=Distribution("beta", (5.0, 17.0, 0.0, 1.0)),  # BILOG's, which has its mode at 0.2
    truth=Distribution("uniform", (0.1, 0.3)),
    bounds=(0.0, 1.0),
)
THREE_PL = Family("3pl", log_weights, (SLOPE, DIFFICULTY, GUESSING), binary=True)
