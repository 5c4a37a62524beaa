"""The answers in the form that makes the two large matrix products smallest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.unconstraining import Array

MOST_PERSONS = 50_000  # beyond it, float32 would blur a rare first category's count
VECTOR = 16  # numbers that a CPU takes at once


def padded_size(persons: int) -> int:
    """The next size on a ladder with eight rungs to each doubling, so that sizes share programs."""
    rung = max(VECTOR, 2 ** (persons.bit_length() - 4))
    return -(-persons // rung) * rung


def indicators_of(data: Responses, copies: int = 1) -> NDArray[np.float32]:
    """One-hot answers, (traits, categories, slots, persons), with slots as a `Table` has them."""
    indicators = Responses(data.values, data.structure.by_direction).indicators()
    if copies == 1:
        return indicators
    return np.concatenate([indicators * group for group in _groups_apart(data, copies)], -2)


def _groups_apart(data: Responses, copies: int) -> NDArray[np.float32]:
    """(groups, persons). They count as one, unless they differ in their items."""
    background = data.background
    if background is None or (copies == 1 and data.structure.forms is None):
        return np.ones((1, len(data.values)), np.float32)
    return background.groups.astype(np.float32)


class Answers(NamedTuple):
    """One-hot answers, by category and then by slot.

    Persons without answers fill them up to `padded_size`, which changes no posterior.

    Where nobody skipped any item of their group's form, an item's first category is whatever the
    others leave. One row for each group then stands for all first categories, which saves a
    quarter of the arithmetic with four categories, and half with two.
    """

    in_use: Array  # (traits, slots, groups): whether a slot has answers. None: `rows` is whole
    rows: Array  # (traits, rows, persons)

    @classmethod
    def of(cls, datasets: Sequence[Responses], copies: int = 1) -> Answers:
        """With a first axis of data sets. With DIF, each group has one of the ``copies``."""
        persons = len(datasets[0].values)
        padding = (0, padded_size(persons) - persons)
        indicators = np.stack([indicators_of(data, copies) for data in datasets])
        indicators = np.pad(indicators, [*[(0, 0)] * 4, padding])
        groups = np.pad(
            [_groups_apart(data, copies) for data in datasets], [(0, 0), (0, 0), padding]
        )
        *leading, _, slots, size = indicators.shape
        rows, answered = indicators.reshape(*leading, -1, size), indicators.sum(-3)
        present = groups[:, None] * answered.any(-2, keepdims=True)
        in_use = (answered @ present.mT > 0).astype(np.float32)
        if persons > MOST_PERSONS or (answered != in_use @ present).any():
            return cls(None, rows)
        return cls(in_use, np.concatenate([present, rows[..., slots:, :]], -2))

    def by_person(self, table: Sequence[Array]) -> Array:
        """A table, (traits, slots, nodes) for each category, summed over each person's answers.

        Returns (traits, nodes, persons).
        """
        xp, (first, *others) = table[0].__array_namespace__(), table
        if self.in_use is not None:
            others = [category - first for category in others]
            first = (self.in_use[..., None] * first[:, :, None]).sum(1)
        return xp.concatenate([part.mT for part in (first, *others)], 2) @ self.rows

    def by_item(self, weights: Array, slots: int) -> list[Array]:
        """The persons' weights (traits, persons, nodes) summed by answer, shaped like a table."""
        xp, sums = weights.__array_namespace__(), self.rows @ weights
        lead = slots if self.in_use is None else self.in_use.shape[-1]
        first, *others = xp.split(sums, np.arange(lead, sums.shape[1], slots), 1)
        if self.in_use is not None:
            first = (self.in_use[..., None] * first[:, None]).sum(2) - sum(others)
        return [first, *others]
