"""Drawing answers from a model."""

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import Background
from simstudy.irt.parameters import Parameters

CELLS_AT_A_TIME = 200_000


def draw_answers(
    rng: np.random.Generator,
    parameters: Parameters,
    theta: NDArray,
    background: Background | None = None,
    preference: NDArray | None = None,
) -> NDArray[np.int8]:
    """Answers (persons, items) by persons with abilities ``theta``.

    A ``preference``, (categories, items), multiplies each category's odds.
    """
    categories, answers = np.array(parameters.structure.categories), []
    pieces = 1 + len(theta) * len(categories) // CELLS_AT_A_TIME
    for some in np.array_split(np.arange(len(theta)), pieces):
        chances = parameters.chances(theta[some], background and background.of(some))
        if preference is not None:
            chances *= preference[:, None]
            chances /= chances.sum(0)
        passed = (chances.cumsum(0)[:-1] < rng.random(chances.shape[1:])).sum(0, dtype=np.int8)
        answers.append(np.minimum(passed, categories - 1, dtype=np.int8))
    return np.concatenate(answers)
