"""Item parameters from a table, with a row for each item, or from a GGUM2004 item file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CATEGORIES, MAX_ITEMS, MAX_TRAITS, Structure
from simstudy.irt.io.sheets import (
    NOT_TEXT,
    Sheet,
    folded,
    from_frame,
    is_blank,
    number,
    plain,
    read_sheet,
    read_text,
)
from simstudy.irt.items.family import Family, Parameter, Roles
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.structure import numbered

ITEM_HEADERS = ("item", "items", "itemname", "itemid", "name", "id", "")
TRAIT_HEADERS = ("trait", "dimension", "subscale", "scale", "factor")
GUESSING_HEADERS = ("c", "g", "guess", "guessing", "asymptote")
SUMMARY_ROWS = ("total", "sum", "mean", "average", "median", "sd")
MIRT_HEADERS = {"a1": "alpha", "b1": "delta"} | {f"t{k}": f"tau{k}" for k in range(1, 100)}
# Against the highest answer at an item's own location. One such item among sound ones is refused.
IMPLAUSIBLE_ODDS = 10
ADD_CATEGORIES = (
    "Add a `categories` column with each item's number of categories (that package's C + 1)."
)


def read_item_table(path: Path, family: Family) -> tuple[Structure, NDArray]:
    """The test, and its parameters as (rows, items)."""
    text = "" if path.suffix.lower() in NOT_TEXT else read_text(path)
    if re.search(r"ITEM#\s*\d+\s+INITIAL=", text):
        return from_sheet(_ggum2004(path, text), family)
    return from_sheet(read_sheet(path, header=True), family)


def _ggum2004(path: Path, text: str) -> Sheet:
    """Each item has a line, and then one for each threshold, of which the first is always 0."""
    items: dict[int, dict[str, Any]] = {}
    for line, words in enumerate(text.splitlines(), 1):
        if found := re.search(r"ITEM#\s*(\d+)", words):
            item = items[line] = {"item": found[1], "categories": 0, "signs": "ggum2004"}
            item |= {k.lower(): v for k, v in re.findall(r"(DELTA|ALPHA)=\s*(\S+)", words)}
        elif items and (found := re.search(r"THRESHOLD#\s*(\d+).*TAU=\s*(\S+)", words)):
            item |= {f"tau{int(found[1]) - 1}": found[2], "categories": int(found[1])}
    return from_frame(pd.DataFrame(list(items.values()), list(items)), str(path))


class _ItemSheet:
    """A sheet of items, whose headers count without their case and punctuation."""

    def __init__(self, sheet: Sheet, is_ggum: bool) -> None:
        if sheet.row_names is not None:  # a last column without a header
            columns = [*sheet.columns, sheet.row_names.array]
            sheet = replace(sheet, names=[*sheet.names, ""], columns=columns)
        self.sheet = sheet.with_labels_in(sheet.value_labels)
        self.headers = [plain(name) for name in sheet.names]
        self.rows = np.flatnonzero(np.any([column != "" for column in sheet.columns], 0))
        self.padding = np.zeros(len(self.rows), int)  # cells before each item's first threshold
        ours = {"alpha", "slope", "delta", "location", "tau1", "threshold1"} & set(self.headers)
        self.is_from_mirt = is_ggum and {"a1", "b1", "t1"} <= set(self.headers) and not ours
        if self.is_from_mirt:
            if "a2" in self.headers:
                raise InputError(
                    f"{sheet.source} has mirt's slopes for several traits. Put each item's own "
                    "slope and location under a1 and b1, and name its trait in a `trait` column."
                )
            self.headers = [MIRT_HEADERS.get(header, header) for header in self.headers]

    def find(self, *spellings: str) -> int | None:
        for spelling in spellings:
            if spelling and self.headers.count(spelling) > 1:
                raise InputError(f"{self.sheet.source} has two `{spelling}` columns. Remove one.")
            if spelling in self.headers:
                return self.headers.index(spelling)
        return None

    def refuse(self, column: int, item: int, complaint: str) -> InputError:
        return InputError(f"{self.sheet.place(column, int(self.rows[item]))}: {complaint}")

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
        suffix = _suffix(parameter, step)
        return self.find(parameter.name + suffix, parameter.group.replace("_", "") + suffix)

    def threshold_columns(self, counted: Parameter) -> dict[int, int]:
        """By step, with room for padding and mirror images."""
        return {
            step: column
            for step in range(2 * counted.steps(MAX_CATEGORIES + 1))
            if (column := self.column_of(counted, step)) is not None
        }

    def thresholds(self, counted: Parameter) -> NDArray:
        """(items, steps), NaN where there is none."""
        columns = self.threshold_columns(counted)
        given = np.full((len(self.rows), 1 + max(columns, default=0)), np.nan)
        for step, column in columns.items():
            given[:, step] = self.numbers(column)
        return given


def from_sheet(sheet: Sheet, family: Family) -> tuple[Structure, NDArray]:
    """The test, and its parameters as (rows, items)."""
    # Programs differ in the thresholds' signs for this one response function.
    is_ggum = family.log_weights is GGUM.log_weights
    table = _ItemSheet(sheet, is_ggum)
    if len(table.rows) > MAX_ITEMS:
        raise InputError(f"{sheet.source} is over the limit of {MAX_ITEMS:,} items. Use fewer.")
    items = _item_names(table)
    item_traits = _item_traits(table)
    categories = _categories(table, family)
    values = _values(table, family, categories)
    traits = tuple(dict.fromkeys(item_traits))
    vectors = tuple(tuple(float(name == trait) for trait in traits) for name in item_traits)
    structure = Structure(tuple(items), traits, tuple(categories), vectors)
    if is_ggum:
        is_distance = Roles(family.rows(max(categories))).distance[:, None]
        values = _with_our_signs(table, structure, values, family.present(categories) & is_distance)
    for (parameter, _), row in zip(family.rows(max(categories)), values, strict=True):
        if parameter.shared and len(set(zip(structure.home, row, strict=True))) > len(traits):
            raise InputError(
                f"In the {family.name} model a trait's items share their {parameter.group}s, but "
                f"those in {sheet.source} differ. Make them equal, or choose another model."
            )
    return structure, values


def _item_names(table: _ItemSheet) -> Sequence[str]:
    if (column := table.find(*ITEM_HEADERS)) is None:
        return numbered(len(table.rows))
    items = table.texts(column)
    if items and plain(items[-1]) in SUMMARY_ROWS:
        complaint = "looks like a summary of the items. Remove the row, or rename it."
        raise table.refuse(column, len(items) - 1, f"`{items[-1]}` {complaint}")
    for name, times in Counter(items).most_common(1):
        if times > 1:
            source = table.sheet.source
            raise InputError(f"{source} lists item `{name}` twice. Give each its own name.")
    return items


def _item_traits(table: _ItemSheet) -> list[str]:
    """Each item's trait, spelt as where it first appears."""
    if (column := table.find(*TRAIT_HEADERS)) is None:
        return ["1"] * len(table.rows)
    spellings: dict[str, str] = {}
    traits = [spellings.setdefault(folded(name), name) for name in table.texts(column)]
    if len(spellings) > MAX_TRAITS:
        source = table.sheet.source
        raise InputError(f"{source} is over the limit of {MAX_TRAITS} traits. Use fewer.")
    return traits


