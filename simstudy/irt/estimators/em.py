"""The best modes that EM finds for each trait by itself, with all persons in one population."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.curvature import ItemCurvature
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.guesses import Guess, guesses_for
from simstudy.irt.estimators.likelihood import Table, derivatives, response_function, tabulate
from simstudy.irt.estimators.position import ItemState
from simstudy.irt.linear_algebra import covariance_factor, restrict
from simstudy.irt.model import Model
from simstudy.irt.orientation import default_signs, signs_towards
from simstudy.mcmc.compilation import Program, apart, each_in_turn
from simstudy.mcmc.trees import concatenate, select, stack

NODES = Grid.of(32, 4.0).nodes
TRIAL_LOCATIONS = (-2.0, 0.0, 2.0)
ROUNDS, EM_STEPS, TRIAL_STEPS = 3, 8, 7
LOG_TINY = -60.0  # weights stop here, since subnormal numbers are slow
LONGEST_STEP = 0.5  # of any one parameter
GUESS_RELIABILITY, GUESS_SD = 0.9, 0.4  # a guessed score stands for a normal posterior


class Mode(NamedTuple):
    """A local mode of each trait's own posterior, on the standard scale."""

    items: NDArray  # (rows, traits, slots), unconstrained
    spread: NDArray  # (traits, slots, rows, rows): a factor of each item's covariance given θ
    mean: NDArray  # (traits, persons): the persons' posterior means
    sd: NDArray  # and SDs
    log_posterior: NDArray  # (traits,), allowing for the pools' volume
    population: dict[str, NDArray]  # any groups' and covariates' values: (rows, traits)

    def select(self, index: NDArray | int) -> Mode:
        """From modes stacked along a first axis, pick one for each trait."""
        if isinstance(index, int):
            return select(self, index)
        if len(index) == 1:  # as in a within-item test, whose modes hold for all traits together
            return select(self, int(index[0]))
        traits = np.arange(self.log_posterior.shape[1])
        items, population = jax.tree.map(
            lambda rows: rows[index, :, traits].swapaxes(0, 1), (self.items, self.population)
        )
        spread, mean, sd, log_posterior = (values[index, traits] for values in self[1:-1])
        return Mode(items, spread, mean, sd, log_posterior, population)

    def locations(self, model: Model) -> NDArray:
        """(items,). They orient an unfolding model's draws, and mean nothing in others."""
        return model.layout.from_slots(self.items[model.roles.location_row])

    def reflected(self, model: Model, signs: NDArray) -> Mode:
        """With traits reversed where ``signs`` is −1 and the priors allow it."""
        signs = np.where(model.reflectable, signs, 1)[:, None]
        items = model.roles.reflect(self.items, signs)
        return self._replace(items=items, mean=signs * self.mean)


def modes_by_trait(
    model: Model, datasets: Sequence[Responses], anchors: Sequence[str] = ()
) -> list[Mode]:
    """Each data set's modes from several guesses, along a first axis, each trait's highest first.

    All face the way that `default_signs` gives the highest.
    """
    model = model.trait_by_trait
    guesses = concatenate([stack(guesses_for(model, data)) for data in datasets])
    em = _EM(model, Answers.of(datasets))
    found = [em.modes(guesses)]
    if model.family.unfolding and not model.reflectable.all():  # the two directions differ
        found.append(em.modes(guesses._replace(scores=-guesses.scores)))
    by_data_set = np.arange(len(guesses.scores)).reshape(len(datasets), -1)
    return [
        _ranked(model, concatenate([select(modes, lanes) for modes in found]), anchors)
        for lanes in by_data_set
    ]


def items_given_scores(model: Model, data: Responses, scores: NDArray) -> tuple[NDArray, NDArray]:
    """A `Mode`'s items and spread, for standard ``scores`` (directions, persons) that are known."""
    return _EM(model.trait_by_trait, Answers.of([data])).given_scores(scores)


def _ranked(model: Model, modes: Mode, anchors: Sequence[str]) -> Mode:
    structure = model.structure
    order = np.argsort(-np.nan_to_num(modes.log_posterior, nan=-np.inf), 0, kind="stable")
    ranked = [modes.select(index) for index in order]
    best = ranked[0].locations(model)
    best = best * default_signs(structure, best, anchors)[structure.home]
    return stack(
        [m.reflected(model, signs_towards(structure, m.locations(model), best)) for m in ranked]
    )


