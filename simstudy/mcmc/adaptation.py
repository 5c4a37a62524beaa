"""What warm-up learns, for many chains that may each be at a different sweep."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class StepSizeRule(NamedTuple):
    """How a move's step size is tuned: by stochastic approximation (Robbins and Monro, 1951)."""

    initial: float
    target_rate: float
    largest: float

    def adapted(self, step_size: NDArray, rate: NDArray, gain: NDArray) -> NDArray:
        """After a move with this acceptance ``rate``. ``gain`` is by chain, and 0 after warm-up."""
        change = np.exp(by_chain(gain, step_size) * (np.asarray(rate) - self.target_rate))
        return np.minimum(step_size * change, self.largest).astype(np.float32)


def blend(average: NDArray, new: NDArray, weight: NDArray) -> NDArray:
    """A running average for each chain. ``weight`` is (chains,), and 1 forgets the past."""
    weight = by_chain(weight, new)
    return np.where(weight > 0, (1 - weight) * average + weight * new, average)


def by_chain(values: NDArray, like: NDArray) -> NDArray:
    """A (chains,) array, shaped to broadcast against one that has chains first."""
    return values.reshape(-1, *[1] * (like.ndim - 1))
