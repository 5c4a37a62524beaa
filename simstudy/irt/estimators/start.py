"""Starting values from the data alone: the best mode that EM finds for each trait by itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.special import ndtri

from simstudy.irt.data import MISSING, Responses
from simstudy.irt.densities import item_log_prior, log_probabilities, pool_log_prior
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.curvature import log_volume
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.information import fisher, restrict, table_and_scores
from simstudy.irt.estimators.position import Parameters
from simstudy.irt.estimators.runtime import compiled, over, side_by_side, stack
from simstudy.irt.items.family import by_row
from simstudy.irt.model import Model
from simstudy.irt.orientation import default_signs, signs_towards

GRID = Grid(32, 4.0)
TRIAL_LOCATIONS = (-2.0, 0.0, 2.0)
BEYOND = 2.5  # how much further out items are tried, so that nobody lies past them
WITHIN = 0.7  # how near to zero items are first held, so that some persons must lie past them
ROUNDS = 3


class Guess(NamedTuple):
    scores: Any  # (traits, persons)
    outward: Any = 0.0  # how much further out than usual to try items
    limit: Any = np.inf  # on the locations' distance from zero, in the first round


class Mode(NamedTuple):
    """A local mode of each trait's own posterior, on the standard scale."""

    items: Any  # (rows, traits, slots), unconstrained
    spread: Any  # (traits, slots, rows, rows): a root of each item's covariance given θ
    mean: Any  # (traits, persons): the persons' posterior means
    sd: Any  # and SDs
    height: Any  # (traits,): the log posterior, which allows for the pools' volume

    def select(self, index: NDArray | int) -> Mode:
        """From modes stacked along a first axis, pick one for each trait."""
        traits = np.arange(self.height.shape[1])
        items = self.items[index, :, traits].swapaxes(0, 1)
        return Mode(items, *(values[index, traits] for values in self[1:]))

    def locations(self, model: Model) -> NDArray:
        """(items,). They orient an unfolding model's draws, and mean nothing in others."""
        return model.structure.from_slots(self.items[model.roles.location.argmax()])

    def reflected(self, model: Model, signs: NDArray) -> Mode:
        """With traits reversed where ``signs`` is −1 and the priors allow it."""
        signs = np.where(model.reflectable, signs, 1)[:, None]
        items = model.roles.reflect(self.items, signs)
        return self._replace(items=items, mean=signs * self.mean)


def find_modes(
    model: Model, datasets: Sequence[Responses], anchors: Sequence[str] = ()
) -> list[Mode]:
    """Each data set's modes from several guesses, along a first axis, each trait's highest first.

    All face the way that `default_signs` gives the highest. No random number is used. Any general
    ability is left out.
    """
    model = model.without_general
    answers = Answers.of(np.stack([data.indicators() for data in datasets]))
    guesses = stack([stack(_guesses(model, data)) for data in datasets])
    modes = jax.device_get(_climb_all(model, side_by_side(len(datasets)), answers, guesses))
    return [_ranked(model, own, anchors) for own in map(Mode, *modes)]


def _ranked(model: Model, modes: Mode, anchors: Sequence[str]) -> Mode:
    structure = model.structure
    order = np.argsort(-np.nan_to_num(modes.height, nan=-np.inf), 0, kind="stable")
    ranked = [modes.select(index) for index in order]
    best = ranked[0].locations(model)
    best = best * default_signs(structure, best, anchors)[structure.home]
    return stack(
        [m.reflected(model, signs_towards(structure, m.locations(model), best)) for m in ranked]
    )


def _guesses(model: Model, responses: Responses) -> list[Guess]:
    """Where to start EM.

    Correspondence analysis finds an unfolding scale whose items span the trait. Where they all
    lie to one side or at both ends, as in most Likert scales, the first principal component does,
    and the items may then lie beyond everybody, or among the persons. Priors that tell the two
    directions apart get both.
    """
    by_trait = []
    for trait in range(model.traits):
        block = responses.values[:, model.structure.home == trait]
        answered = block != MISSING
        means = (block * answered).sum(0) / np.maximum(answered.sum(0), 1)
        filled = np.where(answered, block, means)
        component = _leading_axis(filled - means)
        component *= np.copysign(1, component @ (filled - means).sum(1))
        mass = filled + 0.05
        row, column = mass.sum(1, keepdims=True), mass.sum(0)
        residual = (mass - row * column / mass.sum()) / np.sqrt(row * column)
        by_trait.append([component, _leading_axis(residual) / np.sqrt(row[:, 0])])
    ranks = np.argsort(np.argsort(by_trait, kind="stable"), kind="stable")
    principal, correspondence = ndtri((ranks + 0.5) / ranks.shape[-1]).swapaxes(0, 1)
    if not model.family.unfolding:
        return [Guess(principal)]
    guesses = [Guess(principal), Guess(correspondence), Guess(principal, outward=BEYOND)]
    guesses.append(Guess(principal, limit=WITHIN))
    if not model.reflectable.all():
        guesses += [guess._replace(scores=-guess.scores) for guess in guesses]
    return guesses


def _leading_axis(matrix: NDArray) -> NDArray:
    return matrix @ np.linalg.eigh(matrix.T @ matrix)[1][:, -1]


def _confine(model: Model, items: Array) -> Array:
    """Put the items well inside their priors' bounds, and the fixed ones at their values.

    Under marker identification the slopes stay free for now: the chains infer the SDs from them.
    """
    _, sd, low, high = model.rough_prior
    inside = jnp.clip(items, low + 0.1 * sd, high - 0.1 * sd)
    return jnp.where(_movable(model), inside, model.fixed * model.fixed_log_slopes)


