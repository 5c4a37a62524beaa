"""Item parameters from a file."""

from __future__ import annotations

from dataclasses import dataclass

from numpy.typing import NDArray

from simstudy.irt.models.data import Structure
from simstudy.irt.models.family import Family


@dataclass(frozen=True)
class ItemBank:
    """Items with known parameters."""

    structure: Structure
    values: NDArray  # (rows, items), constrained; 1 where an item lacks the parameter
    covariance: NDArray | None = None  # of the traits, where the source gives it


def read_item_bank(path: str, family: Family) -> ItemBank:
    raise NotImplementedError
