"""Data sets and starting points that the sampler's benchmark and checks share."""

from types import SimpleNamespace

import numpy as np

from simstudy.irt import plugins
from simstudy.irt.estimators.position import ItemState, Position
from simstudy.mcmc.stopping import CHAINS
from simstudy.mcmc.trees import stack

PAPER = {"priors": "paper", "identification": "marker"}
CORRELATIONS = (0.03, [0.6, 0.7, 0.8], 0.9)


def simulate(seed, replication=None, **settings):
    """The paper's test with items of its own, unless the settings say otherwise."""
    fixed, fresh = np.random.default_rng(seed).spawn(2)
    if replication is not None:  # the same items, with other persons
        fresh = np.random.default_rng([seed, 1 + replication])
    usual = {"persons": 500, "traits": 3, "correlation": CORRELATIONS[1]}
    return plugins.cmggum(SimpleNamespace(fixed=fixed, fresh=fresh), **(usual | settings))


def truth_of(dataset):
    return dataset.align.__self__.truth


def at_the_truth(model, dataset, chains=CHAINS):
    """Starts at the generating values, and the true locations."""
    parameters, _, theta, *_ = truth_of(dataset)
    items = model.roles.unconstrain(model.structure.to_slots(parameters.items, 1))
    state = ItemState(items, model.item_prior.pooling.typical(items), np.zeros(model.traits))
    return stack(
        [Position(state, dict(parameters.population), theta.T)] * chains
    ), parameters.items[1]
