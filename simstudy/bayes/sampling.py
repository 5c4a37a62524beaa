"""NUTS for a `Posterior`, in blocks of draws until the chains have converged.

The sampler is NumPyro's. `MCMC.run` would compile it again for every data set, so here the data are
arguments of two programs: one starts the chains, and the other advances them by a block.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from numpyro.infer import NUTS
from numpyro.infer.hmc import HMCState

from simstudy.bayes.options import NumPyroOptions
from simstudy.bayes.posterior import Posterior, Sites, posterior_of
from simstudy.checking import unknown
from simstudy.contracts import Estimate, Estimation
from simstudy.mcmc.compilation import WITHOUT_YNN, Program, each_in_turn
from simstudy.mcmc.diagnostics import are_stray
from simstudy.mcmc.noise import draw_keys
from simstudy.mcmc.stopping import BLOCK, CHAINS, Chains
from simstudy.mcmc.trees import stack

START_RADIUS = 2  # chains start uniformly within this of 0, as in Stan and NumPyro
MOST_STARTS = 100
FIRST_DRAWS, GROWTH = 500, 0.4  # of each chain at the first check, and from one check to the next
ROUNDING = 4  # a value that varies by no more than so many units in its last place is a constant


class Tuning(NamedTuple):
    warmup: int
    target_accept: float
    max_tree_depth: int
    dense_mass: bool


class ModelProgram(Program):
    """A researcher's model may have products of any size."""

    overruled = WITHOUT_YNN


class NoValidStart(RuntimeError):
    def __init__(self) -> None:
        super().__init__(
            f"the model's density or its gradient is not finite at any of {MOST_STARTS} starts. "
            "Look for data that are NaN or outside their distribution's support, and for a scale "
            "that can be negative."
        )


def fit_model(
    datasets: Sequence[Mapping[str, Any]],
    rngs: Sequence[np.random.Generator],
    options: NumPyroOptions,
) -> list[Estimation]:
    """Fit each data set, given as the model's keywords. Those of one shape run side by side."""
    alike: dict[Posterior, dict[int, Any]] = defaultdict(dict)
    for index, keywords in enumerate(datasets):
        posterior, data = posterior_of(options.model, keywords)
        alike[posterior][index] = data
    fits: dict[int, Estimation] = {}
    for posterior, members in alike.items():
        own_rngs = [rngs[index] for index in members]
        runs = _sample(posterior, stack(list(members.values())), own_rngs, options)
        fits |= {index: run.result() for index, run in zip(members, runs, strict=True)}
    return [fits[index] for index in range(len(datasets))]


class Run:
    """One data set's draws after warm-up."""

    def __init__(self, posterior: Posterior, options: NumPyroOptions) -> None:
        self.options, self.latent = options, list(posterior.latent)
        self.chains = Chains(options.min_ess, options.max_draws)
        self.divergences = self.gradients = 0
        self._varying: NDArray | None = None

    @property
    def finished(self) -> bool:
        return self.chains.diagnostics is not None

    @property
    def blocks_wanted(self) -> int:
        """Before the next check, which for a small model costs as much as hundreds of draws."""
        chains = self.chains
        allowed = (self.options.max_draws - chains.length) * chains.thinning
        wanted = max(FIRST_DRAWS - chains.sweeps, GROWTH * chains.sweeps)
        return 0 if self.finished else math.ceil(min(allowed, wanted) / BLOCK)

    def add(self, sites: Mapping[str, NDArray], diverging: NDArray, steps: NDArray) -> None:
        """Each array is (chains, draws, ...). All sampled and reported sites must converge."""
        for name in self.options.parameters or ():
            if name not in sites:
                raise unknown("site in `parameters`:", name, sites, "parameters")
        reported = {name: sites[name] for name in self.options.parameters or sites}
        columns = [
            sites[name].reshape(*steps.shape, -1) for name in sorted({*self.latent, *reported})
        ]
        monitored = np.concatenate(columns, -1).transpose(2, 0, 1)
        if self._varying is None:
            self._varying = _varies(monitored, np.finfo(sites[self.latent[0]].dtype).eps)
        self.chains.add(monitored[self._varying], reported)
        self.divergences += int(diverging.sum())
        self.gradients += int(steps.sum())

    def result(self) -> Estimation:
        """Posterior means and SDs, and equal-tailed intervals."""
        diagnostics, draws = self.chains.diagnostics, self.chains.draws()
        assert diagnostics is not None
        tail = (1 - self.options.level) / 2
        estimates = {}
        for name, values in draws.items():
            pooled = values.reshape(-1, *values.shape[2:]).astype(float)
            lower, upper = np.quantile(pooled, [tail, 1 - tail], axis=0)
            estimates[name] = Estimate(pooled.mean(0), pooled.std(0, ddof=1), lower, upper)
        has_mixed = bool(diagnostics.shortfall(self.options.min_ess).max() <= 1)
        details = {
            **diagnostics.worst(),
            "draws": self.chains.length,
            "sweeps_per_draw": self.chains.thinning,
            "divergences": self.divergences,
            "gradients": self.gradients,
        }
        converged = has_mixed and are_stray(self.divergences, CHAINS * self.chains.sweeps)
        return Estimation(estimates, converged, details, draws=draws)


