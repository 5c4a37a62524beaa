"""Deciding which replications a driver owes: its shard's share, in rounds for a precision."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from simstudy.design.plan import Plan
from simstudy.design.schema import Precision
from simstudy.execution.driver import Driver
from simstudy.store import open_study
from simstudy.store.folder import Folder
from simstudy.store.manifest import read_manifest

MIN_GROWTH, MAX_GROWTH = 1.05, 4


def run_rounds(plan: Plan, folder: Folder, driver: Driver, shard: tuple[int, int] | None) -> None:
    """Complete the study, or one shard of it.

    With a precision target, a round's size depends only on the replications before it, so neither
    timing, interruptions nor the number of workers can change it. Such studies are sharded by
    condition, because a round needs all of its condition's results.
    """
    (number, shards), conditions = shard or (1, 1), plan.layout["conditions"]
    precision = plan.study.design.precision
    if precision is None:
        everything = np.arange(1, plan.first_round + 1, dtype=np.int32)
        driver.complete(
            {c: everything[(number - 1 - c) % shards :: shards] for c in range(len(conditions))}
        )
        return
    stored = read_manifest(folder.path)["rounds"]
    rounds: dict[int, dict[str, Any]] = {
        c: stored.get(conditions[c]["key"], {"planned": precision.minimum, "settled": False})
        for c in range(number - 1, len(conditions), shards)
    }
    while rounds:
        driver.complete({c: np.arange(1, state["planned"] + 1) for c, state in rounds.items()})
        rounds = {c: state for c, state in rounds.items() if not state["settled"]}
        needed = dict(_needed(folder, list(rounds), precision)) if rounds else {}
        for c, state in rounds.items():
            planned = next_round(state["planned"], needed.get(c, 0), precision.maximum)
            state.update(settled=planned == state["planned"], planned=planned)
            state["reached"] = 0 < needed.get(c, 0) <= planned and state["settled"]
        with folder.editing() as manifest:
            manifest["rounds"] |= {conditions[c]["key"]: state for c, state in rounds.items()}


def next_round(done: int, needed: int, maximum: int) -> int:
    """The total after the next round. A forecast from few replications is trusted only so far."""
    if needed <= done:
        return done
    return min(max(needed, math.ceil(MIN_GROWTH * done)), MAX_GROWTH * done, maximum)


def _needed(folder: Folder, conditions: list[int], target: Precision) -> Iterator[tuple[int, int]]:
    from simstudy.analysis.precision import replications_needed

    for estimates in open_study(folder.path).estimates_of(conditions):
        yield from replications_needed(estimates, target.measure, target.mcse).items()
