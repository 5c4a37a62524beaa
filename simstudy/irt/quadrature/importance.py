"""What the two importance samplers share.

A person's points come in two independent halves, whose disagreement measures the error.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
lazy from scipy.stats import qmc

from simstudy.irt.quadrature.arrays import draw_index, scaled_exp
from simstudy.irt.quadrature.draws import DrawTables
from simstudy.irt.quadrature.interface import Integral

TEMPERING = 0.85  # proposals use the likelihood to this power, so that their tails are heavy enough


def sobol_uniforms(traits: int, persons: int, points: int, rng: np.random.Generator) -> NDArray:
    """Sobol points, shifted anew for each half and person: (traits, persons, points)."""
    base = qmc.Sobol(traits, rng=rng).random(points // 2).T[:, None, None]
    shifts = rng.random((traits, persons, 2, 1))
    return ((base + shifts) % 1).reshape(traits, persons, points)


def weighted_integrals(
    batch: list[DrawTables],
    log_weights: NDArray,
    log_constant: NDArray,
    nodes: NDArray,
    rng: np.random.Generator | None,
) -> Iterator[Integral]:
    """Average the importance weights of a few draws.

    Parameters
    ----------
    batch : the draws.
    log_weights : (persons, points, draws), which is overwritten.
    log_constant : what they leave out. It broadcasts against (persons, draws).
    nodes : the points' node numbers, (traits, persons, points).
    rng : resamples one point for each person and draw.
    """
    weights, log_scale = scaled_exp(log_weights, 1)
    first, second = (half.mean(1) for half in np.split(weights, 2, 1))
    log_likelihood = log_constant + log_scale + np.log((first + second) / 2)
    noise = (first - second) / (first + second)
    if rng:
        chosen = draw_index(weights.swapaxes(0, 1), rng.random(noise.shape))
        nodes = np.take_along_axis(nodes, chosen[None], 2)
    for k, at in enumerate(batch):
        drawn = at.log_probabilities(nodes[..., k]) if rng else None
        yield Integral(at.draw, log_likelihood[:, k], noise[:, k], drawn)
