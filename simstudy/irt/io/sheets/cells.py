"""What the text of one cell means."""

import re
import unicodedata
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

BLANKS = {"", ".", "na", "n/a", "#n/a", "nan", "null", "#null!", "<na>"}
BLANKS |= {f".{tag}" for tag in ascii_lowercase}  # Stata exports its tagged missing values so
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)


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
