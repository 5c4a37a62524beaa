"""Small extracts of a large table of estimates: a fair sample, and the fits furthest off."""

import numpy as np
import pandas as pd

from simstudy.analysis.sorting import SortedTable
from simstudy.contracts import NUMBERS

#: Rows kept for the figures that show single estimates.
SAMPLED_ROWS = 60_000
OUTLIERS = 10


class EstimateSample:
    """Keeps the earliest replications of every condition, thinned at random if one is too many.

    Replication numbers are unrelated to the results, so this sample is a fair one.
    """

    def __init__(self) -> None:
        self._random, self._kept = np.random.default_rng(0), pd.DataFrame()

    def add(self, sorted_table: SortedTable) -> None:
        table = sorted_table.table
        index = sorted_table.order[sorted_table.columns.usable(sorted_table.order)]
        priority = table["replication"].to_numpy()[index] + self._random.random(len(index))
        first = np.sort(np.argpartition(priority, min(SAMPLED_ROWS, len(index) - 1))[:SAMPLED_ROWS])
        numbers = sorted_table.columns.completed(index[first])
        labels = table[["condition", "method", "group", "parameter"]].iloc[index[first]]
        new = labels.assign(priority=priority[first], **numbers)
        self._kept = pd.concat([self._kept, new], ignore_index=True)
        if len(self._kept) > SAMPLED_ROWS:
            self._kept = self._kept.nsmallest(SAMPLED_ROWS, "priority").sort_index()

    def rows(self) -> pd.DataFrame:
        columns = ["condition", "method", "group", "parameter", *NUMBERS]
        return self._kept.reindex(columns=columns)


def largest_errors(sorted_table: SortedTable) -> pd.DataFrame:
    """The fits whose RMS ``error`` in some group is the greatest multiple of their cell's RMSE."""
    columns, found = sorted_table.columns, []
    for batch in sorted_table.batches():
        with np.errstate(all="ignore"):
            error = columns.number("estimate", batch.index) - columns.number("truth", batch.index)
            known = np.isfinite(error)
            total, count = (
                np.bincount(batch.fit, x) for x in (np.where(known, error**2, 0), known)
            )
            typical = batch.by_cell(total) / batch.by_cell(count)
            ratio = np.nan_to_num(np.sqrt(total / count / typical[batch.cell_of_fit]))
        worst = np.argpartition(-ratio, min(OUTLIERS, len(ratio) - 1))[:OUTLIERS]
        example = np.empty(len(ratio), int)
        example[batch.fit] = batch.index
        found.append(np.column_stack([example[worst], ratio[worst]]))
    row, ratio = np.concatenate(found).T
    fits = sorted_table.table[["condition", "method", "replication", "group"]].iloc[row.astype(int)]
    return fits.assign(error=ratio)[ratio > 0].nlargest(OUTLIERS, "error")
