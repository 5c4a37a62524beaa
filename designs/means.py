"""A researcher's own study: does the usual interval for a mean cover in small samples?"""

from simstudy import Dataset, Estimate


def generate(streams, *, n, population="normal"):
    """Draw a sample. The design's settings arrive as keywords."""
    mu = streams.fixed.normal()  # the same in every replication and condition
    if population == "normal":
        sample = streams.fresh.normal(mu, 1, n)
    elif population == "skewed":
        sample = streams.fresh.exponential(1, n) + (mu - 1)
    else:
        raise ValueError(f"population must be normal or skewed, not {population!r}")
    return Dataset(data=sample, truth={"mu": mu})


def estimate(data, rng):
    """Estimate the mean. With only an SE given, the interval is the normal one."""
    return {"mu": Estimate(data.mean(), sd=data.std(ddof=1) / len(data) ** 0.5)}
