"""Deciding which replications a driver owes: its shard's share, in rounds for a precision."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simstudy.design.schema import Precision
from simstudy.execution.driver import Driver
from simstudy.store import open_study
from simstudy.store.folder import Folder
from simstudy.store.manifest import read_manifest
lazy from simstudy.analysis.precision import replications_needed

MIN_GROWTH, MAX_GROWTH = 1.05, 4


def first_share(folder: Folder, shard: tuple[int, int] | None) -> dict[int, np.ndarray]:
    """By condition, the replications that are owed as far as is known before any are run."""
    (number, shards), plan = shard or (1, 1), folder.plan
    conditions = range(len(plan.layout.conditions))
    if plan.design.precision is None:
        everything = np.arange(1, plan.first_round + 1, dtype=np.int32)
        return {c: everything[(number - 1 - c) % shards :: shards] for c in conditions}
    rounds = _rounds(folder, folder.previous["rounds"] if folder.shows_plan else {}, shard)
    return {c: np.arange(1, state["planned"] + 1) for c, state in rounds.items()}


def may_need_rounds(folder: Folder, shard: tuple[int, int] | None) -> bool:
    """Whether a precision target could ask for more than `first_share`."""
    if folder.plan.design.precision is None:
        return False
    rounds = _rounds(folder, folder.previous["rounds"] if folder.shows_plan else {}, shard)
    return not all(state["settled"] for state in rounds.values())


def _rounds(
    folder: Folder, stored: Mapping[str, Any], shard: tuple[int, int] | None
) -> dict[int, dict[str, Any]]:
    (number, shards), conditions = shard or (1, 1), folder.plan.layout.conditions
    first = {"planned": folder.plan.first_round, "settled": False}
    return {
        c: dict(stored.get(conditions[c].key, first))
        for c in range(number - 1, len(conditions), shards)
    }


def run_rounds(folder: Folder, driver: Driver, shard: tuple[int, int] | None) -> None:
    """Complete the study, or one shard of it.

    With a precision target, a round's size depends only on the replications before it, so neither
    timing, interruptions nor the number of workers can change it. Such studies are sharded by
    condition, because a round needs all of its condition's results.
    """
    conditions, precision = folder.plan.layout.conditions, folder.plan.design.precision
    if precision is None:
        driver.complete(first_share(folder, shard))
        return
    rounds = _rounds(folder, read_manifest(folder.path)["rounds"], shard)
    while rounds:
        driver.complete({c: np.arange(1, state["planned"] + 1) for c, state in rounds.items()})
        rounds = {c: state for c, state in rounds.items() if not state["settled"]}
        needed = dict(_needed(folder, list(rounds), precision)) if rounds else {}
        for c, state in rounds.items():
            planned = next_round(state["planned"], needed.get(c, 0), precision.maximum)
            state.update(settled=planned == state["planned"], planned=planned)
            state["reached"] = 0 < needed.get(c, 0) <= planned and state["settled"]
        with folder.editing() as manifest:
            manifest["rounds"] |= {conditions[c].key: state for c, state in rounds.items()}


def next_round(done: int, needed: int, maximum: int) -> int:
    """The total after the next round. A forecast from few replications is trusted only so far."""
    if needed <= done:
        return done
    return min(max(needed, math.ceil(MIN_GROWTH * done)), MAX_GROWTH * done, maximum)


def _needed(folder: Folder, conditions: list[int], target: Precision) -> Iterator[tuple[int, int]]:
    for estimates in open_study(folder.path).estimates_of(conditions):
        yield from replications_needed(estimates, target.measure, target.mcse).items()
