"""Item parameters from a table, with a row for each item, or from a GGUM2004 item file."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.models.data import MAX_CATEGORIES, MAX_ITEMS, MAX_TRAITS, Structure
from simstudy.irt.models.family import Family, Parameter, Roles
from simstudy.irt.models.sheets import (
    SPSS,
    WORKBOOKS,
    Sheet,
    folded,
    from_frame,
    is_blank,
    number,
    plain,
    read_sheet,
    read_text,
)

ITEM_HEADERS = ("item", "items", "itemname", "itemid", "name", "id", "")
TRAIT_HEADERS = ("trait", "dimension", "subscale", "scale", "factor")


def read_item_table(path: Path, family: Family) -> tuple[Structure, NDArray]:
    """The test, and its parameters as (rows, items)."""
    text = "" if path.suffix.lower() in WORKBOOKS + SPSS else read_text(path)
    if re.search(r"ITEM#\s*\d+\s+INITIAL=", text):
        return from_sheet(_ggum2004(path, text), family)
    return from_sheet(read_sheet(path, header=True), family)


def _ggum2004(path: Path, text: str) -> Sheet:
    """Each item has a line, and then one for each threshold, of which the first is always 0."""
    items: dict[int, dict[str, Any]] = {}
    for line, words in enumerate(text.splitlines(), 1):
        if found := re.search(r"ITEM#\s*(\d+)", words):
            item = items[line] = {"item": found[1], "categories": 0}
            item |= {k.lower(): v for k, v in re.findall(r"(DELTA|ALPHA)=\s*(\S+)", words)}
        elif items and (found := re.search(r"THRESHOLD#\s*(\d+).*TAU=\s*(\S+)", words)):
            item |= {f"tau{int(found[1]) - 1}": found[2], "categories": int(found[1])}
    return from_frame(pd.DataFrame(list(items.values()), list(items)), str(path))


class _Table:
    """A sheet of items, whose headers count without their case and punctuation."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.headers = [plain(name) for name in sheet.names]
        self.rows = np.flatnonzero(np.any([column != "" for column in sheet.columns], 0))

    def find(self, *spellings: str) -> int | None:
        for spelling in spellings:
            if spelling and self.headers.count(spelling) > 1:
                raise InputError(f"{self.sheet.source} has two `{spelling}` columns. Remove one.")
            if spelling in self.headers:
                return self.headers.index(spelling)
        return None

    def refuse(self, column: int, item: int, complaint: str) -> InputError:
        return InputError(f"{self.sheet.place(column, self.rows[item])}: {complaint}")

    def texts(self, column: int) -> list[str]:
        texts = list(self.sheet.columns[column][self.rows])
        if "" in texts:
            raise self.refuse(column, texts.index(""), "the cell is empty. Fill it in.")
        return texts

    def numbers(self, column: int) -> NDArray:
        """NaN where a cell is blank."""
        values = np.full(len(self.rows), np.nan)
        for item, text in enumerate(self.sheet.columns[column][self.rows]):
            if (value := number(text)) is not None and np.isfinite(value):
                values[item] = value
            elif not is_blank(text):
                raise self.refuse(column, item, f"`{text}` is not a number. Correct it.")
        return values

    def column_of(self, parameter: Parameter, step: int) -> int | None:
        suffix = "" if parameter.count is None else str(step + 1)
        return self.find(parameter.name + suffix, parameter.group.replace("_", "") + suffix)


