"""A researcher's own measure: one function of a table, with a jackknife SE."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from simstudy.analysis.averages import CellValues
from simstudy.analysis.moments import Array
from simstudy.analysis.sorting import Batch
from simstudy.contracts import InputError

type OwnMeasure = Callable[[pd.DataFrame], float]

#: Past this many replications, `BUNDLES` equal bundles are left out in turn. That keeps the
#: cost linear, and estimates the SE itself to about 5%.
ONE_AT_A_TIME = 2000
BUNDLES = 200


def own_measure(name: str, function: OwnMeasure, batch: Batch) -> CellValues:
    """Apply ``function`` to each cell's usable rows, and again without each replication."""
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
            bundle = replication if n[cell] <= ONE_AT_A_TIME else replication % BUNDLES
            mcse[cell] = _jackknife(name, function, rows, bundle)
    note = np.select(
        [n == 0, ~np.isfinite(value), np.isnan(mcse)],
        ["no estimates", "the function gave no finite value", "the jackknife is undefined"],
        "",
    )
    return CellValues(value, mcse, n, batch.sizes, note.astype(object), partial=np.zeros_like(n))


def _jackknife(name: str, function: OwnMeasure, rows: pd.DataFrame, bundle: Array) -> float:
    count = bundle.max() + 1
    left_out = [_call(name, function, rows[bundle != omitted]) for omitted in range(count)]
    return float(np.sqrt((count - 1) * np.var(left_out)))


def _call(name: str, function: OwnMeasure, rows: pd.DataFrame) -> float:
    result = function(rows.copy(deep=False))
    try:
        return float(result)
    except TypeError, ValueError:
        raise InputError(
            f"The measure {name!r} returned a {type(result).__name__}. It must return one number.",
            "measures",
        ) from None
