"""Brown and Forsythe (1974): tests of equal means when the groups' variances differ."""

import numpy as np
from scipy.special import fdtrc

from simstudy import Dataset, Estimate


def generate(streams, *, groups, shift):
    """Independent normal samples. The first group's mean is `shift`, and the others' are 0."""
    samples = [
        streams.fresh.normal(0, sd, size)
        for size, sd in zip(groups["sizes"], groups["sds"], strict=True)
    ]
    samples[0] += shift
    return Dataset(samples, truth={"difference": shift})


def describe(samples):
    """Each group's size, mean and variance, and the sum of squares between groups."""
    n, mean, variance = np.array([(len(x), x.mean(), x.var(ddof=1)) for x in samples]).T
    return n, mean, variance, n @ (mean - np.average(mean, weights=n)) ** 2


def anova(data, rng):
    """The usual F test, which takes the variances to be equal."""
    n, _, variance, between = describe(data)
    df = len(n) - 1, np.sum(n - 1)
    statistic = between / df[0] / np.average(variance, weights=n - 1)
    return {"difference": Estimate(p_value=fdtrc(*df, statistic))}


def brown_forsythe(data, rng):
    """F*, whose denominator has the numerator's expectation, with Satterthwaite's df."""
    n, _, variance, between = describe(data)
    parts = (1 - n / n.sum()) * variance
    df = parts.sum() ** 2 / np.sum(parts**2 / (n - 1))
    return {"difference": Estimate(p_value=fdtrc(len(n) - 1, df, between / parts.sum()))}


def welch(data, rng):
    """Welch's test, which weights each mean by its precision."""
    n, mean, variance, _ = describe(data)
    groups, weight = len(n), n / variance
    between = weight @ (mean - np.average(mean, weights=weight)) ** 2 / (groups - 1)
    spread = np.sum((1 - weight / weight.sum()) ** 2 / (n - 1)) / (groups**2 - 1)
    statistic = between / (1 + 2 * (groups - 2) * spread)
    return {"difference": Estimate(p_value=fdtrc(groups - 1, 1 / (3 * spread), statistic))}
