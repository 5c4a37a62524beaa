"""What the other item models, design vectors, groups and covariates cost `gibbs`, on one core.

    python -m scripts.benchmarks.extensions [--persons 500] [--data-sets 3] [--nuts] [CASE ...]

Each case is a test of the paper's size. Times are CPU seconds without compilation. With `--nuts`,
one chain of `nuts` also fits each case's first data set, and its posterior means and SDs are tested
against those of `gibbs`. Its sampling time is scaled to a minimum bulk ESS of 400.
"""

import argparse
import os
from time import process_time

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from scripts.references.paper_priors import bonferroni_bound, z_scores
from scripts.support.simulated import simulate
from scripts.support.timed_nuts import run_nuts
from simstudy.irt import plugins
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.naming import columns_of

FIRST_SEED = 73_000
MODELS = ("rasch", "2pl", "3pl", "graded", "gpcm", "rating-scale-ggum", "hyperbolic-cosine")
CROSSED = np.repeat(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]], [10] * 3 + [5] * 3, 0
)
BIFACTOR = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]], 15, 0)
DIF = {
    "groups": {"reference": {}, "focal": {"mean": 0.5}},
    "dif": {"items": list(range(2, 45, 5)), "location": 0.6},
}
# The generator's settings, and the method's options.
CASES = {
    "plain": ({}, {}),
    "dif": (DIF, {"dif": "all"}),
    "covariates": ({"covariates": dict(zip("abcde", (0.3, -0.3, 0.2, 0.1, 0), strict=True))}, {}),
    "within-item": ({"design_vectors": CROSSED}, {}),
    "bifactor": ({"design_vectors": BIFACTOR, "traits": 4, "correlation": 0}, {}),
    **{model: ({"model": model}, {"model": model}) for model in MODELS},
}


def timed(data, options):
    """The first run compiles."""
    for _ in range(2):
        began = process_time()
        (fit,) = options.fit([data], [np.random.default_rng(0)])
    return process_time() - began, fit


def against_nuts(data, fit, seconds, warmup, draws):
    model = fit.model
    (modes,) = find_modes(model, [data])
    starts = disperse(model, modes, np.random.default_rng(0))
    locations = fit.parameters.items[model.roles.location_row]
    chain = run_nuts(model, data, starts, locations, warmup, draws)
    ours = dict(zip(chain.draws, columns_of(model).gather(fit.draws), strict=True))
    z = np.abs(z_scores(ours, chain.draws))
    print(
        f"  nuts: {chain.seconds:.0f} s to ESS 400, {chain.seconds / seconds:.0f} times as long; "
        f"the largest |z| of {z.size} is {z.max():.1f}, against {bonferroni_bound(z):.1f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--persons", type=int, default=500)
    parser.add_argument("--data-sets", type=int, default=3)
    parser.add_argument("--nuts", action="store_true")
    parser.add_argument("--warmup", type=int, default=300)
    parser.add_argument("--draws", type=int, default=400)
    given = parser.parse_args()
    plugins.gibbs.prepare("cpu")
    for name in given.cases:
        settings, options = CASES[name]
        seeds = range(FIRST_SEED, FIRST_SEED + given.data_sets)
        datasets = [simulate(seed, persons=given.persons, **settings).data for seed in seeds]
        seconds, fits = zip(
            *(timed(data, GibbsOptions.read(options)) for data in datasets), strict=True
        )
        print(
            f"{name}: {np.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), "
            f"{sum(fit.converged for fit in fits)} of {len(fits)} converged",
            flush=True,
        )
        if given.nuts:
            against_nuts(datasets[0], fits[0], seconds[0], given.warmup, given.draws)
