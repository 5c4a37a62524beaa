"""The same model with every person and item as it stands, fitted by NumPyro's NUTS.

It is the reference for the other samplers.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState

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
from simstudy.irt.estimators.sampling import Run, sample
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.linear_algebra import diagonal, invert_lower
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Components
from simstudy.irt.priors.pooling import Pools
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import Program
from simstudy.mcmc.diagnostics import are_stray
from simstudy.mcmc.noise import draw_keys
from simstudy.mcmc.stopping import BLOCK, CHAINS

Coordinates = dict[str, Array]


class NutsTarget(NamedTuple):
    """The posterior in coordinates without bounds. The persons' traits are whitened.

    Cells of the arrays that stand for no parameter are standard normal, and mean nothing.
    """

    response: ResponseFunction
    prior: StandardPrior
    indicators: Array  # (categories, traits, slots, persons)
    background: Background | None

    @classmethod
    def of(cls, model: Model, data: Responses) -> NutsTarget:
        indicators = indicators_of(data, model.roles.groups).swapaxes(0, 1)
        background = data.background and data.background.padded(len(data.values))
        return cls(
            response_function(model),
            StandardPrior.of(model),
            jax.device_put(indicators),
            background,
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
            total += log_density - (x["persons"] ** 2).sum() / 2
        else:
            squares = ((invert_lower(cholesky) @ (theta - means[..., None])) ** 2).sum(1)
            log_factor = log_weights - jnp.log(diagonal(cholesky) / diagonal(whole)).sum(1)
            total += log_density + jax.nn.logsumexp(log_factor[:, None] - squares / 2, 0).sum()

        stated = jnp.exp(log_sd)[:, None] * theta[:traits]
        measured = along(self.prior.directions, stated)[:, None]
        table = self.response.log_probabilities(items, measured, theta[-1])
        for logs, chosen in zip(table, self.indicators, strict=True):
            total += (logs * chosen).sum()
        state = self.prior.rescaled(ItemState(items, pools, 0 * log_sd), 0 * log_sd, -log_sd)
        return Position(state, values, theta), total


class NutsSampler:
    """One data set's chains. `MCMC.run` would compile again for every data set."""

    def __init__(
        self, target: NutsTarget, starts: Position, keys: NDArray, options: NutsOptions
    ) -> None:
        settings = target, options.warmup, options.target_accept
        self.position, self.warmup, self.steps = starts, options.warmup, 0
        self.divergences = self.gradients = 0
        self.states = Program.in_turn(_begin, *settings)(starts, keys)
        self._step = Program.in_turn(_step, *settings)

    def warming_up(self) -> NDArray[np.bool_]:
        return np.full(CHAINS, self.steps < self.warmup)

    def sweep(self) -> None:
        self.states, self.position = self._step(self.states)
        self.steps += 1
        if self.steps > self.warmup:
            self.divergences += int(np.sum(np.asarray(self.states.diverging)))
            self.gradients += int(np.sum(np.asarray(self.states.num_steps)))
        elif self.steps % BLOCK == 0:
            announce(f"warming up, {self.steps:,} of {self.warmup:,} steps")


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
    target: NutsTarget, warmup: int, target_accept: float, start: Position, key: Array
) -> HMCState:
    kernel = NUTS(potential_fn=partial(_potential, target), target_accept_prob=target_accept)
    return kernel.init(key, warmup, target.coordinates(start), (), {})


def _step(
    target: NutsTarget, warmup: int, target_accept: float, state: HMCState
) -> tuple[HMCState, Position]:
    kernel = NUTS(potential_fn=partial(_potential, target), target_accept_prob=target_accept)
    kernel.init(state.rng_key, warmup, state.z, (), {})  # which sets the kernel up
    state = kernel.sample(state, (), {})
    return state, target.at(state.z)[0]


def fit_nuts(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: NutsOptions,
) -> list[Fitted]:
    fits = []
    for data, rng in zip(datasets, rngs, strict=True):
        modes = find_modes(model, [data], options.anchors)[0]
        reference = modes.select(0).locations(model)
        fits.append(sample_from(model, data, disperse(model, modes, rng), reference, rng, options))
    return fits


def sample_from(
    model: Model,
    data: Responses,
    starts: Position,
    reference: NDArray,
    rng: np.random.Generator,
    options: NutsOptions,
) -> Fitted:
    """Run one chain from each start until they have converged, or reach the cap on draws."""
    announce("compiling and warming up")
    sampler = NutsSampler(NutsTarget.of(model, data), starts, draw_keys(rng, CHAINS), options)
    run = Run(model, options, len(data.values), reference)
    for _ in sample(sampler, [run]):
        pass
    fit = run.result()
    details = {**fit.details, "divergences": sampler.divergences, "gradients": sampler.gradients}
    converged = fit.converged and are_stray(sampler.divergences, CHAINS * run.chains.sweeps)
    return replace(fit, converged=converged, details=details)
