"""Checking a table of estimates and reading its columns as arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from simstudy.analysis.moments import Array, SortedRows
from simstudy.contracts import NUMBERS, STATUSES, SUMMARY_CHOICES, InputError

type Policy = Literal["include", "exclude"]
type Test = Literal["interval", "wald"]

#: An interval whose ends are this near the normal one's, as a share of its margin, is that one.
SAME_INTERVAL = 1e-3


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
    alpha: float | None = None

    def __post_init__(self) -> None:
        check_choice("unconverged", self.unconverged, ("include", "exclude"))
        check_choice("test", self.test, ("interval", "wald"))
        if not np.isfinite(self.null):
            raise InputError(f"null cannot be {self.null}. Give a number, such as 0.", "null")
        if not 0 < self.level < 1:
            raise InputError(
                f"level is {self.level}, but must lie between 0 and 1, such as 0.95.", "level"
            )
        if self.alpha is not None and not 0 < self.alpha < 1:
            raise InputError(
                f"alpha is {self.alpha}, but must lie between 0 and 1, such as 0.05.", "alpha"
            )

    @classmethod
    def of(cls, design: Mapping[str, Any], report: Mapping[str, Any] | None = None) -> Self:
        """Those of a stored design, or of another ``report`` table in place of its own."""
        report = design.get("report", {}) if report is None else report
        chosen = {key: report[key] for key in SUMMARY_CHOICES if key in report}
        return cls(level=design.get("level", 0.95), **chosen)

    @property
    def nominal_size(self) -> float:
        """The tests' α: by default, that which goes with the intervals' level."""
        return self.alpha or round(1 - self.level, 12)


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
        p_values = self._numbers.get("p_value", np.empty(0))
        if ((p_values < 0) | (p_values > 1)).any():
            raise InputError("Some p-values lie outside 0 to 1. Correct or blank them.", "p_value")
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
        """Which rows hold an estimate or a p-value, converged or not."""
        given = np.isfinite(self.number("estimate", index))
        given |= np.isfinite(self.number("p_value", index))
        return given & ~self.has_status("failed", index)

    def usable(self, index: Array) -> Array:
        """Which rows count under the policy for unconverged fits."""
        if self.options.unconverged == "include":
            return self.estimated(index)
        return self.estimated(index) & ~self.has_status("unconverged", index)

    def completed(self, index: Array) -> dict[str, Array]:
        """Gather rows, blank what must not count, and complete the intervals."""
        numbers = {name: self.number(name, index) for name in NUMBERS}
        _, estimate, sd, lower, upper, p_value = numbers.values()
        unusable = ~self.usable(index)
        p_value[unusable] = np.nan
        unusable |= ~np.isfinite(estimate)
        estimate[unusable] = np.nan
        sd[unusable | (sd < 0)] = np.nan
        margin = _critical(1 - self.options.level) * sd
        absent = np.isnan(lower) & np.isnan(upper)
        np.subtract(estimate, margin, out=lower, where=absent)
        np.add(estimate, margin, out=upper, where=absent)
        invalid = unusable | ~(lower <= upper)
        lower[invalid] = upper[invalid] = np.nan
        return numbers

    def rows(self, index: Array, partner: Array, lengths: Array) -> SortedRows:
        """Whole series of `completed` rows, with their tests."""
        numbers = self.completed(index)
        p_value = numbers.pop("p_value")
        rejected = self._rejected_by_interval(numbers)
        # Where some of a parameter's fits give a p-value, no other test stands in for the rest.
        given = np.logical_or.reduceat(~np.isnan(p_value), np.cumsum(lengths) - lengths)
        if given.any():
            by_p_value = np.where(np.isnan(p_value), np.nan, p_value < self.options.nominal_size)
            has_wald_test = (self.options.test == "wald") & ~np.isnan(rejected)
            rejected = np.where(np.repeat(given, lengths) & ~has_wald_test, by_p_value, rejected)
        return SortedRows(
            **numbers, rejected=rejected, partner=partner, lengths=lengths, null=self.options.null
        )

    def _rejected_by_interval(self, numbers: Mapping[str, Array]) -> Array:
        """An interval tests at its own level. Only the normal one can be redrawn at another."""
        estimate, sd, lower, upper = (numbers[n] for n in ("estimate", "sd", "lower", "upper"))
        null, alpha, level = self.options.null, self.options.nominal_size, self.options.level
        if self.options.test == "interval" and math.isclose(alpha, 1 - level):
            return np.where(np.isnan(lower), np.nan, (lower > null) | (upper < null))
        has_test = ~np.isnan(sd)
        if self.options.test == "interval":
            margin = _critical(1 - level) * sd
            for end, normal in ((lower, estimate - margin), (upper, estimate + margin)):
                has_test &= abs(end - normal) <= SAME_INTERVAL * margin
        return np.where(has_test, abs(estimate - null) > _critical(alpha) * sd, np.nan)


def _critical(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)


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
