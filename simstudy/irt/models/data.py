"""Response data, and the structure of the test that they come from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError

MISSING = -1
MAX_PERSONS = 1_000_000
MAX_ITEMS = 2_000
MAX_TRAITS = 12
MAX_CATEGORIES = 11
# Persons × items × categories. The estimators hold two float32 arrays of this size.
MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class Structure:
    """Which item measures which trait, and with how many categories.

    ``vectors`` has one design vector per item: the weight of each trait in what the item
    measures. In a between-item test each vector is a single 1 among zeros.

    Estimators hold items as a (traits, slots) block, each item under the first trait that it
    measures. Shorter subscales leave slots empty.
    """

    items: tuple[str, ...]
    traits: tuple[str, ...]
    categories: tuple[int, ...]
    vectors: tuple[tuple[float, ...], ...]

    @classmethod
    def between_items(
        cls, subscales: dict[str, list[str]], categories: dict[str, int]
    ) -> Structure:
        """A test in which each item measures one trait. Items follow the subscales' order."""
        items = tuple(item for members in subscales.values() for item in members)
        vectors = tuple(
            tuple(float(trait == own) for trait in subscales)
            for own, members in subscales.items()
            for _ in members
        )
        return cls(items, tuple(subscales), tuple(categories[item] for item in items), vectors)

    @cached_property
    def home(self) -> NDArray[np.intp]:
        """The first trait that each item measures: (items,)."""
        return (np.array(self.vectors) != 0).argmax(1)

    @cached_property
    def is_between(self) -> bool:
        return np.array_equal(self.vectors, np.eye(len(self.traits))[self.home])

    @cached_property
    def slot(self) -> NDArray[np.intp]:
        """Each item's position within its trait: (items,)."""
        earlier = np.cumsum(np.eye(len(self.traits), dtype=np.intp)[self.home], 0) - 1
        return earlier[np.arange(len(self.items)), self.home]

    def to_slots(self, values: NDArray, fill: object = 0) -> NDArray:
        """Rearrange (..., items) as (..., traits, slots)."""
        shape = (*values.shape[:-1], len(self.traits), self.slot.max() + 1)
        block = np.full(shape, fill, values.dtype)
        block[..., self.home, self.slot] = values
        return block

    def from_slots(self, block: Any) -> Any:
        """Rearrange (..., traits, slots) as (..., items)."""
        return block[..., self.home, self.slot]


@dataclass(frozen=True)
class Responses:
    """Answers as (persons, items) codes from 0, with `MISSING` for no answer."""

    values: NDArray[np.int8]
    structure: Structure

    def check_codes(self) -> None:
        """Refuse an answer that is none of its item's categories: it would count as missing."""
        values, counts = self.values, np.array(self.structure.categories)
        wrong = ~((values >= MISSING) & (values < counts) & (values == np.round(values)))
        if wrong.any():
            person, item = np.argwhere(wrong)[0]
            raise InputError(
                f"Person {person + 1} has the answer {values[person, item]} to item "
                f"{self.structure.items[item]}. Use whole numbers from 0 to {counts[item] - 1}, "
                f"and {MISSING} for no answer."
            )

    def indicators(self) -> NDArray[np.float32]:
        """One-hot answers: (traits, categories, slots, persons). No answer is all zeros."""
        codes = self.structure.to_slots(self.values, MISSING).transpose(1, 2, 0)
        categories = np.arange(max(self.structure.categories), dtype=np.int8)
        return (codes[:, None] == categories[:, None, None]).astype(np.float32, order="C")
