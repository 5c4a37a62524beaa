"""Maximum likelihood by `map` against mirt's, on mirt's own models. It needs R with mirt on PATH.

    python -m scripts.checks.mirt_models [--anxiety FILE] [CASE ...]

FILE has the PROMIS anxiety items of the R package lordif, with its `age`, `gender` and `education`.
Times are CPU seconds on one core, with standard errors and without compilation. The exit status is
1 if a log-likelihood differs by over 0.01, or a slope, group parameter or effect by 0.05 SEs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import process_time

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd

from scripts.checks.mirt_cases import SEED, SIMULATED
from scripts.support.simulated import simulate
from simstudy.irt import Responses, plugins

R_SCRIPT = Path(__file__).parents[1] / "peers" / "models.R"
ITEM_TYPES = {"rasch": "Rasch", "2pl": "2PL", "3pl": "3PL", "hyperbolic-cosine": "ghcm"}


def cases(anxiety):
    for name, (model, settings, studied) in SIMULATED.items():
        yield name, model, simulate(SEED, model=model, **settings).data, studied
    if anxiety:
        table = pd.read_csv(anxiety)
        backgrounds = {
            "anxiety-groups": {"groups": table["gender"]},
            "anxiety-regression": {"covariates": table[["age", "gender", "education"]]},
        }
        for name, given in backgrounds.items():
            items = table.filter(regex=r"^R\d")
            yield name, "graded", Responses.from_array(items, categories=5, lowest=1, **given), []


def run_mirt(folder, model, data, studied):
    structure = data.structure
    pd.DataFrame(data.values).to_csv(folder / "answers.csv", index=False)
    persons = pd.DataFrame(data.covariates, range(len(data.values)), structure.covariates)
    if structure.groups:
        persons["group"] = data.group
    persons.to_csv(folder / "persons.csv", index_label="person")
    arguments = ITEM_TYPES.get(model, model), len(structure.traits), *studied
    subprocess.run(["Rscript", R_SCRIPT, *map(str, arguments)], cwd=folder, check=True)
    return pd.read_csv(folder / "mirt.csv").iloc[0], pd.read_csv(folder / "values.csv")


def by_our_names(values, structure, slope):
    """mirt's slopes, and its groups' means and SDs or its effects."""
    first, *others = (rows for _, rows in values.groupby("group"))
    slopes = first[first["name"].isin(["a1", "a2"]) & (first["value"] != 0)]["value"].abs()
    named = {f"{slope}[{item}]": value for item, value in zip(structure.items, slopes, strict=True)}
    for group, rows in zip((structure.groups or ())[1:], others, strict=True):
        mean, variance = rows.set_index("name").loc[["MEAN_1", "COV_11"], "value"]
        named |= {f"group_mean[{group},1]": mean, f"group_sd[{group},1]": np.sqrt(variance)}
    effects = first[first["class"] == "lrPars"]["value"][1:]  # after the intercept
    labels = [f"effect[{name},1]" for name in structure.covariates or ()]
    return named | dict(zip(labels, effects, strict=True))


def agrees(name, model, data, studied):
    options = {"model": model, "priors": "flat", "dif": studied}
    fit = plugins.marginal_map(
        data, np.random.default_rng(0), outcomes=["log_likelihood", "aic", "bic"], **options
    )
    began = process_time()
    plugins.marginal_map(data, np.random.default_rng(0), **options)
    seconds = process_time() - began
    with tempfile.TemporaryDirectory() as folder:
        theirs, values = run_mirt(Path(folder), model, data, studied)
    ours = fit.estimates
    gap, aic, bic = (ours[key].value - theirs[key] for key in ("log_likelihood", "aic", "bic"))
    named = by_our_names(values, data.structure, "alpha" if "alpha[1]" in ours else "a")
    z = max(
        (abs(ours[key].value - named[key]) / ours[key].sd for key in named.keys() & ours), default=0
    )
    print(
        f"{name}: mirt's log-likelihood {theirs['log_likelihood']:.3f}, and ours {gap:+.4f} (AIC "
        f"{aic:+.3f}, BIC {bic:+.3f}); estimates within {z:.3f} SEs; {seconds:.2f} s against "
        f"{theirs['seconds']:.1f}, {theirs['seconds'] / seconds:.0f} times as fast",
        flush=True,
    )
    return fit.converged and abs(gap) < 0.01 and z < 0.05


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--anxiety", type=Path)
    given = parser.parse_args()
    plugins.gibbs.prepare("cpu")
    chosen = [case for case in cases(given.anxiety) if case[0] in given.cases or not given.cases]
    results = [agrees(*case) for case in chosen]
    sys.exit(0 if all(results) else 1)
