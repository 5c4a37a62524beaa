"""Calling a function for many replications on a cluster, where nothing is to be stored."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from simstudy.design.plan import Plan
from simstudy.design.program import Program
from simstudy.execution import RunError
from simstudy.execution.options import Resources
from simstudy.execution.pool import open_pool
from simstudy.execution.supervisor import Crash
from simstudy.execution.task import TASK_SECONDS

Pair: TypeAlias = tuple[int, int]  # a condition and a replication
Function: TypeAlias = Callable[[Program, int, int], Any]

MOST_PER_TASK = 200


def map_replications(
    plan: Plan, function: Function, replications: Iterable[Pair], resources: Resources
) -> Iterator[tuple[Pair, Any]]:
    """Yield each pair with ``function(program, condition, replication)``, as they end.

    A task is offered many pairs, and hands back those that it has no time for. If the function
    raises, or one replication crashes twice, so does this.
    """
    waiting, crashed = deque(replications), set()
    with open_pool(plan, resources, max(1, len(waiting))) as pool:
        while waiting or pool.is_busy:
            while waiting and pool.has_room:
                size = min(MOST_PER_TASK, math.ceil(len(waiting) / (2 * pool.slots)))
                pairs = [waiting.popleft() for _ in range(size)]
                pool.submit(pairs, _call_each, function, pairs)
            for pairs, outcome in pool.finished():
                results = outcome if isinstance(outcome, list) else []
                if not results and outcome is not None:
                    suspects, cause = pairs, outcome
                    if isinstance(outcome, Crash):
                        marked, cause = (outcome.condition, outcome.replication), outcome.error
                        suspects = [marked] if marked in pairs else pairs
                    if suspects[0] in crashed:
                        raise RunError(f"{_name(suspects)} failed twice. {cause}")
                    crashed.add(suspects[0])
                waiting.extendleft(reversed(pairs[len(results) :]))
                yield from zip(pairs, results, strict=False)


def _name(suspects: list[Pair]) -> str:
    """A worker that is lost takes with it the mark of which replication was under way."""
    numbers = sorted({replication for _, replication in suspects})
    if len(numbers) == 1:
        return f"Replication {numbers[0]}"
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"The task of replications {numbers[0]} to {numbers[-1]}"
    return f"The task of replications {', '.join(map(str, numbers))}"


def _call_each(program: Program, marker: Any, function: Function, pairs: list[Pair]) -> list[Any]:
    results, deadline = [], time.monotonic() + TASK_SECONDS
    for pair in pairs:
        marker[0], marker[1] = pair
        results.append(function(program, *pair))
        if time.monotonic() > deadline:
            break
    return results
