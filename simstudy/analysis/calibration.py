"""Simulation-based calibration: are the truths' ranks among posterior draws uniform?

If truths come from the prior and a sampler is right, a truth is one more draw from the posterior,
so its rank among L independent draws is uniform on 0 to L. The test is that of Säilynoja, Bürkner
and Vehtari (2022). At each rank the ECDF's count is binomial, and the statistic is the smallest
of these two-sided tail probabilities. Its null distribution is computed exactly, so that even the
small levels that a Bonferroni correction asks for are right.
"""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from simstudy.analysis.moments import Array

#: The ECDF is compared with its band at no more than this many ranks.
MOST_POINTS = 100
#: Below this statistic the exact p-value drowns in rounding error, and an upper bound is given.
TINY = 1e-11


def ecdf(ranks: Array, draws: int) -> tuple[Array, Array]:
    """The shares that uniform ranks would have below some cuts, and the observed counts."""
    cuts = _cuts(draws)
    return cuts / (draws + 1), np.searchsorted(np.sort(ranks), cuts)


def _cuts(draws: int) -> Array:
    return np.unique(np.linspace(0, draws + 1, MOST_POINTS + 1).round().astype(int))[1:-1]


def _limits(n: int, shares: Array, tail: float) -> tuple[Array, Array]:
    """The least and greatest counts whose two-sided probability is above ``tail``."""
    half = tail / 2 * (1 + 1e-9)  # a count exactly on the limit is outside
    lower, upper = stats.binom.ppf(half, n, shares), n - stats.binom.ppf(half, n, 1 - shares)
    return lower.astype(int), upper.astype(int)


@functools.lru_cache(maxsize=4096)
def _chance_of_leaving(n: int, draws: int, tail: float) -> float:
    """The chance that the ECDF of n uniform ranks leaves its limits anywhere.

    The counts between cuts are independent Poisson variables, given their total. So the chance
    of each running count within the limits follows from one convolution for each cut.
    """
    shares = _cuts(draws) / (draws + 1)
    if tail < TINY:
        return len(shares) * tail
    if tail >= 1:
        return 1.0
    lower, upper = (np.append(limit, n) for limit in _limits(n, shares, tail))
    if (lower > upper).any():
        return 1.0
    rates = n * np.diff(shares, prepend=0, append=1)
    longest = (upper - np.append(0, lower[:-1])).max()
    steps = stats.poisson.pmf(np.arange(longest + 1), rates[:, None])
    chances, least = np.ones(1), 0
    for step, low, high in zip(steps, lower, upper, strict=True):
        chances, least = np.convolve(chances, step)[low - least : high - least + 1], low
    return float(np.clip(1 - chances[0] / stats.poisson.pmf(n, n), tail / 2, 1))


def p_value(ranks: Array, draws: int) -> float:
    """The chance that uniform ranks would depart as far from their expected ECDF."""
    n, (shares, counts) = len(ranks), ecdf(ranks, draws)
    tails = np.minimum(stats.binom.cdf(counts, n, shares), stats.binom.sf(counts - 1, n, shares))
    return _chance_of_leaving(n, draws, min(2 * float(tails.min()), 1.0))


@functools.lru_cache(maxsize=64)
def band(n: int, draws: int, alpha: float) -> tuple[Array, Array]:
    """Limits for the counts of `ecdf`, which are left just when the p-value is at most alpha."""
    low, high = np.log(alpha / MOST_POINTS), np.log(min(2 * alpha, 1))
    for _ in range(30):
        middle = (low + high) / 2
        if _chance_of_leaving(n, draws, float(np.exp(middle))) <= alpha:
            low = middle
        else:
            high = middle
    return _limits(n, _cuts(draws) / (draws + 1), float(np.exp(low)))


def uniformity(
    ranks: pd.DataFrame, by: Sequence[str], draws: int, alpha: float = 0.01
) -> pd.DataFrame:
    """Test the ``rank`` column in each combination of ``by``, at a family-wise level of alpha.

    Bonferroni's correction holds however the parameters depend on each other. ``mean_rank`` runs
    from 0 to 1 and should be one half: above it, the draws tend to lie below the truth.
    ``in_tails`` should be 0.1: above it, the draws are too narrow or off centre.
    """
    share = (ranks["rank"] + 0.5) / (draws + 1)
    # The part of each rank's cell that lies in the outer twentieth on either side.
    tails = (0.05 * (draws + 1) - np.minimum(ranks["rank"], draws - ranks["rank"])).clip(0, 1)
    groups = ranks.assign(share=share, tails=tails).groupby(list(by), sort=False)
    table = groups.agg(n=("rank", "size"), mean_rank=("share", "mean"), in_tails=("tails", "mean"))
    table["p_value"] = [p_value(rows.to_numpy(), draws) for _, rows in groups["rank"]]
    table["p_adjusted"] = (table["p_value"] * len(table)).clip(upper=1)
    table["rejected"] = table["p_adjusted"] <= alpha
    return table.reset_index()
