"""What new conditions cost in compilation, beside another checkout's first fit, on one core.

    python -m scripts.benchmarks.compilation OTHER_CHECKOUT [--method NAME] [--only CASE ...]

Each case runs in a new process with an empty cache. What a fit spends beyond its own repeat counts
as compilation, so that includes tracing, loading and importing. Times are CPU seconds, except on
two cores. The exit status is 1 after a missed target.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np

ROOT = Path(__file__).parents[2]
# Each method's estimator, its model, and the parameter whose prior varies.
METHODS = {
    "gibbs": ("gibbs", "cmggum", "location"),
    "map": ("marginal_map", "cmggum", "location"),
    "ogive": ("gibbs", "ogive-multi-unidimensional", "intercept"),
    "hierarchical": ("gibbs", "ogive-hierarchical-1", "intercept"),
    "additive": ("gibbs", "ogive-additive", "intercept"),
}


def fit_seconds(method, seed=0, options=None, whole=False, rename=False, clock=None, **settings):
    """Of one fit. Unless it is ``whole``, a sampler stops after a block, on the smallest grid."""
    from simstudy.irt import Responses, Structure, plugins

    estimator, model, _ = METHODS[method]
    streams = SimpleNamespace(fixed=np.random.default_rng(seed), fresh=np.random.default_rng(1))
    settings = {"persons": 500, "traits": 3, "correlation": 0.6, "model": model, **settings}
    data = plugins.cmggum(streams, **settings).data
    if rename:
        items, *others = vars(data.structure).values()
        data = Responses(data.values, Structure(tuple(f"q{i}" for i in items), *others[:3]))
    options = {"model": model, **(options or {})}
    if estimator == "gibbs" and not whole:
        options |= {"max_draws": 50} | ({} if method == "additive" else {"nodes": 32})
    clock = clock or time.process_time
    began = clock()
    getattr(plugins, estimator)(data, np.random.default_rng(seed), **options)
    return clock() - began


def extra(method, **case):
    return fit_seconds(method, **case) - fit_seconds(method, **case)


def with_prior(method, sd):
    return {"priors": {METHODS[method][2]: {"distribution": "normal", "sd": sd}}}


def first(method):
    return extra(method)


def on_two_cores(method):
    return extra(method, clock=time.perf_counter)


def crossed(method):
    return sum(
        extra(method, persons=persons, items_per_trait=length, options=with_prior(method, sd))
        for persons, length, sd in product((250, 500, 1000, 1500), (5, 10, 15), (1, 2, 3))
    )


def changes(method):
    """The costliest of another prior value, other names, missing answers and other fixed slopes."""
    fit_seconds(method, options=with_prior(method, 1))
    cases = [
        {"options": with_prior(method, 2)},
        {"options": with_prior(method, 1), "rename": True},
        {"options": with_prior(method, 1), "missing": 0.1},
    ]
    if method in ("gibbs", "map", "ogive"):
        fit_seconds(method, options={"fixed_slopes": {1: 1, 16: 1, 31: 1}})
        cases.append({"options": {"fixed_slopes": {2: 0.8, 16: 1.3, 33: 1}}})
    return max(extra(method, **case) for case in cases)


def many_shapes(method):
    """The peak memory, in GB, of a process that meets a hundred."""
    for length, persons in product(range(4, 14), range(100, 600, 50)):
        fit_seconds(method, persons=persons, items_per_trait=length)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def warm_fits(method, persons, data_sets):
    """Mean seconds of converged fits. The second round finds every grid compiled."""
    for _ in range(2):
        seconds = [fit_seconds(method, seed, whole=True, persons=persons) for seed in data_sets]
    return np.mean(seconds)


def measure(checkout, case, *arguments, cache=None, cores=1):
    """A case's result with that checkout's code."""
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": cache or empty}
        environment |= {"PJRT_NPROC": str(cores), "OPENBLAS_NUM_THREADS": "1"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        command = [sys.executable, __file__, json.dumps([case.__name__, cores, arguments])]
        return float(subprocess.check_output(command, env=environment, cwd=empty))


def run_case(name, cores, arguments):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from simstudy.irt import plugins

    plugins.gibbs.prepare("cpu")
    print(globals()[name](*arguments))


def rows(other, method, only):
    """Each case's name, our figure, and the most that it may be."""
    with tempfile.TemporaryDirectory() as cache:
        theirs = measure(other, first, method)
        print(f"the other checkout's first fit: {theirs:.1f} s extra")
        ours = measure(ROOT, first, method, cache=cache)
        yield "the first fit, s", ours, theirs / 2
        yield "a new process with a warm cache, s", measure(ROOT, first, method, cache=cache), 1.5
    if "cores" in only:
        yield "the first fit on two cores, s", measure(ROOT, on_two_cores, method, cores=2), ours
    if "crossed" in only:
        yield "4 sizes × 3 lengths × 3 priors, s", measure(ROOT, crossed, method), 3 * theirs
    if "changes" in only:
        yield "other numbers, names or missing answers, s", measure(ROOT, changes, method), 1
    if "shapes" in only:
        yield "100 shapes, GB", measure(ROOT, many_shapes, method), 1.5
    if "warm" in only:
        for persons, count in ((500, 10), (1500, 6), (15_000, 2)):
            case = warm_fits, method, persons, list(range(count))
            yield f"a warm fit at N = {persons:,}, s", measure(ROOT, *case), measure(other, *case)


if __name__ == "__main__" and sys.argv[1:2] and sys.argv[1].startswith("["):
    run_case(*json.loads(sys.argv[1]))
elif __name__ == "__main__":
    cases = ["cores", "crossed", "changes", "shapes", "warm"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path)
    parser.add_argument("--method", choices=METHODS, default="gibbs")
    parser.add_argument("--only", nargs="*", choices=cases, default=cases)
    given = parser.parse_args()
    missed = False
    for name, figure, most in rows(given.other.resolve(), given.method, given.only):
        print(
            f"{'ok    ' if figure <= most else 'MISSED'} {name}: {figure:.2f}, against {most:.2f}"
        )
        sys.stdout.flush()
        missed |= figure > most
    sys.exit(int(missed))
