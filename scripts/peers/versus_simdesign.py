"""The engine against SimDesign: the same study, from starting the program to its summary.

These are wall-clock times, with every process on the same one core. SimDesign draws no figures,
so simstudy writes no report, except in the row that says so.
"""

import subprocess
import sys
from time import perf_counter

import numpy as np
import pandas as pd

from scripts.peers.common import HERE, check

MEANS, BOOTSTRAP = HERE.parents[1] / "designs" / "means.toml", HERE / "bootstrap.toml"
# The task, its design, replications for each of six conditions, resamples, and our report.
STUDIES = (
    ("`means.toml`", MEANS, 1000, 0, False),
    ("`means.toml`, with our report", MEANS, 1000, 0, True),
    ("`means.toml`", MEANS, 50_000, 0, False),
    ("a bootstrap interval", BOOTSTRAP, 1000, 2000, False),
)
OURS = """
import simstudy
results = simstudy.run(
    {design!r}, {out!r}, replications={count}, workers=1, report={report}, quiet=True
)
results.summary(by="parameter").to_csv("simstudy.csv")
"""


def seconds(folder, *command):
    began = perf_counter()
    subprocess.run(list(map(str, command)), cwd=folder, check=True)
    return perf_counter() - began


def check_summaries(folder):
    """The two use different random numbers, so a difference has √2 times our Monte Carlo SE."""
    theirs = pd.read_csv(folder / "simdesign.csv").melt(
        ["n", "population"], var_name="measure", value_name="theirs"
    )
    both = theirs.merge(pd.read_csv(folder / "simstudy.csv"), how="left")
    z = (both["theirs"] - both["value"]).abs() / (np.sqrt(2) * both["mcse"])
    check("bias, RMSE and coverage, largest difference in MCSEs", z.max(skipna=False), 4)


def compare(folder, short):
    for number, (task, design, count, resamples, report) in enumerate(STUDIES):
        count //= 5 if short else 1
        code = OURS.format(design=str(design), out=str(number), count=count, report=report)
        ours = seconds(folder, sys.executable, "-c", code)
        theirs = seconds(folder, "Rscript", HERE / "means.R", count, resamples)
        check_summaries(folder)
        yield f"{task}, {6 * count:,} replications", "SimDesign", theirs, ours
