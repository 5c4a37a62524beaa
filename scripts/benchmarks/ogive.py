"""Time a converged fit of each normal-ogive model by `gibbs` against `nuts`, on one core.

    python -m scripts.benchmarks.ogive [--data-sets 5] [--nuts-data-sets 1] [MODEL ...]

Each model is fitted to its own data: 1,200 persons, and subtests of 16 and 25 items. Times are CPU
seconds without compilation. For `gibbs` they cover the whole call. `nuts` runs one chain, for 500
warm-up steps and 1,000 draws, and its sampling time is scaled to a minimum bulk ESS of 400. The
exit status is 1 if a fit has not converged, or a ratio of medians is under 20.
"""

import argparse
import os
import sys
from time import process_time

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from scripts.support.ability_tests import OGIVES, simulate
from scripts.support.timed_nuts import run_nuts
from simstudy.irt import Responses, plugins
from simstudy.irt.build import build_model
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.start import find_modes

FIRST_SEED = 71_000
TARGET = 20


def time_gibbs(name, data):
    began = process_time()
    converged = plugins.gibbs(data, np.random.default_rng(0), model=name).converged
    return process_time() - began, converged


def time_nuts(name, data):
    model = build_model(data.structure, name)
    data = Responses(data.values, model.structure)
    (modes,) = find_modes(model, [data])
    starts = disperse(model, modes, np.random.default_rng(0))
    return run_nuts(model, data, starts, modes.select(0).locations(model)).seconds


def meets_target(name, count, nuts_count):
    datasets = [simulate(FIRST_SEED + i, name).data for i in range(count)]
    time_gibbs(name, datasets[0])  # compiles
    seconds, converged = zip(*(time_gibbs(name, data) for data in datasets), strict=True)
    median = np.median(seconds)
    print(
        f"{name}: gibbs {median:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), "
        f"{sum(converged)} of {count} converged",
        flush=True,
    )
    if not nuts_count:
        return all(converged)
    nuts = np.median([time_nuts(name, data) for data in datasets[:nuts_count]])
    print(f"  nuts: {nuts:.0f} s to ESS 400, {nuts / median:.0f} times as long", flush=True)
    return all(converged) and nuts / median >= TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=OGIVES)
    parser.add_argument("--data-sets", type=int, default=5)
    parser.add_argument("--nuts-data-sets", type=int, default=1)
    given = parser.parse_args()
    plugins.gibbs.prepare("cpu")
    met = [meets_target(name, given.data_sets, given.nuts_data_sets) for name in given.models]
    sys.exit(0 if all(met) else 1)
