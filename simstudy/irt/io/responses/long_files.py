"""Long files, in which a row holds one answer: a person, an item and a response."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CATEGORIES, MAX_CELLS, MAX_ITEMS, MAX_PERSONS
from simstudy.irt.io.responses.selection import ID_NAME, Columns, Finder, listed
from simstudy.irt.io.sheets import Sheet, as_text, folded, is_blank, merged, plain

T = TypeVar("T")

ITEM_NAME = re.compile(r"(item|question|variable|statement)s?(id|no|nr|number|name|code|label)?")
RESPONSE_NAME = re.compile(r"(item)?(resp|response|answer|value|score|rating|correct|y)s?")
FEWEST_ITEMS = 3  # that a fit takes
MOST_CANDIDATES = 3  # columns that are tried as the person's, to bound the work on a wide file
DISTINCT_PAIRS = 0.9  # the share of rows with their own person and item, which allows for slips


@dataclass(frozen=True, kw_only=True)
class Pivoted(Sheet):
    """A long sheet turned into a row for each person and a column for each item."""

    long: Sheet
    roles: list[int]  # the long sheet's columns of the person, the item and the response
    origin: NDArray[np.int32]  # (items, persons): each answer's row in the long sheet, or −1

    def place(self, column: int, row: int) -> str:
        cell = self.long.place(self.roles[-1], self.origin[column, row])
        return f"{cell} (item `{self.names[column]}`)"

    def with_unasked(self, items: Sequence[str]) -> Pivoted:
        """With an empty column for each of these items that has no row.

        If the sheet has other items, the absent ones may be among them under other names.
        """
        present = set(map(folded, self.names))
        absent = [item for item in items if folded(item) not in present]
        if not absent or not present <= set(map(folded, items)):
            return self
        empty = as_text(np.full(len(self.rows), ""))
        count = len(self.names) + len(absent)
        return replace(
            self,
            names=[*self.names, *absent],
            columns=[*self.columns, *[empty] * len(absent)],
            notes=[*self.notes, f"Items without a row: {listed(absent, 30)}."],
            orders=_for_each_item(self.orders.get(0), count),
        )


def pivot(sheet: Sheet, given: Columns) -> Pivoted:
    """``given`` names the columns of the person, the item and the response."""
    roles = _roles(sheet, given)
    sheet = sheet.with_labels_for_codes(
        {column: sheet.value_labels[column] for column in roles[:2] if sheet.is_labelled(column)}
    )
    answers = sheet.columns[roles[-1]]
    is_answered = ~_blanks(answers)
    is_named = ~_blanks(sheet.columns[roles[0]]) & ~_blanks(sheet.columns[roles[1]])
    for row in np.flatnonzero(is_answered & ~is_named)[:1]:
        empty = roles[0] if is_blank(sheet.columns[roles[0]][row]) else roles[1]
        raise InputError(
            f"{sheet.place(empty, row)}: the cell is missing, but the row has an answer. Every "
            "answer needs its person and its item. Fill it in, or remove the row."
        )
    if not is_answered.any():
        raise InputError(f"{sheet.source} has no answer in column `{sheet.names[roles[-1]]}`.")

    rows = np.flatnonzero(is_named)
    is_answered = is_answered[rows]
    persons, items = (sheet.columns[column][rows] for column in roles[:2])
    persons = _one_spelling(persons, items, is_answered)
    items = _one_spelling(items, persons, is_answered)
    person, identifiers = pd.factorize(persons)
    item, names = pd.factorize(items)
    _check_size(sheet, roles, len(identifiers), len(names))

    origin = np.full((len(names), len(identifiers)), -1, np.int32)
    answered = item[is_answered], person[is_answered]
    origin[answered] = rows[is_answered]
    if len(replaced := np.flatnonzero(origin[answered] != rows[is_answered])):
        first = replaced[0]
        pair = rows[is_answered][first], origin[answered][first]
        raise _repeated_answers(sheet, roles, pair, len(replaced))

    order = _item_order(list(names), item, person)
    origin = origin[order]
    others = [name for column, name in enumerate(sheet.names) if column not in roles]
    notes = [
        *sheet.notes,
        "Long: persons in `{}`, items in `{}`, answers in `{}`.".format(
            *(sheet.names[column] for column in roles)
        ),
    ]
    if others:
        notes.append(f"Not used: {listed(others, 30)}.")
    return Pivoted(
        sheet.source,
        [names[position] for position in order],
        _item_columns(answers, origin),
        sheet.rows[rows[np.unique(person, return_index=True)[1]]],
        notes,
        row_names=pd.Series(identifiers, name=sheet.names[roles[0]] or "id"),
        orders=_for_each_item(sheet.orders.get(roles[-1]), len(order)),
        value_labels=_for_each_item(sheet.value_labels.get(roles[-1]), len(order)),
        long=sheet,
        roles=roles,
        origin=origin,
    )


def _roles(sheet: Sheet, given: Columns) -> list[int]:
    roles = Finder(sheet)(given)
    if not len(roles) == len(set(roles)) == 3:
        raise InputError(
            "Name three columns: the person's, the item's and the response's, as in "
            '`long="id,item,resp"`.',
            "long",
        )
    person, item, response = (sheet.names[column] for column in roles)
    if sheet.has_names and item in sheet.columns[roles[1]].categories:
        raise InputError(
            f"{sheet.source} has `{item}` both as a column's name and as an item. Remove a "
            "repeated header, or say with `header=` that the file has none."
        )
    is_swapped = ITEM_NAME.fullmatch(plain(person)) or ITEM_NAME.fullmatch(plain(response))
    if is_swapped and not ITEM_NAME.fullmatch(plain(item)):
        raise InputError(
            f"This takes `{person}` for the person, `{item}` for the item and `{response}` for the "
            "response. Name the columns in that order.",
            "long",
        )
    return roles


def _blanks(cells: pd.Categorical) -> NDArray[np.bool_]:
    return np.array([is_blank(text) for text in cells.categories])[cells.codes]


def _pairs(first: NDArray, second: NDArray) -> int:
    """How many different pairs of codes occur."""
    return len(pd.unique(first.astype(np.int64) * (int(second.max()) + 1) + second))


def _one_spelling(
    cells: pd.Categorical, partner: pd.Categorical, is_answered: NDArray
) -> pd.Categorical:
    """Names that differ only in case or spacing are one, unless answers would then collide."""
    spellings: dict[str, str] = {}
    for text in cells.value_counts().sort_values(ascending=False, kind="stable").index:
        spellings.setdefault(folded(text), text)  # the commonest
    if len(spellings) == len(cells.categories):
        return cells
    alike = merged(cells, [spellings[folded(text)] for text in cells.categories])
    before, after = (
        _pairs(names.codes[is_answered], partner.codes[is_answered]) for names in (cells, alike)
    )
    return alike if after == before else cells


def _check_size(sheet: Sheet, roles: Sequence[int], persons: int, items: int) -> None:
    if items > MAX_ITEMS or persons > MAX_PERSONS or 2 * persons * items > MAX_CELLS:
        raise InputError(
            f"{sheet.source} has {persons:,} persons in `{sheet.names[roles[0]]}` and {items:,} "
            f"items in `{sheet.names[roles[1]]}`. The limits are {MAX_PERSONS:,} persons, "
            f"{MAX_ITEMS:,} items, and {MAX_CELLS:,} for persons × items × categories. Check the "
            "order of `long=`, or use a part of the file."
        )


def _repeated_answers(
    sheet: Sheet, roles: Sequence[int], rows: tuple[int, int], count: int
) -> InputError:
    first, second = rows
    person, item = (sheet.columns[column][first] for column in roles[:2])
    differing = [
        name
        for column, (name, cells) in enumerate(zip(sheet.names, sheet.columns, strict=True))
        if column not in roles and cells[first] != cells[second]
    ]
    occasions = f", which differ in {listed(differing)}" if differing else ""
    return InputError(
        f"{sheet.source} has two answers of person `{person}` to item `{item}`, in rows "
        f"{sheet.rows[first]} and {sheet.rows[second]}{occasions}. Repeated answers in all: "
        f"{count:,}. Keep one of each, or give each occasion its own person or item."
    )


def _item_order(names: list[str], item: NDArray, person: NDArray) -> list[int]:
    """The file's order if every person's rows follow it, and otherwise by name: q2 before q10.

    An alphabetical order, with q10 before q2, is that of a sorted file and not of the test.
    """
    is_followed = not (pd.Series(item).groupby(person).diff() < 0).any()
    if is_followed and names != sorted(names):
        return list(range(len(names)))

    def natural(position: int) -> list[tuple[str, int]]:
        parts = re.findall(r"(\D*)(\d{0,18})", folded(names[position]))
        return [(letters, int(digits or -1)) for letters, digits in parts]

    return sorted(range(len(names)), key=natural)


def _item_columns(answers: pd.Categorical, origin: NDArray) -> list[pd.Categorical]:
    texts = np.append(answers.categories, "")
    codes = np.append(answers.codes, len(texts) - 1)  # an origin of −1 picks the empty text
    columns = []
    for rows in origin:
        recoded, used = pd.factorize(codes[rows])
        cells = pd.Categorical.from_codes(recoded, range(len(used)))
        columns.append(merged(cells, texts[used].tolist()))
    return columns


def _for_each_item(value: T | None, items: int) -> dict[int, T]:
    return {} if value is None else dict.fromkeys(range(items), value)


def refuse_if_long(sheet: Sheet, items_are_named: bool) -> None:
    """Refuse a sheet in which a person and an item together seem to pick out a row.

    A person and an occasion do so in a wide file of repeated measures. But there, several columns
    of answers vary over both, and in a long file hardly any but the response does.
    """
    for person in _person_columns(sheet):
        if (item := _item_column(sheet, person)) is None:
            continue
        responses = [
            column
            for column, cells in enumerate(sheet.columns)
            if len(cells.categories) <= 2 * MAX_CATEGORIES  # with room for missing codes
            if _varies(sheet, column, person) and _varies(sheet, column, item)
        ]
        has_long_names = _is_identifier(sheet, person) and _is_named(ITEM_NAME, sheet, item)
        if responses and (
            len(responses) < FEWEST_ITEMS or (has_long_names and not items_are_named)
        ):
            response = max(responses, key=lambda column: _is_named(RESPONSE_NAME, sheet, column))
            raise _looks_long(sheet, person, item, response)


def _is_named(pattern: re.Pattern[str], sheet: Sheet, column: int) -> bool:
    return bool(pattern.fullmatch(plain(sheet.names[column])))


def _is_identifier(sheet: Sheet, column: int) -> bool:
    """By its name. "name" does not count, since tidyr gives that to the items' column."""
    return _is_named(ID_NAME, sheet, column) and plain(sheet.names[column]) != "name"


