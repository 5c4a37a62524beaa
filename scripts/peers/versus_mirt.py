"""`map` against mirt: marginal maximum likelihood for each subscale, with SEs and scores.

mirt starts at the truth, while `map` finds its own starts. Both times are CPU seconds of the fits
alone.
"""

import subprocess

import numpy as np
import pandas as pd

from scripts.peers.common import HERE, NoRatio, check, paper_data, sample_sizes, time_ours
from simstudy.irt import plugins

PARAMETERS = {"alpha": "alpha[{}]", "delta": "delta[{}]"} | {
    f"tau{k}": f"tau[{{}},{k}]" for k in (1, 2, 3)
}


def run_mirt(folder, dataset):
    """One row for each item, with its estimates and its subscale's figures."""
    pd.DataFrame(dataset.data.values).to_csv(folder / "answers.csv", index=False)
    truth = pd.DataFrame(
        {column: dataset.truth[name.format(item)] for column, name in PARAMETERS.items()}
        for item in dataset.data.structure.items
    )
    truth.assign(trait=dataset.data.structure.home).to_csv(folder / "truth.csv", index=False)
    subprocess.run(["Rscript", HERE / "ggum.R"], cwd=folder, check=True)
    return pd.read_csv(folder / "mirt.csv")


def compare(folder, short):
    for persons in sample_sizes(short):
        dataset = paper_data(persons)
        items = run_mirt(folder, dataset)
        subscales = items.groupby("trait").first()
        ours, fit = time_ours(plugins.marginal_map, dataset, {"model": "ggum", "priors": "flat"})
        if not (fit.converged and subscales["converged"].all()):
            raise NoRatio(f"mirt or map did not converge at N = {persons}")
        gap = abs(subscales["log_likelihood"].sum() - fit.diagnostics["log_likelihood"])
        check("log-likelihood, difference from ours", gap, 0.1)
        z = [
            (value - estimate.value) / estimate.sd
            for column, name in PARAMETERS.items()
            for item, value in zip(dataset.data.structure.items, items[column], strict=True)
            for estimate in [fit.estimates[name.format(item)]]
        ]
        check("estimates, largest difference in SEs", np.abs(z).max(), 0.2)
        task = f"three GGUMs by ML, N = {persons:,}"
        yield task, "mirt, from the truth", subscales["seconds"].sum(), ours
