"""Plain text for terminals and logs. Nothing that users wrote is taken for markup."""

import sys
from collections.abc import Sequence
from typing import Any

from simstudy.execution.text import printable

MAX_ROWS = 60


def show(text: str = "") -> None:
    print(printable(text))


def complain(text: str) -> None:
    sys.stdout.flush()
    print(printable(text), file=sys.stderr)


def show_table(
    header: Sequence[Any], rows: Sequence[Sequence[Any]], total: int = 0, most: int = MAX_ROWS
) -> None:
    """Print the first rows of a table that has ``total`` in all, if not just these."""
    cells = [[str(cell).replace("\n", " ") for cell in row] for row in (header, *rows[:most])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        show("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
    if (more := max(total, len(rows)) - most) > 0:
        show(f"... and {more:,} more rows")
