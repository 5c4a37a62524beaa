"""The answers in the form that makes the two large matrix products smallest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simstudy.irt.data import MISSING, Responses
from simstudy.irt.unconstraining import Array

MOST_PERSONS = 50_000  # beyond it, float32 would blur a rare first category's count
VECTOR = 16  # numbers that a CPU takes at once


def padded_size(persons: int) -> int:
    """The next size on a ladder with eight rungs to each doubling, so that sizes share programs."""
    rung = max(VECTOR, 2 ** (persons.bit_length() - 4))
    return -(-persons // rung) * rung


class Answers(NamedTuple):
    """One-hot answers, by category and then by slot.

    Persons without answers fill them up to `padded_size`, which changes no posterior.

    Where nobody skipped some of a trait's items, an item's first category is whatever the others
    leave. One row then stands for all first categories, which saves a quarter of the arithmetic
    with four categories, and half with two.
    """

    in_use: Array  # (traits, slots, 1): whether a slot has answers. None: `rows` is whole
    rows: Array  # (traits, rows, persons)

    @classmethod
    def of(cls, datasets: Sequence[Responses]) -> Answers:
        """With a first axis of data sets."""
        persons, structure = len(datasets[0].values), datasets[0].structure
        padding = (0, padded_size(persons) - persons), (0, 0)
        padded = (np.pad(data.values, padding, constant_values=MISSING) for data in datasets)
        indicators = np.stack([Responses(values, structure).indicators() for values in padded])
        *leading, _, slots, size = indicators.shape
        rows, answered = indicators.reshape(*leading, -1, size), np.asarray(indicators.any(-3))
        in_use, present = answered.any(-1, keepdims=True), answered.any(-2, keepdims=True)
        if persons > MOST_PERSONS or (answered != (in_use & present)).any():
            return cls(None, rows)
        rows = rows[..., slots - 1 :, :].copy()
        rows[..., :1, :] = present
        return cls(in_use.astype(np.float32), rows)

    def by_person(self, table: Sequence[Array]) -> Array:
        """A table, (traits, slots, nodes) for each category, summed over each person's answers.

        Returns (traits, nodes, persons).
        """
        xp, (first, *others) = table[0].__array_namespace__(), table
        if self.in_use is not None:
            others = [category - first for category in others]
            first = (self.in_use * first).sum(1, keepdims=True)
        return xp.concatenate([part.mT for part in (first, *others)], 2) @ self.rows

    def by_item(self, weights: Array, slots: int) -> list[Array]:
        """The persons' weights (traits, persons, nodes) summed by answer, shaped like a table."""
        xp, sums = weights.__array_namespace__(), self.rows @ weights
        lead = slots if self.in_use is None else 1
        first, *others = xp.split(sums, np.arange(lead, sums.shape[1], slots), 1)
        if self.in_use is not None:
            first = self.in_use * first - sum(others)
        return [first, *others]
