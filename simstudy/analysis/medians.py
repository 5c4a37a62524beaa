"""The median of each series, with a standard error that holds for it.

Leaving out one replication hardly moves a median, so the ordinary jackknife fails. The SE here is
the distance between two order statistics about the median, over the normal deviates that they
stand for (McKean and Schrader's, with Price and Bonett's exact binomial tail). It is shared out
among the rows by the side of the median that they lie on, which is a median's influence function.
So averages over dependent parameters and paired differences get their SEs as other measures do.
"""

import numpy as np
lazy from scipy import special

from simstudy.analysis.moments import Array, Contributions


def median_with_shifts(each: Contributions) -> tuple[Array, Array]:
    """Each series' median, and for each row the shift that a jackknife should take it to cause."""
    rows, n = each.rows, each.moments.n.astype(int)
    outer = np.maximum(np.round((n + 1) / 2 - np.sqrt(n)), 1).astype(int)
    ranks = np.column_stack([outer - 1, (n - 1) // 2, n // 2, n - outer]).clip(0)
    ordered = np.empty(ranks.shape)
    for length in np.unique(rows.lengths):
        chosen = rows.lengths == length
        series = np.sort(each.values[rows.starts[chosen, None] + np.arange(length)], axis=1)
        ordered[chosen] = np.take_along_axis(series, ranks[chosen], axis=1)  # NaNs sort last
    low, below, above, high = ordered.T
    median = (below + above) / 2
    deviate = -special.ndtri(special.bdtr(outer - 1, np.maximum(n, 1), 0.5))
    standard_error = (high - low) / (2 * deviate)

    sides = Contributions(np.sign(each.values - rows.spread(median)), rows)
    size = np.sqrt(sides.moments.sum_of_squares * (n - 1) / n)
    scale = np.where(size > 0, standard_error / size, 0)
    return median, -sides.deviations * rows.spread(scale)
