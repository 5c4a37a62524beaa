"""Simulation-based calibration of `gibbs` for the other item models, groups and design vectors.

    python -m scripts.checks.calibration FOLDER [--replications 100] [CASE ...]

Every truth is drawn afresh from the method's priors, for a short test and few persons, where the
priors count most. The exit status is 1 if a case is rejected at a family-wise 1%.
"""

import argparse
import sys
from pathlib import Path

import simstudy


def normal(sd, mean=0):
    return {"distribution": "normal", "mean": mean, "sd": sd}


def lognormal(sd, mean=0):
    return {"distribution": "lognormal", "mean": mean, "sd": sd}


SLOPE_AND_LOCATION = {"slope": lognormal(0.25, 0.2), "location": normal(1)}
UNFOLDING = SLOPE_AND_LOCATION | {"threshold": normal(0.3, [-1.5, -0.7])}
ITEM_PRIORS = {
    "rasch": {"location": normal(1)},
    "2pl": SLOPE_AND_LOCATION,
    "3pl": SLOPE_AND_LOCATION | {"asymptote": {"distribution": "beta", "a": 5, "b": 17}},
    "graded": SLOPE_AND_LOCATION | {"threshold": lognormal(0.3)},
    "gpcm": SLOPE_AND_LOCATION,
    "rating-scale-ggum": UNFOLDING,
    "hyperbolic-cosine": SLOPE_AND_LOCATION | {"threshold": lognormal(0.2, [0.7, 0.2])},
}
BACKGROUND = {
    "groups": {"a": {}, "b": {"mean": normal(0.5), "sd": lognormal(0.15)}},
    "covariates": {"age": normal(0.3)},
    "dif": {
        "items": "all",
        "location": {"distribution": "student-t", "df": 3, "scale": 0.15},
        "slope_ratio": lognormal(0.15),
    },
}
OF_BACKGROUND = {
    "group_mean": normal(0.5),
    "group_sd": lognormal(0.15),
    "effect": normal(0.3),
    "dif_delta": BACKGROUND["dif"]["location"],
    "dif_alpha": normal(0.15),
}
WITHIN = {"design_vectors": [[1, 0]] * 3 + [[0, 1]] * 3 + [[1, 0.6]] * 2, "correlation": "uniform"}


def study(case):
    model = case if case in ITEM_PRIORS else "cmggum"
    priors = ITEM_PRIORS.get(case, UNFOLDING)
    data = {"generator": "cmggum", "model": model, "persons": 96, "redraw_items": True}
    data |= {f"{group}s": prior for group, prior in priors.items()}
    data["categories"] = 2 if model in ("rasch", "2pl", "3pl") else 3
    data |= WITHIN if case == "within-item" else {"items_per_trait": 6}
    method = {"model": model, "identification": "unit-variance", "priors": priors}
    if case == "groups":
        data |= BACKGROUND
        method |= {"dif": "all", "priors": priors | OF_BACKGROUND}
    if case == "within-item":  # so few answers leave some posteriors with modes far apart
        method["max_draws"] = 1500
    return simstudy.Study(seed=4106, replications=1, data=data, methods={"gibbs": method})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=["groups", "within-item", *ITEM_PRIORS])
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    passed = []
    for case in given.cases:
        options = {"replications": given.replications, "workers": given.workers, "quiet": True}
        result = simstudy.calibrate(study(case), given.folder / case, **options)
        passed.append(result.passed)
        print(
            f"{case}: {result.tests['rejected'].sum()} of {len(result.tests)} rejected", flush=True
        )
    sys.exit(0 if all(passed) else 1)
