import numpy as np

from simstudy import Estimate


def estimate(data, rng, resamples):
    means = rng.choice(data, (resamples, len(data))).mean(1)
    lower, upper = np.quantile(means, [0.025, 0.975])
    return {"mu": Estimate(data.mean(), lower=lower, upper=upper)}
