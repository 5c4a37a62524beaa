"""The same model with every person and item as it stands, fitted by NumPyro's NUTS.

It is the reference for the other samplers. With unfolding items, a person who disagrees with
everything has a mode at each end of the trait, and NUTS cannot cross between them. So each of its
steps is followed by a Metropolis step that mirrors persons.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState
from numpyro.infer.hmc_util import build_adaptation_schedule

from simstudy.irt.background import Background
from simstudy.irt.data import Responses
from simstudy.irt.estimators.answers import indicators_of
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.grid import along
from simstudy.irt.estimators.likelihood import ResponseFunction, response_function
from simstudy.irt.estimators.options import NutsOptions
from simstudy.irt.estimators.position import ItemState, Position, StandardPrior
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.sampling import Run, chains_of, sample
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.linear_algebra import diagonal, invert_lower
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Components
from simstudy.irt.priors.pooling import Pools
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import Program, on_device
from simstudy.mcmc.diagnostics import are_stray
from simstudy.mcmc.noise import draw_keys
from simstudy.mcmc.stopping import BLOCK, CHAINS
from simstudy.mcmc.trees import assign, concatenate, stack

Coordinates = dict[str, Array]
MIRROR_SD = 0.5  # of the point about which a person is mirrored


class NutsTarget(NamedTuple):
    """The posterior in coordinates without bounds. The persons' traits are whitened.

    Cells of the arrays that stand for no parameter are standard normal, and mean nothing.
    """

    response: ResponseFunction
    prior: StandardPrior
    indicators: Array  # (categories, traits, slots, persons)
    background: Background | None
    unfolding: bool

    @classmethod
    def of(cls, model: Model, data: Responses) -> NutsTarget:
        indicators = indicators_of(data, model.roles.groups).swapaxes(0, 1)
        background = data.background and data.background.padded(len(data.values))
        return cls(
            response_function(model),
            StandardPrior.of(model),
            jax.device_put(indicators),
            background,
            model.family.unfolding,
        )

    def coordinates(self, position: Position) -> Coordinates:
        prior, stated = self.prior, self.prior.on_stated_scale(position.state)
        x = {
            "items": jnp.where(prior.items.free, prior.items.coordinates(stated.items), 0),
            "population": jnp.asarray(prior.population.coordinates(position.population)),
        }
        components = prior.population.population.components(position.population)
        if self.background is None:
            x["persons"] = invert_lower(_whole_cholesky(components)) @ position.theta
        else:
            centred = position.theta - self.background.means(position.population)
            x["persons"] = _by_group(self.background, invert_lower(components.cholesky), centred)
        if prior.items.pooling.in_use:
            x["pools"] = stated.pools.flat() * prior.items.pooling.used.flat()
        if prior.population.marker:
            x["log_sd"] = position.state.log_sd
        return x

    def at(self, x: Coordinates) -> tuple[Position, Array]:
        """The position at some coordinates, and their log posterior density."""
        position, shared, by_person = self.terms(x)
        return position, shared + by_person.sum()

    def terms(self, x: Coordinates) -> tuple[Position, Array, Array]:
        """As `at`, with the terms that depend on a person's traits set apart, by person."""
        prior, pooling = self.prior.items, self.prior.items.pooling
        items, log_jacobian = prior.at(x["items"])
        pools = Pools.from_flat(x["pools"]) if pooling.in_use else pooling.mean
        total = (log_jacobian + prior.log_density(items, pools)).sum()
        total += prior.pool_log_density(pools).sum() - (~prior.free * x["items"] ** 2).sum() / 2
        if pooling.in_use:
            total -= (~pooling.used.flat() * x["pools"] ** 2).sum() / 2

        traits = self.prior.population.population.traits
        log_sd = x.get("log_sd", jnp.zeros(traits))
        values, log_density = self.prior.population.at(x["population"], log_sd)
        log_weights, means, cholesky = components = self.prior.population.population.components(
            values
        )
        if self.background is None:
            whole = _whole_cholesky(components)
            theta = whole @ x["persons"]
        else:
            theta = self.background.means(values) + _by_group(
                self.background, cholesky, x["persons"]
            )
        if len(means) == 1 or self.background is not None:
            by_person = -(x["persons"] ** 2).sum(0) / 2
        else:
            squares = ((invert_lower(cholesky) @ (theta - means[..., None])) ** 2).sum(1)
            log_factor = log_weights - jnp.log(diagonal(cholesky) / diagonal(whole)).sum(1)
            by_person = jax.nn.logsumexp(log_factor[:, None] - squares / 2, 0)

        stated = jnp.exp(log_sd)[:, None] * theta[:traits]
        measured = along(self.prior.directions, stated)[:, None]
        table = self.response.log_probabilities(items, measured, theta[-1])
        for logs, chosen in zip(table, self.indicators, strict=True):
            by_person += (logs * chosen).sum((0, 1))
        state = self.prior.rescaled(ItemState(items, pools, 0 * log_sd), 0 * log_sd, -log_sd)
        return Position(state, values, theta), total + log_density, by_person


