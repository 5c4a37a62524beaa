"""Checking a table of estimates and reading its columns as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
import pandas as pd

from simstudy.analysis.moments import Array, SortedRows
from simstudy.contracts import NUMBERS, STATUSES, InputError

type Policy = Literal["include", "exclude"]
type Test = Literal["interval", "wald"]


def check_choice(key: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        options = ", ".join(repr(choice) for choice in choices)
        raise InputError(f"{key} cannot be {value!r}. Use one of: {options}.", key)


def require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        copies = list(table.columns).count(name)
        if copies > 1:
            raise InputError(f"The table has {copies} columns named {name!r}. Keep one.", name)
        if not copies:
            raise InputError(
                f"The table has no column {name!r}; it has {list(table.columns)}. "
                "Rename one with table.rename(columns=...), or add it with table.assign(...).",
                name,
            )


def encode(column: pd.Series) -> tuple[Array, pd.Index]:
    """Number a column's values in an order that the order of the rows does not affect."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.hasnans:
        return column.array.codes, column.cat.categories
    return pd.factorize(column, sort=True, use_na_sentinel=False)


@dataclass(frozen=True)
class SummaryOptions:
    """The choices that are made at summary time. `performance` describes them."""

    unconverged: Policy = "include"
    level: float = 0.95
    null: float = 0.0
    test: Test = "interval"

    def __post_init__(self) -> None:
        check_choice("unconverged", self.unconverged, ("include", "exclude"))
        check_choice("test", self.test, ("interval", "wald"))
        if not np.isfinite(self.null):
            raise InputError(f"null cannot be {self.null}. Give a number, such as 0.", "null")
        if not 0 < self.level < 1:
            raise InputError(
                f"level is {self.level}, but must lie between 0 and 1, such as 0.95.", "level"
            )


class EstimateColumns:
    """The numbers and statuses of a table, without copies where the types allow."""

    def __init__(self, table: pd.DataFrame, options: SummaryOptions) -> None:
        self.options = options
        self._numbers = {name: _numbers(table[name]) for name in NUMBERS if name in table}
        if ("lower" in table) != ("upper" in table):
            raise InputError(
                "The table has only one of 'lower' and 'upper'. Give both; a one-sided "
                "interval has an infinite end."
            )
        self._status = _statuses(table["status"]) if "status" in table else None

    def has_status(self, status: str, index: Array) -> Array:
        if self._status is None:
            return np.zeros(len(index), bool)
        return self._status[index] == STATUSES.index(status)

    def number(self, name: str, index: Array) -> Array:
        if name not in self._numbers:
            return np.full(len(index), np.nan)
        return self._numbers[name][index]

    def estimated(self, index: Array) -> Array:
        """Which rows hold an estimate, converged or not."""
        return np.isfinite(self.number("estimate", index)) & ~self.has_status("failed", index)

    def usable(self, index: Array) -> Array:
        """Which rows count under the policy for unconverged fits."""
        if self.options.unconverged == "include":
            return self.estimated(index)
        return self.estimated(index) & ~self.has_status("unconverged", index)

    def rows(self, index: Array, partner: Array, lengths: Array) -> SortedRows:
        """Gather rows, blank what must not count, and complete the intervals."""
        truth, estimate, sd, lower, upper = (self.number(name, index) for name in NUMBERS)
        unusable = ~self.usable(index)
        estimate[unusable] = np.nan
        sd[unusable | (sd < 0)] = np.nan
        margin = NormalDist().inv_cdf((1 + self.options.level) / 2) * sd
        absent = np.isnan(lower) & np.isnan(upper)
        np.subtract(estimate, margin, out=lower, where=absent)
        np.add(estimate, margin, out=upper, where=absent)
        invalid = unusable | ~(lower <= upper)
        lower[invalid] = upper[invalid] = np.nan

        null = self.options.null
        if self.options.test == "wald":
            rejected = np.where(np.isnan(sd), np.nan, abs(estimate - null) > margin)
        else:
            rejected = np.where(invalid, np.nan, (lower > null) | (upper < null))
        return SortedRows(truth, estimate, sd, lower, upper, rejected, partner, lengths)


def _numbers(column: pd.Series) -> Array:
    try:
        return np.asarray(column if column.dtype == float else pd.to_numeric(column), float)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Column {column.name!r} must hold numbers, with NaN for missing ones: {error}. "
            "If it came from a file, check read_csv's decimal= and na_values=.",
            str(column.name),
        ) from None


def _statuses(column: pd.Series) -> Array:
    codes, values = encode(column)
    names = [str(value).strip().lower() for value in values]
    for name in names:
        check_choice("status", name, STATUSES)
    return np.array([STATUSES.index(name) for name in names], np.int8)[codes]
