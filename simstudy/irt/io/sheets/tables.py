"""From rows of cells, or a DataFrame, to a `Sheet`: where the header and the body lie."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_PERSONS
from simstudy.irt.io.sheets.cells import cell_text, is_blank, number

MAX_COLUMNS = 20_000
TITLE_ROWS = 100  # allowed beyond a limit
MAX_ROWS = MAX_PERSONS + TITLE_ROWS
MAX_LONG_ROWS = 10_000_000 + TITLE_ROWS  # of one answer each; as text, they take about 5 GB to read
SAMPLE = 200  # rows that decide the separator and the header
BY_POSITION = "No header, so columns go by their positions, from 1."

Row = tuple[int, Sequence[Any]]  # its number in the file, and its cells


@dataclass(frozen=True)
class Sheet:
    """A table of text.

    Attributes
    ----------
    notes : how it was read.
    row_names : a name for each row, where the source keeps those apart from the columns.
    orders : by column, the labels of an ordered factor from lowest to highest.
    value_labels : by column, the label of each code, with the codes in rising order.
    """

    source: str
    names: list[str]
    columns: list[pd.Categorical]
    rows: pd.Index  # numbers in the file, or a DataFrame's own index
    notes: list[str]
    has_names: bool = True  # False where the columns go by their positions
    row_names: pd.Series | None = None
    orders: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    value_labels: Mapping[int, Mapping[str, str]] = field(default_factory=dict)

    def place(self, column: int, row: int) -> str:
        return f"{self.source}, column `{self.names[column]}`, row {self.rows[row]}"

    def is_labelled(self, column: int) -> bool:
        """Whether every code in a column has a value label."""
        labels = self.value_labels.get(column, {})
        return bool(labels) and set(self.columns[column].categories) <= {"", *labels}

    def with_labels_for_codes(self, labels: Mapping[int, Mapping[str, str]]) -> Self:
        """The sheet with these labels, by column and code, in the cells that held their codes."""
        columns, remaining = list(self.columns), dict(self.value_labels)
        for column, label_of in labels.items():
            cells = columns[column]
            columns[column] = merged(cells, [label_of.get(text, text) for text in cells.categories])
            remaining[column] = {
                code: label for code, label in remaining[column].items() if code not in label_of
            }
        return replace(self, columns=columns, value_labels=remaining)


def from_frame(
    frame: pd.DataFrame,
    source: str = "the data",
    note: str = "A DataFrame.",
    most_rows: int = MAX_ROWS,
) -> Sheet:
    check_size(source, len(frame), len(frame.columns), most_rows)
    columns = [as_text(column.array) for _, column in frame.items()]
    orders = {
        column: tuple(map(cell_text, kind.categories))
        for column, kind in enumerate(frame.dtypes)
        if getattr(kind, "ordered", False) and all(isinstance(x, str) for x in kind.categories)
    }
    if frame.columns.equals(pd.RangeIndex(len(columns))):
        names = [str(position + 1) for position in frame]
        notes = [note, BY_POSITION]
        return Sheet(source, names, columns, frame.index, notes, has_names=False, orders=orders)
    return Sheet(source, list(map(cell_text, frame)), columns, frame.index, [note], orders=orders)


def check_size(source: str, rows: int, columns: int, most_rows: int) -> None:
    if rows > most_rows:
        remedy = "Use a part of it."
        if rows <= MAX_LONG_ROWS:
            remedy = "Use a part of it, or give `long=` if a row holds a single answer."
        raise InputError(f"{source} is over the limit of {most_rows - TITLE_ROWS:,} rows. {remedy}")
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} is over the limit of {MAX_COLUMNS:,} columns. Use a part of it."
        )


def as_text(values: Any) -> pd.Categorical:
    """A column of a `Sheet`: its categories are the texts that occur, in order of appearance."""
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return _column(codes, [cell_text(value) for value in distinct])


def merged(cells: pd.Categorical, texts: Sequence[str]) -> pd.Categorical:
    """A column with another text for each of its categories. Equal texts become one category."""
    return _column(cells.codes, texts)


def _column(codes: NDArray, texts: Sequence[str]) -> pd.Categorical:
    recoded, distinct = pd.factorize(np.array(texts, object))
    return pd.Categorical.from_codes(recoded[codes], pd.Index(distinct, object), validate=False)


def tabulate(source: str, rows: list[Row], header: bool | None, note: str, most_rows: int) -> Sheet:
    """Find the header, and pass over titles and empty lines.

    A row of empty cells under the header stays, since it may be a person who answered nothing.
    """
    rows = [row for row in rows if len(row[1]) > 1 or _filled(row)]
    rows = list(dropwhile(lambda row: not _filled(row), rows))
    if len(rows) < 2:
        raise InputError(f"{source} holds no table. It needs a header and rows under it.")
    start = _first_row(rows[:SAMPLE])
    notes = [note] + [f"Passed over the title above row {rows[start][0]}."] * (start > 0)
    if header is None:
        header = _is_header(source, rows[start : start + SAMPLE])
    names = [cell_text(cell) for cell in rows[start][1]]
    body = rows[start + header :]
    if len(body) > 1 and '{"ImportId"' in str(body[1][1]):
        body = body[2:]
        notes.append("Passed over the two rows that Qualtrics puts under the header.")
    width = max(len(cells) for _, cells in rows[start:])
    check_size(source, len(body), width, most_rows)
    if not body:
        raise InputError(f"{source} has a header, but no rows under it. Check the file.")
    if header and all(len(cells) == len(names) + 1 and cells[-1] for _, cells in body[:SAMPLE]):
        names.insert(0, "")  # R's write.table gives its row names no header
    usual = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    for line, cells in body:
        extra = any(map(cell_text, cells[len(names) :]))
        if extra or (len(cells) < usual and note.endswith("spaces.")):
            raise InputError(
                f"{source}, row {line} has {len(cells)} cells for {len(names)} columns. Look "
                "there for a stray or missing separator."
            )
    if early := [line for line, cells in body if len(cells) < usual and _filled((line, cells))]:
        notes.append(
            f"Rows that end early, read as if their last cells were empty: {len(early):,}. Check "
            f"the first, row {early[0]}, for a missing separator."
        )
    table = np.full((len(body), width), "", object)
    for target, (_, cells) in zip(table, body, strict=True):
        target[: len(cells)] = cells
    columns = [as_text(column) for column in table.T[: len(names)]]
    used = [
        i for i, column in enumerate(columns) if any(column.categories) or (header and names[i])
    ]
    kept = slice(min(used), max(used) + 1)
    columns, names = columns[kept], names[kept]
    if not header:
        names = [str(position + 1) for position in range(len(columns))]
        notes.append(BY_POSITION)
    return Sheet(source, names, columns, pd.Index([line for line, _ in body]), notes, header)


def _filled(row: Row) -> list[str]:
    return [text for text in map(cell_text, row[1]) if text]


def _is_numeric(row: Row) -> bool:
    """Whether at least half of a row's cells, and two of them, are numbers."""
    cells = [text for text in _filled(row) if not is_blank(text)]
    return sum(number(text) is not None for text in cells) >= max(2, len(cells) / 2)


