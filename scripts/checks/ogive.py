"""The slow checks of the five normal-ogive models. Exits with 1 if one fails.

python -m scripts.checks.ogive posterior     `gibbs` against `nuts`, on small tests
python -m scripts.checks.ogive coverage      of 95% intervals, at N = 1,200
python -m scripts.checks.ogive correlation   hierarchical 1's bias at a correlation of 0.7
python -m scripts.checks.ogive scores        SEs and coverage of `score`, after small calibrations
python -m scripts.checks.ogive ridge         the additive model on multi-unidimensional data
python -m scripts.checks.ogive real FOLDER   convergence on ecpe_simple19.csv and icar16_ability.csv
"""

import os
import sys
from time import process_time

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd

import simstudy
from scripts.references.paper_priors import bonferroni_bound, z_scores
from scripts.support.ability_tests import OGIVES, real_tests, simulate
from simstudy.irt import plugins

REPLICATIONS = 20
SMALL = {"persons": 100, "items_per_trait": [5, 5], "missing": 0.05}
CASES = [
    *((model, {}, {}) for model in OGIVES),
    ("ogive-hierarchical-1", {"items_per_trait": [4, 3, 3]}, {}),
    ("ogive-additive", {"items_per_trait": [4, 3, 3]}, {"general_correlations": True}),
]
STEEP = {"distribution": "uniform", "low": 1, "high": 2}
MODERATE = {"distribution": "uniform", "low": 0.6, "high": 1.4}
RIDGES = [
    {},
    {"persons": 600, "items_per_trait": [10, 10], "correlation": 0.5, "slopes": MODERATE},
    {"persons": 1000, "items_per_trait": [20, 20], "correlation": 0.6, "slopes": STEEP},
    {"persons": 4000, "items_per_trait": [10, 10], "correlation": 0.6, "slopes": MODERATE},
]


def posterior():
    """Every mean and SD, by a z test at a family-wise 1% for each case."""
    for model, settings, options in CASES:
        data = simulate(90_000, model, **(SMALL | settings)).data
        rng, options = np.random.default_rng(0), {"model": model, **options}
        gibbs = plugins.gibbs(data, rng, **options, min_ess=1000)
        nuts = plugins.nuts(data, rng, **options, warmup=250, max_draws=2000)
        z = z_scores(gibbs.draws, nuts.draws)
        largest, bound = np.abs(z).max(), bonferroni_bound(z)
        print(
            f"{options}, {len(data.structure.traits)} subtests: largest |z| {largest:.2f}, bound "
            f"{bound:.2f}; smallest ESS {gibbs.diagnostics['ess_bulk_min']:.0f} for gibbs and "
            f"{nuts.diagnostics['ess_bulk_min']:.0f} for nuts"
        )
        yield gibbs.converged and largest < bound


def coverage():
    """Each replication has items of its own. The SE comes from whole replications."""
    for model in OGIVES:
        rows, converged = [], 0
        for replication in range(REPLICATIONS):
            dataset = simulate(91_000 + replication, model)
            fit = plugins.gibbs(dataset.data, np.random.default_rng(replication), model=model)
            fit, truth = dataset.align(fit)
            converged += fit.converged
            rows += [
                (replication, estimate.group, estimate.lower <= truth[name] <= estimate.upper)
                for name, estimate in fit.estimates.items()
            ]
        table = pd.DataFrame(rows, columns=["replication", "group", "covered"])
        shares = table.groupby("replication")["covered"].mean()
        print(
            f"{model}: {shares.mean():.3f} (SE {shares.sem():.3f}), {converged} of {REPLICATIONS} "
            f"converged; {table.groupby('group')['covered'].mean().round(3).to_dict()}"
        )
        yield 0.92 <= shares.mean() <= 0.98 and converged == REPLICATIONS


