"""Converged fits a second on a GPU, against one CPU core of the same machine.

    python -m scripts.benchmarks.gpu [--batches 32 128] [--persons 1500]

Each device runs in a process of its own, with a worker's settings. The data sets are replications
of the paper's study at its medium correlations. Times are wall-clock seconds for the whole fits,
from starts to summaries. The first call, which compiles, is given apart.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter

from simstudy.execution.devices import fit_environment, visible_gpus

CPU_FITS = 8
ITEMS_SEED = 70_000


def throughput(device, batch, calls, persons):
    """Converged fits a second."""
    os.environ.update(fit_environment(device))
    import numpy as np

    from scripts.support.simulated import PAPER, simulate
    from simstudy.irt import plugins

    plugins.gibbs.prepare(device)
    seconds, converged = [], []
    for call in range(1 + calls):
        numbers = range(call * batch, (call + 1) * batch)
        datasets = [simulate(ITEMS_SEED, number, persons=persons).data for number in numbers]
        began = perf_counter()
        fits = plugins.gibbs.batch(datasets, list(map(np.random.default_rng, numbers)), **PAPER)
        seconds.append(perf_counter() - began)
        converged.append(sum(fit.converged for fit in fits))
    rate = sum(converged[1:]) / sum(seconds[1:])
    print(
        f"{device}, {batch} at once: {rate:.2f} fits a second, {sum(converged[1:])} of "
        f"{batch * calls} converged, {fits[0].diagnostics['nodes']} nodes; calls took "
        f"{', '.join(f'{s:.1f}' for s in seconds)} s",
        flush=True,
    )
    return rate


def apart(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(throughput, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--persons", type=int, default=1500)
    given = parser.parse_args()
    visible_gpus()  # refuses a machine that has none
    one_core = apart("cpu", 1, CPU_FITS, given.persons)
    for batch in given.batches:
        print(
            f"  {apart('gpu', batch, 2, given.persons) / one_core:.1f} times one core", flush=True
        )
