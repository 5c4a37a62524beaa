"""The cost of a call to R, and `numpyro` beside `MCMC.run` and a hand-written compiled loop.

    python -m scripts.benchmarks.own_methods [r] [numpyro]

Times are CPU seconds on one thread, R's process included.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import psutil
from numpyro.infer import MCMC, NUTS

from simstudy.bayes.estimator import ESTIMATORS
from simstudy.irt import Responses
from simstudy.r.functions import RLoader
from simstudy.r.session import shared_session

CALLS, REPLICATIONS, PLAIN_RUNS = 2000, 200, 3
IDLE = "estimate <- function(data) list(mu = list(value = 1, sd = 2), beta = c(a = 1, b = 2))"


def cpu_seconds():
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def r(folder):
    """A function that does no work, so all of its time is the bridge's."""
    (folder / "idle.R").write_text(IDLE)
    estimate = RLoader(folder).function(folder / "idle.R", "estimate", "estimator")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 4)), columns=list("abcd"))
    kinds = {
        "100 numbers": rng.normal(size=100),
        "a data frame of 1,000 × 5": frame.assign(arm=rng.choice(["x", "y"], 1000)),
        "answers of 1,000 × 20": Responses.from_array(
            rng.integers(4, size=(1000, 20)), categories=4
        ),
    }
    for name, data in kinds.items():
        estimate(data, rng)
        began = cpu_seconds()
        for _ in range(CALLS):
            estimate(data, rng)
        print(f"R, {name}: {(cpu_seconds() - began) / CALLS * 1000:.2f} ms a call", flush=True)
    shared_session(str(folder)).close()


def schools(y, se):
    mu = numpyro.sample("mu", dist.Normal(0, 2))
    tau = numpyro.sample("tau", dist.HalfNormal(1))
    with numpyro.plate("schools", len(y)):
        z = numpyro.sample("z", dist.Normal())
        numpyro.sample("y", dist.Normal(mu + tau * z, se), obs=y)


def timed(fit, datasets):
    """The seconds of the first fit, the mean of the others', and the results."""
    seconds, results = [], []
    for seed, data in enumerate(datasets):
        began = time.process_time()
        results.append(fit(seed, data))
        seconds.append(time.process_time() - began)
    return seconds[0], np.mean(seconds[1:]), results


def hierarchical(folder):
    """All three make four chains of 500 steps of warm-up and, on average, as many draws."""
    jax.config.update("jax_compilation_cache_dir", str(folder))  # an empty one
    estimator, rng = ESTIMATORS["numpyro"], np.random.default_rng(0)
    estimator.prepare("cpu")
    datasets = [
        {"y": rng.normal(rng.normal(0, 2), 2, 8), "se": rng.uniform(1, 2, 8)}
        for _ in range(REPLICATIONS)
    ]
    ours = timed(
        lambda seed, data: estimator(data, np.random.default_rng(seed), model=schools), datasets
    )
    draws = round(np.mean([fit.diagnostics["draws"] for fit in ours[2]]))
    jax.config.update("jax_enable_compilation_cache", False)

    def plain(seed, data, chain_method="sequential"):
        settings = {"num_warmup": 500, "num_samples": draws, "num_chains": 4}
        mcmc = MCMC(NUTS(schools), **settings, chain_method=chain_method, progress_bar=False)
        mcmc.run(jax.random.key(seed), **data)
        return mcmc.get_samples()["mu"].mean()

    compiled = jax.jit(
        lambda seed, data: plain(seed, data, lambda one: lambda xs: jax.lax.map(one, xs))
    )
    loop = timed(lambda seed, data: float(compiled(seed, data)), datasets)
    each = timed(lambda seed, data: float(plain(seed, data, "vectorized")), datasets[:PLAIN_RUNS])
    z = [
        (fit.estimates["mu"].value - mean) / fit.estimates["mu"].sd
        for fit, mean in zip(ours[2], loop[2], strict=True)
    ]
    print(f"{draws} draws a chain; means differ from the loop's by {np.std(z):.3f} posterior SDs")
    for name, (first, later, _) in {
        "numpyro": ours,
        "compiled loop": loop,
        "MCMC.run": each,
    }.items():
        total = first + (REPLICATIONS - 1) * later
        print(f"{name}: first {first:.2f} s, then {later:.4f} s, {total:.1f} s for {REPLICATIONS}")


if __name__ == "__main__":
    benchmarks = {"r": r, "numpyro": hierarchical}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[name](Path(scratch))
