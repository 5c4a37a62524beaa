"""Running a task's fits, with every failure caught and every warning kept."""

import time
import traceback
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.contracts import Dataset
from simstudy.design.checksum import is_other_data
from simstudy.design.layout import GENERATOR
from simstudy.design.program import Outcome, StudyProgram
from simstudy.execution import compiling
from simstudy.execution.early import send_early
from simstudy.execution.recorder import Recorder
from simstudy.execution.replication import (
    UnsuitableMethod,
    checksum_of,
    estimate,
    estimate_batch,
    generate,
)
from simstudy.execution.staging import seconds_spared
from simstudy.execution.text import storable
from simstudy.execution.warning_log import WarningLog
from simstudy.store.rows import Rows

TASK_SECONDS = 0.5  # cheap fits share a task, since each task costs some milliseconds
MAX_ESTIMATES = 200_000  # in one reply
MAX_UNSAVED_SECONDS = 5.0  # then a replication's finished fits go home without its other methods
SEND_SECONDS = 1.0  # in a batched task, fits that are not streamed go home so often
_warm: set[tuple[int, int]] = set()


@dataclass(frozen=True)
class Piece:
    """Replications of one condition that await the same methods.

    ``checksums`` holds the checksum of the data that each replication's stored fits saw, or 0.
    """

    condition: int
    methods: tuple[int, ...]
    replications: np.ndarray
    checksums: np.ndarray

    @property
    def fits(self) -> int:
        return len(self.methods) * len(self.replications)

    def __getitem__(self, part: slice) -> Piece:
        return replace(self, replications=self.replications[part], checksums=self.checksums[part])


@dataclass(frozen=True)
class Task:
    """Work for one worker, which returns what it has after ``seconds``."""

    pieces: list[Piece]
    seconds: float
    batch: int = 1


@dataclass
class Cost:
    """What some fits of a condition took. They were ``cold`` if they were a process's first.

    ``seconds`` leaves out compilation, which a later data set may need too, and the rest will not.
    """

    condition: int
    cold: bool
    fits: int
    seconds: float
    cpu_seconds: float


@dataclass
class Done:
    """``early`` are the fits that were also sent ahead, and ``rows`` are the others."""

    rows: Rows
    costs: list[Cost] = field(default_factory=list)
    early: list[Rows] = field(default_factory=list)


class DataChanged(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            "the generator made other data than this replication's stored fits saw, so the methods "
            "would not be comparable. Draw all randomness from `streams`, and keep the package "
            "versions that the manifest records."
        )


def run_task(program: StudyProgram, marker: MutableSequence[int], task: Task) -> Done:
    """Run fits in order. ``marker`` tells the watching process which one is under way."""
    with WarningLog() as log:
        run, costs = _Run(program, marker, log, time.perf_counter() + task.seconds), []
        for piece, cold in _first_fits_apart(task):
            before = run.spent()
            finished = run.piece(piece, task.batch)
            costs.append(Cost(piece.condition, cold, *np.subtract(run.spent(), before).tolist()))
            if not finished:
                break
    return Done(run.recorder.rows(), costs, run.early)


def _first_fits_apart(task: Task) -> Iterator[tuple[Piece, bool]]:
    """A process's first fit of a condition may import and compile, so it is timed by itself.

    A batch is not cut up for that.
    """
    for piece in task.pieces:
        cells = {(piece.condition, method) for method in piece.methods}
        if task.batch == 1 and not cells <= _warm:
            _warm.update(cells)
            yield piece[:1], True
            piece = piece[1:]
        if piece.fits:
            yield piece, False


