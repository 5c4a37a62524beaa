"""Noticing that a run has gone wrong, so that its sampler should adapt again."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.chains import BLOCK, FIRST_CHECK, WATCHED, Run
from simstudy.irt.orientation import principal_locations, signs_towards
from simstudy.mcmc.diagnostics import diagnose, rough_rhat

MOST_ADAPTATIONS = 5
REVIEWS = (FIRST_CHECK, 10, 20, 30)  # numbers of blocks
DISPUTED = 1.25  # an R-hat
MISTURNED = 0.01  # a share of the draws
# A run that would need over `SLOW` draws gets enough sweeps a draw to need about `USUAL`.
SLOW, USUAL, MOST_SWEEPS = 2000, 1000, 16


class Trouble(NamedTuple):
    disputed: NDArray[np.bool_]  # (traits,): the chains disagree about these traits' items
    sweeps: int  # that each draw should have from now on, unless a chain was just in a minor mode


def review(run: Run) -> Trouble | None:
    """What is wrong with a run after its latest block, if adapting again could help."""
    blocks, draws = len(run.draws), len(run.draws) * BLOCK
    due = blocks in REVIEWS or run.result is not None
    if not due or draws >= run.options.max_draws or run.adaptations >= MOST_ADAPTATIONS:
        return None
    structure = run.model.structure
    items = np.concatenate([items for items, _ in run.draws], 1)
    disputed = np.zeros(run.model.traits, bool)
    if run.adaptations == 1 and _misturned(run, items):
        return Trouble(disputed, run.sweeps)
    if run.result is not None:
        return None

    by_item = np.ascontiguousarray(items.transpose(2, 3, 0, 1))
    rhat = rough_rhat(by_item.reshape(-1, *items.shape[:2])).reshape(by_item.shape[:2])
    free = structure.from_slots(run.model.free)
    disputed[structure.home[((rhat > DISPUTED) & free).any(0)]] = True
    if disputed.any():
        return Trouble(disputed, min(run.sweeps * run.adaptations, MOST_SWEEPS))
    if blocks == FIRST_CHECK:  # too early to judge the pace
        return None
    columns = np.concatenate(run.columns, -1)
    needed = draws * diagnose(columns[np.argsort(-rough_rhat(columns))[:WATCHED]]).shortfall().max()
    if needed <= SLOW or run.sweeps >= MOST_SWEEPS:
        return None
    return Trouble(disputed, math.ceil(min(run.sweeps * needed / USUAL, MOST_SWEEPS)))


def _misturned(run: Run, items: NDArray) -> bool:
    """Whether some draws face against the rest, having left the locations they were turned to."""
    model = run.model
    if not model.reflectable.any():
        return False
    locations = items[..., model.roles.location.argmax(), :]
    axis = principal_locations(model.structure, locations)
    against = signs_towards(model.structure, locations, axis) < 0
    return bool((against.mean((0, 1))[model.reflectable] > MISTURNED).any())
