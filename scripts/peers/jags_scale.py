"""Does a BUGS-style chain of the paper's length stay near the scale that it starts at?

    python -m scripts.peers.jags_scale [DATA_SETS]

JAGS fits one subscale of 500 persons under the paper's priors and marker slope, for its 4,000
discarded and 2,000 kept iterations. The true SD of the trait is 1, and so is that of every start.
Odd data sets start from neutral values, and even ones from the truth. `gibbs` gives the converged
posterior of the same data.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.peers.common import HERE
from scripts.peers.versus_jags import dump
from scripts.support.simulated import PAPER, simulate, truth_of
from simstudy.irt import plugins

BURN_IN, KEPT, TAU_MEANS = 4000, 2000, [-2, -1, -0.5]
ADAPTATION = 500  # the first part of the burn-in
SCRIPT = f"""
model in "{HERE / "subscale.jags"}"
data in data.R
compile
parameters in start.R
initialize
adapt {ADAPTATION}
monitor precision
update {BURN_IN - ADAPTATION}
monitor delta
update {KEPT}
coda *
"""


def write_inputs(folder, dataset, seed, is_neutral):
    """A neutral start knows only the side that each item lies on."""
    truth = truth_of(dataset)
    slopes, delta, *tau = truth.parameters.items
    persons, items = dataset.data.values.shape
    start = {"alpha": slopes, "delta": delta, "tau": np.transpose(tau), "theta": truth.theta[:, 0]}
    if is_neutral:
        start = {
            "alpha": np.ones(items),
            "delta": np.sign(delta),
            "tau": np.tile(TAU_MEANS, (items, 1)),
            "theta": np.random.default_rng(seed).normal(size=persons),
        }
    is_marker = np.arange(items) == 0
    dump(
        folder / "data.R",
        answers=dataset.data.values + 1,
        persons=persons,
        items=items,
        alpha=np.where(is_marker, 1, np.nan),
        tau_mean=TAU_MEANS,
    )
    start["alpha"] = np.where(is_marker, np.nan, start["alpha"])
    dump(folder / "start.R", **start, precision=1)
    with (folder / "start.R").open("a") as file:
        print(f'.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- {seed}', file=file)


def run_jags(folder):
    """Each monitored node's draws, by name."""
    (folder / "script").write_text(SCRIPT)
    subprocess.run(["jags", "script"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    values = np.loadtxt(folder / "CODAchain1.txt", usecols=1)
    index = pd.read_csv(folder / "CODAindex.txt", sep=" ", names=["name", "first", "last"])
    return {name: values[first - 1 : last] for name, first, last in index.to_numpy()}


def stretch(locations, truth):
    """The slope of the estimated locations on the true ones, whichever way the trait points."""
    return abs(np.polyfit(truth, locations, 1)[0])


if __name__ == "__main__":
    plugins.gibbs.prepare("cpu")
    print(
        "| data set | start | SD at 500–1,000 | SD, kept | posterior SD | stretch | posterior's |"
    )
    for seed in range(1, 1 + int(sys.argv[1] if len(sys.argv) > 1 else 4)):
        dataset, is_neutral = simulate(seed, traits=1, correlation=None), seed % 2 == 1
        fit = plugins.gibbs(dataset.data, np.random.default_rng(seed), **PAPER)
        assert fit.converged
        posterior = np.sqrt(fit.draws["sigma[1,1]"])
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(Path(scratch), dataset, seed, is_neutral)
            draws = run_jags(Path(scratch))
        sd, delta = draws["precision"] ** -0.5, truth_of(dataset).parameters.items[1]
        names = [f"delta[{item + 1}]" for item in range(len(delta))]
        numbers = [
            f"{sd[:500].mean():.2f}",
            f"{sd[-KEPT:].mean():.2f}",
            "{:.2f} ({:.2f}–{:.2f})".format(
                posterior.mean(), *np.quantile(posterior, [0.025, 0.975])
            ),
            f"{stretch([draws[name].mean() for name in names], delta):.2f}",
            f"{stretch([fit.estimates[name].value for name in names], delta):.2f}",
        ]
        print("", seed, "neutral" if is_neutral else "truth", *numbers, "", sep=" | ", flush=True)
