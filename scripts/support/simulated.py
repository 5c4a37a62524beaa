"""Data sets and starting points that the sampler's benchmark and checks share."""

from types import SimpleNamespace

import numpy as np

from simstudy.irt import plugins
from simstudy.irt.estimators.position import Parameters, Position
from simstudy.irt.estimators.runtime import stack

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
    parameters = Parameters(items, model.pooling.typical(items), np.zeros(model.traits))
    position = Position(parameters, truth.theta.T, np.linalg.cholesky(truth.covariance))
    return stack([position]), truth.items[1]
