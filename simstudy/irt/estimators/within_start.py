"""Starting values for a test whose items measure several traits.

Items with like design vectors are first fitted as a scale of their own. Those scales' scores give
the traits, and the traits give every item its place.

An unfolding trait may face either way against another. Only their shared items tell which, and no
sampler can turn one round by itself. So the likelihood chooses, and close rivals get chains too.
"""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.estimators.em import Mode, items_given_scores, modes_by_trait
from simstudy.irt.model import Model
from simstudy.irt.orientation import linked_traits
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.likelihood import log_likelihood
from simstudy.irt.structure import Structure, numbered
from simstudy.mcmc.stopping import CHAINS
from simstudy.mcmc.trees import stack

FEWEST_ITEMS = 3  # of a scale
MOST_SCALES = 12
MOST_PERSONS = 2000  # whose likelihood chooses how the traits face
SCORE_NOISE = 0.25  # a variance, in finding which way the scales face


def within_item_modes(model: Model, data: Responses) -> Mode:
    """The best first. Their items are laid out by direction, and their persons by trait."""
    scales, along = _scales(model.structure)
    of_scales = replace(model.trait_by_trait, structure=scales).trait_by_trait
    found = modes_by_trait(of_scales, [Responses(data.values, scales)])[0].select(0)
    signs = _facing(along, found.mean) if model.reflectable.any() else np.ones(len(along))
    if not (model.reflectable.any() and model.population.correlated):
        return stack([_mode(model, data, found, along, signs)])

    leaders = linked_traits(model.structure).argmax(1)  # all traits of a set may turn together

    @cache
    def turned(turns: tuple[int, ...]) -> Mode:
        mode = _mode(model, data, found, along, signs * np.take(turns, along.argmax(1)))
        return mode._replace(log_posterior=np.array([_log_likelihood(model, data, mode)]))

    best, tried = (1,) * model.traits, set()
    while True:
        others = np.array(best) * _reversals(model)
        tried |= {best, *map(tuple, (others * others[:, leaders]).tolist())}
        modes = sorted(tried, key=lambda turns: (-turned(turns).log_posterior[0], turns))
        if best == (best := modes[0]):
            break
    return stack(list(map(turned, modes[:CHAINS])))


def _reversals(model: Model) -> NDArray:
    """Rows of signs that reverse one trait, or two that share an item."""
    measures, one = np.array(model.structure.vectors) != 0, np.eye(model.traits, dtype=bool)
    pairs = np.argwhere(np.triu(measures.T @ measures))
    return np.where(one[pairs].any(1) & model.reflectable, -1, 1)


def _log_likelihood(model: Model, data: Responses, mode: Mode) -> float:
    """With the persons integrated out, as one population."""
    plain = model.trait_by_trait
    items = model.layout.from_slots(plain.roles.constrain(mode.items))
    covariance = np.cov(mode.mean) + np.diag(mode.sd[:, 0] ** 2)
    parameters = Parameters(plain.family, model.structure.without_background(), items, covariance)
    answers = data.values[:: -(-len(data.values) // MOST_PERSONS)]
    return log_likelihood(parameters, answers, np.random.default_rng(0))[0]


def _mode(model: Model, data: Responses, found: Mode, along: NDArray, signs: NDArray) -> Mode:
    """From the scales' own fit, with each scale reversed where ``signs`` is −1."""
    # Scores are taken to be the traits along each scale, plus independent errors.
    variance = (found.sd**2).mean(1).clip(0.02, 0.8)
    weights = along.T * (1 - variance) / variance
    precision = np.eye(model.traits) + weights @ along
    theta = np.linalg.solve(precision, along.T / variance) @ (signs[:, None] * found.mean)
    sd = np.broadcast_to(precision.diagonal()[:, None] ** -0.5, theta.shape)

    places = model.structure.directions @ theta
    width = places.std(1, keepdims=True)
    items, spread = items_given_scores(model, data, places / width)
    return Mode(
        model.roles.without_dif.rescale(items, 0, np.log(width)), spread, theta, sd, np.zeros(1), {}
    )


def _scales(structure: Structure) -> tuple[Structure, NDArray]:
    """A between-item test of the same items, and its traits' directions (scales, traits).

    Common design vectors each get a scale, and so does a trait that those leave out. Every other
    item joins the scale nearest to it.
    """
    vectors = np.array(structure.vectors)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    distinct, counts = np.unique(vectors.round(6), axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_SCALES]
    centres = distinct[commonest[counts[commonest] >= FEWEST_ITEMS]]
    centres = np.vstack([centres, np.eye(vectors.shape[1])[~centres.any(0)]])
    nearest = (vectors @ centres.T).argmax(1)
    members = nearest[:, None] == np.unique(nearest)
    along = members.T @ vectors
    scales = Structure(structure.items, numbered(len(along)), structure.categories, members)
    return scales, along / np.linalg.norm(along, axis=1, keepdims=True)


def _facing(along: NDArray, scores: NDArray) -> NDArray:
    """±1 for each unfolding scale, so that the scores correlate as uncorrelated traits imply."""
    expected = along @ along.T + SCORE_NOISE * np.eye(len(along))
    misfit = np.linalg.inv(expected) * np.atleast_2d(np.corrcoef(scores))
    choices = np.array([(1, *rest) for rest in product((1, -1), repeat=len(along) - 1)])
    return choices[((choices @ misfit) * choices).sum(1).argmin()]
