"""Brown and Forsythe (1974): six tests that two groups have equal variances."""

import numpy as np
from scipy.special import chdtrc, fdtr, fdtrc

from simstudy import Dataset, Estimate

DRAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t(4)": lambda rng, n: rng.standard_t(4, n),
    "chi-square(4)": lambda rng, n: rng.chisquare(4, n),
    "Cauchy": lambda rng, n: rng.standard_cauchy(n),
}


def generate(streams, *, distribution, sizes, variance_ratio):
    """Two samples of one shape. The first is scaled by the root of the variance ratio."""
    first, second = (DRAWS[distribution](streams.fresh, n) for n in sizes)
    samples = [first * np.sqrt(variance_ratio), second]
    return Dataset(samples, truth={"log_ratio": np.log(variance_ratio)})


def anova(samples):
    """The p-value of the one-way analysis of variance."""
    n, means = np.array([(len(x), x.mean()) for x in samples]).T
    between = n @ (means - n @ means / n.sum()) ** 2
    within = sum(np.sum((x - mean) ** 2) for x, mean in zip(samples, means, strict=True))
    df = len(n) - 1, np.sum(n - 1)
    return fdtrc(*df, (between / df[0]) / (within / df[1]))


def f_test(data, rng):
    """The two-sided F test of the ratio of the sample variances."""
    first, second = data
    below = fdtr(len(first) - 1, len(second) - 1, first.var(ddof=1) / second.var(ddof=1))
    return {"log_ratio": Estimate(p_value=2 * min(below, 1 - below))}


def jackknife(data, rng):
    """Miller's test: an analysis of variance of the log variances' jackknife pseudo-values."""
    pseudo_values = []
    for x in data:
        n, squares = len(x), (x - x.mean()) ** 2
        left_out = (squares.sum() - squares * n / (n - 1)) / (n - 2)
        pseudo_values.append(n * np.log(squares.sum() / (n - 1)) - (n - 1) * np.log(left_out))
    return {"log_ratio": Estimate(p_value=anova(pseudo_values))}


def layard(data, rng):
    """Layard's chi-square test of the log variances, scaled by the pooled kurtosis."""
    n, log_variances = np.array([(len(x), np.log(x.var(ddof=1))) for x in data]).T
    deviations = np.concatenate([x - x.mean() for x in data])
    kurtosis = np.mean(deviations**4) / np.mean(deviations**2) ** 2 - 3
    spread = (n - 1) @ (log_variances - np.average(log_variances, weights=n - 1)) ** 2
    statistic = spread / (2 + (1 - 1 / n.mean()) * kurtosis)
    return {"log_ratio": Estimate(p_value=chdtrc(len(n) - 1, statistic))}


def levene(data, rng, trim):
    """An analysis of variance of the absolute deviations from each group's trimmed mean.
    Levene's test trims nothing, and a trim of 0.5 from each end leaves the median."""
    deviations = []
    for x in data:
        cut = min(int(trim * len(x)), (len(x) - 1) // 2)
        deviations.append(abs(x - np.sort(x)[cut : len(x) - cut].mean()))
    return {"log_ratio": Estimate(p_value=anova(deviations))}
