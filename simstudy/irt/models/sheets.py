"""Tables as people save them: delimited text, Excel workbooks, SPSS files and DataFrames.

Every source becomes the same thing, columns of trimmed text that remember their row numbers, so
that one set of rules gives them meaning and every complaint can name a place.
"""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from simstudy.contracts import InputError
from simstudy.irt.models.data import MAX_PERSONS

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 20_000
MAX_ROWS = MAX_PERSONS + 100  # with room for titles
SAMPLE = 200  # rows that decide the separator and the header
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that is valid counts
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SPSS = (".sav", ".zsav")
BLANKS = {"", ".", "na", "n/a", "#n/a", "nan", "null", "#null!", "<na>"}
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
BY_POSITION = "No header, so columns go by their positions, from 1."

Row = tuple[int, Sequence[Any]]  # its number in the file, and its cells


@dataclass(frozen=True)
class Sheet:
    """A table of text. ``notes`` say how it was read."""

    source: str
    names: list[str]
    columns: list[pd.Categorical]
    rows: pd.Index  # numbers in the file, or a DataFrame's own index
    notes: list[str]
    has_names: bool = True  # False where the columns go by their positions

    def place(self, column: int, row: int) -> str:
        return f"{self.source}, column `{self.names[column]}`, row {self.rows[row]}"


def number(text: str) -> float | None:
    """The value of a cell that holds a number, with a decimal point or comma."""
    text = text.replace("−", "-")
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def folded(text: str) -> str:
    """Words without the differences that typing makes: case, spacing, accents' encoding, a dot."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    return " ".join(text.split()).removesuffix(".") or text


def plain(name: str) -> str:
    """A header's letters and digits."""
    return re.sub(r"[\W_]", "", folded(name))


def is_blank(text: str) -> bool:
    return text.casefold() in BLANKS


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_ | float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def read_sheet(path: Path, header: bool | None = None, sheet: str | None = None) -> Sheet:
    """``header`` says whether the columns have names, where the file leaves that in doubt."""
    check_file(path)
    if path.suffix.lower() in WORKBOOKS:
        rows, note = _workbook_rows(path, sheet)
    elif sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheets. Name none.", "sheet")
    elif path.suffix.lower() in SPSS:
        return _spss(path)
    else:
        rows, note = _text_rows(path)
    return _tabulate(str(path), rows, header, note)


def from_frame(frame: pd.DataFrame, source: str = "the data", note: str = "A DataFrame.") -> Sheet:
    _check_size(source, *frame.shape)
    columns = [_as_text(column.array) for _, column in frame.items()]
    if frame.columns.equals(pd.RangeIndex(len(columns))):
        names = [str(position + 1) for position in frame]
        return Sheet(source, names, columns, frame.index, [note, BY_POSITION], has_names=False)
    return Sheet(source, [cell_text(name) for name in frame], columns, frame.index, [note])


def check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB. Use a part of it.")


def read_text(path: Path) -> str:
    check_file(path)
    readings = from_bytes(path.read_bytes(), threshold=np.inf, cp_isolation=ENCODINGS)
    text = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not text. Save it as CSV (UTF-8), .xlsx or .sav.")
    return str(text)


def _check_size(source: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        limit = f"{MAX_PERSONS:,} rows" if rows > MAX_ROWS else f"{MAX_COLUMNS:,} columns"
        raise InputError(f"{source} is over the limit of {limit}. Use a part of it.")


def _as_text(values: Any) -> pd.Categorical:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    merged, texts = pd.factorize(np.array([cell_text(value) for value in distinct], object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(texts, object), validate=False)


def _text_rows(path: Path) -> tuple[list[Row], str]:
    text = read_text(path)
    _check_size(str(path), max(text.count("\n"), text.count("\r")), 0)
    lines = io.StringIO(text, newline=None)
    sample = [line[:20_000] for line in islice(filter(str.strip, lines), SAMPLE)]
    lines.seek(0)

    def split(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
        lines = map(str.strip, lines) if separator == " " else lines
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)

    def regularity(separator: str) -> tuple[bool, int]:
        """How many lines split alike. Spaces serve only where nothing else splits most lines."""
        widths = Counter(len(row) for row in split(sample, separator) if len(row) > 1)
        most = separator != " " and widths.total() > len(sample) / 2
        return most, max(widths.values(), default=0)

    rows: list[Row] = []
    try:
        separator = max(SEPARATORS, key=regularity)
        reader, line = split(lines, separator), 1
        for row in reader:
            if reader.line_num > line and sum(cell.count(separator) for cell in row) > len(row):
                raise csv.Error("a quotation mark that is never closed")
            rows.append((line, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path} has {error} at row {len(rows) + 1}. Correct that.") from None
    if rows and re.fullmatch("sep=.?", "".join(rows[0][1])):
        del rows[0]
    return rows, f"Text separated by {SEPARATORS[separator]}."


def _workbook_rows(path: Path, sheet: str | None) -> tuple[list[Row], str]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False)
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    filled = [name for name, cells in sheets.items() if cells.height > 1 and cells.width > 1]
    if sheet is None and len(filled) <= 1:
        sheet = (filled or list(sheets))[0]
    if sheet not in sheets:
        raise InputError(f"{path} has the sheets {', '.join(filled)}. Choose one with `sheet=`.")
    _check_size(str(path), sheets[sheet].total_height, sheets[sheet].total_width)
    cells = sheets[sheet].to_python(skip_empty_area=False)
    return list(enumerate(cells, 1)), f"Sheet `{sheet}` of a workbook."


def _spss(path: Path) -> Sheet:
    import pyreadstat

    try:
        about = pyreadstat.read_sav(path, metadataonly=True)[1]
        _check_size(str(path), about.number_rows or 0, about.number_columns or 0)
        frame = pyreadstat.read_sav(path)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"{path} is not a readable SPSS file ({error}). Save it again.") from None
    frame.index += 1
    return from_frame(frame, str(path), "An SPSS file: its codes, and its own missing values.")


def _tabulate(source: str, rows: list[Row], header: bool | None, note: str) -> Sheet:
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
    _check_size(source, len(body), width)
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
    columns = [_as_text(column) for column in table.T[: len(names)]]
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
