"""What a large cluster costs its driver, what many files cost readers, and the forecast's error.

    python -m scripts.benchmarks.scale driver [--workers 100] [--minutes 3]
    python -m scripts.benchmarks.scale files [--files 5000]
    python -m scripts.benchmarks.scale forecast [--workers 1] [--design designs/paper.toml]

In `driver`, the scheduler, TLS, Dask's workers and the store are real. The workers share one
process, and in place of each fit they sleep for two seconds and return 250 random estimates.
"""

import argparse
import asyncio
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import pyarrow as pa

import simstudy
from scripts.benchmarks.engine import MEANS, PAPER, python, show
from simstudy.design.study import plan_study
from simstudy.execution import supervisor, worker
from simstudy.execution.fitter import exit_with_parent
from simstudy.execution.options import Resources, RunOptions
from simstudy.execution.recorder import rows_of
from simstudy.execution.run import run_fits
from simstudy.execution.task import Cost, Done
from simstudy.execution.time_left import TimeLeft
from simstudy.store.compaction import compact
from simstudy.store.files import read_table, write_table

FIT_SECONDS, ESTIMATES = 2, 250
WITHOUT_MERGING = """
import simstudy.cli, simstudy.store.compaction
simstudy.store.compaction.ENOUGH_FILES = float("inf")
simstudy.cli.main()
"""
DIAGNOSTICS = [(f"diagnostic_{i}", 1.0) for i in range(9)]
ONE_FIT = rows_of((simstudy.Estimation({"x": np.zeros(ESTIMATES)}), {"x": np.zeros(ESTIMATES)}))


class SleepingFitter:
    is_used = False

    def __init__(self, *_):
        self.rng = np.random.default_rng()

    def is_alive(self):
        return True

    def close(self):
        pass

    def call(self, request, limits, forward):
        _, (task,) = pickle.loads(request)
        keys = [(p.condition, m, r) for p in task.pieces for r in p.replications for m in p.methods]
        fits = np.repeat(ONE_FIT.fits, len(keys))
        fits["condition"], fits["method"], fits["replication"] = np.transpose(keys)
        rows = replace(
            ONE_FIT,
            fits=fits,
            numbers=self.rng.random((ESTIMATES * len(keys), ONE_FIT.numbers.shape[1])),
            labels=np.tile(ONE_FIT.labels, len(keys)),
            notes={i: {"diagnostics": DIAGNOSTICS, "scale": "unit"} for i in range(len(keys))},
        )
        time.sleep(FIT_SECONDS * len(keys) * self.rng.uniform(0.9, 1.1))
        costs = [Cost(p.condition, False, p.fits, FIT_SECONDS * p.fits, 0) for p in task.pieces]
        return supervisor.Reply(Done(rows, costs))


class StandIns:
    """In place of `WorkerProcesses`."""

    def __init__(self, count, owner, keywords):
        arguments = [sys.executable, "-m", "scripts.benchmarks.scale", "stand-ins"]
        self.process = subprocess.Popen(arguments, stdin=subprocess.PIPE, start_new_session=True)
        pickle.dump((count, keywords), self.process.stdin)
        self.process.stdin.flush()

    def ended(self):
        assert self.process.poll() is None, "the stand-in workers have died"

    def replace(self, ended):
        pass

    def close(self):
        self.process.communicate()


async def stand_ins():
    count, keywords = pickle.load(sys.stdin.buffer)
    exit_with_parent()
    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    # Each worker would otherwise watch the one process that they share.
    dask.config.set(worker.SETTINGS | {"distributed.admin.system-monitor.interval": "1h"})
    dask.config.set({"distributed.admin.tick.interval": "1h", "distributed.admin.tick.limit": "2h"})
    supervisor.Fitter = SleepingFitter
    async with asyncio.TaskGroup() as workers:
        for _ in range(count):
            workers.create_task(worker.work(**keywords))
            await asyncio.sleep(0.02)


def driver(folder, workers, minutes):
    layout = plan_study(PAPER).layout
    cells = len(layout.conditions) * len(layout.methods)
    replications = round(60 * minutes * workers / FIT_SECONDS / cells)
    log = []  # for each task: the time, the driver's CPU time, and its fits

    def note(rows):
        log.append((time.perf_counter(), time.process_time(), len(rows.fits)))

    with patch("simstudy.execution.local.WorkerProcesses", StandIns):
        plan = plan_study(PAPER, replications=replications)
        run_fits(plan, folder, Resources(workers), RunOptions(check_rows=note))
    wall, cpu, fits = np.transpose(log)
    done = fits.cumsum()
    first, last = np.searchsorted(done, [0.2 * done[-1], 0.6 * done[-1]])
    between = done[last] - done[first]
    each = (cpu[last] - cpu[first]) / between * 1e3
    show(f"{workers} workers: the driver's CPU per fit, in mid-run", each, "ms", "1")
    show(f"from the first of {done[-1]:,.0f} fits to the last", np.ptp(cpu) / done[-1] * 1e3, "ms")
    busy = FIT_SECONDS * done[-1] / workers / np.ptp(wall)
    show("the workers' time that went on fits", 100 * busy, "%")
    show("the most unsaved work on one worker", FIT_SECONDS * fits.max(), "s")


def files(folder, count):
    """The same fits as one run leaves them, as many shards would, and merged."""
    simstudy.run(MEANS, folder, replications=10_000, workers=1)

    def measure(state):
        for name in ("status", "report"):
            seconds = python("-c", WITHOUT_MERGING, name, folder).cpu
            show(f"{name}, {state}: {len(list(folder.glob('fits/*'))):,} files", seconds, "s")

    measure("one run")
    paths = sorted(folder.glob("fits/*"))
    table = pa.concat_tables(read_table(path, None, []) for path in paths)
    for number, rows in enumerate(np.array_split(np.arange(len(table)), count)):
        write_table(folder / "fits" / f"{number:016}-{paths[0].name[-20:]}", table.take(rows))
    for path in paths:
        path.unlink()
    measure("shards")
    began = time.process_time()
    compact(folder)
    show("merging them", time.process_time() - began, "s")
    measure("merged")


def forecast(folder, design, workers):
    said = []  # the time, the fits left and the forecast
    plain = TimeLeft.seconds

    def noted(left, workers):
        said.append((time.perf_counter(), left.fits.sum(), plain(left, workers)))
        return said[-1][-1]

    ends = []
    options = RunOptions(check_rows=lambda rows: ends.append(time.perf_counter()))
    with patch.object(TimeLeft, "seconds", noted):
        run_fits(plan_study(design), folder, Resources(workers), options)
    when, left, seconds = np.transpose(said)
    for done in (0.25, 0.35, 0.5, 0.75, 0.9):
        at = np.argmax(left <= (1 - done) * left[0])
        ratio = seconds[at] / (ends[-1] - when[at])
        show(f"forecast over actual time left, {done:.0%} done", ratio, "", "0.75 to 1.25")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["driver", "files", "forecast", "stand-ins"])
    parser.add_argument("--workers", type=int)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--files", type=int, default=5000)
    parser.add_argument("--design", type=Path, default=PAPER)
    given = parser.parse_args()
    if given.what == "stand-ins":
        sys.exit(asyncio.run(stand_ins()))
    with tempfile.TemporaryDirectory() as scratch:
        if given.what == "driver":
            driver(Path(scratch), given.workers or 100, given.minutes)
        elif given.what == "files":
            files(Path(scratch), given.files)
        else:
            forecast(Path(scratch), given.design, given.workers)
