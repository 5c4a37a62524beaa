"""The correlation of a group's estimates with their truths, averaged over replications."""

import numpy as np

from simstudy.analysis.averages import CellValues
from simstudy.analysis.moments import ROUNDING, Array
from simstudy.analysis.sorting import Batch

FEWEST_PARAMETERS = 3


def correlation_with_truth(batch: Batch) -> CellValues:
    """Pearson's correlation across the parameters of each data set, with the SE of its mean."""
    data_set, fit = batch.data_sets()
    by_data_set = _correlations(batch, data_set, len(fit))
    is_defined = ~np.isnan(by_data_set)
    by_fit = np.bincount(fit, np.nan_to_num(by_data_set)) / np.bincount(fit, is_defined)

    present = ~np.isnan(by_fit)
    n = batch.by_cell(present).astype(int)
    value = batch.by_cell(np.nan_to_num(by_fit)) / n
    squares = batch.by_cell(np.nan_to_num(by_fit - value[batch.cell_of_fit]) ** 2)
    mcse = np.where(n > 1, np.sqrt(squares / (n - 1) / n), np.nan)
    undefined = f"needs {FEWEST_PARAMETERS} or more parameters whose truths and estimates differ"
    note = np.select([n == 0, n == 1], [undefined, "a Monte Carlo SE needs more replications"], "")
    none = np.zeros_like(n)
    return CellValues(value, mcse, n, batch.sizes, note.astype(object), partial=none, exempt=none)


def _correlations(batch: Batch, data_set: Array, count: int) -> Array:
    columns = batch.sorted_table.columns
    truth, estimate = (columns.number(name, batch.index) for name in ("truth", "estimate"))
    known = columns.usable(batch.index) & np.isfinite(truth) & np.isfinite(estimate)
    data_set = data_set[known]
    size = np.bincount(data_set, minlength=count)

    def centred(values: Array) -> tuple[Array, Array]:
        """The deviations, and their sum of squares, which is NaN for a constant."""
        mean = np.bincount(data_set, values, count) / size
        deviations = values - mean[data_set]
        squares = np.bincount(data_set, deviations**2, count)
        return deviations, np.where(squares > size * (size * ROUNDING * mean) ** 2, squares, np.nan)

    x, x_squares = centred(truth[known])
    y, y_squares = centred(estimate[known])
    correlation = np.bincount(data_set, x * y, count) / np.sqrt(x_squares * y_squares)
    return np.where(size >= FEWEST_PARAMETERS, correlation.clip(-1, 1), np.nan)