def _varies(draws: NDArray, precision: float) -> NDArray[np.bool_]:
    """Which of (parameters, chains, draws) are not constants, as a correlation's diagonal is.

    Chains start apart, so those that are stuck still differ from each other.
    """
    return ~(np.ptp(draws, axis=(1, 2)) <= ROUNDING * precision * np.abs(draws).max((1, 2)))


def _sample(
    posterior: Posterior, data: Any, rngs: Sequence[np.random.Generator], options: NumPyroOptions
) -> list[Run]:
    tuning = Tuning(*(getattr(options, name) for name in Tuning._fields))
    data = jax.device_put(data)
    states = _start(posterior, tuning, data, rngs)
    advance = ModelProgram.in_turn(_advance, posterior, tuning)
    for _ in range(options.warmup // BLOCK):
        states, _ = advance(data, states)
    runs = [Run(posterior, options) for _ in rngs]
    while not all(run.finished for run in runs):
        blocks = []
        for _ in range(max(run.blocks_wanted for run in runs)):
            states, block = advance(data, states)
            blocks.append(block)
        sites, diverging, steps = jax.tree.map(lambda *parts: np.concatenate(parts, 2), *blocks)
        for index, run in enumerate(runs):
            if not run.finished:
                run.add({k: v[index] for k, v in sites.items()}, diverging[index], steps[index])
    return runs


def _start(
    posterior: Posterior, tuning: Tuning, data: Any, rngs: Sequence[np.random.Generator]
) -> HMCState:
    """The states of (data sets, chains), each where the density and its gradient are finite."""
    begin = ModelProgram.in_turn(_begin, posterior, tuning)
    keys = np.stack([draw_keys(rng, CHAINS) for rng in rngs])
    positions = {
        name: np.empty((len(rngs), CHAINS, *site.shape), site.dtype)
        for name, site in posterior.latent.items()
    }
    is_valid = np.zeros((len(rngs), CHAINS), bool)
    for _ in range(MOST_STARTS):
        for index, chain in np.argwhere(~is_valid):
            for values in positions.values():
                values[index, chain] = rngs[index].uniform(
                    -START_RADIUS, START_RADIUS, values.shape[2:]
                )
        states = begin(data, positions, keys)
        is_valid = np.isfinite(np.asarray(states.potential_energy))
        for gradient in map(np.asarray, states.z_grad.values()):
            is_valid &= np.isfinite(gradient).reshape(*is_valid.shape, -1).all(-1)
        if is_valid.all():
            return states
    raise NoValidStart


def _kernel(posterior: Posterior, tuning: Tuning, data: Any) -> NUTS:
    return NUTS(
        potential_fn=partial(posterior.potential, data),
        target_accept_prob=tuning.target_accept,
        max_tree_depth=tuning.max_tree_depth,
        dense_mass=tuning.dense_mass,
    )


def _begin(posterior: Posterior, tuning: Tuning, data: Any, starts: Sites, keys: Any) -> HMCState:
    def begin_chain(start: Sites, key: Any) -> HMCState:
        return _kernel(posterior, tuning, data).init(key, tuning.warmup, start, (), {})

    return each_in_turn(begin_chain, starts, keys)


def _advance(posterior: Posterior, tuning: Tuning, data: Any, states: HMCState) -> Any:
    """A block of one data set's chains. The kernel adapts until its count reaches the warm-up."""

    def advance_chain(state: HMCState) -> Any:
        kernel = _kernel(posterior, tuning, data)
        kernel.init(state.rng_key, tuning.warmup, state.z, (), {})  # which sets the kernel up

        def step(state: HMCState, _: None) -> Any:
            state = kernel.sample(state, (), {})
            return state, (posterior.sites(data, state.z), state.diverging, state.num_steps)

        return jax.lax.scan(step, state, length=BLOCK)

    return each_in_turn(advance_chain, states)
