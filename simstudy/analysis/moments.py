"""Means and variances over replications, for many parameters at once.

Rows arrive sorted into *series*: the replications of one parameter under one method in one
condition. Nothing here knows of tables.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

#: A spread this small beside the mean is the rounding error of a constant.
ROUNDING = 1e-14


@dataclass(frozen=True)
class Term:
    """A quantity that each replication contributes, such as its squared error.

    ``values`` gives NaN where a replication has none, and ``needs`` names what it then lacks.
    """

    values: Callable[[Rows], Array]
    needs: str


class Moments:
    """The count, mean and variance of a term in each series."""

    def __init__(self, values: Array, rows: Rows) -> None:
        self.rows = rows
        self.present = ~np.isnan(values)
        self._values = values if self.present.all() else np.where(self.present, values, 0.0)
        self.n = rows.total(self.present)
        self.mean = rows.total(self._values) / self.n

    @cached_property
    def deviations(self) -> Array:
        return (self._values - self.rows.spread(self.mean)) * self.present

    @cached_property
    def sum_of_squares(self) -> Array:
        total = self.rows.total(self.deviations**2)
        return np.where(total <= self.n * (ROUNDING * self.mean) ** 2, 0.0, total)

    @cached_property
    def variance(self) -> Array:
        return np.where(self.n > 1, self.sum_of_squares / (self.n - 1), np.nan)

    @property
    def standard_error(self) -> Array:
        """Of the mean."""
        return np.sqrt(self.variance / self.n)

    @cached_property
    def left_out(self) -> LeftOut:
        return LeftOut(self)


class LeftOut:
    """For each row, the moments of its series without it, by downdating in linear time."""

    def __init__(self, full: Moments) -> None:
        self._mean, self._deviations = full.mean, full.deviations
        self._sum_of_squares, self._spread = full.sum_of_squares, full.rows.spread
        self.n = self._spread(full.n) - full.present

    @cached_property
    def mean(self) -> Array:
        return self._spread(self._mean) - self._deviations / self.n

    @cached_property
    def variance(self) -> Array:
        rest = self._spread(self._sum_of_squares) - self._deviations**2 * (1 + 1 / self.n)
        return np.where(self.n > 1, np.maximum(rest, 0) / (self.n - 1), np.nan)


@dataclass(frozen=True)
class Rows:
    """Estimates sorted into series. Each array has one entry per row, except ``lengths``.

    A row that is not to be used has NaN as its estimate, SD and interval. ``partner`` is the
    position of the reference method's row for the same parameter and replication, or -1.
    """

    truth: Array
    estimate: Array
    sd: Array
    lower: Array
    upper: Array
    rejected: Array
    partner: Array
    lengths: Array

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def error(self) -> Array:
        return self.estimate - self.truth

    def total(self, values: Array) -> Array:
        """Sum each series."""
        return np.add.reduceat(values, self.starts, dtype=float)

    def spread(self, by_series: Array) -> Array:
        """Give each row its series' value."""
        return np.repeat(by_series, self.lengths)

    def of_partner(self, values: Array) -> Array:
        return np.where(self.partner >= 0, values[self.partner], np.nan)

    def paired(self) -> tuple[Rows, Rows]:
        """These rows and their partners, each keeping only what the other also has."""
        own, other = {}, {}
        for name in ("truth", "estimate", "sd", "lower", "upper", "rejected"):
            mine = getattr(self, name)
            theirs = self.of_partner(mine)
            lacking = np.isnan(mine) | np.isnan(theirs)
            own[name], other[name] = np.where(lacking, np.nan, (mine, theirs))
        shared = {"partner": self.partner, "lengths": self.lengths}
        return Rows(**own, **shared), Rows(**other, **shared)


@dataclass
class Sample:
    """The moments of any term of some rows, each computed once: ``sample[ERROR].mean``."""

    rows: Rows
    _known: dict[Term, Moments] = field(default_factory=dict)

    def __getitem__(self, term: Term) -> Moments:
        if term not in self._known:
            self._known[term] = Moments(term.values(self.rows), self.rows)
        return self._known[term]
