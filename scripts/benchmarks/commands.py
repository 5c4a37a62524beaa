"""Time every command and public function, cold and warm, at two sizes. Use a quiet machine.

    python -m scripts.benchmarks.commands [--only ROW ...] [--size small|large] [--cpu]

A command runs twice, each time in a new process: cold with an empty compilation cache, and warm
with the cache that this left. A function is called twice in one new process, so its cold time
includes its imports. It finds compiled code on disk, since the commands show what compiling costs.

The exit status is 1 after a missed target. engine.py and analysis.py go on to
millions of fits.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from scripts.benchmarks.analysis import CASES, store
from scripts.benchmarks.engine import DESIGNS, PAPER, means_with, python, simstudy

TRAITS = {"A": "1-8", "B": "9-16"}
_ANSWERS = "{answers}" + "".join(f" --trait {t}={items}" for t, items in TRAITS.items())
#: A word in braces is the attribute of `Inputs` that has this name.
COMMANDS = {
    "help": "--help",
    "init": "init {out}",
    "plan": "plan {design}",
    "plan-irt": "plan {irt_design}",
    "pilot": "plan {design} --pilot",
    "run": "run {design} --out {out}",
    "resume": "run {design} --out {finished}",
    "status": "status {finished}",
    "status-irt": "status {irt_results}",
    "report": "report {finished}",
    "report-irt": "report {irt_results}",
    "replay": "replay {finished} {fit_id}",
    "calibrate": "calibrate {sampler_design} --out {out}",
    "fit": "fit --out {folder}/fit " + _ANSWERS,
    "compare": "compare --out {out} " + _ANSWERS,
    "score": "score {answers} --items {saved_fit} --out {out}.csv",
}
TARGETS = {"help": 0.3} | dict.fromkeys(("plan", "plan-irt", "status", "status-irt"), 1.5)
_ESTIMATES = "table = simstudy.load({irt_results}).estimates"
#: What is timed, after what is not.
FUNCTIONS = {
    "Study.from_file()": ("simstudy.Study.from_file({irt_design})",),
    "run()": ("simstudy.run({design}, mkdtemp(dir={folder}), report=False, quiet=True)",),
    "load()": ("simstudy.load({irt_results})",),
    "estimates": ("simstudy.load({irt_results}).estimates",),
    "fits": ("simstudy.load({irt_results}).fits",),
    "summary()": ("simstudy.load({irt_results}).summary()",),
    "contrasts()": ("simstudy.load({irt_results}).contrasts()",),
    "figure()": ("simstudy.load({irt_results}).figure('mean_rmse')",),
    "performance()": ("simstudy.performance(table, ['method', 'group'])", _ESTIMATES),
    "replay()": ("simstudy.replay({finished}, {fit_id})",),
    "calibrate()": ("simstudy.calibrate({sampler_design}, {out}, quiet=True)",),
    "fit()": ("simstudy.fit({answers}, {traits})",),
    "compare()": ("simstudy.compare({answers}, {traits}).table",),
    "load_fit()": ("simstudy.load_fit({saved_fit}).estimates",),
    "score()": ("simstudy.score({answers}, {saved_fit})",),
}
_TWICE = """
import os, time
from tempfile import mkdtemp
import simstudy
{before}
times = []
for _ in range(2):
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    {call}
    times.append([time.perf_counter() - wall, sum(os.times()[:4]) - cpu])
print(times)
"""
_SAMPLER = """
from simstudy import Estimation

def from_prior(streams, *, n):
    mu = streams.fresh.normal(size=20)
    return Dataset(streams.fresh.normal(mu, 1, (n, 20)), {"mu": mu})

def posterior(data, rng):
    draws = rng.normal(data.sum(0) / (len(data) + 1), (len(data) + 1) ** -0.5, (4, 100, 20))
    return Estimation({"mu": draws.mean((0, 1))}, draws={"mu": draws})
