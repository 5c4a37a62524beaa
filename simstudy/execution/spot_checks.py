"""Running some fits again: stored ones before a run adds to them, and its own as it goes.

The first finds the changes that nothing else can see, such as an environment variable or an
external program. The second finds hidden state, which makes a result depend on its worker.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.design.dependencies import GENERATOR
from simstudy.execution.diagnosis import (
    MAX_CONDITIONS,
    QUICK_FITS,
    REQUIRED_FITS,
    Examination,
    Likeness,
    Verdict,
    choose_cases,
)
from simstudy.execution.job_array import JobArray
from simstudy.execution.options import Resources
from simstudy.execution.repeats import Fit, Result, Results, repeat, results_of
from simstudy.store.folder import Folder
from simstudy.store.index import doubtful_in_format_1, read_rows
from simstudy.store.keys import owner_entry
from simstudy.store.records import Record, editing_record
from simstudy.store.rows import FAILED, OK, Rows

if TYPE_CHECKING:
    from simstudy.execution.pool import Pool

VERY_SLOW_SECONDS = 60  # only the data of such a fit are made again
MAX_STORED_FITS = 1000  # of one method, among which the check chooses
#: For each method's fits beyond those required: during a run, before one, and after `--keep`.
IN_RUN_SECONDS, RESUME_SECONDS, KEEP_SECONDS = 0.5, 5, 120
FIRST_CHECK_SECONDS = 2  # after a run's first fit, unless the run ends sooner
AFFORDABLE_SECONDS = 10  # for a method's part in a run's check, or else `AFFORDABLE_SHARE`
AFFORDABLE_SHARE = 0.05  # of the run's own time
HEED_SECONDS = 10


def check_stored(
    folder: Folder, pool: Pool, resources: Resources, *, is_keeping: bool, keep_going: bool
) -> Verdict:
    """Repeat some of the folder's fits. After ``--keep``, more of them."""
    index, plan = folder.index, folder.plan
    fits = index.fits[index.fits["status"] != FAILED]
    chosen = _spread_over_study(fits)
    stored: Results = {}
    if is_keeping:
        doubtful = doubtful_in_format_1(index)
        for fit in _first_of_each_method(doubtful[doubtful["status"] == FAILED]):
            place = int(fit["condition"]), int(fit["replication"]), int(fit["method"])
            stored[Fit(*place)] = Result(error="NaN")
        chosen = np.r_[_first_of_each_method(doubtful[doubtful["status"] != FAILED]), chosen]
    stored |= results_of(read_rows(index, chosen), range(len(chosen)))
    for last in fits[np.diff(fits["condition"], append=-1) != 0] if is_keeping else ():
        data_set = Fit(int(last["condition"]), int(last["replication"]), GENERATOR)
        stored.setdefault(data_set, Result(checksum=float(last["data_checksum"])))
    runs = folder.previous["runs"]
    run_ids = {
        (fit["condition"], fit["replication"], fit["method"]): index.files[fit["file"]].stem[-12:]
        for fit in chosen
    }

    def likeness(fit: Fit) -> Likeness:
        """A file of format 1 does not name its run, which may then be any of that format's."""
        own = [run for run in runs if run["id"] == run_ids.get(fit)]
        unnamed = [run for run in runs if run.get("versions", {}).get("simstudy") == "0.1.0"]
        return min((_likeness(run, pool) for run in own or unnamed), default=Likeness.OTHER)

    has_own_code = any(each.has_own_code for each in plan.dependencies.values())
    budget = KEEP_SECONDS if is_keeping else RESUME_SECONDS if has_own_code else 0
    has_checksums = bool((chosen["data_checksum"] > 0).all())
    methods = range(len(plan.layout["methods"]))
    longest = dict.fromkeys(methods, VERY_SLOW_SECONDS if has_checksums else math.inf)
    cases = choose_cases(stored, longest, budget, all_data=is_keeping)
    examination = Examination(
        pool,
        plan,
        resources.device,
        stored,
        cases,
        seconds=IN_RUN_SECONDS + budget * len(methods),
        is_same_run=False,
        likeness=likeness,
        known=_unrepeatable(folder),
        accepts_unseeded_data=keep_going,
    )
    return examination.judge(examination.run(cases)[0])


def _first_of_each_method(fits: np.ndarray) -> np.ndarray:
    return fits[np.unique(fits["method"], return_index=True)[1]]