def _values(table: _ItemSheet, family: Family, categories: list[int]) -> NDArray:
    """(rows, items), with 1 where an item lacks the parameter."""
    rows = family.rows(max(categories))
    present = family.present(categories)
    values = np.ones(present.shape)
    guessing = table.find(*GUESSING_HEADERS) if family.binary and "c" not in family.names else None
    if guessing is not None and np.nan_to_num(table.numbers(guessing)).any():
        raise InputError(
            f"The items in {table.sheet.source} have a chance of guessing, which the {family.name} "
            "model would ignore. Use `3pl`, with that column named `c`."
        )
    for row, (parameter, step) in enumerate(rows):
        column = table.column_of(parameter, step)
        if row == 0 and family.fixed_slope:
            values[0] = family.fixed_slope
            if column is not None and (table.numbers(column) != family.fixed_slope).any():
                raise InputError(
                    f"The slopes in {table.sheet.source} are not all {family.fixed_slope:g}, as "
                    f"the {family.name} model's are. Remove the column, or choose another model."
                )
            continue
        if column is None:
            wanted = [p.name + _suffix(p, k) for p, k in rows]
            raise InputError(
                f"{table.sheet.source} has no column `{wanted[row]}`. Give each item a row, under "
                f"the header: item, trait, {', '.join(wanted)}."
            )
        numbers = table.numbers(column)
        if parameter.count is not None and table.padding.any():
            places = np.where(present[row], step + table.padding, 0)
            numbers = table.thresholds(parameter)[np.arange(len(places)), places]
        values[row] = np.where(present[row], numbers, 1)
        is_wrong = np.isnan(values[row]) | (parameter.positive & (values[row] <= 0))
        low, high = parameter.bounds
        is_wrong |= present[row] & ((values[row] < low) | (values[row] >= high))
        if is_wrong.any():
            kind = "a positive number" if parameter.positive else "a number"
            kind += f" from {low:g} to below {high:g}" if np.isfinite(high) else ""
            complaint = f"the item needs a {parameter.group}. Give {kind}."
            raise table.refuse(column, int(is_wrong.argmax()), complaint)
    return values


def _suffix(parameter: Parameter, step: int) -> str:
    """What follows a parameter's name in its header, as in "tau2"."""
    return "" if parameter.count is None else str(step + 1)


