"""Opening a file by its kind, and the rows of delimited text and of workbooks."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from charset_normalizer import from_bytes
lazy from python_calamine import CalamineError, CalamineWorkbook

from simstudy.contracts import InputError
from simstudy.irt.io.sheets.labelled import read_spss, read_stata
from simstudy.irt.io.sheets.layout import SAMPLE, NumberedRow, tabulate
from simstudy.irt.io.sheets.r_files import read_r
from simstudy.irt.io.sheets.sheet import MAX_ROWS, Sheet, check_size

MAX_BYTES = 1_000_000_000
SAMPLED_CHARACTERS = 20_000  # of each row that decides the separator
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that is valid counts
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SPSS = (".sav", ".zsav")
STATA = (".dta",)
R_FILES = (".rds", ".rdata", ".rda")
NOT_TEXT = WORKBOOKS + SPSS + STATA + R_FILES


def read_sheet(
    path: Path, header: bool | None = None, sheet: str | None = None, most_rows: int = MAX_ROWS
) -> Sheet:
    """``header`` says whether the columns have names, where the file leaves that in doubt."""
    _check_file(path)
    suffix = path.suffix.lower()
    if suffix in R_FILES:
        return read_r(path, sheet, most_rows)
    if suffix in WORKBOOKS:
        return _read_workbook(path, sheet, header, most_rows)
    if sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheets. Name none.", "sheet")
    if suffix in SPSS:
        return read_spss(path, most_rows)
    if suffix in STATA:
        return read_stata(path, most_rows)
    return _read_delimited(path, header, most_rows)


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB. Use a part of it.")


def read_text(path: Path) -> str:
    _check_file(path)
    readings = from_bytes(path.read_bytes(), threshold=np.inf, cp_isolation=ENCODINGS)
    text = min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not text. Save it as CSV (UTF-8), .xlsx, .sav, .dta or .rds.")
    return str(text)


def _read_delimited(path: Path, header: bool | None, most_rows: int) -> Sheet:
    text = read_text(path)
    check_size(str(path), max(text.count("\n"), text.count("\r")), 0, most_rows)
    lines = io.StringIO(text, newline=None)
    sample = [line[:SAMPLED_CHARACTERS] for line in islice(filter(str.strip, lines), SAMPLE)]
    lines.seek(0)

    def split(lines: Iterable[str], separator: str) -> Any:
        lines = map(str.strip, lines) if separator == " " else lines
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def regularity(separator: str) -> tuple[bool, int]:
        """How many lines split alike. Spaces serve only where nothing else splits most lines."""
        widths = Counter(len(row) for row in split(sample, separator) if len(row) > 1)
        most = separator != " " and widths.total() > len(sample) / 2
        return most, max(widths.values(), default=0)

    rows: list[NumberedRow] = []
    try:
        separator = max(SEPARATORS, key=regularity)
        reader = split(lines, separator)
        line = 1
        for row in reader:
            if reader.line_num > line and sum(cell.count(separator) for cell in row) > len(row):
                raise csv.Error("a quotation mark that is never closed")
            rows.append((line, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path} has {error} at row {len(rows) + 1}. Correct that.") from None
    if rows and re.fullmatch("sep=.?", "".join(rows[0][1])):
        del rows[0]
    note = f"Text separated by {SEPARATORS[separator]}."
    return tabulate(
        str(path), rows, note, header=header, most_rows=most_rows, needs_full_rows=separator == " "
    )


def _read_workbook(path: Path, sheet: str | None, header: bool | None, most_rows: int) -> Sheet:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False)
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    used = [name for name, cells in sheets.items() if cells.height > 1 and cells.width > 1]
    if sheet is None and len(used) <= 1:
        sheet = (used or list(sheets))[0]
    if sheet not in sheets:
        raise InputError(f"{path} has the sheets {', '.join(used)}. Choose one with `sheet=`.")
    check_size(str(path), sheets[sheet].total_height, sheets[sheet].total_width, most_rows)
    rows: list[NumberedRow] = list(enumerate(sheets[sheet].to_python(skip_empty_area=False), 1))
    note = f"Sheet `{sheet}` of a workbook."
    return tabulate(str(path), rows, note, header=header, most_rows=most_rows)
