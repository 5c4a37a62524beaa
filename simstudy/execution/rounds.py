"""Deciding which replications a driver owes: its shard's share, in rounds where results decide."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.design.schema import Precision, Solve
from simstudy.execution.driver import Driver
from simstudy.store import open_study
from simstudy.store.folder import Folder
from simstudy.store.manifest import planned_replications, read_manifest, shard_of
lazy from simstudy.analysis.columns import SummaryOptions
lazy from simstudy.analysis.precision import replications_needed
lazy from simstudy.analysis.solutions import solutions

MIN_GROWTH, MAX_GROWTH = 1.05, 4

#: By condition: the replications ``planned`` so far, whether that is ``settled``, and whether it
#: has ``reached`` a precision target.
type Rounds = dict[int, dict[str, Any]]


def first_share(folder: Folder, shard: tuple[int, int] | None) -> dict[int, np.ndarray]:
    """By condition, the replications that are owed as far as is known before any are run."""
    (number, shards), plan = shard or (1, 1), folder.plan
    conditions = range(len(plan.layout.conditions))
    if plan.design.replications:
        everything = np.arange(1, plan.first_round + 1, dtype=np.int32)
        return {c: everything[shard_of(c, everything, shards) == number] for c in conditions}
    return _owed(_rounds(folder, folder.previous["rounds"] if folder.shows_plan else {}, shard))


def may_need_rounds(folder: Folder, shard: tuple[int, int] | None) -> bool:
    """Whether a precision target or a search could ask for more than `first_share`."""
    if folder.plan.design.replications:
        return False
    rounds = _rounds(folder, folder.previous["rounds"] if folder.shows_plan else {}, shard)
    return not all(state["settled"] for state in rounds.values())


def _rounds(folder: Folder, stored: Mapping[str, Any], shard: tuple[int, int] | None) -> Rounds:
    (number, shards), plan = shard or (1, 1), folder.plan
    planned = planned_replications({"design": plan.record(), "rounds": stored}, plan.layout)
    return {
        c: dict(stored.get(condition.key, {"planned": int(planned[c]), "settled": False}))
        for c, condition in enumerate(plan.layout.conditions)
        if c // _levels_together(folder) % shards == number - 1
    }


def _levels_together(folder: Folder) -> int:
    """How many conditions in a row decide each other's rounds: all the levels of one search."""
    plan = folder.plan
    return len(plan.layout.factors[plan.design.solve.factor]) if plan.design.solve else 1


def _owed(rounds: Rounds) -> dict[int, np.ndarray]:
    return {c: np.arange(1, state["planned"] + 1) for c, state in rounds.items()}


def run_rounds(folder: Folder, driver: Driver, shard: tuple[int, int] | None) -> None:
    """Complete the study, or one shard of it.

    With a precision target or a search, a round depends only on the replications before it, so
    neither timing, interruptions nor the number of workers can change it. Such studies are
    sharded by condition or by search, because a round needs all of its results.
    """
    conditions, design = folder.plan.layout.conditions, folder.plan.design
    if design.replications:
        driver.complete(first_share(folder, shard))
        return
    rounds = _rounds(folder, read_manifest(folder.path)["rounds"], shard)
    while rounds:
        driver.complete(_owed(rounds))
        rounds = {c: state for c, state in rounds.items() if not state["settled"]}
        if rounds and design.precision:
            _advance_to_precision(folder, rounds, design.precision)
        elif rounds and design.solve:
            _advance_searches(folder, rounds, design.solve)
        with folder.editing() as manifest:
            manifest["rounds"] |= {conditions[c].key: state for c, state in rounds.items()}


def _advance_to_precision(folder: Folder, rounds: Rounds, target: Precision) -> None:
    needed: dict[int, int] = {}
    options = SummaryOptions.of(folder.plan.record())
    for estimates in open_study(folder.path).estimates_of(list(rounds)):
        needed |= replications_needed(estimates, target.measure, target.mcse, options)
    for c, state in rounds.items():
        planned = next_round(state["planned"], needed.get(c, 0), target.maximum)
        state.update(settled=planned == state["planned"], planned=planned)
        state["reached"] = 0 < needed.get(c, 0) <= planned and state["settled"]


def next_round(done: int, needed: int, maximum: int) -> int:
    """The total after the next round. A forecast from few replications is trusted only so far."""
    if needed <= done:
        return done
    return min(max(needed, math.ceil(MIN_GROWTH * done)), MAX_GROWTH * done, maximum)


def _advance_searches(folder: Folder, rounds: Rounds, solve: Solve) -> None:
    """A level gets the most that any method and group asks for, as far as the maximum allows."""
    layout, design = folder.plan.layout, folder.plan.record()
    ladder, size = layout.factors[solve.factor], _levels_together(folder)
    positions = np.array([condition.levels for condition in layout.conditions])
    chunks = open_study(folder.path).estimates_of(list(rounds))
    found = solutions(chunks, positions, ladder, design["solve"], SummaryOptions.of(design))
    wanted: dict[int, Counter[float]] = defaultdict(Counter)
    for condition, _, _, solution in found:
        wanted[condition // size] |= Counter(solution.more)
    for search in {c // size for c in rounds}:
        states = [rounds[search * size + rung] for rung in range(size)]
        room = solve.maximum - sum(state["planned"] for state in states)
        share = min(room / max(wanted[search].total(), 1), 1)
        added = [int(share * wanted[search][level]) for level in ladder]
        for state, more in zip(states, added, strict=True):
            state.update(planned=state["planned"] + more, settled=not any(added))
