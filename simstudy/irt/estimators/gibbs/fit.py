"""Fitting with the lattice Gibbs sampler: start, choose a grid, and run until converged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from simstudy.irt.estimators.chains import BLOCK, CHAINS, Block, Run, disperse, record_block
from simstudy.irt.estimators.gibbs.kernel import LatticeGibbs, State
from simstudy.irt.estimators.grid import LADDER, Grid, choose_grid, interpolation_error, tolerance
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.position import Position
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.runtime import compiled, draw_keys, stack
from simstudy.irt.estimators.start import Mode, find_modes
from simstudy.irt.models.data import Responses
from simstudy.irt.models.model import Model

WARMUP = 100


def fit_gibbs(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
) -> list[Fitted]:
    """Fit data sets of one shape. Each stops when it has converged, or at the cap on draws."""
    indicators = np.stack([data.indicators() for data in datasets])
    modes = [
        find_modes(model, data, own, options.anchors)
        for data, own in zip(datasets, indicators, strict=True)
    ]
    persons = indicators.shape[-1]
    reach = options.reach or Grid.reach_for(persons)
    size = options.nodes or max(
        choose_grid(model, mode.items[0], mode.sd[0], reach).size for mode in modes
    )
    while True:
        kernel = LatticeGibbs(model, Grid(size, reach))
        fits = _sample(kernel, modes, jax.device_put(indicators), rngs, options)
        # The posterior may turn out steeper than the start was.
        accurate = all(fit.details["grid_error"] < 2 * tolerance(persons) for fit in fits)
        if accurate or options.nodes or size == LADDER[-1]:
            return fits
        size = LADDER[LADDER.index(size) + 1]


def _sample(
    kernel: LatticeGibbs,
    modes: list[Mode],
    indicators: Array,
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
) -> list[Fitted]:
    model, vectorised = kernel.model, len(modes) > 1 or jax.default_backend() != "cpu"
    starts = [disperse(model, mode, rng) for mode, rng in zip(modes, rngs, strict=True)]
    states = begin(kernel, np.array([draw_keys(rng, CHAINS) for rng in rngs]), stack(starts))
    references = np.stack([mode.select(0).locations(model) for mode in modes])
    for _ in range(WARMUP // BLOCK):
        states = advance(kernel, vectorised, states, indicators, references)[0]
    runs = [Run(model, options) for _ in modes]
    while any(run.result is None for run in runs):
        states, block = advance(kernel, vectorised, states, indicators, references)
        for run, *own in zip(runs, *jax.device_get(block), strict=True):
            if run.result is None:
                run.add(Block(*own))
    return [_with_grid_error(run.result, kernel.grid) for run in runs if run.result]


def _with_grid_error(fit: Fitted, grid: Grid) -> Fitted:
    model = fit.model
    items = model.roles.unconstrain(model.structure.to_slots(fit.items, 1))
    standard = model.roles.rescale(items, 0, -np.log(fit.covariance.diagonal())[:, None] / 2)
    error = interpolation_error(model, standard, grid)
    return replace(fit, details={**fit.details, "nodes": grid.size, "grid_error": error})


@compiled
def begin(kernel: LatticeGibbs, keys: Array, positions: Position) -> State:
    """Initial states, from keys and positions with leading axes (data sets, chains)."""

    def one(key: Array, position: Position) -> State:
        return kernel.init(jax.random.wrap_key_data(key), WARMUP, position, (), {})

    return jax.vmap(jax.vmap(one))(keys, positions)


@partial(compiled, static=2)
def advance(
    kernel: LatticeGibbs, vectorised: bool, states: State, indicators: Array, references: NDArray
) -> tuple[State, Block]:
    """Run one block. Draws are turned towards each data set's reference locations.

    A CPU is fastest with one chain at a time, which stays in its cache. A GPU needs them all at
    once, which ``vectorised`` asks for.
    """
    model = kernel.model
    over: Callable[..., Any] = (
        (lambda f, xs: jax.vmap(f)(xs)) if vectorised else lax.map  # type: ignore[assignment]
    )
    # All chains share their counters, so that vectorising keeps warm-up's branches as branches.
    counters = {"i": states.i[0, 0], "warmup": states.warmup[0, 0]}

    def run_chain(indicators: Array, reference: Array, state: State) -> tuple[State, Block]:
        def sweep(state: State) -> State:
            return kernel.sample(state, (indicators,), {})

        def report(state: State) -> tuple[Array, Array, Array]:
            parameters, theta, root = state.z
            sd = jnp.exp(parameters.log_sd)[:, None]
            return parameters.reported(model).items, sd * root, sd * theta

        return record_block(model, sweep, report, state._replace(**counters), reference)

    return over(  # type: ignore[no-any-return]
        lambda one: over(partial(run_chain, *one[1:]), one[0]), (states, indicators, references)
    )
