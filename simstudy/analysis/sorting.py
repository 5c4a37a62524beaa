"""Sorting a table of estimates once, and walking through it in pieces of bounded size.

Rows are ordered by block, parameter, method and replication. A *block* is a combination of the
``by`` columns other than the method, a *cell* is one method in one block, and a *fit* is one
replication of a cell. Because the order is canonical, shuffling a table changes no bit of any
result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.columns import EstimateColumns, SummaryOptions, encode, require_columns
from simstudy.analysis.moments import Array, SortedRows
from simstudy.contracts import NUMBERS, InputError

#: Rows handled at a time: few enough to stay in the processor's cache.
PIECE = 65_536


@dataclass(frozen=True)
class SeriesPiece:
    """Whole series, with the cell of each series and the fit of each row."""

    rows: SortedRows
    cell: Array
    fit: Array

    def paired(self, cells: Array) -> tuple[SeriesPiece, SeriesPiece]:
        """The series of the marked cells, and in their place the reference method's."""
        chosen = cells[self.cell]
        cell, fit = self.cell[chosen], self.fit[self.rows.spread(chosen)]
        of_method, other = self.rows.paired(chosen)
        return SeriesPiece(of_method, cell, fit), SeriesPiece(other, cell, fit)


class SortedTable:
    """A checked table in canonical order."""

    def __init__(
        self,
        table: pd.DataFrame,
        by: Sequence[str],
        average_over: Sequence[str],
        reference: Any,
        options: SummaryOptions,
    ) -> None:
        optional = ("replication", "group", "parameter", "status", *NUMBERS)
        present = [name for name in optional if name in table]
        given = "p_value" if "p_value" in table else "estimate"
        require_columns(table, [given, "truth", *by, *average_over, *present])
        self.table, self.by, self.columns = table, list(by), EstimateColumns(table, options)
        within = [c for c in ("group", "parameter", *average_over) if c in table and c not in by]
        self.pooled = [name for name in within if name not in ("group", "parameter")]

        key = np.zeros(len(table), np.int64)
        blocks = _extend(key, table, [name for name in by if name != "method"])
        self.parameters = _extend(key, table, within)
        self.methods, self.reference, self.reference_name = 1, 0, None
        if "method" in by:
            self._add_methods(key, reference)
        elif reference is not None:
            raise InputError("A reference method needs 'method' among the by columns.", "reference")
        self._add_replications(key, blocks)
        self.order = np.argsort(key)
        key.sort()
        self.key = key
        self._check_unique([*by, *within])

    def _add_methods(self, key: Array, reference: Any) -> None:
        codes, names = encode(self.table["method"])
        self.methods = max(len(names), 1)
        if reference is not None:
            if reference not in names:
                raise InputError(
                    f"There is no method {reference!r} to serve as the reference. "
                    f"The methods are {list(names)}.",
                    "reference",
                )
            self.reference = names.get_loc(reference)
        elif len(codes):
            self.reference = int(codes.min())
        self.reference_name = names[self.reference] if len(names) else None
        key *= self.methods
        key += codes

    def _add_replications(self, key: Array, blocks: int) -> None:
        if "replication" in self.table:
            if self.table["replication"].hasnans:
                raise InputError("Some rows have no 'replication'. Number them or drop them.")
            codes, numbers = encode(self.table["replication"])
            self.replications = max(len(numbers), 1)
        else:
            cells = key // (self.parameters * self.methods) * self.methods + key % self.methods
            if len(pd.unique(key)) > len(pd.unique(cells)):
                raise InputError(
                    "The table needs a 'replication' column, because estimates from one data "
                    "set are dependent and must be recognised as such.",
                    "replication",
                )
            codes, self.replications = np.arange(len(key)), max(len(key), 1)
        if blocks * self.parameters * self.methods * self.replications >= 2**63:
            raise InputError("The table has too many distinct labels. Summarise it in parts.")
        key *= self.replications
        key += codes

    def _check_unique(self, named: list[str]) -> None:
        repeated = self.key[1:] == self.key[:-1]
        if not repeated.any():
            return
        twins = self.table.iloc[self.order[self.key == self.key[repeated.argmax()]]]
        place = ", ".join(f"{name} {twins[name].iloc[0]}" for name in [*named, "replication"])
        others = twins.drop(columns=[*NUMBERS, "status"], errors="ignore").astype(str)
        differing = list(others.columns[others.nunique() > 1])
        remedy = (
            f"They differ in {differing}: name the conditions among these in by= or average_over=."
            if differing
            else "Drop the repeated rows, or add the column that tells them apart."
        )
        raise InputError(f"The table has {len(twins)} rows for {place}. {remedy}", "by")

    def labels(self, rows: Any) -> pd.DataFrame:
        """The ``by`` columns at some positions in the table."""
        return self.table[self.by].iloc[rows].reset_index(drop=True)

    def cuts(self, start: int, stop: int, stride: int) -> Iterator[tuple[int, int]]:
        """Split a range into parts of about `PIECE` rows, keeping ``key // stride`` together."""
        marks = self.key[start:stop:PIECE] // stride * stride
        return pairwise([*np.unique(np.searchsorted(self.key, marks)), stop])

    def partners(self, start: int, stop: int) -> Array:
        """Where in a range the reference method has the same parameter and replication, or -1."""
        key = self.key[start:stop]
        wanted = (
            key + (self.reference - key // self.replications % self.methods) * self.replications
        )
        found = np.minimum(np.searchsorted(key, wanted), len(key) - 1)
        return np.where(key[found] == wanted, found, -1)

    def batches(self) -> Iterator[Batch]:
        stride = self.parameters * self.methods * self.replications
        return (Batch(self, *ends) for ends in self.cuts(0, len(self.key), stride))


class Batch:
    """Whole blocks. Cells and fits are numbered from zero within the batch."""

    def __init__(self, sorted_table: SortedTable, start: int, stop: int) -> None:
        self.sorted_table, self.start = sorted_table, start
        self.index = sorted_table.order[start:stop]
        series = sorted_table.key[start:stop] // sorted_table.replications
        self._starts = np.flatnonzero(np.diff(series, prepend=-1))
        block, method = np.divmod(series[self._starts], sorted_table.methods)
        del series
        labels, first, self._cell = np.unique(
            block // sorted_table.parameters * sorted_table.methods + method,
            return_index=True,
            return_inverse=True,
        )
        self.cells = len(labels)
        self.examples = self.index[self._starts[first]]  #: a row of the table for each cell
        self.is_reference = labels % sorted_table.methods == sorted_table.reference
        self.sizes = np.bincount(self._cell)  #: parameters in each cell

        self._lengths = np.diff(self._starts, append=stop - start)
        fit = np.repeat(self._cell * sorted_table.replications, self._lengths)
        fit += sorted_table.key[start:stop] % sorted_table.replications
        self.fit, fits = pd.factorize(fit)
        self.cell_of_fit = fits // sorted_table.replications

    def by_cell(self, by_fit: Array) -> Array:
        """Sum over each cell's fits."""
        return np.bincount(self.cell_of_fit, by_fit, self.cells)

    def fits_with(self, by_row: Array) -> Array:
        """Which fits have a row that is marked."""
        marked = np.zeros(len(self.cell_of_fit), bool)
        marked[self.fit[by_row]] = True
        return marked

    def marked_fits(self, *by_row: Array) -> tuple[Array, list[Array]]:
        """Each fit's cell, and for each marking of the rows, which fits have a marked one.

        Where a cell averages over conditions, a replication has a fit in each of them.
        """
        if not self.sorted_table.pooled:
            return self.cell_of_fit, [self.fits_with(marked) for marked in by_row]
        data_set, fit = self.data_sets()
        return self.cell_of_fit[fit], [np.bincount(data_set, marked) > 0 for marked in by_row]

    def data_sets(self) -> tuple[Array, Array]:
        """Each row's data set and each data set's fit, which has one for each pooled condition."""
        if not self.sorted_table.pooled:
            return self.fit, np.arange(len(self.cell_of_fit))
        key, names = self.fit.astype(np.int64), self.sorted_table.pooled
        base = _extend(key, self.sorted_table.table[names].iloc[self.index], names)
        data_set, keys = pd.factorize(key)
        return data_set, keys // base

    def pieces(self) -> Iterator[SeriesPiece]:
        sorted_table = self.sorted_table
        stride = sorted_table.methods * sorted_table.replications
        for start, stop in sorted_table.cuts(self.start, self.start + len(self.index), stride):
            span = slice(start - self.start, stop - self.start)
            series = slice(*np.searchsorted(self._starts, (span.start, span.stop)))
            partner, lengths = sorted_table.partners(start, stop), self._lengths[series]
            rows = sorted_table.columns.rows(self.index[span], partner, lengths)
            yield SeriesPiece(rows, self._cell[series], self.fit[span])


def _extend(key: Array, table: pd.DataFrame, names: Sequence[str]) -> int:
    """Append the columns' codes to ``key`` as one more digit, and return that digit's base."""
    digit, base = np.zeros(len(key), np.int64), 1
    for name in names:
        codes, values = encode(table[name])
        digit *= len(values)
        digit += codes
        base *= max(len(values), 1)
        if base > len(key) > 0:
            digit, used = pd.factorize(digit, sort=True)
            base = len(used)
    key *= base
    key += digit
    return base
