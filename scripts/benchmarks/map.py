"""Time the `map` estimator on one core, after compilation and with its starts included.

The target is 0.4 s for the paper's three subscales, each by itself, with 1,500 persons.
"""

import os
import time
from types import SimpleNamespace

os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

from simstudy.irt.plugins import cmggum, marginal_map

PAPER = {"persons": 1500, "traits": 3, "correlation": [0.6, 0.7, 0.8]}
CASES = {
    "paper, ggum": (PAPER, {"model": "ggum"}),
    "paper, ggum, flat priors": (PAPER, {"model": "ggum", "priors": "flat"}),
    "paper, cmggum": (PAPER, {}),
    "500 persons": (PAPER | {"persons": 500}, {}),
    "15,000 persons": (PAPER | {"persons": 15_000}, {}),
    "12 traits": (PAPER | {"traits": 12, "correlation": 0.6}, {}),
}
REPLICATIONS = 5

if __name__ == "__main__":
    marginal_map.prepare("cpu")
    for name, (settings, options) in CASES.items():
        seconds, converged = [], 0
        for seed in range(REPLICATIONS + 1):
            fixed, fresh, rng = np.random.default_rng(seed).spawn(3)
            data = cmggum(SimpleNamespace(fixed=fixed, fresh=fresh), **settings).data
            began = time.process_time()
            converged += marginal_map(data, rng, **options).converged
            seconds.append(time.process_time() - began)
        print(
            f"{name}: median {np.median(seconds[1:]):.2f} s of CPU, first fit {seconds[0]:.1f} s, "
            f"{converged} of {len(seconds)} converged"
        )