class _EM:
    """EM for many guesses at once. Items are (guesses, rows, traits, slots).

    The prior is its normal approximation, and each M-step is one of Fisher scoring.
    """

    def __init__(self, model: Model, answers: Answers) -> None:
        self.model, self.answers = model, jax.device_put(answers)
        response = response_function(model)
        self.tabulate = Program.vectorised(tabulate, response, NODES)
        self.derivatives = Program.vectorised(derivatives, response, NODES)
        self.e_step = Program(_e_step, NODES)
        # Under marker identification all slopes stay free for now: the SDs follow from them.
        self.movable = model.free | (model.fixed & model.marker)
        self.held: NDArray = model.item_prior.fixed_values  # the values of what is not movable
        if model.item_prior.tied is not None:  # until the last round, every item has its own
            self.movable = self.movable | model.item_prior.tied
        self.location = model.roles.location[:, None, None]
        self.distance = model.roles.distance[:, None, None]

    def modes(self, guesses: Guess) -> Mode:
        """EM from rough scores, with a search over item locations before each round."""
        counts, persons = self._guessed_counts(guesses.scores), guesses.scores.shape[-1]
        outward, limit = (np.reshape(values, (-1, 1, 1, 1)) for values in guesses[1:])
        items = self._typical_items(0.5, outward)
        movable, held = self.movable, self.held
        for rounds_left in reversed(range(ROUNDS)):
            if not rounds_left and (tied := self.model.item_prior.tied) is not None:
                common = np.ma.median(
                    np.ma.masked_where(np.broadcast_to(~tied, items.shape), items), -1
                )
                self.movable, self.held = movable & ~tied, held + tied * common.filled(0)[..., None]
            items = self._search(items, counts, outward, limit)
            for _ in range(EM_STEPS):
                items, _, precision = self._improve(items, counts, outward, limit)
                counts, *by_person = self.e_step(self.answers, self.tabulate(items))
            limit = np.full_like(limit, np.inf)

        self.movable, self.held = movable, held
        log_marginal, mean, sd = (np.asarray(values)[..., :persons] for values in by_person)
        information = np.asarray(self.derivatives(items, counts)[2])
        log_prior = np.array(list(map(self._log_prior, items, information, strict=True)))
        log_posterior = log_marginal.sum(-1, float) + log_prior
        return Mode(items, _safe_factor(precision), mean, sd, log_posterior, {})

    def given_scores(self, scores: NDArray) -> tuple[NDArray, NDArray]:
        counts = self._guessed_counts(scores[None])
        outward, limit = np.zeros((1, 1, 1, 1)), np.full((1, 1, 1, 1), np.inf)
        items = self._typical_items(0.5, outward)
        for _ in range(ROUNDS - 1):
            items = self._search(items, counts, outward, limit)
        items, _, precision = self._improve(items, counts, outward, limit)
        return items[0], _safe_factor(precision[0])

    def _guessed_counts(self, scores: NDArray) -> Table:
        padding = self.answers.rows.shape[-1] - scores.shape[-1]
        means = GUESS_RELIABILITY * np.pad(scores, ((0, 0), (0, 0), (0, padding)))
        distance = NODES.astype(np.float32) - means.astype(np.float32)[..., None]
        weights = np.exp(np.maximum(-((distance / GUESS_SD) ** 2) / 2, -30))
        weights /= weights.sum(-1, keepdims=True)
        slots, counts = self.model.free.shape[-1], []
        for data_set, of_guesses in enumerate(np.split(weights, len(self.answers.rows))):
            answers = select(self.answers, data_set)
            counts += [answers.by_item(one, slots) for one in of_guesses]
        return jax.device_put(stack(counts))

    def _search(self, items: NDArray, counts: Table, outward: NDArray, limit: NDArray) -> NDArray:
        """Refit each item from where it is and from fresh locations, and keep its best fit."""
        locations = TRIAL_LOCATIONS if self.model.family.unfolding else ()
        fits, log_posteriors = [], []
        for trial in [items, *(self._typical_items(location, outward) for location in locations)]:
            for _ in range(TRIAL_STEPS):
                trial, log_posterior, _ = self._improve(trial, counts, outward, limit)
            fits.append(trial)
            log_posteriors.append(np.nan_to_num(log_posterior, nan=-np.inf))
        best = np.argmax(log_posteriors, 0)[None, :, None]
        return np.take_along_axis(np.array(fits), best, 0)[0]

    def _improve(
        self, items: NDArray, counts: Table, outward: NDArray, limit: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """A damped step. Also each item's log posterior and precision before it."""
        model, rough = self.model, self.model.rough_prior
        # Pooled priors would follow items that lie further out.
        centre = rough.centre - model.pooled * self.distance * outward
        precision = self.movable / (rough.sd + model.pooled * self.location * outward) ** 2
        value, gradient, information = map(np.asarray, self.derivatives(items, counts))
        log_posterior = value - (precision * (items - centre) ** 2).sum(1) / 2
        gradient = gradient - (precision * (items - centre)).transpose(0, 2, 3, 1)
        total = information + precision.transpose(0, 2, 3, 1)[..., None] * np.eye(len(model.rows))
        total = restrict(total, self.movable.transpose(1, 2, 0))
        step = np.linalg.solve(total, gradient[..., None])[..., 0].transpose(0, 3, 1, 2)
        step = np.where(np.isfinite(step) & self.movable, step, 0)
        items = items + step / np.maximum(1, np.abs(step).max(1, keepdims=True) / LONGEST_STEP)
        if model.family.unfolding:  # an item past the limit slides back along its ridge
            place = items[:, None, model.roles.location_row]
            excess = np.maximum(np.abs(place) - limit, 0)
            items += excess * (self.distance - self.location * np.sign(place))
        return self._confined(items), log_posterior, total

    def _typical_items(self, location: float, outward: NDArray) -> NDArray:
        """Items at a location, slid ``outward`` along their ridge from their priors' centres."""
        items = self.model.rough_prior.centre + 0 * outward
        if self.model.family.unfolding:
            items = np.where(self.location, location + np.copysign(outward, location), items)
            items -= self.distance * outward
        return self._confined(items)

    def _confined(self, items: NDArray) -> NDArray:
        """Well inside their priors' bounds, with the fixed ones at their values."""
        inside = self.model.rough_prior.within_bounds(items, margin=0.1)
        return np.where(self.movable, inside, self.held).astype(np.float32)

    def _log_prior(self, items: NDArray, information: NDArray) -> NDArray:
        """A pool's density is higher where items agree, but its volume is less: (traits,)."""
        model, prior = self.model, self.model.item_prior
        pools = prior.pooling.typical(items)
        total = prior.log_density(items, pools).sum(1) + prior.pool_log_density(pools)
        if prior.pooling.in_use:
            state = ItemState(items, pools, np.zeros(model.traits))
            total += ItemCurvature.at(model, state, information).log_volume()
        return total


def _safe_factor(precision: NDArray) -> NDArray:
    """Rounding to float32 can leave a very large information slightly indefinite."""
    return covariance_factor(precision * (1 + 1e-4 * np.eye(precision.shape[-1])))


def _e_step(nodes: Array, answers: Answers, table: Table) -> tuple[Table, Array, Array, Array]:
    """By guess: the expected counts, and each person's log marginal likelihood, mean and SD."""
    guesses, _, slots, _ = table[0].shape

    def one(guess: Array, table: Table) -> tuple[Table, Array, Array, Array]:
        of_guess = jax.tree.map(lambda a: a[guess // (guesses // len(answers.rows))], answers)
        joint = of_guess.by_person(table) - nodes[:, None] ** 2 / 2
        peak = apart(reduce(jnp.maximum, jnp.unstack(joint, axis=1)))
        weights = jnp.exp(jnp.maximum(joint - peak[:, None], LOG_TINY))
        total, first, second = jnp.unstack(nodes ** np.arange(3)[:, None] @ weights, axis=1)
        mean = first / total
        sd = jnp.sqrt(jnp.maximum(second / total - mean**2, 0))
        counts = of_guess.by_item(apart(weights * (1 / total)[:, None]).mT, slots)
        return counts, peak + jnp.log(total), mean, sd

    return each_in_turn(one, jnp.arange(guesses), table)
