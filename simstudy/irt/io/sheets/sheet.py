"""A `Sheet`: columns of text that remember their row numbers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_PERSONS
from simstudy.irt.io.sheets.cells import cell_text
from simstudy.irt.structure import numbered

MAX_COLUMNS = 20_000
TITLE_ROWS = 100  # allowed beyond a limit
MAX_ROWS = MAX_PERSONS + TITLE_ROWS
MAX_LONG_ROWS = 10_000_000 + TITLE_ROWS  # of one answer each; as text, they take about 5 GB to read
BY_POSITION = "No header, so columns go by their positions, from 1."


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
        columns = list(self.columns)
        remaining = dict(self.value_labels)
        for column, label_of in labels.items():
            cells = columns[column]
            columns[column] = merged(cells, [label_of.get(text, text) for text in cells.categories])
            remaining[column] = {
                code: label for code, label in remaining[column].items() if code not in label_of
            }
        return replace(self, columns=columns, value_labels=remaining)

    def with_labels_in(self, columns: Iterable[int]) -> Self:
        """The sheet with labels for codes, in those of these columns that label every code."""
        return self.with_labels_for_codes(
            {column: self.value_labels[column] for column in columns if self.is_labelled(column)}
        )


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
        names = list(numbered(len(columns)))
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