def _categories(table: _ItemSheet, family: Family) -> list[int]:
    """Each item's number of categories: as stated, or as its last threshold implies."""
    counted = next((p for p in family.parameters if p.count is not None), None)
    if counted is None:
        return [2] * len(table.rows)
    columns = table.threshold_columns(counted)
    given = table.thresholds(counted)
    places = np.arange(1, given.shape[1] + 1)
    filled = (places * ~np.isnan(given)).max(1)  # the place of each item's last number
    nonzero = (places * (np.nan_to_num(given) != 0)).max(1)  # and of its last but for zeros
    if (stated := table.find("categories")) is not None:
        counts = table.numbers(stated)
        for item, count in enumerate(counts):
            if count not in range(2, MAX_CATEGORIES + 1):
                raise table.refuse(stated, item, f"give a count from 2 to {MAX_CATEGORIES}.")
            padding = _left_padding(given[item], counted.steps(int(count)), family.unfolding)
            if padding is None:
                raise table.refuse(stated, item, f"the item has more {counted.group}s than that.")
            table.padding[item] = padding
        return counts.astype(int).tolist()
    if family.unfolding and all(map(_is_mirrored, given)):
        raise InputError(
            f"The {counted.group}s in {table.sheet.source} are mirrored about a middle 0, as R's "
            f"GGUM package lists them. {ADD_CATEGORIES}"
        )
    if (leading := table.column_of(counted, -1)) is not None:  # GGUM2004's layout pads with zeros
        for item in np.flatnonzero(np.nan_to_num(table.numbers(leading))).tolist():
            raise table.refuse(
                leading, item, f"this must be 0. Number the {counted.group}s from 1."
            )
        filled = nonzero
    starts_late = (np.nan_to_num(given[:, 0]) == 0) & (nonzero > 1)
    if family.unfolding and 0 in columns and starts_late.any():
        raise table.refuse(
            columns[0],
            int(starts_late.argmax()),
            f"the item's {counted.group}s start with a 0 or an empty cell. That may be padding on "
            f"the left, which R's GGUM package gives items with fewer categories. {ADD_CATEGORIES}",
        )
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


def _is_mirrored(thresholds: NDArray) -> bool:
    """Whether a row, without any padding, is some thresholds, a 0, and their negatives."""
    inner = np.trim_zeros(np.nan_to_num(thresholds))
    return len(inner) % 2 == 1 and np.array_equal(inner, -inner[::-1])


def _left_padding(thresholds: NDArray, steps: int, unfolding: bool) -> int | None:
    """How many cells come before an item's ``steps`` thresholds. None if the row holds more."""
    known = np.nan_to_num(thresholds)
    used = np.flatnonzero(known)
    if not len(used) or used[-1] < steps:
        return 0
    end = (used[0] + used[-1]) // 2 if unfolding and _is_mirrored(known) else used[-1] + 1
    return int(end - steps) if 0 <= end - steps <= used[0] else None


def _with_our_signs(
    table: _ItemSheet, structure: Structure, values: NDArray, is_threshold: NDArray
) -> NDArray:
    """GGUM items, with any thresholds that have mirt's signs negated.

    At an item's own location, the log odds of its lowest answer against its highest are α·Στ.
    People agree with a statement that matches them, so positive sums betray the wrong signs.
    """
    if (stated := table.find("signs")) is not None:
        signs = [plain(text) for text in table.texts(stated)]
        for item, sign in enumerate(signs):
            if sign not in ("mirt", "ggum2004"):
                raise table.refuse(stated, item, "write `mirt` or `ggum2004`.")
        return np.where(is_threshold & (np.array(signs) == "mirt"), -values, values)

    values = np.where(is_threshold & table.is_from_mirt, -values, values)
    log_odds = values[0] * values.sum(0, where=is_threshold)
    is_positive = log_odds > 0
    share = np.bincount(structure.home, is_positive) / np.bincount(structure.home)
    is_extreme = (values > 0).all(0, where=is_threshold) & (log_odds > np.log(IMPLAUSIBLE_ODDS))
    suspects = np.flatnonzero(is_extreme | (is_positive & (share > 0.5)[structure.home]))
    if len(suspects):
        expected, seen = ("mirt", "GGUM2004") if table.is_from_mirt else ("GGUM2004", "mirt")
        raise InputError(
            f"In {table.sheet.source}, the thresholds of {len(suspects):,} of {len(log_odds):,} "
            f"items, first `{structure.items[suspects[0]]}`, seem to have {seen}'s signs, the "
            f"opposite of {expected}'s: even a person at the item's location would tend to "
            "disagree. Negate them, or add a `signs` column that says `mirt` or `ggum2004` for "
            "each item."
        )
    return values
