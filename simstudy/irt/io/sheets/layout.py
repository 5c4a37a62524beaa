"""Where the header and the body lie among the rows of a text file or a workbook."""

from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contracts import InputError
from simstudy.irt.io.sheets.cells import cell_text, is_blank, number
from simstudy.irt.io.sheets.sheet import BY_POSITION, Sheet, as_text, check_size
from simstudy.irt.structure import numbered

SAMPLE = 200  # rows that decide the separator and the header

NumberedRow = tuple[int, Sequence[Any]]  # its number in the file, and its cells


def tabulate(
    source: str,
    rows: list[NumberedRow],
    note: str,
    *,
    header: bool | None,
    most_rows: int,
    needs_full_rows: bool = False,
) -> Sheet:
    """Find the header, and pass over titles and empty lines.

    A row of empty cells under the header stays, since it may be a person who answered nothing.
    ``needs_full_rows`` refuses a short row, for files that cannot show which cell is empty.
    """
    rows = [row for row in rows if len(row[1]) > 1 or _filled(row)]
    rows = list(dropwhile(lambda row: not _filled(row), rows))
    if len(rows) < 2:
        raise InputError(f"{source} holds no table. It needs a header and rows under it.")
    start = _first_row(rows[:SAMPLE])
    rows = rows[start:]
    notes = [note]
    if start:
        notes.append(f"Passed over the title above row {rows[0][0]}.")
    if header is None:
        header = _is_header(source, rows[:SAMPLE])
    names = [cell_text(cell) for cell in rows[0][1]]
    body = rows[1:] if header else rows
    if len(body) > 1 and '{"ImportId"' in str(body[1][1]):
        body = body[2:]
        notes.append("Passed over the two rows that Qualtrics puts under the header.")
    width = max(len(cells) for _, cells in rows)
    check_size(source, len(body), width, most_rows)
    if not body:
        raise InputError(f"{source} has a header, but no rows under it. Check the file.")
    if header and all(len(cells) == len(names) + 1 and cells[-1] for _, cells in body[:SAMPLE]):
        names.insert(0, "")  # R's write.table gives its row names no header
    if short := _short_rows(source, body, len(names), needs_full_rows):
        notes.append(
            f"Rows that end early, read as if their last cells were empty: {len(short):,}. Check "
            f"the first, row {short[0]}, for a missing separator."
        )

    table = np.full((len(body), width), "", object)
    for target, (_, cells) in zip(table, body, strict=True):
        target[: len(cells)] = cells
    columns = [as_text(column) for column in table.T[: len(names)]]
    used = [
        i for i, column in enumerate(columns) if any(column.categories) or (header and names[i])
    ]
    kept = slice(min(used), max(used) + 1)
    if not header:
        notes.append(BY_POSITION)
    return Sheet(
        source,
        names[kept] if header else list(numbered(len(columns[kept]))),
        columns[kept],
        pd.Index([line for line, _ in body]),
        notes,
        has_names=header,
    )


def _short_rows(source: str, body: list[NumberedRow], columns: int, refuse: bool) -> list[int]:
    """The numbers of the rows that end earlier than most. One with too many cells is refused."""
    usual = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    for line, cells in body:
        if any(map(cell_text, cells[columns:])) or (refuse and len(cells) < usual):
            raise InputError(
                f"{source}, row {line} has {len(cells)} cells for {columns} columns. Look "
                "there for a stray or missing separator."
            )
    return [line for line, cells in body if len(cells) < usual and _filled((line, cells))]


def _filled(row: NumberedRow) -> list[str]:
    return [text for text in map(cell_text, row[1]) if text]


def _is_numeric(row: NumberedRow) -> bool:
    """Whether at least half of a row's cells, and two of them, are numbers."""
    cells = [text for text in _filled(row) if not is_blank(text)]
    return sum(number(text) is not None for text in cells) >= max(2, len(cells) / 2)


def _first_row(rows: list[NumberedRow]) -> int:
    """The fullest row above the numbers, unless it is so short that it must be a title."""
    sizes = [len(_filled(row)) for row in rows]
    wide = [size > max(sizes) / 2 for size in sizes]
    numeric = [_is_numeric(row) for row in rows]
    first = wide.index(True)
    if numeric[first]:  # no header: only words can be a title
        return numeric.index(True)
    if first + 1 < len(rows) and sizes[first + 1] > sizes[first] and not numeric[first + 1]:
        has_row_names = not cell_text(rows[first][1][0])  # whose column has an empty header
        return first if has_row_names else first + 1
    return first


def _is_header(source: str, rows: list[NumberedRow]) -> bool:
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
