"""One small data set and its reference posteriors, which the tests of `gibbs` read from disk.

    python -m scripts.references.stored

That simulates the answers and samples both posteriors again, for a quarter of an hour. It is needed
only if the settings below or `paper_priors.py` change.
"""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from scripts.references.paper_priors import reference_draws, summarise
from simstudy.irt import plugins

FOLDER = Path(__file__).parents[2] / "tests" / "irt" / "estimators" / "reference"
SETTINGS = {
    "persons": 300,
    "traits": 2,
    "items_per_trait": 6,
    "correlation": 0.5,
    "missing": 0.05,
    "locations": [-1.5, -1, -0.4, 0.4, 1, 1.5] * 2,
}
CHAINS, DRAWS = 4, 5000


def simulate():
    fixed, fresh = np.random.default_rng([0, 0]), np.random.default_rng([1, 0])
    return plugins.cmggum(SimpleNamespace(fixed=fixed, fresh=fresh), **SETTINGS)


def stored_dataset():
    """The answers are stored too, so that a change in the generator cannot outdate a posterior."""
    dataset = simulate()
    answers = np.loadtxt(FOLDER / "answers.csv", np.int8, delimiter=",")
    return replace(dataset, data=replace(dataset.data, values=answers))


def stored_summary(identification):
    """The posterior under the paper's priors, as `summarise` gives it."""
    return pd.read_csv(FOLDER / f"{identification}.csv", index_col="parameter")


def main():
    dataset = simulate()
    answers, traits = dataset.data.values, SETTINGS["traits"]
    np.savetxt(FOLDER / "answers.csv", answers, "%d", delimiter=",")
    for identification in ("marker", "unit-variance"):
        marker = identification == "marker"
        chains = [
            reference_draws(answers, dataset.truth, traits, marker, DRAWS, seed=seed)
            for seed in range(CHAINS)
        ]
        draws = {name: np.concatenate([chain[name] for chain in chains]) for name in chains[0]}
        summarise(draws).to_csv(FOLDER / f"{identification}.csv", float_format="%.6f")


if __name__ == "__main__":
    main()
