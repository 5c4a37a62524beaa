"""Rounding to match Monte Carlo SEs, and tables as CSV and Markdown.

Labels come from users, so each format escapes whatever it would otherwise interpret.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

BLANK = "–"
LONGEST_WORD = 32  # characters

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+|inf)(e[-+]?\d+)?"
#: A number as this module writes it, perhaps with its SE and the fits that it lacks.
#: Spreadsheets evaluate no such cell.
FIGURE = rf"{_NUMBER}%?( \({_NUMBER}\))?( \[lacks [\d,]+\])?"


def rounded(value: float, mcse: float = math.nan, digits: int = 2) -> tuple[str, str]:
    """A value and its SE, both to the last of the SE's significant ``digits``.

    Without a positive SE, the value keeps three significant digits.
    """
    if math.isnan(value):
        return BLANK, ""
    if not (math.isfinite(value) and 1e-12 * abs(value) < mcse < math.inf):
        return _significant(value), "" if math.isnan(mcse) else "0"
    place = int(f"{mcse:.{digits - 1}e}".partition("e")[2]) - (digits - 1)
    if not -8 <= place <= 5:
        decimals = int(f"{value:e}".partition("e")[2]) - place
        return f"{value:.{max(decimals, 0)}e}", f"{mcse:.{digits - 1}e}"
    value, mcse = round(value, -place) + 0.0, round(mcse, -place)
    return f"{value:.{max(-place, 0)}f}", f"{mcse:.{max(-place, 0)}f}"


def _significant(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e9 else f"{value + 0.0:.3g}"


def with_error(value: float, mcse: float, digits: int = 2) -> str:
    """Such as "0.1234 (0.0052)"."""
    shown, error = rounded(value, mcse, digits)
    return f"{shown} ({error})" if error else shown


def one_line(text: Any) -> str:
    """Text without line breaks or control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text))


def shortened(text: Any, width: int) -> str:
    """Cut out the middle, since labels often differ only in their ends."""
    text = one_line(text)
    tail = (width - 1) // 3
    return text if len(text) <= width else f"{text[: width - 1 - tail]}…{text[len(text) - tail :]}"


def abridged(text: Any, width: int) -> str:
    """Leave out whole words from the middle. A word is cut only if it is absurdly long."""
    words = [shortened(word, max(width, LONGEST_WORD)) for word in one_line(text).split(" ")]
    start, end = len(words) // 2, len(words) // 2
    short = " ".join(words)
    while len(short) > width:
        if start > max(1, len(words) - end):
            start -= 1
        elif end < len(words) - 1:
            end += 1
        else:
            break
        short = " ".join([*words[:start], "…", *words[end:]])
    return short


def in_words(items: Sequence[Any]) -> str:
    """Such as "a, b and c"."""
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def in_a_sentence(label: str) -> str:
    """Lower case for "Power", but not for "RMSE"."""
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def is_figures(column: pd.Series) -> bool:
    """Whether a column holds only numbers, and so is aligned to the right."""
    return bool(column.astype("str").str.fullmatch(f"{FIGURE}|{BLANK}|").all())


def _inert(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = cells.str.match(r"\s*[-=+@]|[\t\r]") & ~cells.str.fullmatch(FIGURE)
    return cells.mask(risky, "'" + cells[risky]) if risky.any() else cells


def write_csv(table: pd.DataFrame, path: Path) -> Path:
    """Numbers at full precision, blanks as empty cells, and text that stays text."""
    columns = [column for _, column in table.items()]
    arrays = [
        pa.array(column if pd.api.types.is_numeric_dtype(column) else _inert(column.astype("str")))
        for column in columns
    ]
    names = _inert(pd.Series(table.columns, dtype="str")).tolist()
    pyarrow.csv.write_csv(pa.Table.from_arrays(arrays, names), path)
    return path


def markdown_text(text: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", one_line(text))


def markdown(table: pd.DataFrame, caption: str = "") -> str:
    """A pipe table under its caption."""
    rule = ["--:" if is_figures(column) else ":--" for _, column in table.items()]
    header, *body = ([markdown_text(cell) for cell in row] for row in rows_of(table))
    lines = [f"| {' | '.join(row)} |\n" for row in (header, rule, *body)]
    return (f"{markdown_text(caption)}\n\n" if caption else "") + "".join(lines)


def rows_of(table: pd.DataFrame) -> list[list[Any]]:
    """The header, and then the body."""
    return [list(table.columns), *table.to_numpy(object).tolist()]
