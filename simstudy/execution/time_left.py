"""The forecast that a run shows of the time that it has left."""

import time
from itertools import islice

import numpy as np

from simstudy.execution.ledger import Costs
from simstudy.execution.task import Piece, Task


class TimeLeft:
    """Counts the fits that remain, and the time already spent on those that are under way.

    Attributes
    ----------
    fits : by condition, those that are not yet stored.
    """

    def __init__(self, pieces: list[Piece], costs: Costs) -> None:
        self._costs = costs
        self.fits = np.zeros(len(costs.seconds), np.int64)
        np.add.at(self.fits, [piece.condition for piece in pieces], [p.fits for p in pieces])
        self._handed_out: dict[int, float] = {}  # each task's expected seconds
        self._started: dict[int, float] = {}

    def hand_out(self, task: Task) -> None:
        seconds = self._costs.seconds
        self._handed_out[id(task)] = sum(seconds[p.condition] * p.fits for p in task.pieces)

    def note_progress(self, task: Task) -> None:
        """Its time so far went on fits that have now been stored."""
        self._started[id(task)] = time.monotonic()

    def take_in(self, task: Task) -> None:
        del self._handed_out[id(task)]
        self._started.pop(id(task), None)

    def work(self) -> float:
        """The seconds that one worker would need, were no task under way."""
        waiting = self.fits > 0
        return float(self.fits[waiting] @ self._costs.seconds[waiting])

    def seconds(self, workers: int) -> float:
        """Call it often, since that tells when tasks start. They do so in their order."""
        now, spent, longest = time.monotonic(), 0.0, 0.0
        for task, expected in islice(self._handed_out.items(), workers):
            elapsed = now - self._started.setdefault(task, now)
            if expected < np.inf:
                spent += min(elapsed, expected)
                longest = max(longest, expected - elapsed)
        # At the end, the workers wait about a slow fit's time for the last of them.
        slowest = self._costs.seconds[self.fits > 0].max(initial=0)
        straggling = slowest * (1 - 1 / workers) if workers > 1 else 0
        return max((self.work() - spent) / workers + straggling, longest)
