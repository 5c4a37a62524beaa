"""What items with known parameters imply: category curves, expected answers and information."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.models.data import Structure
from simstudy.irt.models.family import Family

STEP = 1e-4  # of the central differences


@dataclass(frozen=True)
class Calibration:
    """A between-item test with known parameters.

    Methods take ``theta``, values of an item's own trait that broadcast against (items, points),
    and ``items``, an index that selects some items.
    """

    family: Family
    structure: Structure
    items: NDArray  # (rows, items), constrained
    covariance: NDArray

    @cached_property
    def sd(self) -> NDArray:
        return np.sqrt(self.covariance.diagonal())

    @cached_property
    def correlation(self) -> NDArray:
        return self.covariance / np.outer(self.sd, self.sd)

    @cached_property
    def members(self) -> list[NDArray]:
        """The items of each trait."""
        return [np.flatnonzero(self.structure.home == trait) for trait in range(len(self.sd))]

    def probabilities(self, theta: NDArray, items: Any = slice(None)) -> NDArray:
        """(categories, items, points), with zeros for the categories that an item lacks."""
        return np.exp(self.log_probabilities(theta, items))

    def log_probabilities(
        self, theta: NDArray, items: Any = slice(None), values: NDArray | None = None
    ) -> NDArray:
        """(categories, ..., items, points). ``values``, (rows, ..., items), replaces the own."""
        values = self.items if values is None else values
        # A last, richest item makes the family read all rows, whichever items are selected.
        categories = np.array(self.structure.categories)
        chosen = np.append(np.arange(len(categories))[items], categories.argmax())
        if np.ndim(theta) > 1 and theta.shape[-2] > 1:
            theta = np.concatenate([theta, theta[..., :1, :]], -2)
        weights = self.family.masked_log_weights(
            theta, values[..., chosen, None].astype(float), categories[chosen, None]
        )[..., :-1, :]
        weights = np.maximum(weights - weights.max(0), -600)
        return weights - np.log(np.exp(weights).sum(0))

    def expected(self, theta: NDArray, items: Any = slice(None)) -> NDArray:
        """The mean answer, counted from 0: (items, points)."""
        probabilities = self.probabilities(theta, items)
        return np.tensordot(np.arange(len(probabilities)), probabilities, 1)

    def information(self, theta: NDArray, items: Any = slice(None)) -> NDArray:
        """Fisher information about the trait, Σ P·(∂ log P / ∂θ)²: (items, points)."""
        below, above = (self.log_probabilities(theta + step, items) for step in (-STEP, STEP))
        return (np.exp((below + above) / 2) * ((above - below) / (2 * STEP)) ** 2).sum(0)

    def crossings(self, item: int) -> NDArray:
        """The trait values, within 8 SDs, at which another category becomes the most probable."""
        theta = np.linspace(-8, 8, 4001) * self.sd[self.structure.home[item]]
        logs = self.log_probabilities(theta, [item])[:, 0]
        best = logs.argmax(0)
        last = np.flatnonzero(np.diff(best))
        before, after = (logs[best[last], at] - logs[best[last + 1], at] for at in (last, last + 1))
        return theta[last] + (theta[1] - theta[0]) * before / (before - after)
