"""Measure the engine through its command line, against its targets. Use a quiet machine.

    python -m scripts.benchmarks.engine [overhead] [million] [grid] [task] [pilot] [scaling]

With no argument it runs them all. `pilot` and `scaling` run parts of the paper's study, and take
some minutes.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

DESIGNS = Path(__file__).parents[2] / "designs"
MEANS, PAPER = DESIGNS / "means.toml", DESIGNS / "paper.toml"
MEANS_CONDITIONS = 6


@dataclass
class Usage:
    wall: float
    cpu: float  # of the driver and every process under it
    driver_cpu: float  # the scheduler lives in the driver's process
    driver_mb: float
    output: str


def simstudy(*arguments: object) -> Usage:
    return python("-m", "simstudy", *arguments)


def python(*arguments: object) -> Usage:
    began, before = time.perf_counter(), sum(os.times()[2:4])
    driver_cpu = driver_bytes = 0.0
    with tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, *map(str, arguments)]
        process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while process.status() != psutil.STATUS_ZOMBIE:
            driver_cpu = sum(process.cpu_times()[:2])
            driver_bytes = max(driver_bytes, process.memory_info().rss)
            time.sleep(min(0.05, (time.perf_counter() - began) / 100))
        wall, status = time.perf_counter() - began, process.wait()
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(output)
    return Usage(wall, sum(os.times()[2:4]) - before, driver_cpu, driver_bytes / 1e6, output)


def show(what: str, value: float, unit: str, target: str = "") -> None:
    print(f"{what:<62}{value:>9.2f} {unit:<4} {target and 'target: ' + target}", flush=True)


def means_with(folder: Path, old: str, new: str, code: str = "") -> Path:
    (folder / "means.py").write_text((DESIGNS / "means.py").read_text() + code)
    design = Path(shutil.copy(MEANS, folder))
    design.write_text(design.read_text().replace(old, new))
    return design


def overhead(folder: Path) -> None:
    """The slope between two sizes, which leaves out the costs that every study pays once."""
    for flag, workers in (("--no-report", 1), ("--report", 2)):
        few, many = (
            simstudy(
                *("run", MEANS, flag, "--workers", workers),
                *("--replications", r, "--out", folder / f"{flag}{r}"),
            )
            for r in (2_000, 52_000)
        )
        each = (many.cpu - few.cpu) / (50_000 * MEANS_CONDITIONS) * 1e6
        show(f"CPU per cheap replication ({flag}, {workers} workers)", each, "µs", "75, aim 37.5")


def _large(name: str, design: Path, replications: int, out: Path) -> None:
    command = "run", design, "--replications", replications, "--out", out
    first = simstudy(*command)
    show(f"{name}: run and report", first.wall, "s")
    show(f"{name}: the driver's memory", first.driver_mb, "MB", "1000")
    show(f"{name}: resuming when finished", simstudy(*command).wall, "s", "5")
    show(f"{name}: status", simstudy("status", out).wall, "s", "5")


def million(folder: Path) -> None:
    _large("a million replications", MEANS, -(-1_000_000 // MEANS_CONDITIONS), folder / "out")


def grid(folder: Path) -> None:
    design = means_with(folder, "[10, 30, 100]", str(list(range(10, 5010))))
    _large("10,000 conditions", design, 10, folder / "out")
    show("10,000 conditions: plan", simstudy("plan", design).wall, "s", "1.5")


def task(folder: Path) -> None:
    """Fits that sleep for a whole task, on enough workers that idle time counts for little."""
    code = """
import time
def slow(data, rng):
    time.sleep(0.5)
    return {f"x[{i}]": Estimate(0.0, 1.0) for i in range(250)} | estimate(data, rng)
"""
    design = means_with(folder, "means.py:estimate", "means.py:slow", code)
    few, many = (
        simstudy(
            *("run", design, "--no-report", "--workers", 16),
            *("--replications", r, "--out", folder / str(r)),
        )
        for r in (10, 110)
    )
    each = (many.driver_cpu - few.driver_cpu) / (100 * MEANS_CONDITIONS)
    show("the driver's and scheduler's CPU per task of 250 estimates", each * 1e3, "ms")
    show("workers on 2 s fits that half a core can feed", 0.5 * 2 / each, "")


def pilot(folder: Path) -> None:
    for design, replications in ((MEANS, 1000), (MEANS, 100_000), (PAPER, 30)):
        if design == PAPER:
            _warm_cache(folder)
        size = "--replications", replications
        said = re.search(
            r"Forecast: ([\d.]+) (\w+)", simstudy("plan", design, "--pilot", *size).output
        )
        forecast = float(said[1]) * {"s": 1, "min": 60, "h": 3600}[said[2]]
        actual = simstudy("run", design, *size, "--out", folder / str(replications)).cpu
        name = f"forecast over actual CPU, {design.name} x {replications:,}"
        show(name, forecast / actual, "", "0.7 to 1.3")


def scaling(folder: Path) -> None:
    _warm_cache(folder)
    one, two = (
        simstudy("run", PAPER, "--no-report", "--workers", n, "--out", folder / str(n)).wall
        for n in (1, 2)
    )
    show("the paper's study on one worker, compilation cached", one, "s")
    show("throughput of two workers over one", one / two, "x", "1.8")


def _warm_cache(folder: Path) -> None:
    simstudy("run", PAPER, "--no-report", "--replications", 1, "--out", folder / "warm")


BENCHMARKS = {f.__name__: f for f in (overhead, million, grid, task, pilot, scaling)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(BENCHMARKS)}.")
    for chosen in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            BENCHMARKS[chosen](Path(scratch))
