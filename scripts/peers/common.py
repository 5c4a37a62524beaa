"""The data sets, our own timings and the check that the comparisons share."""

from functools import cache
from pathlib import Path
from time import process_time

import numpy as np

from scripts.support.simulated import PAPER, simulate
from simstudy.irt import plugins

HERE = Path(__file__).parent
SEED = 70_000


class NoRatio(Exception):
    """A fit failed, or a peer's answer is not ours."""


def sample_sizes(short):
    return (500,) if short else (500, 1500)


@cache
def paper_data(persons):
    """The paper's test at its medium correlations, with items of its own."""
    return simulate(SEED, persons=persons)


def time_ours(estimator, dataset, options, repeats=5):
    """The median CPU seconds of whole fits, and the last fit, turned towards the truth.

    Each seed runs twice and the second run is timed, so that none includes compilation.
    """
    seconds = []
    for seed in range(repeats):
        for _ in range(2):
            began = process_time()
            fit = estimator(dataset.data, np.random.default_rng(seed), **options)
        seconds.append(process_time() - began)
    return np.median(seconds), dataset.align(fit)[0]


@cache
def gibbs(persons, short):
    seconds, fit = time_ours(plugins.gibbs, paper_data(persons), PAPER, 1 if short else 5)
    if not fit.converged:
        raise NoRatio(f"gibbs did not converge at N = {persons}")
    return seconds, fit


def check(what, gap, limit):
    """Stop unless a peer's answer is ours to within ``limit``."""
    print(f"  {what}: {gap:.3g} (at most {limit:.3g})", flush=True)
    if not gap <= limit:
        raise NoRatio("the peer's answer is not ours")
