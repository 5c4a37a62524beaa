"""Muraki's (1992) generalized partial credit model: log P(k)/P(k − 1) = a·(θ − bₖ)."""

from collections.abc import Sequence
from itertools import accumulate

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.family import Array, Family, Parameter
from simstudy.irt.items.two_pl import SLOPE


def log_weights(theta: Array, categories: Array, a: Array, b: Sequence[Array]) -> list[Array]:
    steps = [a * (theta - difficulty) for difficulty in b]
    return [0 * steps[0], *accumulate(steps)]


def step_mean(step: int, steps: int) -> float:
    """Evenly spaced from −1 to 1."""
    return 0.0 if steps == 1 else 2 * step / (steps - 1) - 1


GPCM = Family(
    "gpcm",
    log_weights,
    (
        SLOPE,
        Parameter(
            "b",
            "location",
            "location",
            prior=lambda *step: Distribution("normal", (step_mean(*step), 2.0)),
            count=lambda categories: categories - 1,
            truth=lambda *step: Distribution("normal", (step_mean(*step), 0.6)),
        ),
    ),
)