def _varies(sheet: Sheet, column: int, within: int) -> bool:
    groups = sheet.columns[within]
    return _pairs(groups.codes, sheet.columns[column].codes) > len(groups.categories)


def _person_columns(sheet: Sheet) -> list[int]:
    """Columns whose values repeat, and are identifiers by their name or too many to be answers."""
    likelihood = {
        column: (_is_identifier(sheet, column), len(cells.categories))
        for column, cells in enumerate(sheet.columns)
        if 2 * len(cells.categories) <= len(cells) and not _is_named(ITEM_NAME, sheet, column)
        if len(cells.categories) > MAX_CATEGORIES + 1 or _is_named(ID_NAME, sheet, column)
    }
    return sorted(likelihood, key=likelihood.__getitem__, reverse=True)[:MOST_CANDIDATES]


def _item_column(sheet: Sheet, person: int) -> int | None:
    """The column named like the item's, or else the first that tells a person's rows apart."""
    persons = sheet.columns[person]
    repeating = [
        column
        for column, cells in enumerate(sheet.columns)
        if column != person and FEWEST_ITEMS <= len(cells.categories) <= len(cells) / 2
    ]
    if named := [column for column in repeating if _is_named(ITEM_NAME, sheet, column)]:
        return next((column for column in named if _varies(sheet, column, person)), None)
    enough = DISTINCT_PAIRS * len(persons)
    for column in repeating:
        cells = sheet.columns[column]
        is_possible = len(cells.categories) * len(persons.categories) >= enough
        if is_possible and _pairs(persons.codes, cells.codes) >= enough:
            return column
    return None


def _looks_long(sheet: Sheet, person: int, item: int, response: int) -> InputError:
    names = [sheet.names[column] or str(column + 1) for column in (person, item, response)]
    return InputError(
        f"{sheet.source} looks long, with one answer a row: its {len(sheet.rows):,} rows have "
        f"{len(sheet.columns[person].categories):,} values of `{names[0]}` and "
        f"{len(sheet.columns[item].categories):,} of `{names[1]}`. Name the columns of the person, "
        f'the item and the response, as in `long="{",".join(names)}"`. If a row does hold all of a '
        "person's answers, name the items with `traits=`."
    )