class Seat(NamedTuple):
    """What a sampler needs of one data set. ``starts`` and ``keys`` have a first axis of chains."""

    target: NutsTarget
    starts: Position
    keys: NDArray


class NutsSampler:
    """The chains of some data sets. `MCMC.run` would compile again for every data set.

    Parameters
    ----------
    seats : for each data set, its target and its chains' starts and keys.

    Attributes
    ----------
    steps, divergences, gradients : by data set; the last two since warm-up.
    """

    def __init__(self, seats: Sequence[Seat], options: NutsOptions) -> None:
        self.warmup = options.warmup
        self.steps, self.divergences, self.gradients = np.zeros((3, len(seats)), int)
        without_data = seats[0].target._replace(indicators=None, background=None)
        settings = without_data, options.warmup, options.target_accept
        self._begin = Program.in_turn(_begin, *settings)
        self._step = Program.in_turn(_step, *settings)
        chains = concatenate([self._chains(seat) for seat in seats])
        self.data, self.states, self.position = jax.device_put(chains)

    def _chains(self, seat: Seat) -> tuple[Any, HMCState, Position]:
        data = stack([(seat.target.indicators, seat.target.background)] * len(seat.keys))
        return data, self._begin(data, seat.starts, seat.keys), seat.starts

    def admit(self, data_set: int, seat: Seat) -> None:
        """Give one data set's place to another."""
        before = self.data, self.states, self.position
        chains = assign(before, chains_of(data_set), self._chains(seat))
        self.data, self.states, self.position = jax.device_put(chains)
        self.steps[data_set] = self.divergences[data_set] = self.gradients[data_set] = 0

    def warming_up(self) -> NDArray[np.bool_]:
        return (self.steps < self.warmup).repeat(CHAINS)

    def sweep(self) -> None:
        self.states, self.position = self._step(self.data, self.states)
        self.steps += 1
        if (drawing := self.steps > self.warmup).any():
            diverging, gradients = np.reshape(
                jax.device_get((self.states.diverging, self.states.num_steps)),
                (2, len(drawing), -1),
            ).sum(2)
            self.divergences += drawing * diverging
            self.gradients += drawing * gradients
        elif self.steps[0] % BLOCK == 0:
            announce(f"warming up, {self.steps[0]:,} of {self.warmup:,} steps")


def _by_group(background: Background, matrices: Array, rows: Array) -> Array:
    """Each person's column of ``rows`` times their own group's matrix."""
    return (background.groups[:, None] * (matrices @ rows)).sum(0)


def _whole_cholesky(components: Components) -> Array:
    if len(components.means) == 1:
        return components.cholesky[0]
    return jnp.linalg.cholesky(components.covariance)


def _potential(target: NutsTarget, x: Coordinates) -> Array:
    return -target.at(x)[1]


def _begin(
    target: NutsTarget, warmup: int, target_accept: float, data: Any, start: Position, key: Array
) -> HMCState:
    target = target._replace(indicators=data[0], background=data[1])
    kernel = NUTS(potential_fn=partial(_potential, target), target_accept_prob=target_accept)
    return kernel.init(key, warmup, target.coordinates(start), (), {})


def _step(
    target: NutsTarget, warmup: int, target_accept: float, data: Any, state: HMCState
) -> tuple[HMCState, Position]:
    target = target._replace(indicators=data[0], background=data[1])
    kernel = NUTS(potential_fn=partial(_potential, target), target_accept_prob=target_accept)
    kernel.init(state.rng_key, warmup, state.z, (), {})  # which sets the kernel up
    state = kernel.sample(state, (), {})
    if target.unfolding:
        # Jumps would enter the mass matrix, which must fit a person's spread within one mode.
        windows = build_adaptation_schedule(warmup)
        is_measuring = (state.i > windows[0].end) & (state.i <= windows[-1].start)
        state = jax.lax.cond(
            is_measuring, lambda same: same, partial(_mirror_persons, target), state
        )
    return state, target.at(state.z)[0]


