"""What users say about how to read their answers."""

from collections.abc import Container, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.checking import Checked, Names
from simstudy.contracts import InputError
from simstudy.irt.io.responses.coding import RIGHT_OR_WRONG
from simstudy.irt.io.sheets import MAX_LONG_ROWS, MAX_ROWS, Sheet, from_frame, read_sheet
from simstudy.irt.items.family import Family

type AnswerSource = str | PathLike[str] | pd.DataFrame | np.ndarray


class ReadingOptions(Checked):
    """How to read a file. `simstudy.fit` describes each option."""

    codes: Any = None
    missing: Any = None
    labels: Any = None
    reverse: Any = None
    long: Any = None
    id: str | int | None = None
    header: bool | None = None
    sheet: str | None = None
    group: str | None = None
    reference: str | int | None = None
    covariates: Names = []

    def covariate_names(self, columns: Container[str]) -> list[str]:
        """A text that is no column's name may list several, with commas."""
        lists = ([text] if text in columns else text.split(",") for text in self.covariates)
        return [name.strip() for names in lists for name in names if name.strip()]

    @property
    def has_codes(self) -> bool:
        """Whether the user stated them."""
        return self.codes is not None and self.codes is not RIGHT_OR_WRONG

    def open(self, data: AnswerSource, may_be_long: bool) -> Sheet:
        most_rows = MAX_LONG_ROWS if may_be_long else MAX_ROWS
        if isinstance(data, str | PathLike):
            return read_sheet(Path(data).expanduser(), self.header, self.sheet, most_rows)
        if not isinstance(data, pd.DataFrame | np.ndarray) or data.ndim != 2 or not data.size:
            raise InputError(
                "Give the answers as a file's path, or a DataFrame with a row per person."
            )
        return from_frame(pd.DataFrame(data), most_rows=most_rows)


def with_binary_codes(reading: dict[str, Any], families: Iterable[Family]) -> dict[str, Any]:
    """Answers to right-or-wrong items are 0 or 1, unless the user says how else they are coded."""
    stated = any(reading.get(name) is not None for name in ("codes", "labels"))
    binary = any(family.binary for family in families)
    return reading | {"codes": RIGHT_OR_WRONG} if binary and not stated else reading
