"""Time `simstudy compare` of the five ogive models at CBASE's size, and check what it prefers.

    python -m scripts.benchmarks.comparison [--truth additive|unidimensional] [--warm] [--out DIR]

The command runs in a new process with an empty compilation cache, unless --warm is given. The
target is 90 s on two cores. The exit status is 1 if any check fails.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd

from scripts.checks.questionnaires import command
from scripts.support.simulated import simulate

FORMS = ("unidimensional", "multi-unidimensional", "additive", "hierarchical-1", "hierarchical-2")
MODELS = [f"--model=ogive-{form}" for form in FORMS]
TARGET = 90


def run(truth, folder, out):
    test = {"persons": 1200, "traits": 2, "items_per_trait": [16, 25], "correlation": None}
    answers = pd.DataFrame(simulate(1, model=truth, **test).data.values).add_prefix("item")
    answers.to_csv(folder / "answers.csv", index=False)
    traits = ["--trait=writing=1-16", "--trait=reading=17-41"]
    yield from command(TARGET, "compare", folder / "answers.csv", "--out", out, *traits, *MODELS)
    table = pd.read_csv(out / "comparison.csv", index_col="model")
    signs = {"log_marginal_likelihood": 1}
    if truth == "ogive-additive":
        signs |= {"elpd_loo": 1, "dic": -1, "log_mean_likelihood": 1, "extreme_odds_ratios": -1}
    for name, sign in signs.items():
        yield (sign * table[name]).idxmax() == truth, f"{name}: {table[name].round(1).to_dict()}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--truth", choices=("additive", "unidimensional"), default="additive")
    parser.add_argument("--warm", action="store_true", help="use the usual compilation cache")
    parser.add_argument("--out", type=Path, help="keep the results in this folder")
    arguments, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not arguments.warm:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "cache")
        for passed, finding in run(
            f"ogive-{arguments.truth}", folder, arguments.out or folder / "out"
        ):
            print(f"{'ok  ' if passed else 'FAIL'} {finding}", flush=True)
            failed |= not passed
    sys.exit(int(failed))
