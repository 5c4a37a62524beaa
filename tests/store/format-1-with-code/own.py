from simstudy import Dataset, Estimate


def generate(streams, *, n):
    mu = streams.fixed.normal()
    return Dataset(streams.fresh.normal(mu, 1, n), {"mu": mu})


def mean(data, rng):
    return {"mu": Estimate(data.mean(), sd=data.std(ddof=1) / len(data) ** 0.5)}


def resampled(data, rng):
    return {"mu": rng.choice(data, len(data)).mean()}
