"""The share of a measure's variation across conditions that each factor explains."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
lazy from scipy import sparse
lazy from scipy.sparse.linalg import lsqr

from simstudy.analysis.columns import encode, require_columns
from simstudy.analysis.moments import Array
from simstudy.contracts import InputError

REST = "higher-order interactions"
_COLUMNS = ["term", "share", "noise_share", "cells", "note"]


def variation_explained(
    summary: pd.DataFrame, factors: Sequence[str], *, order: int = 5
) -> pd.DataFrame:
    """Split each measure's sum of squares across cells among factors and their interactions.

    Each ``group`` and ``measure`` of a summary is treated by itself, and each cell counts
    equally. On a full grid the shares are the usual eta squared. Where cells are missing,
    factors overlap, and each term gets what it adds to the terms before it.

    Parameters
    ----------
    summary : from `performance` or ``results.summary()``
    factors : the columns that tell its cells apart; include "method" to treat it as a factor
    order : the most factors in one interaction. What is left goes into a single term.

    Returns
    -------
    ``term`` and its ``share``, with ``noise_share``: how much of the whole variation Monte Carlo
    error alone would produce if the cells were independent.
    """
    require_columns(summary, [*factors, "measure", "value", "mcse"])
    keys = [c for c in ("group", "parameter", "measure") if c in summary and c not in factors]
    if summary.duplicated([*keys, *factors]).any():
        raise InputError(
            f"The factors {list(factors)} do not tell the summary's rows apart. "
            "Add the others, or select one level of each.",
            "factors",
        )
    rows = [
        (*labels, *row)
        for labels, cells in summary.groupby(keys, sort=False)
        for row in _decompose(cells[np.isfinite(cells["value"])], factors, order)
    ]
    return pd.DataFrame(rows, columns=[*keys, *_COLUMNS])


def _decompose(cells: pd.DataFrame, factors: Sequence[str], order: int) -> Iterator[tuple]:
    values = cells["value"].to_numpy(float)
    count = len(values)
    if count < 2 or np.ptp(values) <= 1e-12 * abs(values).max():
        yield "", np.nan, np.nan, count, "the measure does not vary, or has fewer than two values"
        return
    codes = {name: pd.factorize(encode(cells[name])[0])[0] for name in factors}
    codes = {name: levels for name, levels in codes.items() if levels.max() > 0}
    full = np.prod([levels.max() + 1.0 for levels in codes.values()]) == count
    note = "" if full else "the grid is incomplete, so shares depend on the order of the factors"
    residuals = values - values.mean()
    left = total = residuals @ residuals
    noise = (count - 1) * (cells["mcse"] ** 2).mean() / total

    entered: list[Array] = []
    for size in range(1, min(order, len(codes)) + 1):
        for term in combinations(codes, size):
            level = np.zeros(count, int)
            for name in term:
                level = pd.factorize(level * count + codes[name])[0]
            entered.append(level)
            residuals = _remove(residuals, entered[-1:] if full else entered)
            explained, left = left - residuals @ residuals, residuals @ residuals
            yield " × ".join(term), max(explained, 0) / total, noise, count, note
    if order < len(codes):
        yield REST, left / total, noise, count, note


def _remove(values: Array, terms: Sequence[Array]) -> Array:
    """The residuals of least squares on the terms' indicators.

    On a full grid the terms are orthogonal, so it is enough to remove the newest one's means.
    """
    if len(terms) == 1:
        return values - (np.bincount(terms[0], values) / np.bincount(terms[0]))[terms[0]]

    rows = np.arange(len(values))
    indicators = sparse.hstack(
        [sparse.coo_array((np.bincount(level)[level] ** -0.5, (rows, level))) for level in terms]
    ).tocsr()
    return values - indicators @ lsqr(indicators, values, atol=1e-10, btol=1e-10)[0]