class _Run:
    def __init__(
        self, program: StudyProgram, marker: MutableSequence[int], log: WarningLog, deadline: float
    ) -> None:
        self.program, self.marker = program, marker
        self.recorder = Recorder(program.level)
        self.log, self.deadline = log, deadline
        self.early: list[Rows] = []
        self._sent_fits, self._sent_at = 0, time.perf_counter()
        self._compile_seconds = 0.0

    def spent(self) -> tuple[int, float, float]:
        """Counters of the fits, of the seconds outside compilation, and of the CPU seconds."""
        fits = self._sent_fits + len(self.recorder)
        return fits, time.perf_counter() - self._compile_seconds, time.process_time()

    def piece(self, piece: Piece, batch: int) -> bool:
        """Run a piece, and say whether there is time for more."""
        pairs = list(zip(piece.replications.tolist(), piece.checksums.tolist(), strict=True))
        marker, self.condition = self.marker, piece.condition
        marker[0] = piece.condition
        streams = [m for m in piece.methods if hasattr(self.program.estimators[m], "stream")]
        step = len(pairs) if batch > 1 and streams else batch
        for start in range(0, len(pairs), step):
            began = now = time.perf_counter()
            datasets = self._generate(pairs[start : start + step], piece.methods)
            for method in piece.methods:
                if batch == 1 and now - began > MAX_UNSAVED_SECONDS:
                    return False
                marker[2] = method
                if batch == 1:
                    for replication, made in datasets.items():
                        self._fit(replication, method, *made)
                elif method in streams:
                    self._fit_stream(dict(datasets), method, batch)
                else:
                    for some in batched(datasets.items(), batch, strict=False):
                        self._fit_batch(dict(some), method)
                now = time.perf_counter()
            if now > self.deadline or self.recorder.estimates > MAX_ESTIMATES:
                return False
        return True

    def _generate(self, pairs: list[tuple[int, float]], methods: tuple[int, ...]) -> dict[int, Any]:
        """By replication: the data set, its checksum, and the generator's warnings."""
        datasets = {}
        for replication, expected in pairs:
            self.marker[2], self.marker[1] = GENERATOR, replication
            self.log.start({})
            try:
                dataset = generate(self.program, self.condition, replication)
                found = checksum_of(dataset)
                if is_other_data(expected, found):
                    raise DataChanged
            except (Exception, SystemExit) as error:
                note = self._failure(error, "in the generator: ")
                for method in methods:
                    self.recorder.add((self.condition, method, replication), None, note)
            else:
                datasets[replication] = dataset, found, self.log.texts
        return datasets

    def _fit(
        self, replication: int, method: int, dataset: Dataset, found: float, warned: dict[str, None]
    ) -> None:
        self.marker[1] = replication
        self.log.start(dict(warned))
        compiling.spans.clear()
        fit, began = (self.condition, method, replication), time.perf_counter()
        began -= seconds_spared(self.program.methods[method].steps, dataset)
        try:
            outcome = estimate(self.program, dataset, self.condition, replication, method)
        except UnsuitableMethod:
            raise
        except (Exception, SystemExit) as error:
            times = self._times_since(began)
            self.recorder.add(fit, None, self._failure(error), *times, found)
        else:
            self._record(fit, outcome, self._times_since(began), found)

    def _fit_batch(self, datasets: dict[int, Any], method: int) -> None:
        """Try the estimator's batched form. If it raises, single fits find the one at fault."""
        if self._is_late():
            return
        if len(datasets) < 2 or not hasattr(self.program.estimators[method], "batch"):
            self._fit_singly(datasets, method)
            return
        data, began = self._begin_together(datasets)
        try:
            outcomes = dict(estimate_batch(self.program, data, self.condition, method, len(data)))
        except (Exception, SystemExit) as error:
            self._fit_singly(datasets, method, error)
            return
        if self.log.says_not_converged:  # and single fits find which
            self._fit_singly(datasets, method)
            return
        seconds, compile_seconds = self._times_since(began)
        times = seconds / len(datasets), compile_seconds / len(datasets)
        for replication, outcome in outcomes.items():
            self._record_shared(replication, method, datasets[replication], outcome, times)
        self._send(SEND_SECONDS)

    def _fit_stream(self, unfinished: dict[int, Any], method: int, slots: int) -> None:
        """Each fit is sent home as it ends, and charged the time since the one before it did."""
        if not unfinished or self._is_late():
            return
        data, began = self._begin_together(unfinished)
        trouble = None
        try:
            for replication, outcome in estimate_batch(
                self.program, data, self.condition, method, slots
            ):
                if self.log.says_not_converged:
                    break
                times, began = self._times_since(began), time.perf_counter()
                self._record_shared(
                    replication, method, unfinished.pop(replication), outcome, times
                )
                self._send(0)
                if self._is_late():
                    return
        except (Exception, SystemExit) as error:
            trouble = error.with_traceback(None)  # whose frames hold the device's memory
        self._fit_singly(unfinished, method, trouble)

    def _begin_together(self, datasets: dict[int, Any]) -> tuple[dict[int, Dataset], float]:
        compiling.spans.clear()
        self.log.start({})
        self.marker[1] = next(iter(datasets))
        return {replication: made[0] for replication, made in datasets.items()}, time.perf_counter()

    def _record_shared(
        self, replication: int, method: int, made: Any, outcome: Outcome, times: tuple[float, float]
    ) -> None:
        """A warning cannot be traced to one of the fits, so each carries it."""
        (_, found, warned), shared = made, self.log.texts
        self.log.texts = warned | shared
        self._record((self.condition, method, replication), outcome, times, found)
        self.log.texts = shared

    def _fit_singly(
        self, datasets: dict[int, Any], method: int, cause: BaseException | None = None
    ) -> None:
        warning: dict[str, None] = {}
        if cause is not None:
            warning[f"fitted singly, since the batch raised {self._failure(cause)['error']}"] = None
        for replication, (dataset, found, warned) in datasets.items():
            if self._is_late():
                return
            self._fit(replication, method, dataset, found, warned | warning)
            self._send(SEND_SECONDS)

    def _is_late(self) -> bool:
        """Never before a fit has ended, or a task could come back empty every time."""
        return self.spent()[0] > 0 and time.perf_counter() > self.deadline

    def _send(self, every: float) -> None:
        if time.perf_counter() - self._sent_at >= every:
            self.early.append(self.recorder.rows())
            send_early(self.early[-1])
            self._sent_fits += len(self.recorder)
            self.recorder, self._sent_at = Recorder(self.program.level), time.perf_counter()

    def _record(
        self,
        fit: tuple[int, int, int],
        outcome: Outcome,
        times: tuple[float, float],
        checksum: float,
    ) -> None:
        try:
            if self.log.says_not_converged:
                outcome = replace(outcome[0], converged=False), outcome[1]
            note = self._note() if self.log.texts else None
            self.recorder.add(fit, outcome, note, times[0], times[1], checksum)
        except Exception as error:
            self.recorder.add(fit, None, self._failure(error), *times, checksum)

    def _note(self) -> dict[str, Any]:
        return {"warnings": "\n".join(self.log.texts)} if self.log.texts else {}

    def _failure(self, error: BaseException, place: str = "") -> dict[str, Any]:
        report = traceback.TracebackException.from_exception(error)
        here = str(Path(__file__).parent)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(here)]
        return self._note() | {
            "error": storable(f"{place}{type(error).__name__}: {report}", 1000),
            "traceback": storable("".join(report.format()), 20_000),
        }

    def _times_since(self, began: float) -> tuple[float, float]:
        """The seconds of fitting, and those of compiling."""
        elapsed = time.perf_counter() - began
        if not compiling.spans:
            return elapsed, 0.0
        compile_seconds = min(elapsed, compiling.compile_seconds())
        self._compile_seconds += compile_seconds
        return elapsed - compile_seconds, compile_seconds
