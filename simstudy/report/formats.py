"""Rounding to match Monte Carlo SEs, and tables as CSV, Markdown and LaTeX.

Labels come from users, so each format escapes whatever it would otherwise interpret.
"""

import math
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

BLANK = "–"

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+|inf)(e[-+]?\d+)?"
#: A number as this module writes it, perhaps with its SE and the fits that it lacks.
#: Spreadsheets evaluate no such cell.
_FIGURE = rf"{_NUMBER}%?( \({_NUMBER}\))?( \[lacks [\d,]+\])?"

_LATEX = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}", "×": r"$\times$", "−": "$-$", "±": r"$\pm$", "≤": r"$\le$", "≥": r"$\ge$",
    BLANK: "--",
}  # fmt: skip
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_LATEX |= {chr(ord("α") + i): f"$\\{name}$" for i, name in enumerate(_GREEK.split()) if name != "-"}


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


def is_figures(column: pd.Series) -> bool:
    """Whether a column holds only numbers, and so is aligned to the right."""
    return bool(column.astype("str").str.fullmatch(f"{_FIGURE}|{BLANK}|").all())


def _inert(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = cells.str.match(r"\s*[-=+@]|[\t\r]") & ~cells.str.fullmatch(_FIGURE)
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
    header, *body = ([markdown_text(cell) for cell in row] for row in _rows(table))
    lines = [f"| {' | '.join(row)} |\n" for row in (header, rule, *body)]
    return (f"{markdown_text(caption)}\n\n" if caption else "") + "".join(lines)


def latex_text(text: Any) -> str:
    text = one_line(text)
    if re.fullmatch(_FIGURE, text) and text.startswith("-"):
        text = "−" + text[1:]
    return text.translate(str.maketrans(_LATEX))


def latex(table: pd.DataFrame, caption: str = "") -> str:
    """A ``booktabs`` table; one that is longer than a page is a ``longtable``."""
    alignment = "".join("r" if is_figures(column) else "l" for _, column in table.items())
    header, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in _rows(table))
    title, head = rf"\caption{{{latex_text(caption)}}}", [r"\toprule", header, r"\midrule"]
    if len(table) > 45:
        lines = [r"% Needs \usepackage{booktabs,longtable}", r"{\footnotesize"]
        lines += [rf"\begin{{longtable}}{{{alignment}}}", title + r" \\", *head, r"\endfirsthead"]
        lines += [*head, r"\endhead", *body, r"\bottomrule", r"\end{longtable}}"]
    else:
        lines = [r"% Needs \usepackage{booktabs}", r"\begin{table}", r"\centering\footnotesize"]
        lines += [title, rf"\begin{{tabular}}{{{alignment}}}", *head, *body, r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def write_table(table: pd.DataFrame, stem: Path, caption: str) -> list[Path]:
    """Write a table of rounded text as ``stem``.csv, .md and .tex."""
    paths = [stem.with_name(f"{stem.name}.{suffix}") for suffix in ("csv", "md", "tex")]
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_csv(table, paths[0])
    paths[1].write_text(markdown(table, caption), encoding="utf-8")
    paths[2].write_text(latex(table, caption), encoding="utf-8")
    return paths


def _rows(table: pd.DataFrame) -> list[list[Any]]:
    return [list(table.columns), *table.to_numpy(object).tolist()]
