"""Noticing that a run has gone wrong, so that its sampler should adapt again."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.sampling import Run
from simstudy.irt.orientation import principal_locations, signs_towards
from simstudy.mcmc.diagnostics import diagnose, rough_rhat
from simstudy.mcmc.stopping import WATCHED

MOST_ADAPTATIONS = 5
REVIEWS = (250, 500, 1000, 2000, 4000)  # sweeps since warm-up
DISPUTED = 1.25  # an R-hat
MISTURNED = 0.01  # a share of the draws
# After the first warm-up, a run that would need over `SLOW` sweeps is worth a longer one.
PACE_REVIEW, SLOW = 500, 5000
PATIENCE = 1000  # sweeps, for each earlier new warm-up that did not settle a dispute


class Trouble(NamedTuple):
    disputed: NDArray[np.bool_]  # (traits,): the chains disagree about these traits' items
    needs_warm_up: bool  # even if no chain turns out to be in a minor mode


def review(run: Run) -> Trouble | None:
    """What is wrong with a run after its latest block, if adapting again could help."""
    chains, model = run.chains, run.model
    due = chains.sweeps in REVIEWS or run.finished
    if not due or chains.length >= chains.max_draws or run.adaptations >= MOST_ADAPTATIONS:
        return None
    items, is_first = run.draws.items, run.adaptations == 1
    disputed = np.zeros(model.traits, bool)
    if is_first and _misturned(run, items):
        return Trouble(disputed, needs_warm_up=True)
    if run.finished:
        return None

    by_item = np.ascontiguousarray(items.transpose(2, 3, 0, 1))
    rhat = rough_rhat(by_item.reshape(-1, *items.shape[:2])).reshape(by_item.shape[:2])
    free = model.layout.from_slots(model.free)
    disputed[model.structure.home[((rhat > DISPUTED) & free).any(0)]] = True
    if disputed.any():
        return Trouble(disputed, chains.sweeps >= PATIENCE * (run.adaptations - 1))
    if is_first and chains.sweeps == PACE_REVIEW:
        draws = chains.monitored
        slowest = diagnose(draws[np.argsort(-rough_rhat(draws))[:WATCHED]])
        if chains.sweeps * slowest.shortfall().max() > SLOW:
            return Trouble(disputed, needs_warm_up=True)
    return None


def _misturned(run: Run, items: NDArray) -> bool:
    """Whether some draws face against the rest, having left the locations they were turned to."""
    model = run.model
    if not model.reflectable.any():
        return False
    locations = items[..., model.roles.location_row, :]
    axis = principal_locations(model.structure, locations)
    against = signs_towards(model.structure, locations, axis) < 0
    return bool((against.mean((0, 1))[model.reflectable] > MISTURNED).any())