def _mirror_persons(target: NutsTarget, state: HMCState) -> HMCState:
    """Offer each person the image about a random point, on each trait in turn and then on all."""
    traits = len(state.z["persons"])
    turns = np.vstack([np.eye(traits), np.ones(traits)]).astype(bool)
    keys = jax.random.split(state.rng_key, len(turns) + 1)

    def mirror(z: Coordinates, turn: tuple[Array, Array]) -> tuple[Coordinates, None]:
        chosen, (for_centres, for_acceptance) = turn[0], jax.random.split(turn[1])
        position, _, current = target.terms(z)
        theta = position.theta
        centres = MIRROR_SD * jax.random.normal(for_centres, theta.shape, theta.dtype)
        mirrored = position._replace(theta=jnp.where(chosen[:, None], 2 * centres - theta, theta))
        offered = target.coordinates(mirrored)["persons"]
        gain = target.terms(z | {"persons": offered})[2] - current
        accepted = jnp.log(jax.random.uniform(for_acceptance, gain.shape)) < gain
        return z | {"persons": jnp.where(accepted, offered, z["persons"])}, None

    z, _ = jax.lax.scan(mirror, state.z, (turns, keys[1:]))
    potential, gradient = jax.value_and_grad(partial(_potential, target))(z)
    return state._replace(z=z, z_grad=gradient, potential_energy=potential, rng_key=keys[0])


def fit_nuts(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: NutsOptions,
    slots: int,
) -> Iterator[tuple[int, Fitted]]:
    """Sample ``slots`` data sets at a time, and yield each fit with its index when it ends."""

    def entry(data: Responses, rng: np.random.Generator) -> tuple[Seat, Run]:
        with on_device("cpu"):  # as for `gibbs`
            modes = find_modes(model, [data], options.anchors)[0]
        reference = modes.select(0).locations(model)
        return _entry(model, data, disperse(model, modes, rng), reference, rng, options)

    return _sample(map(entry, datasets, rngs, strict=True), options, slots)


def sample_from(
    model: Model,
    data: Responses,
    starts: Position,
    reference: NDArray,
    rng: np.random.Generator,
    options: NutsOptions,
) -> Fitted:
    """Run one chain from each start until they have converged, or reach the cap on draws."""
    entry = _entry(model, data, starts, reference, rng, options)
    return dict(_sample(iter([entry]), options, slots=1))[0]


def _entry(
    model: Model,
    data: Responses,
    starts: Position,
    reference: NDArray,
    rng: np.random.Generator,
    options: NutsOptions,
) -> tuple[Seat, Run]:
    seat = Seat(NutsTarget.of(model, data), starts, draw_keys(rng, CHAINS))
    return seat, Run(model, options, len(data.values), reference)


def _sample(
    entries: Iterator[tuple[Seat, Run]], options: NutsOptions, slots: int
) -> Iterator[tuple[int, Fitted]]:
    """Empty slots are filled with copies, since the arrays' shapes can change last bits."""
    first = list(islice(entries, slots))
    announce("compiling and warming up")
    empty = slots - len(first)
    sampler = NutsSampler([seat for seat, _ in first + first[:1] * empty], options)
    runs: list[Run | None] = [run for _, run in first]
    runs += [None] * empty
    indices, waiting = list(range(slots)), enumerate(entries, slots)
    for slot, _ in sample(sampler, runs):
        if (run := runs[slot]) and run.finished:
            yield indices[slot], _result(sampler, slot, run)
            runs[slot] = None
            if following := next(waiting, None):
                indices[slot], (seat, runs[slot]) = following
                sampler.admit(slot, seat)


def _result(sampler: NutsSampler, slot: int, run: Run) -> Fitted:
    fit, divergences = run.result(), int(sampler.divergences[slot])
    details = {**fit.details, "divergences": divergences, "gradients": int(sampler.gradients[slot])}
    converged = fit.converged and are_stray(divergences, CHAINS * run.chains.sweeps)
    return replace(fit, converged=converged, details=details)
