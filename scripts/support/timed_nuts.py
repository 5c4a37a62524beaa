"""One timed chain of `nuts`, the baseline of the benchmarks."""

from time import process_time
from typing import NamedTuple

import numpy as np

from simstudy.irt.estimators.nuts import NutsSampler, NutsTarget, Seat
from simstudy.irt.estimators.options import NutsOptions
from simstudy.irt.naming import columns_of
from simstudy.irt.orientation import signs_towards
from simstudy.irt.parameters import Parameters
from simstudy.mcmc.diagnostics import diagnose
from simstudy.mcmc.noise import draw_keys
from simstudy.mcmc.trees import select


class Chain(NamedTuple):
    """A run of `nuts`. Its costs are what reaching a minimum bulk ESS of 400 would take."""

    seconds: float
    gradients: float
    draws: dict
    ess: np.ndarray
    positions: list  # after every so many steps


def reported(model, position, reference):
    """One position's columns, facing the ``reference`` locations."""
    population, sd = model.population, np.exp(position.state.log_sd)
    log_unit = np.log(sd * population.unit(position.population))
    items = model.roles.rescale(position.state.items, 0, model.by_direction(log_unit)[:, None])
    items = model.layout.from_slots(model.roles.constrain(items))
    covariance = population.covariance(position.population) * (
        np.outer(sd, sd) if model.marker else 1
    )
    parameters = Parameters(model.family, model.structure, items, covariance, position.population)
    signs = signs_towards(model.structure, items[model.roles.location_row], reference)
    signs = np.where(model.reflectable, signs, 1)
    return columns_of(model).gather(model.reflected(parameters, signs))


def run_nuts(model, data, starts, reference, warmup=500, draws=1000):
    """From the first of the ``starts``. The first step, which compiles, is not timed."""
    keys, options = draw_keys(np.random.default_rng(0), 1), NutsOptions(warmup=warmup)
    sampler = NutsSampler(
        [Seat(NutsTarget.of(model, data), select(starts, slice(1)), keys)], options
    )
    costs, positions = [], []
    for _ in range(warmup + draws):
        began = process_time()
        sampler.sweep()
        costs.append((process_time() - began, int(sampler.states.num_steps[0])))
        positions.append(select(sampler.position, 0))
    costs[0] = 0, 0
    kept = np.stack([reported(model, one, reference) for one in positions[warmup:]], -1)[:, None]
    ess = diagnose(kept).ess_bulk
    seconds, gradients = np.sum(costs, 0)
    print(f"  nuts: {seconds:.0f} s and {gradients:,.0f} gradients for ESS {ess.min():.0f}")
    needed = np.sum(costs[:warmup], 0) + np.sum(costs[warmup:], 0) * 400 / ess.min()
    named = dict(zip(columns_of(model).names, kept, strict=True))
    return Chain(*needed, named, ess, positions[::50])
