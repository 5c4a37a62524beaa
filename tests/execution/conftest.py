import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from distributed import Client, LocalCluster

import simstudy
from simstudy.store import open_study

CODE = """
import ctypes, os, signal, time, warnings
from pathlib import Path
import numpy as np
from simstudy import Dataset, Estimate, Estimation

def generate(streams, *, n, shift=0):
    mu = streams.fixed.normal() + shift
    return Dataset(streams.fresh.normal(mu, 1, n), {"mu": mu})

def mean(data, rng, pause=0):
    time.sleep(pause)
    return {"mu": Estimate(data.mean(), sd=data.std(ddof=1) / len(data) ** 0.5)}

def resampled(data, rng):
    return {"mu": rng.choice(data, len(data)).mean()}
"""
KEYS = {
    "seed": 1,
    "replications": 6,
    "data": {"generator": "own.py:generate"},
    "factors": {"n": [5, 9]},
    "methods": {"mean": {"estimator": "own.py:mean"}},
}
# Python runs this at the start of every process of a test's run.
GUARD = """
import os, socket, sys

def keep_to_loopback(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1", "localhost", socket.gethostname()):
            with open(os.environ["BEYOND_LOOPBACK"], "a") as log:
                print(event, arguments[1], file=log)
            raise OSError("beyond loopback")

sys.addaudithook(keep_to_loopback)
"""


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value)


class Project:
    """A folder with a design and its code, to run through Python or the command line."""

    def __init__(self, folder, client):
        self.folder, self.client, self.out = folder, client, folder / "out"
        self.design, self.code, self.processes = folder / "design.toml", folder / "own.py", []
        (folder / "guard").mkdir()
        (folder / "guard" / "sitecustomize.py").write_text(GUARD)
        search_path = [str(folder / "guard"), os.environ.get("PYTHONPATH")]
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            "BEYOND_LOOPBACK": str(folder / "guard" / "log"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        self.write()

    def write(self, code="", **keys):
        """Methods may be given as names of functions."""
        if isinstance(keys.get("methods"), list):
            keys["methods"] = {name: {"estimator": f"own.py:{name}"} for name in keys["methods"]}
        self.code.write_text(CODE + textwrap.dedent(code))
        lines = [f"{k} = {toml(v)}\n" for k, v in (KEYS | keys).items() if v is not None]
        self.design.write_text("".join(lines))

    def run(self, out="out", **options):
        options = {"client": self.client, "report": False} | options
        return simstudy.run(self.design, self.folder / out, **options)

    def launch(self, *command, **options):
        """Start a program, with its output in a file."""
        log = self.folder / f"output-{len(self.processes)}"
        with log.open("w") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options
            process = subprocess.Popen(command, cwd=self.folder, env=self.environment, **options)
        process.output = log.read_text
        self.processes.append(process)
        return process

    def start(self, *arguments, out="out", **options):
        command = "simstudy", "run", "design.toml", "--out", out, "--no-report"
        return self.launch(*command, *arguments, **options)

    def command(self, *arguments):
        process = self.launch("simstudy", *arguments)
        return process.wait(180), process.output()

    def stored(self):
        with suppress(simstudy.InputError):
            return len(open_study(self.out).fits())
        return 0

    def until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, [process.output() for process in self.processes]
            time.sleep(0.1)
        return found

    def descendants(self, process, module=""):
        found = []
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [child] * (module in " ".join(child.cmdline()))
        return found


@pytest.fixture(scope="session")
def client():
    """Someone else's cluster: one worker with two threads. Sharing it keeps the tests quick."""
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def project(tmp_path, client):
    project = Project(tmp_path, client)
    yield project
    for process in project.processes:
        process.kill()
        process.wait()
    strays = tmp_path / "guard" / "log"
    assert not strays.exists(), strays.read_text()
