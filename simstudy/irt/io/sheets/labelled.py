"""SPSS and Stata files, whose columns hold codes and may give each code a label."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy from pyreadstat import PyreadstatError, ReadstatError, read_dta, read_sav

from simstudy.contracts import InputError
from simstudy.irt.io.sheets.cells import cell_text, number
from simstudy.irt.io.sheets.sheet import Sheet, check_size, from_frame


def read_spss(path: Path, most_rows: int) -> Sheet:
    return _read(path, read_sav, "SPSS", most_rows)


def read_stata(path: Path, most_rows: int) -> Sheet:
    return decode_numbers(_read(path, read_dta, "Stata", most_rows))


def _read(path: Path, reader: Callable[..., Any], program: str, most_rows: int) -> Sheet:
    """The reader blanks SPSS's declared missing values, and Stata's ``.a`` to ``.z``."""
    try:
        about = reader(path, metadataonly=True)[1]
        check_size(str(path), about.number_rows or 0, about.number_columns or 0, most_rows)
        frame, about = reader(path)
    except (ReadstatError, PyreadstatError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a readable {program} file ({error}). Save it again."
        ) from None
    frame.index += 1
    note = f"A file of {program}: its codes, and its own missing values."
    value_labels = {
        frame.columns.get_loc(name): labels_as_text(labels)
        for name, labels in about.variable_value_labels.items()
    }
    return replace(from_frame(frame, str(path), note, most_rows), value_labels=value_labels)


def labels_as_text(labels: Mapping[Any, Any]) -> dict[str, str]:
    """The label of each numeric code, in rising order. A tagged missing value is no code."""
    texts = {cell_text(code): cell_text(label) for code, label in labels.items()}
    codes = [code for code, label in texts.items() if label and number(code) is not None]
    return {code: texts[code] for code in sorted(codes, key=float)}


def decode_numbers(sheet: Sheet) -> Sheet:
    """Where every value of a column is labelled with a number, that number is the value.

    Stata's ``encode`` and R's factors count the values that occur from 1, so the answers 0, 1 and
    3 are stored as 1, 2 and 3.
    """
    return sheet.with_labels_in(
        column
        for column, labels in sheet.value_labels.items()
        if None not in map(number, labels.values())
    )
