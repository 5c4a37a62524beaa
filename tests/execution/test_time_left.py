"""The forecast of the time left, against runs on a simulated clock."""

import heapq
import time
from itertools import count

import numpy as np
import pytest

from simstudy import Dataset, Estimation, Study
from simstudy.execution import compiling
from simstudy.execution.backlog import Backlog
from simstudy.execution.ledger import Costs, Ledger
from simstudy.execution.task import Cost, Piece, Task, run_task
from simstudy.execution.time_left import TimeLeft

MEANS = 1, 1, 4, 2, 3, 12  # seconds for a fit, by condition


@pytest.mark.parametrize(("workers", "replications", "seconds"), [(2, 120, 0.5), (40, 600, 30)])
def test_it_is_within_a_quarter_once_a_quarter_is_done(monkeypatch, workers, replications, seconds):
    ledger, costs, rng = Ledger(6, 1), Costs(6), np.random.default_rng(0)
    pieces = [p for c in range(6) for p in ledger.pending(c, np.arange(1, replications + 1))]
    backlog, left = Backlog(pieces, np.c_[:6], ledger, costs, 1), TimeLeft(pieces, costs)
    now, running, said, order = 0.0, [], [], count()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    while backlog or running:
        while backlog and len(running) < workers:
            task = backlog.next_task(min(seconds, left.work() / workers / 3))
            left.hand_out(task)
            took = [rng.gamma(4 * p.fits, MEANS[p.condition] / 4) for p in task.pieces]
            heapq.heappush(running, (now + sum(took), next(order), task, took))
        forecast = left.seconds(workers)
        if 0.2 < left.fits.sum() / (6 * replications) <= 0.75:
            said.append((now, forecast))
        now, _, task, took = heapq.heappop(running)
        left.take_in(task)
        for piece, spent in zip(task.pieces, took, strict=True):
            costs.record([Cost(piece.condition, False, piece.fits, spent, spent)])
            left.fits[piece.condition] -= piece.fits
    when, forecasts = np.transpose(said)
    assert forecasts / (now - when) == pytest.approx(1, abs=0.25)


def test_a_later_fit_that_compiles_does_not_raise_the_cost_of_the_rest(monkeypatch):
    clock = [0.0]

    def estimate(*_):
        clock[0] += 1
        if clock[0] == 3:
            compiling.spans.append((0, 20))
            clock[0] += 20
        return Estimation({"x": 0}), {"x": 0}

    study = Study(
        lambda streams: Dataset(0, {"x": 0}),
        methods={"m": lambda data, rng: 0},
        seed=1,
        replications=4,
    )
    program = study.plan().program
    monkeypatch.setattr("simstudy.execution.task.estimate", estimate)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    costs = Costs(1)
    piece = Piece(0, (0,), np.arange(1, 5), np.zeros(4))
    costs.record(run_task(program, [0, 0, 0], Task([piece], 100)).costs)
    assert (clock, costs.seconds.tolist()) == ([24], [1])
