"""Tables as people save them: delimited text, Excel workbooks, SPSS files and DataFrames.

Every source becomes the same thing, columns of trimmed text that remember their row numbers, so
that one set of rules gives them meaning and every complaint can name a place.
"""

from simstudy.irt.models.sheets.cells import cell_text, folded, is_blank, number, plain
from simstudy.irt.models.sheets.files import SPSS, WORKBOOKS, read_sheet, read_text
from simstudy.irt.models.sheets.tables import Sheet, from_frame

__all__ = [
    "SPSS",
    "WORKBOOKS",
    "Sheet",
    "cell_text",
    "folded",
    "from_frame",
    "is_blank",
    "number",
    "plain",
    "read_sheet",
    "read_text",
]
