"""Time converged fits by `gibbs` on one core, and a sweep against its arithmetic floor.

    python -m scripts.benchmarks.fit [--data-sets 15] [--large]

Times are CPU seconds without compilation. They cover the whole call: starts, four chains,
diagnostics and summaries. `peers.py` compares them with NUTS.
"""

import argparse
import os
import resource
from time import process_time
from timeit import repeat

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jax
import numpy as np

from scripts.support.simulated import CORRELATIONS, PAPER, simulate
from simstudy.irt import plugins
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.lattice.items import ITEM_STEPS
from simstudy.irt.estimators.lattice.sampler import WARMUP
from simstudy.mcmc.stopping import CHAINS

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


def sweeps(fit):
    return CHAINS * (fit.diagnostics["draws"] * fit.diagnostics["sweeps_per_draw"] + WARMUP)


def best_time(call):
    return min(repeat(call, timer=process_time, number=1, repeat=20))


def floor(data, nodes):
    """Seconds for a sweep's multiply-adds and exponentials, at this core's best rates for each.

    Counted are the two large matrix products, an exponential for each person, trait and node, and
    the tables: one for the persons, one for the slide, and the items' leapfrog steps. A table has
    two exponentials or logarithms for each category, and two more, by item and node.
    """
    square, small = np.ones((1024, 1024), np.float32), jax.numpy.zeros(4096)
    multiply_add = best_time(lambda: square @ square) / 1024**3
    exponentials = jax.jit(
        lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: jax.numpy.exp(-x), x),
        compiler_options={"xla_cpu_prefer_vector_width": 512},
    )
    exponential = best_time(lambda: exponentials(small).block_until_ready()) / 1000 / small.size
    rows, categories = Answers.of([data]).rows[0], np.array(data.structure.categories)
    by_node = rows[:, 0].size + (3 + ITEM_STEPS) * (2 * categories + 2).sum()
    return nodes * (2 * rows.size * multiply_add + by_node * exponential)


def usual(count):
    for persons in (500, 1500):
        datasets = [
            simulate(FIRST_SEED + i, persons=persons, correlation=CORRELATIONS[(i + 1) % 3])
            for i in range(count)
        ]
        compiled = set()
        seconds, fits = zip(*(time_gibbs(d, PAPER, compiled) for d in datasets), strict=True)
        draws = np.median([fit.diagnostics["draws"] for fit in fits])
        nodes = np.array([fit.diagnostics["nodes"] for fit in fits])
        coarsest = nodes == nodes.min()
        sweep = np.median(np.divide(seconds, list(map(sweeps, fits)))[coarsest])
        least = floor(datasets[0].data, nodes.min())
        print(
            f"N = {persons}: {np.median(seconds):.2f} s ({min(seconds):.2f} to "
            f"{max(seconds):.2f}), {draws:.0f} draws a chain, "
            f"{sum(fit.converged for fit in fits)} of {count} converged\n"
            f"  the {coarsest.sum()} on {nodes.min()} nodes: {sweep * 1e6:.0f} µs a sweep, all "
            f"included; the floor is {least * 1e6:.0f} µs, {sweep / least:.1f} times less",
            flush=True,
        )


def large():
    for settings in ({}, {"persons": 15_000}, {"traits": 10}):
        settings = {"persons": 1500, "correlation": 0.6} | settings
        seconds, fit = time_gibbs(simulate(FIRST_SEED, **settings), {}, set())
        sweep = seconds / sweeps(fit)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{settings}: {seconds:.1f} s, converged {fit.converged}, {sweep * 1000:.2f} ms a "
            f"sweep on {fit.diagnostics['nodes']} nodes, peak so far {peak:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=15)
    parser.add_argument("--large", action="store_true", help="time ten times the persons or items")
    arguments = parser.parse_args()
    plugins.gibbs.prepare("cpu")
    large() if arguments.large else usual(arguments.data_sets)