"""


@dataclass
class Inputs:
    """Files of one size, each made when first needed. ``scale`` is 1, or 10 times the usual."""

    folder: Path
    scale: int
    traits = TRAITS

    def __getitem__(self, name: str) -> object:
        value = getattr(self, name)
        return str(value) if isinstance(value, Path) else value

    def _made(self, name: str) -> Path:
        (self.folder / name).mkdir()
        return self.folder / name

    @property
    def out(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder), "out")

    @cached_property
    def design(self) -> Path:
        """designs/means.toml: 6 or 60 conditions of 1,000 replications."""
        sizes = list(range(10, 10 + 3 * self.scale))
        return means_with(self._made("means"), "[10, 30, 100]", str(sizes))

    @cached_property
    def finished(self) -> Path:
        simstudy("run", self.design, "--out", self.folder / "finished")
        return self.folder / "finished"

    @cached_property
    def fit_id(self) -> str:
        from simstudy import load

        return load(self.finished).fits["fit_id"].iloc[-1]

    @cached_property
    def irt_design(self) -> Path:
        """designs/paper.toml, with 6 or 60 conditions."""
        sizes = str([500 * (i + 1) for i in range(2 * self.scale)])
        (path := self.folder / PAPER.name).write_text(
            PAPER.read_text().replace("[500, 1500]", sizes)
        )
        return path

    @cached_property
    def irt_results(self) -> Path:
        """A synthetic store like the paper's, with two methods: 360 or 3,600 fits."""
        case = replace(CASES["paper-report"], methods=2, replications=30 * self.scale)
        store(case, self.folder / "irt")
        return self.folder / "irt"

    @cached_property
    def sampler_design(self) -> Path:
        """An exact sampler of 20 means, with 200 or 2,000 replications."""
        folder = self._made("sampler")
        (folder / "own.py").write_text((DESIGNS / "means.py").read_text() + _SAMPLER)
        (folder / "sampler.toml").write_text(
            f"seed = 1\nreplications = {200 * self.scale}\n"
            'data = { generator = "own.py:from_prior", n = 10 }\n'
            'methods.exact.estimator = "own.py:posterior"\n'
        )
        return folder / "sampler.toml"

    @cached_property
    def answers(self) -> Path:
        """600 or 6,000 persons' answers to two scales of 8 items."""
        import pandas as pd

        from scripts.support.simulated import simulate

        settings = {"traits": 2, "items_per_trait": 8, "correlation": 0.5}
        values = simulate(8, persons=600 * self.scale, **settings).data.values
        pd.DataFrame(values + 1).add_prefix("Q").to_csv(self.folder / "answers.csv", index=False)
        return self.folder / "answers.csv"

    @cached_property
    def saved_fit(self) -> Path:
        if not (self.folder / "fit").exists():
            simstudy(*self.arguments(COMMANDS["fit"]))
        return self.folder / "fit"

    def arguments(self, command: str) -> list[str]:
        return [word.format_map(self) for word in command.split()]


def time_command(name: str, inputs: Inputs) -> list[list[float]]:
    """Cold and warm, each as wall and CPU seconds."""
    twice = [inputs.arguments(COMMANDS[name]) for _ in range(2)]
    shared = os.environ["XDG_CACHE_HOME"]
    own = os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=inputs.folder)
    usages = [simstudy(*arguments) for arguments in twice]
    os.environ["XDG_CACHE_HOME"] = shared
    shutil.copytree(own, shared, dirs_exist_ok=True, copy_function=_copy_if_new)
    return [[usage.wall, usage.cpu] for usage in usages]


def _copy_if_new(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copy(source, target)


def time_function(name: str, inputs: Inputs) -> list[list[float]]:
    call, *before = (code.replace("}", "!r}").format_map(inputs) for code in FUNCTIONS[name])
    output = python("-c", _TWICE.format(call=call, before="".join(before))).output
    return json.loads(output.splitlines()[-1])


def main() -> int:
    rows, sizes = [*COMMANDS, *FUNCTIONS], {"small": 1, "large": 10}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=rows, default=rows, metavar="ROW")
    parser.add_argument("--size", nargs="+", choices=sizes, default=list(sizes))
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    chosen, missed = parser.parse_args(), False
    columns = [f"{size} {state}" for size in chosen.size for state in ("cold", "warm")]
    print(f"{'seconds':18}" + "".join(f"{column:>12}" for column in columns) + "  target")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
        inputs = [Inputs(Path(tempfile.mkdtemp(dir=scratch)), sizes[s]) for s in chosen.size]
        for name in chosen.only:
            timer = time_command if name in COMMANDS else time_function
            times = [pair[chosen.cpu] for each in inputs for pair in timer(name, each)]
            miss = max(times) > TARGETS.get(name, float("inf"))
            target = f"  {TARGETS.get(name, '')}{': MISSED' * miss}"
            print(f"{name:18}" + "".join(f"{t:12.2f}" for t in times) + target.rstrip(), flush=True)
            missed |= miss
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
