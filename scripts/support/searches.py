"""Searches for a sample size whose rejections are drawn at the exact power, which is quick."""

from collections import Counter
from functools import cache

import numpy as np
from scipy import optimize, stats

from simstudy.analysis.precision import cautious_binomial_se
from simstudy.analysis.solving import Curve, Search
from simstudy.design.ladder import FIRST_REPLICATIONS, first_levels, ladder


@cache
def t_test_power(n, d=0.5):
    critical, shift = stats.t.isf(0.025, 2 * n - 2), d * np.sqrt(n / 2)
    return float(stats.ncf.sf(critical**2, 1, 2 * n - 2, shift**2))


def exact_root(power, between, target):
    return optimize.brentq(lambda level: power(level) - target, *between)


def search(power, between, target, seed, tolerance=0.03):
    """The solution and the replications that it took."""
    rng, levels = np.random.default_rng(seed), ladder(*between)
    more = {levels[rung]: FIRST_REPLICATIONS for rung in first_levels(levels)}
    replications, rejections = Counter(), Counter()
    while more and replications.total() < 100_000:
        replications.update(more)
        rejections.update({level: rng.binomial(n, power(level)) for level, n in more.items()})
        level, n = np.array(sorted(replications.items())).T
        rate = np.array([rejections[each] for each in level]) / n
        mcse = np.sqrt(rate * (1 - rate) / n)
        mcse = np.where(mcse > 0, mcse, cautious_binomial_se(rate, n))
        solution = Search(levels, target, tolerance).solve(Curve(level, rate, mcse, n.astype(int)))
        more = solution.more
    return solution, replications.total()
