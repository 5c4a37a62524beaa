"""Tables as people save them: delimited text, workbooks, SPSS, Stata and R files, DataFrames.

Every source becomes the same thing, columns of trimmed text that remember their row numbers, so
that one set of rules gives them meaning and every complaint can name a place.
"""

from simstudy.irt.io.sheets.cells import cell_text, folded, is_blank, number, plain
from simstudy.irt.io.sheets.files import NOT_TEXT, read_sheet, read_text
from simstudy.irt.io.sheets.sheet import MAX_LONG_ROWS, MAX_ROWS, Sheet, as_text, from_frame, merged

__all__ = [
    "MAX_LONG_ROWS",
    "MAX_ROWS",
    "NOT_TEXT",
    "Sheet",
    "as_text",
    "cell_text",
    "folded",
    "from_frame",
    "is_blank",
    "merged",
    "number",
    "plain",
    "read_sheet",
    "read_text",
]
