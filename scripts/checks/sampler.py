"""The slow checks that `gibbs` samples the right posterior. Exits with 1 if one fails.

python -m scripts.checks.sampler posterior   against an independent float64 computation
python -m scripts.checks.sampler hard        hard cases, against `nuts` from the truth
python -m scripts.checks.sampler signs DIR   a finished study's convergence and signs
"""

import os
import sys

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import simstudy
from scripts.references.paper_priors import bonferroni_bound, reference_draws, z_scores
from scripts.support.simulated import PAPER, at_the_truth, simulate
from simstudy.irt import plugins
from simstudy.irt.estimators.nuts import sample_from
from simstudy.irt.estimators.options import NutsOptions
from simstudy.irt.naming import columns_of
from simstudy.irt.orientation import signs_towards

GRIDS = {"chosen": {}, "finer": {"nodes": 80}, "wider": {"nodes": 48, "reach": 6}}
HARD_CASES = {
    "correlations of 0.98": {"correlation": 0.98},
    "four-item subscales": {"items_per_trait": 4, "correlation": 0.9},
    "locations on one side": {"locations": {"distribution": "uniform", "low": 1.5, "high": 3}},
}


def gibbs(dataset, seed=0, **options):
    return dataset.align(plugins.gibbs(dataset.data, np.random.default_rng(seed), **options))[0]


def posterior():
    """Three traits of ten items, N = 400: every mean and SD, by a z test at a family-wise 1%."""
    dataset = simulate(80_000, persons=400, items_per_trait=10)
    for identification in ("marker", "unit-variance"):
        marker = identification == "marker"
        reference = reference_draws(dataset.data.values, dataset.truth, 3, marker, 1500, nodes=29)
        for name, grid in GRIDS.items():
            fit = gibbs(
                dataset, priors="paper", identification=identification, min_ess=1000, **grid
            )
            z = z_scores(fit.draws, reference)
            largest, bound = np.abs(z).max(1), bonferroni_bound(z)
            print(
                f"{identification}, {name} grid: largest |z| {largest[0]:.2f} for means and "
                f"{largest[1]:.2f} for SDs, bound {bound:.2f}"
            )
            yield fit.converged and largest.max() < bound


def hard():
    """Two runs count as in one mode when no posterior means are a posterior SD apart."""
    for name, settings in HARD_CASES.items():
        datasets = [simulate(81_000 + i, **settings) for i in range(3)]
        for label, options in (("paper", PAPER), ("default", {})):
            fits = [gibbs(dataset, **options) for dataset in datasets]
            nuts_options = NutsOptions(**options, warmup=250, max_draws=250)
            model = nuts_options.build(datasets[0].data.structure)
            start, reference = at_the_truth(model, datasets[0])
            rng = np.random.default_rng(0)
            nuts = sample_from(model, datasets[0].data, start, reference, rng, nuts_options)
            ours = [fits[0].estimates[column] for column in columns_of(model).names]
            locations = nuts.parameters.items[model.roles.location_row]
            to_truth = signs_towards(model.structure, locations, reference)
            theirs = columns_of(model).gather(model.reflected(nuts.draws, to_truth)).mean((1, 2))
            apart = max(abs(a.value - b) / a.sd for a, b in zip(ours, theirs, strict=True))
            converged = sum(fit.converged for fit in fits)
            finite = all(np.isfinite(draws).all() for fit in fits for draws in fit.draws.values())
            print(
                f"{name}, {label} priors: {converged} of 3 converged after "
                f"{[fit.diagnostics['draws'] for fit in fits]} draws; "
                f"the first is at most {apart:.2f} SDs from nuts"
            )
            yield converged == 3 and finite and apart < 1


def signs(folder):
    results = simstudy.load(folder)
    clear = results.estimates.query("group == 'location' and abs(truth) > 0.7")
    wrong = clear[clear["estimate"] * clear["truth"] < 0]
    print(results.fits["status"].value_counts().to_dict())
    print(f"{len(wrong)} of {len(clear)} locations beyond ±0.7 have the wrong sign")
    if len(wrong):
        print(wrong.to_string())
    yield wrong.empty and (results.fits["status"] == "ok").mean() >= 178 / 180


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    checks = {check.__name__: check for check in (posterior, hard, signs)}
    if len(sys.argv) < 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    plugins.gibbs.prepare("cpu")
    outcomes = list(checks[sys.argv[1]](*sys.argv[2:]))
    sys.exit(0 if all(outcomes) else 1)