def from_sheet(sheet: Sheet, family: Family) -> tuple[Structure, NDArray]:
    table = _Table(sheet)
    count = len(table.rows)
    if count > MAX_ITEMS:
        raise InputError(f"{sheet.source} is over the limit of {MAX_ITEMS:,} items. Use fewer.")
    named, grouped = table.find(*ITEM_HEADERS), table.find(*TRAIT_HEADERS)
    items = [str(i + 1) for i in range(count)] if named is None else table.texts(named)
    homes = ["1"] * count if grouped is None else table.texts(grouped)
    first_spelling = {folded(home): home for home in reversed(homes)}
    homes = [first_spelling[folded(home)] for home in homes]
    traits = tuple(dict.fromkeys(homes))
    if len(traits) > MAX_TRAITS:
        raise InputError(f"{sheet.source} is over the limit of {MAX_TRAITS} traits. Use fewer.")

    categories = _categories(table, family)
    rows, present = family.rows(max(categories)), family.present(categories)
    values = np.ones(present.shape)
    for row, ((parameter, step), positive) in enumerate(
        zip(rows, Roles(rows).positive, strict=True)
    ):
        if (column := table.column_of(parameter, step)) is None:
            wanted = [p.name + str(k + 1) * (p.count is not None) for p, k in rows]
            raise InputError(
                f"{sheet.source} has no column `{wanted[row]}`. Give each item a row, under the "
                f"header: item, trait, {', '.join(wanted)}."
            )
        values[row] = np.where(present[row], table.numbers(column), 1)
        for item in np.flatnonzero(
            np.isnan(values[row]) | (positive & (values[row] <= 0))
        ).tolist():
            kind = "a positive number" if positive else "a number"
            raise table.refuse(column, item, f"the item needs a {parameter.group}. Give {kind}.")
    for name, times in Counter(items).most_common(1):
        if times > 1:
            raise InputError(f"{sheet.source} lists item `{name}` twice. Give each its own name.")
    vectors = tuple(tuple(float(home == trait) for trait in traits) for home in homes)
    return Structure(tuple(items), traits, tuple(categories), vectors), values


def _categories(table: _Table, family: Family) -> list[int]:
    """Each item's number of categories: as stated, or as its last threshold implies."""
    counted = next((p for p in family.parameters if p.count is not None), None)
    if counted is None:
        return [2] * len(table.rows)
    columns = {
        step: column
        for step in range(counted.steps(MAX_CATEGORIES + 1))
        if (column := table.column_of(counted, step)) is not None
    }
    given = np.full((len(table.rows), 1 + max(columns, default=0)), np.nan)
    for step, column in columns.items():
        given[:, step] = table.numbers(column)
    known = np.nan_to_num(given)
    places = np.arange(1, given.shape[1] + 1)
    filled, nonzero = ((places * cells).max(1) for cells in (~np.isnan(given), known != 0))
    if (stated := table.find("categories")) is not None:
        counts = table.numbers(stated)
        for item, count in enumerate(counts):
            if count not in range(2, MAX_CATEGORIES + 1):
                raise table.refuse(stated, item, f"give a count from 2 to {MAX_CATEGORIES}.")
            if counted.steps(int(count)) < nonzero[item]:
                raise table.refuse(stated, item, f"the item has more {counted.group}s than that.")
        return counts.astype(int).tolist()
    if known.shape[1] % 2 and known.any() and np.array_equal(known, -known[:, ::-1]):
        raise InputError(
            f"The {counted.group}s in {table.sheet.source} are mirrored about a middle 0. Keep "
            "only each item's ones before the 0, numbered from 1. If all are real, add a "
            "`categories` column."
        )
    if (leading := table.column_of(counted, -1)) is not None:  # GGUM2004's layout pads with zeros
        for item in np.flatnonzero(np.nan_to_num(table.numbers(leading))).tolist():
            raise table.refuse(
                leading, item, f"this must be 0. Number the {counted.group}s from 1."
            )
        filled = nonzero
    for item in np.flatnonzero((filled > nonzero) & (filled > 1)).tolist():
        raise table.refuse(
            columns[filled[item] - 1],
            item,
            f"0 may be a {counted.group}, or padding for an item with fewer categories. Empty the "
            "cell if it is padding, or else add a `categories` column.",
        )
    if filled.max() > counted.steps(MAX_CATEGORIES):
        raise InputError(f"{table.sheet.source} is over the limit of {MAX_CATEGORIES} categories.")
    options = range(2, MAX_CATEGORIES + 1)
    return [next(n for n in options if counted.steps(n) >= steps) for steps in filled]
