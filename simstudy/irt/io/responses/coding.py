"""From the cells of a sheet to categories counted from 0.

Codes keep their distances, so a category that nobody chose shifts no other. A value that does not
belong to the scale is refused with its place: it never becomes a category.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CATEGORIES, MISSING
from simstudy.irt.io.sheets import Sheet, cell_text, folded, is_blank, number
from simstudy.text import LONGEST_NAME

REMEDY = "Correct it, declare it with `missing=`, or state the scale with `codes=`."


class Scale(NamedTuple):
    """An item's lowest and highest code."""

    low: int
    high: int

    @classmethod
    def read(cls, given: Any) -> Scale:
        """From "1-5" or (1, 5)."""
        pair = isinstance(given, list | tuple | range) and len(given) > 1
        text = f"{given[0]}:{given[-1]}" if pair else str(given).replace("−", "-")
        found = re.fullmatch(r"\s*(-?\d{1,9})\s*(?:[-–:]|to|\.\.)\s*\+?(-?\d{1,9})\s*", text)
        if not found or not 1 <= int(found[2]) - int(found[1]) < MAX_CATEGORIES:
            raise InputError(
                f"`{given}` is not a scale. Give its lowest and highest code, such as 1-5, with "
                f"2 to {MAX_CATEGORIES} categories.",
                "codes",
            )
        return cls(int(found[1]), int(found[2]))

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    def __str__(self) -> str:
        return f"{self.low} to {self.high}"


# The default of right-or-wrong items. Unlike stated codes, it gives way to a file's own labels.
RIGHT_OR_WRONG = Scale(0, 1)


def _key(text: str) -> str | float:
    value = number(text)
    return folded(text) if value is None else value


def _texts(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, str):
        given = given.split(",")
    return tuple(map(cell_text, given if isinstance(given, Iterable) else [given]))


@dataclass(frozen=True)
class Coding:
    """The codes that mean no answer, and the answers' labels from lowest to highest."""

    missing: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()

    @classmethod
    def read(cls, missing: Any, labels: Any) -> Coding:
        if isinstance(labels, set | frozenset):
            raise InputError("A set has no order. List the labels, lowest first.", "labels")
        coding = cls(_texts(missing), _texts(labels))
        count = len(coding.labels)
        distinct = coding._ranks.keys() - coding._missing - {""}
        if count and not 2 <= len(distinct) == count <= MAX_CATEGORIES:
            raise InputError(
                f"List 2 to {MAX_CATEGORIES} different labels from lowest to highest, none of "
                "them a missing code.",
                "labels",
            )
        return coding

    @cached_property
    def _ranks(self) -> dict[str | float, int]:
        return {_key(label): rank for rank, label in enumerate(self.labels)}

    @cached_property
    def _missing(self) -> set[str | float]:
        return set(map(_key, self.missing))

    def declares(self, text: str) -> bool:
        """Whether the user named this as a code for no answer."""
        return _key(text) in self._missing

    def is_missing(self, text: str) -> bool:
        key = _key(text)
        return key in self._missing or (is_blank(text) and key not in self._ranks)

    def value(self, text: str) -> float | None:
        """A label's rank or a number's value."""
        return self._ranks.get(_key(text)) if self.labels else number(text)


class Codes:
    """The codes in some columns of a sheet.

    By column, ``values`` has each distinct cell's code or NaN, and ``counts`` each code's count.
    """

    def __init__(self, sheet: Sheet, columns: Sequence[int], coding: Coding) -> None:
        self.sheet = sheet
        self.coding = coding
        self.values: dict[int, NDArray] = {}
        self.counts: dict[int, pd.Series] = {}
        for column in columns:
            cells = sheet.columns[column]
            values = self.values[column] = np.full(len(cells.categories), np.nan)
            for place, text in enumerate(cells.categories):  # in order of appearance
                if coding.is_missing(text):
                    continue
                value = coding.value(text)
                if value is None or not float(value).is_integer():
                    where = sheet.place(column, int((cells.codes == place).argmax()))
                    raise InputError(
                        f"{where}: `{text[:LONGEST_NAME]}` {_complaint(coding, value)}"
                    )
                values[place] = value
            counts = pd.Series(np.bincount(cells.codes, minlength=len(values)))
            self.counts[column] = counts.groupby(values).sum()

    def pooled(self, columns: Iterable[int]) -> pd.Series:
        """How often each code occurs, in rising order."""
        return pd.concat([self.counts[column] for column in columns]).groupby(level=0).sum()

    def refuse(self, columns: Iterable[int], codes: Any, complaint: str) -> NoReturn:
        """Name the first cell that holds one of these codes."""
        for column in columns:
            cells = self.sheet.columns[column]
            if (found := np.isin(self.values[column], codes)).any():
                row = int(found[cells.codes].argmax())
                raise InputError(f"{self.sheet.place(column, row)}: {cells[row]} {complaint}")
        raise AssertionError("no cell holds the refused code")

    def categories(self, column: int, scale: Scale) -> NDArray[np.int8]:
        values = self.values[column]
        if len(outside := values[(values < scale.low) | (values > scale.high)]):
            self.refuse([column], outside, f"is outside the item's codes, {scale}. {REMEDY}")
        recoded = np.where(np.isnan(values), MISSING, values - scale.low).astype(np.int8)
        return recoded[self.sheet.columns[column].codes]


def _complaint(coding: Coding, value: float | None) -> str:
    if coding.labels:
        return "is not one of the labels. Correct it, or add it to `labels=` or to `missing=`."
    if value is None:
        return (
            "is not a number. For labelled answers give `labels=`, from lowest to highest. "
            "Otherwise correct it, or declare it with `missing=`."
        )
    return "is not a whole number, so it is no category. Correct it, or leave the column out."
