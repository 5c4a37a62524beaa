"""Means and variances over replications, for many parameters at once.

Rows arrive sorted into *series*: the replications of one parameter under one method in one
condition. Nothing here knows of tables.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

#: A spread this small beside the mean is the rounding error of a constant.
ROUNDING = 1e-14


@dataclass(frozen=True)
class Scope:
    """The rows that a measure is about, and what to say of a cell that has none."""

    applies: Callable[[SortedRows], Array]
    reason: str


ESTIMATED = Scope(lambda rows: ~np.isnan(rows.estimate), "no estimates")


@dataclass(frozen=True)
class Term:
    """A quantity that each replication contributes, such as its squared error.

    ``values`` gives NaN where a replication has none, and ``needs`` names what it then lacks.
    """

    values: Callable[[SortedRows], Array]
    needs: str
    scope: Scope = ESTIMATED


@dataclass(frozen=True)
class Moments:
    """A term's count, mean and variance: in each series, or in each row's series without it."""

    n: Array
    mean: Array
    sum_of_squares: Array

    @cached_property
    def variance(self) -> Array:
        return np.where(self.n > 1, self.sum_of_squares / (self.n - 1), np.nan)

    @property
    def standard_error(self) -> Array:
        """Of the mean."""
        return np.sqrt(self.variance / self.n)


type Sample = Mapping[Term, Moments]


class Contributions:
    """What each row adds to the moments of its series."""

    def __init__(self, values: Array, rows: SortedRows) -> None:
        self.rows, self.values, self.present = rows, values, ~np.isnan(values)
        values = values if self.present.all() else np.where(self.present, values, 0.0)
        n = rows.total(self.present)
        mean = rows.total(values) / n
        self.deviations = (values - rows.spread(mean)) * self.present
        squares = rows.total(self.deviations**2)
        self.moments = Moments(n, mean, np.where(squares <= n * (ROUNDING * mean) ** 2, 0, squares))

    @cached_property
    def left_out(self) -> Moments:
        """For each row, the moments without it, by downdating in linear time."""
        full, spread = self.moments, self.rows.spread
        n = spread(full.n) - self.present
        step = self.deviations / n
        squares = spread(full.sum_of_squares) - self.deviations * (self.deviations + step)
        return Moments(n, spread(full.mean) - step, np.maximum(squares, 0))


@dataclass(frozen=True)
class SortedRows:
    """Estimates sorted into series. Each array has one entry per row, except ``lengths``.

    A row that is not to be used has NaN as its estimate, SD and interval. ``partner`` is the
    position of the reference method's row for the same parameter and replication, or -1.
    ``rejected`` says whether the test rejects that the truth is ``null``, and is NaN without one.
    """

    truth: Array
    estimate: Array
    sd: Array
    lower: Array
    upper: Array
    rejected: Array
    partner: Array
    lengths: Array
    null: float

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def error(self) -> Array:
        return self.estimate - self.truth

    @cached_property
    def used(self) -> Array:
        """Which rows have an estimate or a test."""
        return ~(np.isnan(self.estimate) & np.isnan(self.rejected))

    @cached_property
    def is_null(self) -> Array:
        """Which truths are the null, but for the rounding error of a difference."""
        return abs(self.truth - self.null) <= ROUNDING * max(1, abs(self.null))

    def total(self, values: Array) -> Array:
        """Sum each series."""
        return np.add.reduceat(values, self.starts, dtype=float)

    def spread(self, by_series: Array) -> Array:
        """Give each row its series' value."""
        return np.repeat(by_series, self.lengths)

    def of_partner(self, values: Array) -> Array:
        return np.where(self.partner >= 0, values[self.partner], np.nan)

    def paired(self, chosen: Array) -> tuple[SortedRows, SortedRows]:
        """The chosen series and their partners, each keeping only what the other also has."""
        of_method, other, kept = {}, {}, self.spread(chosen)
        for name in ("truth", "estimate", "sd", "lower", "upper", "rejected"):
            mine, theirs = getattr(self, name)[kept], self.of_partner(getattr(self, name))[kept]
            lacking = np.isnan(mine) | np.isnan(theirs)
            mine[lacking] = theirs[lacking] = np.nan
            of_method[name], other[name] = mine, theirs
        shared: dict[str, Any] = {"lengths": self.lengths[chosen], "null": self.null}
        shared["partner"] = np.broadcast_to(-1, len(mine))
        return SortedRows(**of_method, **shared), SortedRows(**other, **shared)
