"""What is blamed when Dask gives a task of many replications up."""

from contextlib import nullcontext

import pytest

from simstudy import RunError
from simstudy.execution import mapping


class LosingPool:
    """Every task's worker is lost, so its outcome is an error that marks no replication."""

    slots = 1

    def __init__(self):
        self.tasks = []

    has_room = property(lambda self: not self.tasks)
    is_busy = property(lambda self: bool(self.tasks))

    def submit(self, tag, *_):
        self.tasks.append(tag)

    def finished(self):
        yield self.tasks.pop(), RuntimeError("The worker died.")


@pytest.mark.parametrize(
    ("replications", "named"),
    [
        (range(1, 11), "The task of replications 1 to 5"),
        (range(2, 14, 2), "The task of replications 2, 4, 6"),
        ([7], "Replication 7"),
    ],
)
def test_a_lost_worker_is_blamed_on_its_whole_task(monkeypatch, replications, named):
    monkeypatch.setattr(mapping, "open_pool", lambda *_: nullcontext(LosingPool()))
    with pytest.raises(RunError, match=f"^{named} failed twice. The worker died"):
        list(mapping.map_replications(None, None, [(0, r) for r in replications], None))
