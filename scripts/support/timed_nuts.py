"""One timed chain of `nuts`, the baseline of the benchmarks."""

from time import process_time
from typing import NamedTuple

import jax
import numpy as np

from simstudy.irt.estimators.chains import BLOCK
from simstudy.irt.estimators.nuts import sampler_for
from simstudy.irt.estimators.results import Draws
from simstudy.irt.estimators.runtime import draw_keys
from simstudy.irt.naming import columns_of
from simstudy.mcmc.diagnostics import diagnose


class Chain(NamedTuple):
    """A run of `nuts`. Its costs are what reaching a minimum bulk ESS of 400 would take."""

    seconds: float
    gradients: float
    draws: dict
    ess: np.ndarray
    states: list  # each block's last


def run_nuts(model, indicators, start, reference, warmup=500, draws=1000):
    sampler = sampler_for(model, warmup, 0.8)
    state = sampler.begin(draw_keys(np.random.default_rng(0), 1), start, indicators)
    advance = type(sampler).advance.lower(sampler, state, indicators, reference).compile()
    costs, columns, states = [], [], []
    for _ in range((warmup + draws) // BLOCK):
        began = process_time()
        state, block, counts = jax.device_get(advance(state, indicators, reference))
        costs.append((process_time() - began, counts[1]))
        columns.append(Draws(*block[:2]).columns(model))
        states.append(jax.tree.map(lambda values: values[0], (state.z, state.potential_energy)))
    skip = warmup // BLOCK
    kept = np.concatenate(columns[skip:], -1)
    ess = diagnose(kept).ess_bulk
    seconds, gradients = np.sum(costs, 0)
    print(f"  nuts: {seconds:.0f} s and {gradients:,.0f} gradients for ESS {ess.min():.0f}")
    needed = np.sum(costs[:skip], 0) + np.sum(costs[skip:], 0) * 400 / ess.min()
    return Chain(*needed, dict(zip(columns_of(model).names, kept, strict=True)), ess, states)
