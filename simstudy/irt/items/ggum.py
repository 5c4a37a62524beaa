"""The generalized graded unfolding model (Roberts, Donoghue and Laughlin, 2000)."""

from collections.abc import Sequence

from simstudy.irt.distributions import Distribution, Pooled
from simstudy.irt.items.family import Array, Family, Parameter


def log_weights(
    theta: Array, categories: Array, alpha: Array, delta: Array, tau: Sequence[Array]
) -> list[Array]:
    """Log of exp(α[z·x − Σₖτₖ]) + exp(α[(M − z)·x − Σₖτₖ]) for each category z.

    Here x = θ − δ, M = 2·categories − 1, and k runs to z. Probabilities are even in x, so we
    take x = −|θ − δ|. The second term is then the first times a number in (0, 1], and nothing
    overflows at any slope or distance.
    """
    xp = alpha.__array_namespace__()
    distance = alpha * xp.abs(theta - delta)
    decay = xp.exp(-distance)
    ratios = [decay]  # of the second term to the first: decay ** (M − 2z), from the top down
    for z in reversed(range(len(tau))):
        ratios.insert(0, xp.where(z < categories - 1, ratios[0] * decay * decay, decay))
    return [
        xp.log(1 + ratio) - z * distance - alpha * sum(tau[:z]) for z, ratio in enumerate(ratios)
    ]


def threshold_mean(step: int, steps: int) -> float:
    """Wang and Wu's means for four categories, and their range spaced evenly for others."""
    if steps == 3:
        return (-2.0, -1.0, -0.5)[step]
    return -1.0 if steps == 1 else -2.0 + 1.5 * step / (steps - 1)


GGUM = Family(
    "ggum",
    log_weights,
    (
        Parameter(
            "alpha",
            "slope",
            "slope",
            prior=Pooled(mean=0.0, sd=0.4, spread=0.45),
            truth=Distribution("lognormal", (0.0, 0.5)),
            presets={"paper": Distribution("lognormal", (0.0, 0.5))},
        ),
        Parameter(
            "delta",
            "location",
            "location",
            prior=Pooled(mean=0.0, sd=1.1, spread=0.4, spread_sd=0.5, df=20),
            truth=Distribution("uniform", (-2.0, 2.0)),
            presets={"paper": Distribution("normal", (0.0, 2.0))},
        ),
        Parameter(
            "tau",
            "threshold",
            "distance",
            prior=lambda *step: Pooled(
                threshold_mean(*step), sd=1.3, spread=0.35, spread_sd=0.6, df=8
            ),
            count=lambda categories: categories - 1,
            truth=lambda *step: Distribution("normal", (threshold_mean(*step), 0.2)),
            presets={"paper": lambda *step: Distribution("normal", (threshold_mean(*step), 2.0))},
        ),
    ),
    unfolding=True,
)
