"""A two-sample t test, whose sample size `[solve]` finds."""

import numpy as np
from scipy.special import stdtr

from simstudy import Dataset, Estimate


def generate(streams, *, n, d):
    """Two normal groups of n each, with an SD of 1 and means that are d apart."""
    return Dataset(streams.fresh.normal([d, 0], 1, (n, 2)), truth={"difference": d})


def t_test(data, rng):
    """Student's two-sided test."""
    n, (first, second) = len(data), data.mean(axis=0)
    t = (first - second) / np.sqrt(data.var(axis=0, ddof=1).sum() / n)
    return {"difference": Estimate(p_value=2 * stdtr(2 * n - 2, -abs(t)))}
