"""Every check that needs a GPU, within ten minutes.

    python -m scripts.checks.gpu [--workers 6] [--batch 16]

It runs the tests, the paper's whole study on the GPU against the same on the CPU, and the benchmark
over batch sizes. The two studies run side by side, so have 16 cores. A step that is unfinished when
the time is up fails.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import simstudy
from simstudy.execution.devices import DEVICES, visible_gpus
from simstudy.execution.local import default_workers

ROOT = Path(__file__).parents[2]
PAPER = ROOT / "designs" / "paper.toml"
# Each mean's Monte Carlo error is about its SD over the root of its ESS, which is 400 or more.
MIN_ESS = 400
LARGEST_RMS = 1.0


def start(*arguments):
    return subprocess.Popen([sys.executable, "-m", *map(str, arguments)], cwd=ROOT)


def succeeds(process, deadline):
    try:
        return process.wait(max(0, deadline - time.monotonic())) == 0
    except subprocess.TimeoutExpired:
        process.terminate()
        process.wait()
        print(f"Out of time: {' '.join(process.args[2:])}")
        return False


def agree(first, second):
    """Whether two runs of a study saw the same truths, and differ only by Monte Carlo error."""
    keys = [*first.study.factors, "replication", "method", "parameter"]
    pairs = first.estimates.merge(second.estimates, on=keys, suffixes=("", "_2"), validate="1:1")
    is_whole = len(pairs) == len(first.estimates) == len(second.estimates)
    has_same_truths = np.allclose(pairs["truth"], pairs["truth_2"], equal_nan=True)
    pairs = pairs[pairs["sd"] > 0]
    error = np.hypot(pairs["sd"], pairs["sd_2"]) / np.sqrt(MIN_ESS)
    z = (pairs["estimate"] - pairs["estimate_2"]) / error
    rms = np.sqrt((z**2).groupby(pairs["group"], observed=True).mean())
    print(f"Fits: {first.study.totals()} and {second.study.totals()}")
    print(f"RMS of the differences over their largest Monte Carlo errors:\n{rms.to_string()}")
    return is_whole and has_same_truths and rms.max() < LARGEST_RMS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=6, help="on the GPU, for the study")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--minutes", type=float, default=10)
    given = parser.parse_args()
    visible_gpus()  # refuses a machine that has none
    deadline, passed = time.monotonic() + 60 * given.minutes, {}
    with tempfile.TemporaryDirectory() as scratch:
        study = "simstudy", "run", PAPER, "--no-report", "--out"
        cores = max(1, default_workers("cpu") - given.workers - 1)
        on_gpu = "--device", "gpu", "--workers", given.workers, "--batch", given.batch
        steps = {
            "tests": start("pytest", "-q", "tests/irt/test_gpu.py"),
            "the study on the GPU": start(*study, f"{scratch}/gpu", *on_gpu),
            "the study on the CPU": start(*study, f"{scratch}/cpu", "--workers", cores),
        }
        passed |= {name: succeeds(process, deadline) for name, process in steps.items()}
        if passed["the study on the GPU"] and passed["the study on the CPU"]:
            passed["their agreement"] = agree(*(simstudy.load(f"{scratch}/{d}") for d in DEVICES))
    sizes = "--batches", given.batch, 4 * given.batch, "--workers", given.workers, "--rounds", 3
    passed["the benchmark"] = succeeds(start("scripts.benchmarks.gpu", *sizes), deadline)
    for name, has_passed in passed.items():
        print(f"{'passed' if has_passed else 'FAILED'}: {name}")
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