def _movable(model: Model) -> NDArray[np.bool_]:
    return model.free | (model.fixed & model.marker)


def _improve(model: Model, items: Array, counts: Array, guess: Guess) -> tuple[Array, Array, Array]:
    """A damped Fisher-scoring step. Also the log posterior and a precision root before it.

    The prior is its normal sketch. Pooled priors would follow items that lie further out.
    """
    location, distance = by_row(model.roles.location, items), by_row(model.roles.distance, items)
    centre = model.rough_prior[0] - model.pooled * distance * guess.outward
    sd = model.rough_prior[1] + model.pooled * location * guess.outward
    table, scores = table_and_scores(model, items, GRID.nodes)
    force = (scores * counts).sum((1, 4)) - (items - centre) / sd**2
    prior = jnp.moveaxis(sd**-2, 0, -1)[..., None] * np.eye(len(items))
    free = np.moveaxis(_movable(model), 0, -1)
    root = jnp.linalg.cholesky(restrict(fisher(table, scores, counts) + prior, free))
    push = (jnp.moveaxis(force, 0, -1) * free)[..., None]
    move = jnp.nan_to_num(
        jnp.moveaxis(jax.scipy.linalg.cho_solve((root, True), push)[..., 0], -1, 0)
    )
    move /= jnp.maximum(1, 2 * jnp.abs(move).max(0))
    height = (table * counts).sum((0, 3)) - (_movable(model) * ((items - centre) / sd) ** 2).sum(
        0
    ) / 2
    items += move
    if model.family.unfolding:  # an item past the limit slides back along its ridge
        place = items[model.roles.location.argmax()]
        excess = jnp.maximum(jnp.abs(place) - guess.limit, 0)
        items += excess * (distance - location * jnp.sign(place))
    return _confine(model, items), height, root


def _typical_items(model: Model, location: float, outward: Array) -> Array:
    """Items at a location, slid ``outward`` along their ridge from their priors' centres."""
    roles, items = model.roles, jnp.array(model.rough_prior[0])
    if model.family.unfolding:
        items = items.at[roles.location].set(location + np.copysign(1, location) * outward)
        items -= by_row(roles.distance, items) * outward
    return _confine(model, items)


def _search(model: Model, items: Array, counts: Array, guess: Guess) -> Array:
    """Refit each item from where it is and from fresh locations, and keep its best fit."""
    locations = TRIAL_LOCATIONS if model.family.unfolding else ()
    trials = [items, *(_typical_items(model, location, guess.outward) for location in locations)]

    def refit(items: Array) -> tuple[Array, Array]:
        items, heights = lax.scan(
            lambda v, _: _improve(model, v, counts, guess)[:2], items, length=7
        )
        return items, heights[-1]

    fits, heights = lax.map(refit, jnp.stack(trials))
    return jnp.take_along_axis(fits, heights.argmax(0)[None, None], 0)[0]


@partial(compiled, static=2)
def _climb_all(model: Model, vectorised: bool, answers: Answers, guesses: Guess) -> Mode:
    """Modes by data set and guess."""

    def from_guesses(answers: Answers, guesses: Guess) -> Mode:
        return over(vectorised, partial(_climb, model, answers), guesses)

    return over(vectorised, from_guesses, answers, guesses)


def _climb(model: Model, answers: Answers, guess: Guess) -> Mode:
    """EM from rough scores, with a search over item locations before each round."""
    nodes = GRID.nodes[:, None]

    def count(weights: Array) -> Array:
        return answers.by_item((weights / weights.sum(1, keepdims=True)).mT, model.free.shape[-1])

    def em(guess: Guess, carry: tuple[Array, Array], _: Any) -> tuple[tuple[Array, Array], Mode]:
        items, _, root = _improve(model, *carry, guess)
        table = log_probabilities(model, items, jnp.asarray(GRID.nodes))
        joint = answers.by_person(table) - nodes**2 / 2
        marginal = jax.nn.logsumexp(joint, 1, keepdims=True)
        weights = jnp.exp(joint - marginal)
        mean = (weights * nodes).sum(1)
        variance = (weights * (nodes - mean[:, None]) ** 2).sum(1)
        mode = Mode(items, root, mean, jnp.sqrt(variance), marginal.sum((1, 2)))
        return (items, count(weights)), mode

    def one_round(carry: tuple[Array, Array], limit: Array) -> tuple[tuple[Array, Array], Mode]:
        own = guess._replace(limit=limit)
        carry = _search(model, *carry, own), carry[1]
        carry, modes = lax.scan(partial(em, own), carry, length=8)
        return carry, jax.tree.map(lambda values: values[-1], modes)

    counts = count(jnp.exp(-(((nodes - 0.9 * guess.scores[:, None]) / 0.4) ** 2) / 2))
    limits = jnp.where(np.arange(ROUNDS) == 0, guess.limit, np.inf)
    start = _typical_items(model, 0.5, guess.outward)
    (_, counts), modes = lax.scan(one_round, (start, counts), limits)
    mode = jax.tree.map(lambda values: values[-1], modes)
    pools = model.pooling.typical(mode.items)
    prior = item_log_prior(model, mode.items, pools).sum(1) + pool_log_prior(model, pools)
    if model.pooled.any():  # a pool's density is higher where items agree, but its volume is less
        information = fisher(*table_and_scores(model, mode.items, GRID.nodes), counts)
        prior += log_volume(model, information, Parameters(mode.items, pools, 0 * prior))
    return mode._replace(spread=jnp.linalg.inv(mode.spread).mT, height=mode.height + prior)
