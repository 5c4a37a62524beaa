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
from simstudy.store.rows import FIT

MEANS = 1, 1, 4, 2, 3, 12  # seconds for a fit, by condition


def run(task, rng):
    """Each fit that a worker would do in the task's time, with its seconds."""
    fits = [(piece.condition, r) for piece in task.pieces for r in piece.replications]
    seconds = rng.gamma(4, [MEANS[condition] / 4 for condition, _ in fits])
    return list(zip(fits, seconds, strict=True))[: 1 + (seconds.cumsum() <= task.seconds).sum()]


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
            fits = run(task, rng)
            heapq.heappush(running, (now + sum(t for _, t in fits), next(order), task, fits))
        forecast = left.seconds(workers)
        if 0.2 < left.fits.sum() / (6 * replications) <= 0.75:
            said.append((now, forecast))
        now, _, task, fits = heapq.heappop(running)
        left.take_in(task)
        costs.record([Cost(c, False, 1, spent, spent) for (c, _), spent in fits])
        records = np.zeros(len(fits), FIT)
        records["condition"], records["replication"] = np.transpose([fit for fit, _ in fits])
        ledger.record(records)
        np.subtract.at(left.fits, records["condition"], 1)
        backlog.take_back(task)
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
