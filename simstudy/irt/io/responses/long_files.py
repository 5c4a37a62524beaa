"""Long files, in which a row holds one answer: a person, an item and a response."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CELLS, MAX_ITEMS, MAX_PERSONS
from simstudy.irt.io.responses.selection import ColumnNames, Finder
from simstudy.irt.io.sheets import Sheet, as_text, folded, is_blank, merged, plain
from simstudy.text import listed

NamedColumn = tuple[str, pd.Categorical]

ITEM_NAME = re.compile(r"(item|question|variable|statement)s?(id|no|nr|number|name|code|label)?")


class LongColumns(NamedTuple):
    """The numbers of a long sheet's three columns."""

    person: int
    item: int
    response: int


@dataclass(frozen=True, kw_only=True)
class Pivoted(Sheet):
    """A long sheet turned into a row for each person and a column for each item."""

    long: Sheet
    roles: LongColumns
    origin: NDArray[np.int32]  # (items, persons): each answer's row in the long sheet, or −1
    background: list[NamedColumn]  # the other columns that have one value for each person

    def place(self, column: int, row: int) -> str:
        cell = self.long.place(self.roles.response, self.origin[column, row])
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


def pivot(sheet: Sheet, given: ColumnNames) -> Pivoted:
    """``given`` names the columns of the person, the item and the response."""
    roles = _roles(sheet, given)
    sheet = sheet.with_labels_in([roles.person, roles.item])
    person_cells, item_cells, answers = (sheet.columns[column] for column in roles)
    is_answered = ~_blanks(answers)
    is_named = ~_blanks(person_cells) & ~_blanks(item_cells)
    for row in np.flatnonzero(is_answered & ~is_named)[:1].tolist():
        empty = roles.person if is_blank(person_cells[row]) else roles.item
        raise InputError(
            f"{sheet.place(empty, row)}: the cell is missing, but the row has an answer. Every "
            "answer needs its person and its item. Fill it in, or remove the row."
        )
    if not is_answered.any():
        raise InputError(f"{sheet.source} has no answer in column `{sheet.names[roles.response]}`.")

    rows = np.flatnonzero(is_named)
    is_answered = is_answered[rows]
    persons = _one_spelling(person_cells[rows], item_cells[rows], is_answered)
    items = _one_spelling(item_cells[rows], persons, is_answered)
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
    first_rows = sheet.rows[rows[np.unique(person, return_index=True)[1]]]
    others = [column for column in range(len(sheet.names)) if column not in roles]
    labelled = sheet.with_labels_in(others)
    background = {
        column: cells
        for column in others
        if (cells := _by_person(labelled.columns[column][rows], person)) is not None
    }
    role_names = [sheet.names[column] for column in roles]
    notes = [
        *sheet.notes,
        "Long: persons in `{}`, items in `{}`, answers in `{}`.".format(*role_names),
    ]
    if varying := [sheet.names[column] for column in others if column not in background]:
        notes.append(f"Not used, since they vary within a person: {listed(varying, 30)}.")
    return Pivoted(
        sheet.source,
        [names[position] for position in order],
        _gathered(answers, origin),
        first_rows,
        notes,
        row_names=pd.Series(identifiers, name=sheet.names[roles.person] or "id"),
        orders=_for_each_item(sheet.orders.get(roles.response), len(order)),
        value_labels=_for_each_item(sheet.value_labels.get(roles.response), len(order)),
        long=sheet,
        roles=roles,
        origin=origin,
        background=[(sheet.names[column], cells) for column, cells in background.items()],
    )


def _roles(sheet: Sheet, given: ColumnNames) -> LongColumns:
    found = Finder(sheet)(given)
    if not len(found) == len(set(found)) == 3:
        raise InputError(
            "Name three columns: the person's, the item's and the response's, as in "
            '`long="id,item,resp"`.',
            "long",
        )
    roles = LongColumns(*found)
    person, item, response = (sheet.names[column] for column in roles)
    if sheet.has_names and item in sheet.columns[roles.item].categories:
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


def _by_person(cells: pd.Categorical, person: NDArray) -> pd.Categorical | None:
    """Each person's value, which some of their rows may leave blank. None if anyone has two."""
    filled = np.flatnonzero(~_blanks(cells))
    origin = np.full(person.max() + 1, -1)
    origin[person[filled]] = filled
    if (cells.codes[origin[person[filled]]] != cells.codes[filled]).any():
        return None
    return _gathered(cells, origin[None])[0]


def _blanks(cells: pd.Categorical) -> NDArray[np.bool_]:
    return np.array([is_blank(text) for text in cells.categories])[cells.codes]


def distinct_pairs(first: NDArray, second: NDArray) -> int:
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
        distinct_pairs(names.codes[is_answered], partner.codes[is_answered])
        for names in (cells, alike)
    )
    return alike if after == before else cells


def _check_size(sheet: Sheet, roles: LongColumns, persons: int, items: int) -> None:
    if items > MAX_ITEMS or persons > MAX_PERSONS or 2 * persons * items > MAX_CELLS:
        raise InputError(
            f"{sheet.source} has {persons:,} persons in `{sheet.names[roles.person]}` and "
            f"{items:,} items in `{sheet.names[roles.item]}`. The limits are {MAX_PERSONS:,} "
            f"persons, {MAX_ITEMS:,} items, and {MAX_CELLS:,} for persons × items × categories. "
            "Check the order of `long=`, or use a part of the file."
        )


def _repeated_answers(
    sheet: Sheet, roles: LongColumns, rows: tuple[int, int], count: int
) -> InputError:
    first, second = rows
    person = sheet.columns[roles.person][first]
    item = sheet.columns[roles.item][first]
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


def _gathered(source: pd.Categorical, origin: NDArray) -> list[pd.Categorical]:
    """Columns of the cells in the rows that ``origin``, (columns, persons), gives."""
    texts = np.append(source.categories, "")
    codes = np.append(source.codes, [len(texts) - 1])  # an origin of −1 picks the empty text
    columns = []
    for rows in origin:
        recoded, used = pd.factorize(codes[rows])
        cells = pd.Categorical.from_codes(recoded, range(len(used)))
        columns.append(merged(cells, texts[used].tolist()))
    return columns


def _for_each_item[T](value: T | None, items: int) -> dict[int, T]:
    return {} if value is None else dict.fromkeys(range(items), value)