def _spread_over_study(fits: np.ndarray) -> np.ndarray:
    """Of each method the last fit of each condition, and then some others.

    Sound and quick fits are preferred, and conditions far apart come first.
    """
    shares = np.r_[1, np.arange(MAX_STORED_FITS) * (5**0.5 - 1) / 2 % 1]  # ever finer
    chosen = []
    for method in np.unique(fits["method"]):
        own = np.flatnonzero(fits["method"] == method)
        if (is_quick := fits["seconds"][own] <= VERY_SLOW_SECONDS).sum() >= REQUIRED_FITS:
            own = own[is_quick]
        own = own[np.lexsort([fits["status"][own] == OK, fits["condition"][own]])]
        lasts = own[np.diff(fits["condition"][own], append=-1) != 0]
        for among, count in ((lasts, MAX_STORED_FITS), (own, 2 * QUICK_FITS)):
            chosen += among[np.round(shares[:count] * (len(among) - 1)).astype(int)].tolist()
    return fits[list(dict.fromkeys(chosen))]


def _likeness(run: Mapping[str, Any], pool: Pool) -> Likeness:
    """Format 1 recorded less of a machine, and fewer packages."""
    if run.get("batch") != 1 or len(pool.machines) != 1 or len(run.get("machines", ())) != 1:
        return Likeness.OTHER
    (then,), (now,), versions = run["machines"], pool.machines, run["versions"]
    changed = {name for name, new in pool.versions.items() if versions.get(name, new) != new}
    if then == now and not changed:
        return Likeness.SAME_BITS
    compared = (
        ("cpu", "gpu", "instructions", "system") if "instructions" in then else ("cpu", "gpu")
    )
    if all(then[fact] == now[fact] for fact in compared) and changed <= {"python", "simstudy"}:
        return Likeness.SAME_ARITHMETIC
    return Likeness.OTHER


def _unrepeatable(folder: Folder) -> dict[int, set[str]]:
    layout = folder.plan.layout
    return {
        owner: set(Record.read(folder.path, owner_entry(layout, owner)["key"]).unrepeatable)
        for owner in range(len(layout["methods"]))
    }


def record_unrepeatable(folder: Folder, verdict: Verdict) -> None:
    for owner, names in verdict.unrepeatable.items():
        with editing_record(folder.path, owner_entry(folder.plan.layout, owner)["key"]) as record:
            record.unrepeatable = sorted({*record.unrepeatable, *names})


class RunCheck:
    """Repeats a run's latest fits in a new process: early, and then as often as that costs little.

    Built-in code is not repeated. Of a job array, only the first shard checks.
    """

    def __init__(
        self, folder: Folder, resources: Resources, array: JobArray | None, *, keep_going: bool
    ) -> None:
        self._folder, self._resources, self._array = folder, resources, array
        self._keep_going = keep_going
        has_own_code = any(each.has_own_code for each in folder.plan.dependencies.values())
        self._is_needed = has_own_code and (array is None or array.is_first)
        self._latest: dict[int, list[Results]] = {}  # two replications of the latest conditions
        self._compile_seconds = np.zeros(len(folder.plan.layout["methods"]))
        self._enough = max(2, min(len(folder.plan.layout["conditions"]), MAX_CONDITIONS))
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
            own = fits["condition"] == last["condition"]
            own &= fits["replication"] == last["replication"]
            if results := results_of(rows, np.flatnonzero(own)):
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
        stored: Results = {}
        for age in (0, 1):
            for replications in reversed(self._latest.values()):
                stored |= replications[age] if age < len(replications) else {}
        methods = range(len(self._compile_seconds))
        longest = {m: self._longest(m, stored, planned_fits / len(methods)) for m in methods}
        return Examination(
            pool,
            self._folder.plan,
            self._resources.device,
            stored,
            choose_cases(stored, longest, IN_RUN_SECONDS, all_data=False),
            seconds=IN_RUN_SECONDS,
            is_same_run=True,
            likeness=lambda fit: Likeness.SAME_BITS if len(pool.machines) == 1 else Likeness.OTHER,
            known=_unrepeatable(self._folder),
            accepts_unseeded_data=self._keep_going,
        )

    def _longest(self, method: int, stored: Results, fits: float) -> float:
        times = [result.seconds for fit, result in stored.items() if fit.owner == method]
        usual = float(np.median(times or [0]))
        cost = REQUIRED_FITS * usual + self._compile_seconds[method]
        is_affordable = cost <= max(AFFORDABLE_SECONDS, AFFORDABLE_SHARE * fits * usual)
        is_own = self._folder.plan.dependencies[method].has_own_code
        return VERY_SLOW_SECONDS if is_own and is_affordable else -math.inf
