"""The driver: it feeds pending fits to the workers and stores what comes back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.fingerprint import file_digest
from simstudy.design.plan import Plan
from simstudy.execution.failures import FailureWatch
from simstudy.execution.ledger import Costs, Ledger
from simstudy.execution.options import Resources
from simstudy.execution.progress import Display
from simstudy.execution.task import TASK_SECONDS, Done, Piece, Task, run_task
from simstudy.execution.text import count, duration
from simstudy.store.folder import Folder
from simstudy.store.manifest import read_manifest
from simstudy.store.rows import FAILED, Rows
from simstudy.store.writer import Writer

if TYPE_CHECKING:
    from simstudy.execution.backlog import Backlog
    from simstudy.execution.pool import Pool

TASKS_PER_SECOND = 50  # on large clusters, cheap tasks grow so that the driver keeps up


class Driver(ExitStack):
    """Runs rounds of replications in one folder. The cluster starts when first needed."""

    def __init__(
        self,
        plan: Plan,
        folder: Folder,
        resources: Resources,
        display: Display,
        *,
        retry_failed: bool = False,
        keep_going: bool = False,
    ) -> None:
        super().__init__()
        self._plan, self._folder, self._resources, self._display = plan, folder, resources, display
        self._methods = [method["name"] for method in plan.layout["methods"]]
        self._ledger = Ledger(len(plan.layout["conditions"]), len(self._methods))
        self._ledger.record(stored := folder.index.fits, failures_count=not retry_failed)
        self._proven = set(np.unique(stored["method"][stored["status"] != FAILED]).tolist())
        self._keep_going = keep_going
        self._inputs = {path: _stamp(path) for path in plan.inputs}
        self._pool: Pool | None = None
        self._facts: dict[str, Any] = {}
        self.costs = Costs(len(plan.layout["conditions"]))
        self.fits = 0

    @cached_property
    def _writer(self) -> Writer:
        """Made while the workers start, since Arrow's first array takes a while to load pandas."""
        return Writer(self._folder.path, self._plan.layout)

    @property
    def workers(self) -> int:
        return self._pool.slots if self._pool else 0

    def complete(self, replications: Mapping[int, np.ndarray]) -> None:
        """Run whatever is missing of these replications, which are given by condition."""
        pieces = [p for c, reps in replications.items() for p in self._ledger.pending(c, reps)]
        if not pieces:
            return
        from simstudy.execution.backlog import Backlog  # Dask loads only if there is work

        self._left = np.zeros(len(self.costs.seconds), np.int64)
        np.add.at(self._left, [piece.condition for piece in pieces], [p.fits for p in pieces])
        total = int(self._left.sum())
        proven = any(self._proven.intersection(piece.methods) for piece in pieces)
        armed = not (self._keep_going or proven or self.fits)
        self._watch = FailureWatch(
            self._methods, len({piece.condition for piece in pieces}), self._display, armed
        )
        levels = np.array([condition["levels"] for condition in self._plan.layout["conditions"]])
        backlog = Backlog(pieces, levels, self._ledger, self.costs, self._resources.batch)
        pool = self._pool = self._pool or self._open(pieces)
        self._display.say(f"Running {count(total, 'fit')} on {count(pool.slots, 'worker')}.")
        try:
            with self._display.bar(total) as show:
                while backlog or pool.is_busy:
                    self._watch.check()
                    self._feed(pool, backlog)
                    for task, outcome in pool.finished():
                        self._absorb(task, outcome, backlog)
                    if self._writer.is_due():
                        self._save(pool)
                    done = total - int(self._left.sum())
                    show(done, self._remark(pool, probing=done < backlog.probing_fits))
        finally:
            self._save(pool)
        self._folder.record_run(fits=self.fits)

    def _open(self, pieces: list[Piece]) -> Pool:
        from simstudy.execution.pool import open_pool

        most = sum(math.ceil(len(p.replications) / self._resources.batch) for p in pieces)
        if precision := self._plan.study.design.precision:
            most *= precision.maximum
        return self.enter_context(open_pool(self._plan, self._resources, most))

    def _feed(self, pool: Pool, backlog: Backlog) -> None:
        # Until something has succeeded, tasks stay small so that a mistake stops the run soon.
        seconds = 0 if self._watch.armed else max(TASK_SECONDS, pool.slots / TASKS_PER_SECOND)
        while backlog and pool.has_room:
            task = backlog.next_task(seconds)
            pool.submit(task, run_task, task, fits=task.batch)

    def _absorb(self, task: Task, outcome: Any, backlog: Backlog) -> None:
        rows: Rows | None = None
        if isinstance(outcome, Done):
            self.costs.record(outcome.costs)
            rows, backlog.idle_crashes = outcome.rows, 0
        elif isinstance(outcome, Exception):
            rows = backlog.after_lost_workers(task)
        elif outcome is not None:
            rows = backlog.after_crash(task, outcome)
        if rows is not None:
            self._check_inputs()
            self._writer.add(rows)
            self._ledger.record(rows.fits)
            self._watch.record(rows)
            self._left -= np.bincount(rows.fits["condition"], minlength=len(self._left))
            self.fits += len(rows.fits)
        wanted = sum(piece.fits for piece in task.pieces)
        if outcome is None or (isinstance(outcome, Done) and len(outcome.rows.fits) < wanted):
            backlog.take_back(task.pieces)

    def _save(self, pool: Pool) -> None:
        """Save the fits, after the record of what made them."""
        resources = self._resources
        facts = {"device": resources.device, "batch": resources.batch, "machines": [*pool.machines]}
        if pool.machines and facts != self._facts:
            self._facts, versions = facts, pool.machines[0]["versions"]
            self._note_upgrades(versions)
            self._folder.record_run(workers=pool.slots, versions=versions, **facts)
        self._writer.save()

    def _note_upgrades(self, versions: Mapping[str, str]) -> None:
        runs = [run for run in read_manifest(self._folder.path)["runs"] if "versions" in run]
        for name, old in runs[-1]["versions"].items() if runs else ():
            if versions.get(name, old) != old:
                self._display.warn(
                    f"The last run had {name} {old}, and this one has {versions[name]}. "
                    "New fits may differ from what that would have given."
                )

    def _check_inputs(self) -> None:
        """Fits read their input files as they go, so an edit must end the run."""
        for path, stamp in self._inputs.items():
            if (now := _stamp(path)) != stamp:
                if now is None or file_digest(path) != self._plan.inputs[path]:
                    raise InputError(
                        f"{path} changed during the run, and fits since then were not stored. "
                        "Restore it, or run again to hear which fits the change touches."
                    )
                self._inputs[path] = now

    def _remark(self, pool: Pool, *, probing: bool) -> str:
        failed = f"{self._watch.failed:,} failed, " if self._watch.failed else ""
        if not pool.threads:
            return f"{failed}waiting for workers"
        if probing or not self.costs.is_warm:
            return f"{failed}warming up"
        return f"{failed}about {duration(self._left @ self.costs.seconds / pool.threads)} left"


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
