"""Whether the default fit converges on real questionnaires and on a long test, and is right.

    python -m scripts.checks.convergence DATA_FOLDER [NAME ...]

The folder holds bfi.csv, and the other files in real/. Their licences keep them out of this
repository. Each is fitted with three seeds. The exit status is 1 if any check fails.
"""

import sys
import time
from itertools import combinations
from pathlib import Path

import numpy as np

from scripts.references.default_priors import reference_draws
from scripts.references.paper_priors import bonferroni_bound, summarise, z_between
from scripts.support.simulated import simulate
from simstudy.irt.estimators.options import GibbsOptions, MapOptions
from simstudy.irt.io.responses import read_responses
from simstudy.irt.naming import columns_of
from simstudy.mcmc.compilation import prepare

MOST_DRAWS, SEEDS = 3000, (1, 2, 3)
ASTI = [
    (10, 19, 20, 21),
    (1, 5, 9, 22),
    (3, 6, 8, 12),
    (2, 4, 7, 13, 16, 24, 25),
    (11, 14, 15, 17, 18, 23),
]
TRAITS = {
    "loneliness": None,
    "condom": None,
    "wenchuan": None,
    "eurpar": None,
    "mobility": None,
    "anxiety": {"anxiety": "R*"},
    "asti": {f"T{t + 1}": [f"ASTI{item}" for item in own] for t, own in enumerate(ASTI)},
    "sdo": {str(year): f"*.{year}" for year in range(1996, 2001)},
    "bfi": {trait: f"{trait}*" for trait in "ACENO"},
    "long": None,
}
REFERENCED = ("loneliness", "condom")


def answers(folder, name):
    if name == "long":
        return simulate(0, items_per_trait=80).data
    file = folder / ("" if name == "bfi" else "real") / f"{name}.csv"
    return read_responses(file, TRAITS[name]).responses


def summary(fit):
    return summarise(
        dict(zip(columns_of(fit.model).names, columns_of(fit.model).gather(fit.draws), strict=True))
    )


def check(folder, name):
    data, fits = answers(folder, name), []
    for seed in SEEDS:
        began = time.process_time()
        (fit,) = GibbsOptions(max_draws=MOST_DRAWS).fit([data], [np.random.default_rng(seed)])
        details = ", ".join(f"{key} {value:.4g}" for key, value in fit.details.items())
        yield fit.converged, f"seed {seed}: {details}; {time.process_time() - began:.0f} s of CPU"
        fits.append(fit)
    summaries = [summary(fit) for fit in fits]
    z = np.abs([z_between(*pair)[0] for pair in combinations(summaries, 2)])
    bound = bonferroni_bound(z)
    yield z.max() < bound, f"the seeds' means differ by {z.max():.1f} SEs, against {bound:.1f}"
    if name in REFERENCED:
        (mode,) = MapOptions().fit([data], [None])
        gap = (np.abs(mode.estimate - fits[0].estimate) / fits[0].sd).max()
        yield mode.converged and gap < 2, f"map's optimum is within {gap:.2f} posterior SDs"
        reference = summarise(
            reference_draws(data.values, data.structure.items, mode.parameters.items)
        )
        z = np.abs(z_between(summaries[0], reference))
        bound = bonferroni_bound(z)
        yield z.max() < bound, f"float64 NUTS differs by {z.max():.1f} SEs, against {bound:.1f}"


def main(folder, *names):
    prepare("cpu")
    failed = False
    for name in names or TRAITS:
        for passed, finding in check(Path(folder), name):
            print(f"{'ok  ' if passed else 'FAIL'} {name}: {finding}", flush=True)
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
