"""Fits that start processes of their own."""

import sys

import psutil
import pytest

POOLS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

def double(x):
    return 2 * x

def forked(data, rng):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return {"mu": sum(pool.map(double, data))}

def spawned(data, rng):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return {"mu": sum(pool.map(double, data))}

def alone(data, rng):
    return {"mu": sum(map(double, data))}
"""
FAMILIES = """
import subprocess, sys

def start(code="import time; time.sleep(600)"):
    for own_session in (False, True):
        child = subprocess.Popen([sys.executable, "-c", code], start_new_session=own_session)
        with Path(__file__).with_name("children").open("a") as log:
            print(child.pid, file=log)

def hangs(data, rng):
    start()
    time.sleep(600)

def crashes(data, rng):
    start()
    os.abort()

def forgets(data, rng):
    start()
    return {"mu": 0}

def delegates(data, rng):
    start("import time; kept = b'x' * 200_000_000; time.sleep(600)")
    time.sleep(600)
"""


@pytest.mark.parametrize(("method", "replications"), [("forked", 40), ("spawned", 1)])
def test_a_pool_of_processes_works_inside_an_estimator(project, method, replications):
    project.write(POOLS, methods=[method, "alone"], replications=replications, time_limit=60)
    estimates = project.run().estimates.groupby("method")["estimate"].agg(list)
    assert estimates[method] == estimates["alone"]


def test_a_script_may_use_pools_and_compiled_functions_whatever_it_imports_first(project):
    script = """if True:
        import multiprocessing, distributed, simstudy
        from scipy.special import expit
        def work(x): return float(expit(x))
        def fit(data, rng, start):
            with multiprocessing.get_context(start).Pool(1) as pool:
                return {"x": pool.apply(work, [data])}
        methods = {start: {"estimator": fit, "start": start} for start in ("fork", "spawn")}
        generate = lambda streams: simstudy.Dataset(0.0, {"x": 1})
        study = simstudy.Study(generate, methods=methods, seed=1, replications=1)
        results = simstudy.run(study, "out", workers=1, report=False, quiet=True)
        print(results.estimates["estimate"].tolist())
    """
    process = project.launch(sys.executable, "-c", script)
    assert (process.wait(120), process.output()) == (0, "[0.5, 0.5]\n")


@pytest.mark.parametrize(
    ("method", "error", "limits"),
    [
        ("hangs", "Timeout", {"time_limit": 1}),
        ("crashes", "Crash", {}),
        ("forgets", "", {}),
        ("delegates", "MemoryError", {"memory_limit": "300MB", "time_limit": 60}),
    ],
)
def test_children_end_with_their_fit_and_count_towards_its_memory(project, method, error, limits):
    def lives(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    project.write(FAMILIES, methods=[method], replications=1, factors={"n": [5]}, **limits)
    assert project.run().fits["error"].fillna("").item().startswith(error)
    children = list(map(int, (project.folder / "children").read_text().split()))
    assert len(children) >= 2
    project.until(lambda: not any(map(lives, children)), seconds=10)
