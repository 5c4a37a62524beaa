"""Response data, and the limits on their size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.models.structure import Structure

MISSING = -1
MAX_PERSONS = 1_000_000
MAX_ITEMS = 2_000
MAX_TRAITS = 12
MAX_CATEGORIES = 11
# Persons × items × categories. The estimators hold two float32 arrays of this size.
MAX_CELLS = 500_000_000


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
