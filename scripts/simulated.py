"""Data sets and starting points that the sampler's benchmark and checks share."""

from time import process_time
from types import SimpleNamespace

import jax
import numpy as np

from simstudy.irt import plugins
from simstudy.irt.estimators.chains import BLOCK
from simstudy.irt.estimators.diagnostics import diagnose
from simstudy.irt.estimators.nuts import sampler_for
from simstudy.irt.estimators.position import Parameters, Position
from simstudy.irt.estimators.results import Draws
from simstudy.irt.estimators.runtime import draw_keys, stack
from simstudy.irt.estimators.start import typical_pools

PAPER = {"priors": "paper", "identification": "marker"}
CORRELATIONS = (0.03, [0.6, 0.7, 0.8], 0.9)


def simulate(seed, replication=None, **settings):
    """The paper's test with items of its own, unless the settings say otherwise."""
    fixed, fresh = np.random.default_rng(seed).spawn(2)
    if replication is not None:  # the same items, with other persons
        fresh = np.random.default_rng([seed, 1 + replication])
    usual = {"persons": 500, "traits": 3, "correlation": CORRELATIONS[1]}
    return plugins.cmggum(SimpleNamespace(fixed=fixed, fresh=fresh), **(usual | settings))


def at_the_truth(model, dataset):
    """One chain's start at the generating values, and the true locations."""
    truth = dataset.align.__self__
    items = model.roles.unconstrain(model.structure.to_slots(truth.items, 1))
    parameters = Parameters(items, typical_pools(model, items), np.zeros(model.traits))
    position = Position(parameters, truth.theta.T, np.linalg.cholesky(truth.covariance))
    return stack([position]), truth.items[1]


def nuts_seconds(model, indicators, start, reference, warmup=500, draws=1000):
    """CPU seconds for one chain of `nuts`, with its sampling scaled to a bulk ESS of 400."""
    sampler = sampler_for(model, warmup, 0.8)
    state = sampler.begin(draw_keys(np.random.default_rng(0), 1), start, indicators)
    advance = type(sampler).advance.lower(sampler, state, indicators, reference).compile()
    seconds, columns = [], []
    for _ in range((warmup + draws) // BLOCK):
        began = process_time()
        state, block, _counts = jax.block_until_ready(advance(state, indicators, reference))
        seconds.append(process_time() - began)
        columns.append(Draws(*jax.device_get(block[:2])).columns(model))
    skip = warmup // BLOCK
    ess = diagnose(np.concatenate(columns[skip:], -1)).ess_bulk.min()
    print(f"  nuts: {sum(seconds):.0f} s for a minimum ESS of {ess:.0f}", flush=True)
    return sum(seconds[:skip]) + sum(seconds[skip:]) * 400 / ess
