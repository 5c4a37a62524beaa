"""Time the summaries and the report, and check them against their targets.

    python -m scripts.benchmarks.analysis [CASE ...]

Each case runs in a fresh process, so its time includes the imports and its peak memory is its own.
The stored studies are synthetic, in the store's real format. The exit status is 1 after a miss.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PAPER_GROUPS = {"slope": 42, "location": 45, "threshold": 135, "covariance": 6, "correlation": 3}


@dataclass(frozen=True)
class Case:
    """``job`` is "report" or "summary" of a stored study, or "table" for one held in memory."""

    job: str
    levels: tuple[int, ...]
    methods: int
    groups: dict[str, int]
    replications: int
    seconds: float
    gigabytes: float


CASES = {
    "paper-report": Case("report", (2, 3), 1, PAPER_GROUPS, 30, 15, 1),
    "paper-times-ten": Case("report", (2, 3), 2, PAPER_GROUPS, 150, 20, 1),
    "10000-conditions": Case("report", (100, 10, 10), 2, {"mu": 1}, 20, 20, 1),
    "million-replications": Case("report", (1,), 2, {"mu": 1}, 1_000_000, 20, 1),
    "20m-rows-stored": Case("summary", (4, 6), 2, PAPER_GROUPS, 1804, 30, 2),
    "20m-rows-table": Case("table", (4, 6), 2, PAPER_GROUPS, 1804, 30, 2),
}


def synthetic_numbers(parameters: int, fits: int, rng: Any) -> Any:
    """(fits × parameters, 5): truth, estimate, SD and interval."""
    import numpy as np

    truth = np.tile(np.linspace(-2, 2.5, parameters), fits)
    estimate, sd = rng.normal(0.95 * truth, 0.2), rng.lognormal(np.log(0.2), 0.1, len(truth))
    return np.column_stack([truth, estimate, sd, estimate - 1.96 * sd, estimate + 1.96 * sd])


def names(case: Case) -> list[tuple[str, str]]:
    return [
        (f"{group}[{i + 1}]", group) for group, size in case.groups.items() for i in range(size)
    ]


def store(case: Case, folder: Path) -> None:
    import numpy as np

    from simstudy import Study
    from simstudy.store.folder import claim
    from simstudy.store.rows import FIT, Rows
    from simstudy.store.writer import Writer

    plan = Study(
        lambda streams, **settings: None,
        factors={f"factor{i}": list(range(size)) for i, size in enumerate(case.levels)},
        methods={
            f"method{i}": {"estimator": lambda data, rng, number: None, "number": i}
            for i in range(case.methods)
        },
        replications=case.replications,
        seed=1,
    ).plan()
    rng, parameters = np.random.default_rng(1), names(case)
    shape = (len(plan.layout.conditions), case.replications, case.methods)
    fits = np.zeros(np.prod(shape), FIT)
    fits["condition"], fits["replication"], fits["method"] = np.indices(shape).reshape(3, -1)
    fits["replication"] += 1
    fits["seconds"], fits["estimates"] = rng.lognormal(0, 0.3, len(fits)), len(parameters)
    with claim(folder, plan) as claimed:
        claimed.adopt()
        writer = Writer(folder, plan.layout, claimed.run)
        for part in np.array_split(fits, len(fits) * len(parameters) // 50_000 + 1):
            labels = np.tile(np.arange(len(parameters), dtype=np.int32), len(part))
            numbers = synthetic_numbers(len(parameters), len(part), rng)
            writer.add(Rows(part, numbers, labels, parameters, {}))
            writer.save()


def table(case: Case) -> Any:
    import numpy as np
    import pandas as pd

    rng, (parameters, groups) = np.random.default_rng(1), zip(*names(case), strict=True)
    shape = (int(np.prod(case.levels)), case.replications, case.methods, len(parameters))
    condition, replication, method, parameter = np.indices(shape, np.int16).reshape(4, -1)
    numbers = np.empty((5, len(condition)))
    for part in np.split(numbers, shape[0], axis=1):
        part[:] = synthetic_numbers(len(parameters), shape[1] * shape[2], rng).T
    columns = dict(zip(["truth", "estimate", "sd", "lower", "upper"], numbers, strict=True))
    columns |= {"condition": condition, "replication": replication, "method": method}
    columns["group"] = pd.Categorical(groups).take(parameter)
    columns["parameter"] = pd.Categorical(parameters).take(parameter)
    return pd.DataFrame(columns, copy=False)


def measure(case: Case, folder: Path) -> dict[str, float]:
    estimates = table(case) if case.job == "table" else None
    wall, cpu = time.perf_counter(), time.process_time()
    import simstudy

    if estimates is not None:
        simstudy.performance(estimates, by=["condition", "method", "group"])
    elif case.job == "summary":
        simstudy.load(folder).summary()
    else:
        simstudy.load(folder).write()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu, "gb": peak / 1e9}


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--store"]:
        store(CASES[arguments[1]], Path(arguments[2]))
        return 0
    if arguments[:1] == ["--measure"]:
        print(json.dumps(measure(CASES[arguments[1]], Path(arguments[2]))))
        return 0
    if unknown := set(arguments) - set(CASES):
        sys.exit(f"There is no case {unknown.pop()}. Choose from: {', '.join(CASES)}.")
    print(f"{'case':22}{'seconds':>9}{'CPU':>7}{'GB':>7}   target")
    misses = 0
    for name in arguments or CASES:
        case = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            for step in ["--store"] * (case.job != "table") + ["--measure"]:
                output = subprocess.check_output(
                    [sys.executable, "-m", __spec__.name, step, name, folder]
                )
        took = json.loads(output)
        missed = took["wall"] > case.seconds or took["gb"] > case.gigabytes
        misses += missed
        print(
            f"{name:22}{took['wall']:9.1f}{took['cpu']:7.1f}{took['gb']:7.2f}   "
            f"{case.seconds:g} s, {case.gigabytes:g} GB{': MISSED' * missed}",
            flush=True,
        )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
