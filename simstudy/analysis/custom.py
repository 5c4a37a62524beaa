"""A researcher's own measure: one function of a table, with an SE from half-samples.

Leaving out half of the replications at a time is valid for medians and other quantiles, where
leaving out one is not (Shao and Wu's delete-d jackknife). Unlike the bootstrap, it never shows
the function a replication twice.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from simstudy.analysis.averages import CellValues
from simstudy.analysis.moments import Array
from simstudy.analysis.sorting import Batch
from simstudy.contracts import InputError

type OwnMeasure = Callable[[pd.DataFrame], float]

#: So many half-samples estimate the SE itself to about 3.5%.
HALVES = 400


def own_measure(name: str, function: OwnMeasure, batch: Batch) -> CellValues:
    """Apply ``function`` to each cell's usable rows, and again to random halves of them."""
    usable = batch.sorted_table.columns.usable(batch.index)
    index, fit = batch.index[usable], batch.fit[usable]
    members = pd.Series(fit).groupby(batch.cell_of_fit[fit]).indices
    value, mcse = np.full((2, batch.cells), np.nan)
    n = np.zeros(batch.cells, int)
    for cell, positions in members.items():
        rows = batch.sorted_table.table.iloc[index[positions]]
        replication, distinct = pd.factorize(fit[positions])
        n[cell] = len(distinct)
        value[cell] = _call(name, function, rows)
        if n[cell] > 1 and np.isfinite(value[cell]):
            mcse[cell] = _half_sample_se(name, function, rows, replication)
    note = np.select(
        [n == 0, ~np.isfinite(value), np.isnan(mcse)],
        [
            "no estimates",
            "the function gave no finite value",
            "undefined on half of the replications",
        ],
        "",
    )
    none = np.zeros_like(n)
    return CellValues(value, mcse, n, batch.sizes, note.astype(object), partial=none, exempt=none)


def _half_sample_se(
    name: str, function: OwnMeasure, rows: pd.DataFrame, replication: Array
) -> float:
    count, rng = replication.max() + 1, np.random.default_rng(0)
    left_out = count // 2
    values = [
        _call(name, function, rows[rng.permutation(count)[replication] >= left_out])
        for _ in range(HALVES)
    ]
    return float(np.sqrt((count - left_out) / left_out * np.var(values, ddof=1)))


def _call(name: str, function: OwnMeasure, rows: pd.DataFrame) -> float:
    result = function(rows.copy(deep=False))
    try:
        return float(result)
    except TypeError, ValueError:
        raise InputError(
            f"The measure {name!r} returned a {type(result).__name__}. It must return one number.",
            "measures",
        ) from None
