"""Time a converged fit by `gibbs` against `nuts`, on one core.

    python scripts/benchmark_fit.py [--data-sets 15] [--nuts-data-sets 2] [--large]

Times are CPU seconds without compilation. For `gibbs` they cover the whole call: starts, four
chains, diagnostics and summaries. `nuts` gets every advantage. One chain starts at the truth, takes
500 warm-up steps and 1,000 draws, and its sampling time is scaled to a minimum bulk ESS of 400.
"""

import argparse
import os
import resource
from time import process_time

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jax
import numpy as np
from simulated import CORRELATIONS, PAPER, at_the_truth, simulate

from simstudy.irt import plugins
from simstudy.irt.estimators.chains import BLOCK
from simstudy.irt.estimators.diagnostics import diagnose
from simstudy.irt.estimators.nuts import sampler_for
from simstudy.irt.estimators.results import Draws
from simstudy.irt.estimators.runtime import draw_keys
from simstudy.irt.models.build import build_model

FIRST_SEED = 70_000


def time_gibbs(dataset, options, compiled):
    """Seconds and the estimation. A fit that met a new grid size is timed again."""
    while True:
        began = process_time()
        estimation = plugins.gibbs(dataset.data, np.random.default_rng(0), **options)
        seconds = process_time() - began
        shape = (dataset.data.values.shape, estimation.diagnostics["nodes"])
        if shape in compiled:
            return seconds, estimation
        compiled.add(shape)


def time_nuts(dataset, warmup=500, draws=1000):
    model = build_model(dataset.data.structure, **PAPER)
    sampler, indicators = sampler_for(model, warmup, 0.8), dataset.data.indicators()
    start, reference = at_the_truth(model, dataset)
    state = sampler.begin(draw_keys(np.random.default_rng(0), 1), start, indicators)
    advance = type(sampler).advance.lower(sampler, state, indicators, reference).compile()
    seconds, columns = [], []
    for _ in range((warmup + draws) // BLOCK):
        began = process_time()
        state, block, _counts = jax.block_until_ready(advance(state, indicators, reference))
        seconds.append(process_time() - began)
        columns.append(Draws(*jax.device_get(block[:2])).columns(model))
    skip = warmup // BLOCK
    ess = diagnose(np.concatenate(columns[skip:], -1)).ess_bulk.min()
    print(f"  nuts: {sum(seconds):.0f} s for a minimum ESS of {ess:.0f}", flush=True)
    return sum(seconds[:skip]) + sum(seconds[skip:]) * 400 / ess


def compare(count, nuts_count):
    for persons in (500, 1500):
        datasets = [
            simulate(FIRST_SEED + i, persons=persons, correlation=CORRELATIONS[(i + 1) % 3])
            for i in range(count)
        ]
        compiled = set()
        seconds, fits = zip(*(time_gibbs(d, PAPER, compiled) for d in datasets), strict=True)
        draws = np.median([fit.diagnostics["draws"] for fit in fits])
        print(
            f"N = {persons}: gibbs {np.median(seconds):.2f} s ({min(seconds):.2f} to "
            f"{max(seconds):.2f}), {draws:.0f} draws a chain, "
            f"{sum(fit.converged for fit in fits)} of {count} converged",
            flush=True,
        )
        if nuts_count:
            nuts = np.median([time_nuts(dataset) for dataset in datasets[:nuts_count]])
            print(f"  nuts: {nuts:.0f} s to ESS 400, {nuts / np.median(seconds):.0f} times as long")


def large():
    for settings in ({}, {"persons": 15_000}, {"traits": 10}):
        settings = {"persons": 1500, "correlation": 0.6} | settings
        seconds, fit = time_gibbs(simulate(FIRST_SEED, **settings), {}, set())
        sweep = seconds / (4 * (fit.diagnostics["draws"] + 100))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{settings}: {seconds:.1f} s, converged {fit.converged}, {sweep * 1000:.2f} ms a "
            f"sweep on {fit.diagnostics['nodes']} nodes, peak so far {peak:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=15)
    parser.add_argument("--nuts-data-sets", type=int, default=2)
    parser.add_argument("--large", action="store_true", help="time ten times the persons or items")
    arguments = parser.parse_args()
    plugins.gibbs.prepare("cpu")
    large() if arguments.large else compare(arguments.data_sets, arguments.nuts_data_sets)
