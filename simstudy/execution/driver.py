"""The driver: it feeds pending fits to the workers and stores what comes back."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.design.files import stamp
from simstudy.design.layout import GENERATOR
from simstudy.execution import RunError
from simstudy.execution.diagnosis import Examination
from simstudy.execution.early import Early
from simstudy.execution.failures import FailureWatch
from simstudy.execution.findings import NotReproducible
from simstudy.execution.inputs import InputChanged, InputWatch
from simstudy.execution.ledger import Costs, Ledger
from simstudy.execution.options import Resources, RunOptions
from simstudy.execution.progress import Display
from simstudy.execution.provenance import Provenance
from simstudy.execution.task import TASK_SECONDS, Cost, Done, Piece, Task, run_task
from simstudy.execution.text import count, duration
from simstudy.execution.time_left import TimeLeft
from simstudy.store.folder import Folder
from simstudy.store.rows import FAILED, Rows
from simstudy.store.writer import Writer
lazy from simstudy.execution.backlog import Backlog
lazy from simstudy.execution.pool import Pool, open_pool
lazy from simstudy.execution.run_check import RunCheck

# A task costs the driver some milliseconds, so tasks grow with the cluster. A lost worker costs the
# task that it had, so they grow only so far.
TASKS_PER_SECOND, LONGEST_TASK_SECONDS = 4, 30
WORKERS_PER_UNSAVED_SECOND, LONGEST_UNSAVED = 20, 5  # the driver saves less often on a large one
REMARK_SECONDS = 0.25
NEXT_ROUND_SECONDS = 300  # idle workers wait so long for a round that may follow


class Driver(ExitStack):
    """Runs rounds of replications in one folder. The cluster starts when first needed."""

    def __init__(self, folder: Folder, resources: Resources, options: RunOptions) -> None:
        super().__init__()
        self._folder = folder
        self._resources = resources
        self._options = options
        self.display = Display(quiet=options.quiet)
        self._pool: Pool | None = None
        self._latest: dict[int, Piece] = {}  # by owner, a replication that it has run
        self.provenance = Provenance(folder, resources, self.display)
        self.check: RunCheck | None = None
        self.costs = Costs(len(folder.plan.layout.conditions))
        self.fits = self._lost = 0
        self.take_stock()

    def take_stock(self) -> None:
        """Learn what the folder holds under its present keys."""
        self._plan, stored = self._folder.plan, self._folder.index.fits
        self._methods = self._plan.layout.method_names
        self._ledger = Ledger(len(self._plan.layout.conditions), len(self._methods))
        self._ledger.record(stored, failures_count=not self._options.retry_failed)
        self._proven = set(np.unique(stored["method"][stored["status"] != FAILED]).tolist())

    @cached_property
    def _writer(self) -> Writer:
        """Made while the workers start, since Arrow's first array takes a while to load pandas."""
        return Writer(self._folder.path, self._plan.layout, self._folder.run)

    @cached_property
    def _inputs(self) -> InputWatch:
        return InputWatch(self._folder)

    @property
    def workers(self) -> int:
        return self._pool.slots if self._pool else 0

    def pending(self, replications: Mapping[int, np.ndarray]) -> list[Piece]:
        """Whatever is missing of these replications, which are given by condition."""
        return [
            piece for c, reps in replications.items() for piece in self._ledger.pending(c, reps)
        ]

    def open_pool(self, replications: int) -> Pool:
        """Start the cluster, with no more workers than so many replications can occupy."""
        if self._pool is None:
            most = max(1, math.ceil(replications / self._resources.batch))
            if not self._plan.design.replications:  # later rounds are larger
                most *= self._plan.last_round
            pool = open_pool(self._plan, self._resources, most, self.display)
            self._pool = self.enter_context(pool)
        return self._pool

    def complete(self, replications: Mapping[int, np.ndarray]) -> None:
        """Run whatever is missing of these replications."""
        if not (pieces := self.pending(replications)):
            return

        self._left = TimeLeft(pieces, self.costs)
        total = int(self._left.fits.sum())
        proven = any(self._proven.intersection(piece.methods) for piece in pieces)
        armed = not (self._options.keep_going or proven or self.fits)
        self._watch = FailureWatch(
            self._methods, len({piece.condition for piece in pieces}), self.display, armed
        )
        levels = np.array([condition.levels for condition in self._plan.layout.conditions])
        backlog = Backlog(pieces, levels, self._ledger, self.costs, self._resources.batch)
        self._inputs.changed()  # which takes note of them before any fit reads them
        batch = self._resources.batch
        pool = self.open_pool(sum(math.ceil(len(p.replications) / batch) * batch for p in pieces))
        self.display.say(f"Running {count(total, 'fit')} on {count(pool.slots, 'worker')}.")
        patience = 0 if self._plan.design.replications else NEXT_ROUND_SECONDS
        remarked = had_backlog = time.monotonic()
        with self._saving(pool), self.display.bar(total) as show:
            while backlog or pool.is_busy:
                self._watch.check()
                if self.check and backlog:
                    self.check.submit_if_due(pool, total)
                self._feed(pool, backlog)
                now = time.monotonic()
                if backlog:
                    had_backlog = now
                pool.expect_more(now <= had_backlog + patience)
                for task, outcome in pool.finished():
                    self._absorb(pool, task, outcome, backlog)
                if self._writer.is_due(
                    min(pool.threads / WORKERS_PER_UNSAVED_SECOND, LONGEST_UNSAVED)
                ):
                    self._save(pool)
                if now - remarked >= REMARK_SECONDS:
                    remarked, done = now, total - int(self._left.fits.sum())
                    show(done, self._remark(pool, probing=done < backlog.probing_fits))
        self._folder.record_run(fits=self.fits)
        if self._lost:
            raise RunError(
                f"{count(self._lost, 'fit')} stayed pending, since every worker that tried was "
                "lost, as when jobs are cancelled, preempted or out of memory. The others are "
                "stored. Put that right, and the same command resumes."
            )

    def finish(self) -> None:
        """Check the last fits, if that is still owed."""
        if self.check and self._pool and self.fits:
            with self._saving(self._pool):
                self.check.finish(self._pool, self.fits)

    @contextmanager
    def _saving(self, pool: Pool) -> Iterator[None]:
        """However the work ends, keep the fits that can be trusted and no others."""
        try:
            yield
        except InputChanged:
            raise
        except NotReproducible as error:
            self._save(pool)  # unless an edit to an input is the cause
            every_method = range(len(self._methods))
            self._writer.set_aside(every_method if GENERATOR in error.owners else error.owners)
            self.provenance.note_stop(error)
            raise RunError(
                f"{error}\nThis run's fits that it touches were moved to "
                f"{self._folder.path / 'set-aside'}, and do not count."
            ) from None
        except BaseException:
            self._save(pool, may_wait=False)
            raise
        self._save(pool)

    def _feed(self, pool: Pool, backlog: Backlog) -> None:
        while backlog and pool.has_room:
            task = backlog.next_task(self._task_seconds(pool), pool.slots)
            self._left.hand_out(task)
            pool.submit(task, run_task, task, fits=task.batch)

    def _task_seconds(self, pool: Pool) -> float:
        """Until something has succeeded, tasks stay small so that a mistake stops the run soon.

        They shrink again at the end, so that the workers finish together.
        """
        if self._resources.batch > 1:  # its fits come home as they end, so it may be long
            return pool.longest_call / 4
        if self._watch.armed:
            return 0
        workers = max(1, pool.threads)
        longest = min(LONGEST_TASK_SECONDS, pool.longest_call / 10, self._left.work() / workers / 3)
        return max(TASK_SECONDS, min(workers / TASKS_PER_SECOND, longest))

    def _absorb(self, pool: Pool, task: Task | Examination, outcome: Any, backlog: Backlog) -> None:
        if isinstance(task, Examination):
            if self.check:
                self.check.receive(task, outcome)
            return
        if isinstance(outcome, Early):
            self._left.note_progress(task)
            self._store(task, outcome.rows)
            return
        self._left.take_in(task)
        if isinstance(outcome, Done):
            self.costs.record(outcome.costs)
            backlog.idle_crashes = 0
            stored = sum(self._store(task, rows) for rows in (*outcome.early, outcome.rows))
            if stored < sum(piece.fits for piece in task.pieces):
                backlog.take_back(task)
        elif outcome is None:
            backlog.take_back(task)
        elif isinstance(outcome, Exception):
            if (rows := backlog.after_lost_workers(task)) is not None:
                pool.check_workers()
                if pool.is_local:
                    self._store(task, rows)
                else:  # preemption would otherwise take the slow fits out of the summaries
                    self._lost += len(rows.fits)
        elif (rows := backlog.after_crash(task, outcome)) is not None:
            seconds = outcome.seconds
            self.costs.record([Cost(outcome.condition, False, len(rows.fits), seconds, seconds)])
            self._store(task, rows)

    def _store(self, task: Task, rows: Rows) -> int:
        """Returns the number of fits taken. Those that a batched task sent ahead come twice."""
        if not len(rows.fits) or (task.batch > 1 and self._ledger.has_any(rows.fits)):
            return 0
        if self._options.check_rows:
            self._options.check_rows(rows)
        self._writer.add(rows)
        self._ledger.record(rows.fits)
        self._watch.record(rows)
        self.provenance.note_unmatched(rows)
        if self.check:
            self.check.note(rows)
        self._latest |= dict.fromkeys((GENERATOR, *task.pieces[0].methods), task.pieces[0][:1])
        np.subtract.at(self._left.fits, rows.fits["condition"], 1)
        self.fits += len(rows.fits)
        return len(rows.fits)

    def _save(self, pool: Pool, *, may_wait: bool = True) -> None:
        """Save the fits, after the record of what made them, unless an input has changed."""
        if self._changed_inputs(pool):
            if not may_wait:
                return
            self._rule_out_edits(pool)
        self._inputs.save()
        self.provenance.save(pool)
        self._writer.save()
        if self.check and may_wait:
            self.check.heed_other_shards()

    def _changed_inputs(self, pool: Pool) -> dict[str, list[int]]:
        self._inputs.observe(pool.observations)
        pool.observations.clear()
        return self._inputs.changed()

    def _rule_out_edits(self, pool: Pool) -> None:
        """Raise, unless the files that have changed are ones that the fits write themselves.

        Compiled code and other programs write unobserved. So one more fit is run, to see whether
        the file changes again.
        """
        pool.catch_up()
        changed = self._changed_inputs(pool)
        stamps = {path: stamp(path) for path in changed}
        owners = {owner for each in changed.values() for owner in each if owner in self._latest}
        pool.call(run_task, *((Task([self._latest[owner]], math.inf),) for owner in owners))
        for path in changed:
            if stamp(path) == stamps[path]:
                raise InputChanged(path)
            self._inputs.mark_as_scratch(path)

    def _remark(self, pool: Pool, *, probing: bool) -> str:
        failed = f"{self._watch.failed:,} failed, " if self._watch.failed else ""
        if not pool.threads:
            why = pool.why_waiting()
            return f"{failed}waiting for workers" + (f" ({why})" if why else "")
        seconds = self._left.seconds(pool.threads)
        if probing or not (self.costs.is_warm or self.fits > len(self._methods) * 2 * pool.slots):
            return f"{failed}timing the first fits"
        if seconds < 1 and self._left.fits.sum() <= pool.threads:
            return f"{failed}waiting for the last fits"
        return f"{failed}about {duration(max(seconds, 1))} left"
