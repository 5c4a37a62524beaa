"""The work that waits: cutting it into tasks, and taking back what a worker did not finish."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from simstudy.design.layout import GENERATOR
from simstudy.execution import RunError
from simstudy.execution.ledger import Costs, Ledger
from simstudy.execution.recorder import Recorder
from simstudy.execution.supervisor import Crash
from simstudy.execution.task import Piece, Task
from simstudy.store.rows import Rows

MAX_IDLE_CRASHES = 10
PASSES, MAX_PROBES = 3, 1000
SAMPLE = 6  # one in so many of every condition's replications come before the rest
BATCHES = 16  # in a task, since slots stand empty while its last fits end
UNLIKE = 16  # so many of the first conditions are chosen to differ


class Backlog:
    """Hands out a replication of every condition first, and then the conditions in order.

    The first pass shows early what each condition costs and whether it works. The order after it
    keeps a condition's fits together in the store. A first fit may compile, and would pass for its
    condition's cost until that one's turn came. So there are up to three passes, as far as they
    take a tenth of the work. Then comes a sixth of every condition, from which the time left can be
    told even if fits vary widely.

    ``levels`` is (conditions, factors): each condition's position in every factor.
    """

    def __init__(
        self, pieces: list[Piece], levels: np.ndarray, ledger: Ledger, costs: Costs, batch: int
    ) -> None:
        self._ledger, self._costs, self._batch = ledger, costs, batch
        order = _unlike_first(levels[[piece.condition for piece in pieces]])
        self._pieces = deque(pieces[i] for i in order)
        #: The fits to wait for before the costs are worth a forecast.
        self.probing_fits = 0
        self._replications = sum(len(piece.replications) for piece in pieces)
        if batch == 1:
            self._sample_first(pieces, order)
        self._retries: deque[Task] = deque()
        self._suspects: set[tuple[int, int, int]] = set()
        self.idle_crashes = 0  # in a row

    def _sample_first(self, pieces: list[Piece], order: list[int]) -> None:
        passes = max(1, min(PASSES, min(self._replications // 10, MAX_PROBES) // len(pieces)))
        probes = [pieces[i][k : k + 1] for k in range(passes) for i in order]
        if passes > 1:
            self.probing_fits = sum(probe.fits for probe in probes)
        cuts = [(piece, max(passes, len(piece.replications) // SAMPLE)) for piece in pieces]
        samples = [piece[passes:cut] for piece, cut in cuts if cut > passes]
        rests = [piece[cut:] for piece, cut in cuts]
        self._pieces = deque(piece for piece in probes + samples + rests if piece.fits)

    def __bool__(self) -> bool:
        return bool(self._pieces or self._retries)

    def next_task(self, seconds: float, workers: int = 1) -> Task:
        """About ``seconds`` of work, and at least a replication. A batched task stops then."""
        if self._retries:
            return self._retries.popleft()
        if self._batch > 1:
            return Task([self._next_batches(workers)], seconds, self._batch)
        pieces: list[Piece] = []
        left = seconds
        while self._pieces:
            piece = self._pieces[0]
            each = max(self._costs.seconds[piece.condition], 1e-6) * len(piece.methods)
            count = int(left / each)
            if pieces and count <= 0:
                break
            count = max(count, 1)
            pieces.append(self._pieces.popleft()[:count])
            if (rest := piece[count:]).fits:
                self._pieces.appendleft(rest)
            left = max(0.0, left - each * len(pieces[-1].replications))
        return Task(pieces, 1 + 1.5 * seconds)

    def _next_batches(self, workers: int) -> Piece:
        """The conditions take turns, and each is cut evenly, so that no task is left half empty."""
        piece = self._pieces.popleft()
        most = min(BATCHES * self._batch, self._replications / workers)
        tasks = math.ceil(len(piece.replications) / max(most, self._batch))
        count = math.ceil(len(piece.replications) / tasks / self._batch) * self._batch
        if (rest := piece[count:]).fits:
            self._pieces.append(rest)
        return piece[:count]

    def take_back(self, task: Task) -> None:
        """Requeue whatever the ledger does not show as done. What has left a batch stays single."""
        pieces = self._left_of(task.pieces)
        if task.batch == self._batch:
            self._pieces.extendleft(reversed(pieces))
        elif pieces:
            self._retries.append(replace(task, pieces=pieces))

    def _left_of(self, pieces: list[Piece]) -> list[Piece]:
        return [left for piece in pieces for left in self._ledger.left_of(piece)]

    def _take_apart(self, task: Task, methods: Collection[int]) -> None:
        """A batch has died. Its unfinished fits of these methods go singly, to find the cause."""
        for piece in task.pieces:
            others = tuple(method for method in piece.methods if method not in methods)
            self.take_back(replace(task, pieces=[replace(piece, methods=others)]))
            suspects = replace(piece, methods=tuple(m for m in piece.methods if m in methods))
            for left in self._left_of([suspects]):
                starts = range(0, len(left.replications), self._batch)
                self._retries.extend(Task([left[i : i + self._batch]], 1) for i in starts)

    def after_crash(self, task: Task, crash: Crash) -> Rows | None:
        """Requeue a task whose process died, and return the failure if the fit is to blame.

        A fit is blamed when it passes its time limit, or dies twice.
        """
        found = [
            (number, int(at))
            for number, piece in enumerate(task.pieces)
            if piece.condition == crash.condition and crash.method in (GENERATOR, *piece.methods)
            for at in np.flatnonzero(piece.replications == crash.replication)
        ]
        if not found:
            self.idle_crashes += 1
            if self.idle_crashes > MAX_IDLE_CRASHES:
                raise RunError(f"Workers keep dying between fits. {crash.error}\n{crash.traceback}")
            self.take_back(task)
            return None
        if task.batch > 1:
            methods = task.pieces[0].methods if crash.method == GENERATOR else (crash.method,)
            self._take_apart(task, methods)
            return None
        number, at = found[0]
        piece = task.pieces[number]
        methods = piece.methods if crash.method == GENERATOR else (crash.method,)
        others = tuple(method for method in piece.methods if method not in methods)
        harmless = [*task.pieces[:number], piece[:at], replace(piece[at : at + 1], methods=others)]
        if harmless := [part for part in harmless if part.fits]:
            self._retries.append(replace(task, pieces=harmless))
        self.take_back(replace(task, pieces=[piece[at + 1 :], *task.pieces[number + 1 :]]))
        suspect = replace(task, pieces=[replace(piece[at : at + 1], methods=methods)])
        return self._blame(suspect, crash)

    def after_lost_workers(self, task: Task) -> Rows | None:
        """Halve a task that Dask saw several workers die under, until one fit stands alone."""
        if task.batch > 1:
            self._take_apart(task, task.pieces[0].methods)
            return None
        first, half = task.pieces[0], len(task.pieces) // 2
        if half:
            halves = [task.pieces[:half], task.pieces[half:]]
        elif half := len(first.replications) // 2:
            halves = [[first[:half]], [first[half:]]]
        elif len(first.methods) > 1:
            halves = [[replace(first, methods=(method,))] for method in first.methods]
        else:
            fit = first.condition, int(first.replications[0]), first.methods[0]
            error = "Crash: every worker that ran the fit was lost, as when memory runs out"
            return self._blame(task, Crash(*fit, error, "", 0.0, certain=False))
        self._retries.extend(replace(task, pieces=pieces) for pieces in halves)
        return None

    def _blame(self, task: Task, crash: Crash) -> Rows | None:
        fit = crash.condition, crash.replication, crash.method
        if not crash.certain and fit not in self._suspects:
            self._suspects.add(fit)
            self._retries.append(task)
            return None
        place = "in the generator: " if crash.method == GENERATOR else ""
        note = {"error": place + crash.error, "traceback": crash.traceback or None}
        recorder = Recorder()
        for method in task.pieces[0].methods:
            recorder.add((crash.condition, method, crash.replication), None, note, crash.seconds)
        return recorder.rows()


def _unlike_first(levels: np.ndarray) -> list[int]:
    """The rows in a random order, but opening with those that share the fewest levels.

    Workers that start on different shapes of data each compile one, and load the others from disk.
    """
    order = np.random.default_rng(0).permutation(len(levels)).tolist()
    for i in range(1, min(UNLIKE, len(order))):
        shared = (levels[order[i:MAX_PROBES], None] == levels[order[:i]]).sum((1, 2))
        order.insert(i, order.pop(i + int(shared.argmin())))
    return order