def correlation():
    """Hierarchical 1 at a correlation of 0.7, where a prior on the wrong scale would lower it."""
    model, rows = "ogive-hierarchical-1", []
    for replication in range(REPLICATIONS):
        dataset = simulate(92_000 + replication, model, loadings=(0.7 / 0.3) ** 0.5)
        fit = plugins.gibbs(dataset.data, np.random.default_rng(replication), model=model)
        rho = fit.estimates["rho[1,2]"]
        rows.append((rho.value - 0.7, rho.lower <= 0.7 <= rho.upper))
    errors, covered = pd.DataFrame(rows).T.to_numpy(float)
    error = errors.std(ddof=1) / REPLICATIONS**0.5
    print(f"bias {errors.mean():.3f} (SE {error:.3f}), covered {covered.sum():.0f} times")
    yield abs(errors.mean()) < 3 * error


def scores():
    """Intervals need cover only where the items come from the prior, as in the last case."""
    for model in OGIVES:
        yield abs(scored(model, {}, "default")["SE ratio"].mean() - 1) < 0.02
    yield scores_from_the_prior()


def scores_from_the_prior():
    slope = {"distribution": "lognormal", "mean": -0.5, "sd": 0.35}
    priors = {"slope": slope, "general_slope": slope}
    priors["intercept"] = {"distribution": "normal", "sd": 0.6}
    settings = {f"{group}s": prior for group, prior in priors.items()}
    table = scored("ogive-additive", settings, priors).filter(like="coverage")
    return ((table.mean() - 0.95).abs() < 4 * table.sem()).all()


def scored(model, settings, priors):
    """Fit 200 persons and 12 items, and score them again with 500 new ones, for ten item sets."""
    rows, size = [], {"persons": 700, "items_per_trait": [6, 6]}
    for replication in range(10):
        dataset = simulate(92_000 + replication, model, **size, **settings)
        answers = pd.DataFrame(dataset.data.values).add_prefix("q")
        fit = simstudy.fit(answers[:200], {"A": "1-6", "B": "7-12"}, model=model, priors=priors)
        again, abilities = fit.score(answers), fit.calibration.abilities
        theta = dataset.align.__self__.truth.theta[200:, : len(abilities)]
        ses = [table.filter(regex="^eap_se").to_numpy()[:200] for table in (again, fit.scores)]
        row = {"SE ratio": (ses[0] / ses[1]).mean()}
        for kind in ("eap", "map"):
            value = again.filter(regex=f"^{kind}(?!_se)").to_numpy()[200:]
            se = again.filter(regex=f"^{kind}_se").to_numpy()[200:]
            row[f"{kind} coverage"] = (np.abs(value - theta) < 1.96 * se).mean()
        rows.append(row)
    table = pd.DataFrame(rows)
    found = (f"{name} {table[name].mean():.3f} (SE {table[name].sem():.3f})" for name in table)
    print(f"{model}, {'own' if settings else 'default'} priors: {', '.join(found)}")
    return table


def ridge():
    """Either subtest may stand for the general ability."""
    for settings in RIDGES:
        data = simulate(1, "ogive-multi-unidimensional", **settings).data
        fit = plugins.gibbs(data, np.random.default_rng(0), model="ogive-additive")
        found = ", ".join(f"{key} {value:.4g}" for key, value in fit.diagnostics.items())
        print(f"{data.values.shape}: {found}")
        yield fit.converged


def real(folder):
    for name, data in real_tests(folder).items():
        for model in OGIVES:
            began = process_time()
            fit = plugins.gibbs(data, np.random.default_rng(1), model=model)
            found = ", ".join(f"{key} {value:.4g}" for key, value in fit.diagnostics.items())
            print(f"{name}, {model}: {found}; {process_time() - began:.0f} s with compiling")
            yield fit.converged


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    checks = {run.__name__: run for run in (posterior, coverage, correlation, scores, ridge, real)}
    check = checks.get("".join(sys.argv[1:2]))
    if check is None:
        sys.exit(__doc__)
    plugins.gibbs.prepare("cpu")
    sys.exit(list(check(*sys.argv[2:])).count(False) > 0)
