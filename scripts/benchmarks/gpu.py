"""Converged fits a second on a GPU, against one CPU core of the same machine.

    python -m scripts.benchmarks.gpu [--batches 32 128] [--workers 1 8] [--persons 1500]
    python -m scripts.benchmarks.gpu --device cpu --batches 8 --workers 1

Each worker is a process with a worker's settings. It generates, fits and aligns replications of
the paper's study at its medium correlations, `--rounds` batches in one task. The clock starts once
all have compiled.

The useful share is that of the slots' sweeps which went into a fit that was returned. Host time is
a worker's CPU time outside the sampler's compiled programs, and is given for `--device cpu`, where
those can be told apart.
"""

import argparse
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter, process_time
from typing import NamedTuple

from simstudy.execution.devices import fit_environment, visible_gpus

CPU_FITS = 8
ITEMS_SEED = 70_000


class Work(NamedTuple):
    fits: int
    converged: int
    useful_blocks: int
    blocks: int
    host_seconds: float


class Meter:
    """Counts what the sampler does, by wrapping its parts."""

    def __init__(self):
        from simstudy.irt.estimators import sampling
        from simstudy.irt.estimators.lattice.fit import _Watch
        from simstudy.mcmc.compilation import Program

        self.reset()
        run_block, result, call = sampling._run_block, _Watch.result, Program.__call__

        def timed_call(*arguments):
            began = process_time()
            results = call(*arguments)
            self.program_seconds += process_time() - began
            return results

        def counted_block(sampler, record, model, runs):
            self.blocks += len(runs)
            self.of_run.update(map(id, runs))
            Program.__call__ = timed_call
            blocks = run_block(sampler, record, model, runs)
            Program.__call__ = call
            self.of_run = Counter({id(run): self.of_run[id(run)] for run in runs})
            self.alive = list(runs)  # so that no new run takes the id of one of these
            return blocks

        def counted_result(watch):
            fit = result(watch)
            self.useful_blocks += self.of_run[id(watch.run)] * fit.details["grid_holds"]
            return fit

        sampling._run_block, _Watch.result = counted_block, counted_result

    def reset(self):
        self.blocks = self.useful_blocks = self.program_seconds = 0
        self.of_run = Counter()


def work(device, batch, numbers, persons, barrier):
    os.environ.update(fit_environment(device))
    import numpy as np

    from scripts.support.simulated import PAPER, simulate
    from simstudy.irt import plugins

    def converged(numbers, **options):
        datasets = [simulate(ITEMS_SEED, number, persons=persons) for number in numbers]
        data, rngs = [each.data for each in datasets], list(map(np.random.default_rng, numbers))
        fits = plugins.gibbs.stream(data, rngs, batch, **PAPER, **options)
        return sum(data[i].align_fit(datasets[i], fit)[0].converged for i, fit in fits)

    try:
        plugins.gibbs.prepare(device)
        meter = Meter()
        converged(range(batch + 1), max_draws=50)
    except BaseException:
        barrier.abort()
        raise
    meter.reset()
    barrier.wait()
    began = process_time()
    count = converged(numbers)
    host = process_time() - began - meter.program_seconds
    return Work(len(numbers), count, meter.useful_blocks, meter.blocks, host)


def throughput(device, workers, batch, each, persons):
    """Converged fits a second, with ``each`` replications for every worker."""
    context, launched = get_context("spawn"), perf_counter()
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as processes:
        barrier = manager.Barrier(workers + 1)
        shares = [range(k * each, (k + 1) * each) for k in range(workers)]
        tasks = [processes.submit(work, device, batch, one, persons, barrier) for one in shares]
        try:
            barrier.wait()
        finally:
            began = perf_counter()
            total = Work(*map(sum, zip(*(task.result() for task in tasks), strict=True)))
        rate = total.converged / (perf_counter() - began)
    host = f", {total.host_seconds / total.fits * 1e3:.0f} ms a fit on the host"
    print(
        f"{device}, {workers} x {batch} at once: {rate:.2f} fits a second, {total.converged} of "
        f"{total.fits} converged, {total.useful_blocks / total.blocks:.0%} of sweeps useful"
        f"{host if device == 'cpu' else ''}; ready after {began - launched:.0f} s",
        flush=True,
    )
    return rate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--persons", type=int, default=1500)
    given = parser.parse_args()
    if given.device == "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus()[0]
    one_core = throughput("cpu", 1, 1, CPU_FITS, given.persons)
    for batch in given.batches:
        for workers in given.workers:
            rate = throughput(given.device, workers, batch, given.rounds * batch, given.persons)
            print(f"  {rate / one_core:.1f} times one core", flush=True)
