"""The answers in the form that makes the two large matrix products smallest."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

MOST_PERSONS = 50_000  # beyond it, float32 would blur a rare first category's count


class Answers(NamedTuple):
    """One-hot answers, by category and then by slot.

    Where nobody skipped an item, its first category is whatever the others leave. One row of ones
    then stands for all first categories, which saves a quarter of the arithmetic with four
    categories, and half with two.
    """

    in_use: Any  # (traits, slots, 1): whether a slot has answers. None: `rows` is whole
    rows: Any  # (traits, rows, persons)

    @classmethod
    def of(cls, indicators: NDArray[np.float32]) -> Answers:
        """From `Responses.indicators`, or a stack of them."""
        *leading, _, slots, persons = indicators.shape
        rows, answered = indicators.reshape(*leading, -1, persons), indicators.sum((-3, -1))
        if persons > MOST_PERSONS or not np.isin(answered, (0, persons)).all():
            return cls(None, rows)
        rows = rows[..., slots - 1 :, :].copy()
        rows[..., 0, :] = 1
        return cls((answered > 0).astype(np.float32)[..., None], rows)

    def by_person(self, table: Array) -> Array:
        """A table (categories, traits, slots, nodes) summed over each person's answers.

        Returns (traits, nodes, persons).
        """
        first, *others = table
        if self.in_use is not None:
            first, others = (self.in_use * first).sum(1, keepdims=True), [t - first for t in others]
        return jnp.concatenate([part.mT for part in (first, *others)], 2) @ self.rows

    def by_item(self, weights: Array, slots: int) -> Array:
        """The persons' weights (traits, persons, nodes) summed by answer, shaped like a table."""
        sums = self.rows @ weights
        lead = slots if self.in_use is None else 1
        first, *others = jnp.split(sums, np.arange(lead, sums.shape[1], slots), 1)
        if self.in_use is not None:
            first = self.in_use * first - sum(others)
        return jnp.stack([first, *others])