def _first_row(rows: list[Row]) -> int:
    """The fullest row above the numbers, unless it is so short that it must be a title."""
    sizes = [len(_filled(row)) for row in rows]
    wide = [size > max(sizes) / 2 for size in sizes]
    numeric = [_is_numeric(row) for row in rows]
    first = wide.index(True)
    if numeric[first]:  # no header: only words can be a title
        return numeric.index(True)
    if first + 1 < len(rows) and sizes[first + 1] > sizes[first] and not numeric[first + 1]:
        return first + bool(cell_text(rows[first][1][0]))  # row names have an empty header
    return first


def _is_header(source: str, rows: list[Row]) -> bool:
    """Words are names. Numbers are names if they rise from left to right, past every answer."""
    if not _is_numeric(rows[0]):
        return True
    first, *others = ([number(cell_text(cell)) for cell in cells] for _, cells in rows)
    values = [value for value in first if value is not None]
    if any(a >= b for a, b in pairwise(values)):
        return False
    column = first.index(values[-1])
    below = [row[column] for row in others if len(row) > column]
    if len(values) > 3 and values[-1] > max(filter(None, below), default=0):
        return True
    raise InputError(
        f"{source}, row {rows[0][0]} could hold the columns' names or the first answers. Say "
        "which with `header=`."
    )
