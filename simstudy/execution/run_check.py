"""Repeating some of a run's own fits, to find state that makes a result depend on its worker."""

import math
import time
from typing import Any

import numpy as np

from simstudy.design.layout import GENERATOR
from simstudy.execution.cases import REQUIRED_FITS, VERY_SLOW_SECONDS, choose_cases
from simstudy.execution.diagnosis import Examination, Likeness
from simstudy.execution.job_array import JobArray
from simstudy.execution.options import Resources
from simstudy.execution.repeats import ResultsByFit, repeat, results_of
from simstudy.execution.spot_checks import record_unrepeatable
from simstudy.store.folder import Folder
from simstudy.store.rows import Rows
lazy from simstudy.execution.pool import Pool

MAX_CONDITIONS = 40  # whose latest replications are kept at hand
OPTIONAL_SECONDS = 0.5  # for the fits and data sets beyond those required
FIRST_CHECK_SECONDS = 2  # after a run's first fit, unless the run ends sooner
AFFORDABLE_SECONDS = 10  # for a method's part in a run's check, or else `AFFORDABLE_SHARE`
AFFORDABLE_SHARE = 0.05  # of the run's own time
HEED_SECONDS = 10


class RunCheck:
    """Repeats a run's latest fits in a new process: early, and then as often as that costs little.

    Built-in code is not repeated. Of a job array, only the first shard checks.
    """

    def __init__(
        self, folder: Folder, resources: Resources, array: JobArray | None, *, keep_going: bool
    ) -> None:
        self._folder, self._resources, self._array = folder, resources, array
        self._keep_going = keep_going
        self._is_needed = folder.plan.has_own_code and (array is None or array.is_first)
        self._latest: dict[int, list[ResultsByFit]] = {}  # two replications of each late condition
        self._compile_seconds = np.zeros(len(folder.plan.layout.methods))
        self._enough = max(2, min(len(folder.plan.layout.conditions), MAX_CONDITIONS))
        self._noted = 0
        self._first = self._due = self._submitted = math.inf
        self._worth_ending_with = -math.inf
        self._heeded = time.monotonic()

    def note(self, rows: Rows) -> None:
        fits = rows.fits
        if not self._is_needed or not len(fits):
            return
        if self._first == math.inf:
            self._first = time.monotonic()
            self._due = self._first + FIRST_CHECK_SECONDS
        for fit in fits[fits["compile_seconds"] > self._compile_seconds[fits["method"]]]:
            self._compile_seconds[fit["method"]] = fit["compile_seconds"]
        is_last = np.diff(fits["condition"], append=-1) != 0
        for last in fits[is_last][-MAX_CONDITIONS:]:
            of_condition = fits["condition"] == last["condition"]
            of_condition &= fits["replication"] == last["replication"]
            if results := results_of(rows, np.flatnonzero(of_condition)):
                before = self._latest.pop(last["condition"], [])
                self._latest[last["condition"]] = [results, *before[:1]]
                self._noted += 1
        while len(self._latest) > MAX_CONDITIONS:
            del self._latest[next(iter(self._latest))]

    def submit_if_due(self, pool: Pool, planned_fits: int) -> None:
        if time.monotonic() >= self._due and self._noted >= self._enough:
            self._due, self._submitted = math.inf, time.monotonic()
            examination = self._examination(pool, planned_fits)
            arguments = examination.arguments(examination.cases, always_again=False)
            pool.submit(examination, repeat, *arguments, fresh_processes=self._processes(pool))

    def receive(self, examination: Examination, outcome: Any) -> None:
        """A check that was lost with its process is left to the next one."""
        if isinstance(outcome, list):
            if len(outcome) > 1:
                fits = {
                    fit: each for fit, each in outcome[1].fresh.items() if fit.owner != GENERATOR
                }
                data = {
                    fit: each for fit, each in examination.stored.items() if fit.owner == GENERATOR
                }
                examination.stored = fits | data
            record_unrepeatable(self._folder, examination.judge(outcome[0]))
            took = time.monotonic() - self._submitted
            self._worth_ending_with = time.monotonic() + took / AFFORDABLE_SHARE
        now = time.monotonic()
        self._due = max(self._worth_ending_with, now + (now - self._first))

    def finish(self, pool: Pool, fits: int) -> None:
        self._heeded = -math.inf
        if self._latest and time.monotonic() > self._worth_ending_with:
            examination = self._examination(pool, fits)
            arguments = examination.arguments(examination.cases, always_again=False)
            (outcome,) = pool.call(repeat, arguments, fresh_processes=self._processes(pool))
            self.receive(examination, outcome)
        self.heed_other_shards()

    def heed_other_shards(self) -> None:
        is_due = time.monotonic() - self._heeded > HEED_SECONDS
        if self._array and not self._array.is_first and is_due:
            self._heeded = time.monotonic()
            self._array.heed_first_shard()

    def _processes(self, pool: Pool) -> int:
        """Fits in batches, or from unlike machines, need not repeat. A second process stands in."""
        return 1 if self._resources.batch == 1 and len(pool.machines) == 1 else 2

    def _examination(self, pool: Pool, planned_fits: int) -> Examination:
        stored: ResultsByFit = {}
        for age in (0, 1):
            for replications in reversed(self._latest.values()):
                stored |= replications[age] if age < len(replications) else {}
        methods = range(len(self._compile_seconds))
        longest = {m: self._longest(m, stored, planned_fits / len(methods)) for m in methods}
        return Examination(
            pool,
            self._folder,
            self._resources.device,
            stored,
            choose_cases(stored, longest, OPTIONAL_SECONDS, all_data=False),
            seconds=OPTIONAL_SECONDS,
            is_same_run=True,
            likeness=lambda fit: Likeness.SAME_BITS if len(pool.machines) == 1 else Likeness.OTHER,
            accepts_unseeded_data=self._keep_going,
        )

    def _longest(self, method: int, stored: ResultsByFit, fits: float) -> float:
        times = [result.seconds for fit, result in stored.items() if fit.owner == method]
        usual = float(np.median(times or [0]))
        cost = REQUIRED_FITS * usual + self._compile_seconds[method]
        affordable = max(AFFORDABLE_SECONDS, AFFORDABLE_SHARE * fits * usual)
        is_own = self._folder.plan.dependencies[method].has_own_code
        return min(VERY_SLOW_SECONDS, affordable) if is_own and cost <= affordable else -math.inf
