"""Forecasting a study's CPU time from a small real run."""

import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.plan import Plan
from simstudy.execution.driver import Driver
from simstudy.execution.ledger import Costs
from simstudy.execution.options import Resources, RunOptions
from simstudy.execution.task import Cost
from simstudy.store.folder import claim
from simstudy.store.index import scan
from simstudy.store.rows import FAILED

MAX_CONDITIONS = 40
ENOUGH_SECONDS = 120  # then no further round starts
WARM_FITS = 16  # at least so many in all, since their times vary
WARM_SECONDS = 1.5  # cheap studies go on until their warm fits have taken about so long


@dataclass(frozen=True)
class Forecast:
    """CPU seconds: for the fits once warm, and for start-up, compilation and the report.

    ``serial`` is the driver's part of ``fixed``. The workers spend the rest side by side.
    """

    fitting: float
    fixed: float
    serial: float
    workers: int
    pilot_fits: int
    failed: int

    @property
    def wall(self) -> float:
        return (self.fitting + self.fixed - self.serial) / self.workers + self.serial


class PilotCosts(Costs):
    """Keeps each measurement, to tell a late compilation from the usual cost of a fit."""

    def __init__(self, conditions: int) -> None:
        super().__init__(conditions)
        self._measured: list[Cost] = []

    def record(self, costs: list[Cost]) -> None:
        super().record(costs)
        self._measured += [cost for cost in costs if cost.fits]

    def steady(self) -> np.ndarray:
        """CPU seconds for a fit of each condition.

        An estimator may compile again when a later data set needs another shape. So a fit that
        takes over three times its condition's median, and three seconds more, counts as a median
        one here.
        """
        trimmed = []
        for cost in self._measured:
            alike = [c for c in self._measured if c.condition == cost.condition]
            usual = median_low(c.cpu_seconds / c.fits for c in alike) * cost.fits
            unusual = cost.cpu_seconds > max(3 * usual, usual + 3)
            trimmed.append(replace(cost, cpu_seconds=usual) if unusual else cost)
        costs = Costs(len(self.seconds))
        costs.record(trimmed)
        return costs.per_fit(cpu=True)


def forecast(plan: Plan, resources: Resources, finish: Callable[[Path], object]) -> Forecast:
    """Run the first replications of a sample of conditions in a scratch folder, and extrapolate.

    Each worker's first fit of a condition may compile, so only later ones are extrapolated. All
    else that the pilot spends, ``finish`` included, is taken to be spent once by the study too.
    """
    if plan.design.solve:
        raise InputError(
            "--pilot cannot tell how many replications [solve] will need. Pilot a design that has "
            "one likely level in its place."
        )
    count, total = len(plan.layout.conditions), plan.first_round
    methods = len(plan.layout.methods)
    sample = np.random.default_rng(0).permutation(count)[:MAX_CONDITIONS].tolist()
    options = RunOptions(quiet=True)
    with tempfile.TemporaryDirectory() as scratch:
        with claim(Path(scratch), plan) as folder, Driver(folder, resources, options) as driver:
            folder.adopt()
            costs = driver.costs = PilotCosts(count)
            done = dict.fromkeys(sample, 0)
            more = dict.fromkeys(sample, resources.batch)
            deadline = time.monotonic() + ENOUGH_SECONDS
            while any(more.values()) and not (costs.is_warm and time.monotonic() > deadline):
                done = {c: min(total, done[c] + more[c]) for c in sample}
                driver.complete({c: np.arange(1, done[c] + 1) for c in sample})
                more = {
                    c: _more(driver, c, len(sample), methods) * (done[c] < total) for c in sample
                }
            workers, seconds = driver.workers, costs.steady() * methods
        finish(Path(scratch))
        fits = scan(Path(scratch), plan.layout).fits
    spent = sum(os.times()[:4])
    fixed = max(0.0, spent - sum(seconds[c] * done[c] for c in sample))
    failed = int((fits["status"] == FAILED).sum())
    serial = min(fixed, time.process_time())
    return Forecast(
        float(seconds.sum() * plan.last_round), fixed, serial, workers, len(fits), failed
    )


def _more(driver: Driver, condition: int, conditions: int, methods: int) -> int:
    """The further replications that a condition needs before its cost is known well enough."""
    fits, seconds, _ = driver.costs.totals[0, :, condition]
    if (short := WARM_FITS / conditions - fits / methods) > 0:
        return int(np.ceil(short))
    if seconds < WARM_SECONDS / conditions / 2:
        return int(min(WARM_SECONDS / conditions / max(seconds, 1e-6), 100) * fits / methods)
    return 0
