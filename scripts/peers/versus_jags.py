"""`gibbs` against JAGS on the paper's model, for the 6,000 iterations that the paper ran.

JAGS starts at the truth and adapts, and its next iterations are timed and scaled up. Building its
graph is left out. Only 500 persons are run, and the cost is taken to grow in proportion to them.
"""

import subprocess
import time

import numpy as np
import pandas as pd
import psutil

from scripts.peers.common import HERE, NoRatio, check, gibbs, paper_data, sample_sizes
from scripts.support.simulated import PAPER, truth_of
from simstudy.irt.build import build_model

PERSONS, ITERATIONS = 500, 6000
SCRIPT = """
load dic
model in "{model}"
data in data.R
compile
parameters in start.R
initialize
adapt {adapt}
monitor deviance
monitor alpha
monitor delta
monitor tau
monitor theta
monitor precision
parameters to adapted.R
update {timed}
parameters to updated.R
coda *
"""


def dump(path, **arrays):
    """Write arrays in R's dump format, which runs down the columns. NaN stands for NA."""
    with path.open("w") as file:
        for name, array in arrays.items():
            values = ",".join(map(str, np.ravel(array, "F"))).replace("nan", "NA")
            shape = ",".join(map(str, np.shape(array) or [1]))
            print(f"{name} <- structure(c({values}), .Dim = c({shape}))", file=file)


def write_inputs(folder, dataset):
    truth, structure = truth_of(dataset), dataset.data.structure
    marker, (slopes, delta, *tau) = structure.slot == 0, truth.parameters.items
    dump(
        folder / "data.R",
        answers=dataset.data.values + 1,
        persons=len(truth.theta),
        items=len(slopes),
        trait=structure.home + 1,
        free=np.flatnonzero(~marker) + 1,
        alpha=np.where(marker, 1, np.nan),
        tau_mean=[-2, -1, -0.5],
        zero=np.zeros(3),
        scale=0.001 * np.eye(3),
    )
    dump(
        folder / "start.R",
        alpha=np.where(marker, np.nan, slopes),
        delta=delta,
        tau=np.transpose(tau),
        theta=truth.theta,
        precision=np.linalg.inv(truth.parameters.covariance),
    )
    with (folder / "start.R").open("a") as file:
        print('.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- 1', file=file)


def seconds_per_iteration(folder, adapt, timed):
    """JAGS has no clock, so its CPU time is read when the script's two files appear."""
    script = SCRIPT.format(model=HERE / "cmggum.jags", adapt=adapt, timed=timed)
    (folder / "script").write_text(script)
    marks = []
    with (folder / "log").open("w") as log:
        jags = psutil.Popen(["jags", "script"], cwd=folder, stdout=log, stderr=subprocess.STDOUT)
    for name in ("adapted.R", "updated.R"):
        while not (folder / name).exists() and jags.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        marks.append(sum(jags.cpu_times()[:4]))
    if jags.wait() or not (folder / "CODAchain1.txt").exists():
        raise NoRatio((folder / "log").read_text())
    return (marks[1] - marks[0]) / timed


def last_draw(folder):
    """Each monitored array's last value, flattened down its columns."""
    values = np.loadtxt(folder / "CODAchain1.txt", usecols=1)
    index = pd.read_csv(folder / "CODAindex.txt", sep=" ", names=["name", "first", "last"])
    arrays = index["name"].str.partition("[")[0]
    return {name: values[rows - 1] for name, rows in index["last"].groupby(arrays)}


def check_draw(dataset, draw, fit):
    structure = dataset.data.structure
    model = build_model(structure, **PAPER)
    items = np.vstack([draw["alpha"], draw["delta"], draw["tau"].reshape(3, -1)])
    theta, categories = draw["theta"].reshape(3, -1)[structure.home], np.array(structure.categories)
    chances = model.family.probabilities(theta, items[..., None], categories[:, None])
    deviance = -2 * np.log(np.take_along_axis(chances, dataset.data.values.T[None], 0)).sum()
    gap = abs(draw["deviance"][0] / deviance - 1)
    check("deviance of its last draw, relative difference from ours", gap, 1e-5)
    covariance = np.linalg.inv(draw["precision"].reshape(3, 3))
    sd, z = np.sqrt(covariance.diagonal()), []
    for a, b in zip(*np.triu_indices(3, 1), strict=True):
        ours = fit.estimates[f"rho[{a + 1},{b + 1}]"]
        z.append(abs(covariance[a, b] / (sd[a] * sd[b]) - ours.value) / ours.sd)
    check("its correlations, largest distance in our posterior SDs", max(z), 4)


def compare(folder, short):
    dataset = paper_data(PERSONS)
    write_inputs(folder, dataset)
    # JAGS's slice samplers first change their widths after 50 iterations.
    each = seconds_per_iteration(folder, *((3, 5) if short else (70, 30)))
    print(f"  an iteration: {each:.3f} s")
    check_draw(dataset, last_draw(folder), gibbs(PERSONS, short)[1])
    for persons in sample_sizes(short):
        seconds = each * ITERATIONS * persons / PERSONS
        task = f"the paper's fit, N = {persons:,}"
        yield task, f"JAGS, {ITERATIONS:,} iterations", seconds, gibbs(persons, short)[0]
