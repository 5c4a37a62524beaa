"""Running the chains of a Gibbs kernel in compiled blocks, for one data set or a batch."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from simstudy.irt.estimators.additive.kernel import AdditiveGibbs
from simstudy.irt.estimators.chains import (
    CHAINS,
    Block,
    Run,
    disperse,
    record_block,
)
from simstudy.irt.estimators.gibbs.kernel import LONG_WARMUP, LatticeGibbs
from simstudy.irt.estimators.gibbs.modes import leave_minor_modes
from simstudy.irt.estimators.position import Position
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.review import Trouble, review
from simstudy.irt.estimators.runtime import compiled, draw_keys, over, side_by_side, stack
from simstudy.irt.estimators.start import Mode
from simstudy.irt.orientation import principal_locations

HOST_THREADS = 6  # to check a batch's convergence, which would otherwise keep a GPU waiting
REMEMBERED = 10  # positions of each chain, a block apart
Kernel = LatticeGibbs | AdditiveGibbs


class Setback(NamedTuple):
    run: int  # its index
    trouble: Trouble
    visited: list[Position]  # where its chains have lately stood


def sample(
    kernel: Kernel,
    runs: list[Run],
    modes: list[Mode],
    answers: Any,
    rngs: Sequence[np.random.Generator],
) -> Iterator[tuple[int, Block]]:
    """Warm up, then add blocks to the runs until all have ended. Yields each, by its run.

    A run in trouble drops its draws, and goes on by itself after a longer warm-up.
    """
    announce("compiling and warming up")
    model = kernel.model
    starts = [disperse(model, mode, rng) for mode, rng in zip(modes, rngs, strict=True)]
    references = np.stack([mode.select(0).locations(model) for mode in modes])
    setbacks = yield from _attempt(
        kernel, dict(enumerate(runs)), stack(starts), references, answers, rngs
    )
    while setbacks and isinstance(kernel, LatticeGibbs):
        announce("adapting again")
        index, trouble, visited = setbacks.pop(0)
        own, run, moved = _select(answers, index), runs[index], None
        if trouble.disputed.any() and model.family.unfolding:
            moved = leave_minor_modes(kernel, own, visited, trouble.disputed)
        run.restart(run.sweeps if moved else trouble.sweeps)
        start = moved or visited[-1]
        start, reference, own = jax.tree.map(
            lambda values: values[None], (start, references[index], own)
        )
        setbacks += yield from _attempt(kernel, {index: run}, start, reference, own, [rngs[index]])


def _attempt(
    kernel: Kernel,
    runs: dict[int, Run],
    starts: Position,
    references: NDArray,
    answers: Any,
    rngs: Sequence[np.random.Generator],
) -> Generator[tuple[int, Block], None, list[Setback]]:
    """One warm-up and its draws, until each run has ended or met a setback."""
    model, first = kernel.model, next(iter(runs.values()))
    step = partial(advance, kernel, side_by_side(len(runs)), answers)
    keys = np.array([draw_keys(rng, CHAINS) for rng in rngs])
    states = begin(kernel, keys, starts, kernel.warmup if first.adaptations == 1 else LONG_WARMUP)
    while np.less(states.i, states.warmup).all():
        states, block = step(states, references, 1)
        if isinstance(kernel, LatticeGibbs):
            states = kernel.reviewed(states)
    if model.reflectable.any():  # the chains may have left their starts far behind
        locations = np.asarray(block.items)[..., model.roles.location.argmax(), :]
        references = np.stack([principal_locations(model.structure, own) for own in locations])

    going, setbacks = dict(enumerate(runs.items())), []
    visited: deque[Position] = deque(maxlen=REMEMBERED)
    with ThreadPoolExecutor(HOST_THREADS) as threads:
        while going:
            states, block = step(states, references, first.sweeps)
            visited.append(states.z)
            blocks = list(map(Block, *jax.device_get(block)))
            active = [run for _, run in going.values()]
            list(threads.map(Run.add, active, [blocks[place] for place in going]))
            announce("sampling", active[0].columns)
            for place, (index, run) in list(going.items()):
                yield index, blocks[place]
                trouble = review(run) if isinstance(kernel, LatticeGibbs) else None
                if trouble:
                    setbacks.append(Setback(index, trouble, [_select(z, place) for z in visited]))
                if trouble or run.result:
                    del going[place]
    return setbacks


def _select(arrays: Any, index: int) -> Any:
    return jax.tree.map(lambda values: np.asarray(values)[index], arrays)


@compiled
def begin(kernel: Kernel, keys: Array, positions: Position, warmup: int) -> Any:
    """Initial states, from keys and positions with leading axes (data sets, chains)."""

    def one(key: Array, position: Position) -> Any:
        return kernel.init(jax.random.wrap_key_data(key), warmup, position, (), {})

    return jax.vmap(jax.vmap(one))(keys, positions)


@partial(compiled, static=2)
def advance(
    kernel: Kernel, vectorised: bool, answers: Any, states: Any, references: NDArray, sweeps: int
) -> tuple[Any, Block]:
    """Run one block, of so many ``sweeps`` a draw, turning the draws towards the ``references``."""
    # All chains share their counters, so that vectorising keeps warm-up's branches as branches.
    i, warmup = states.i[0, 0], states.warmup[0, 0]

    def run_chain(answers: Any, reference: Array, state: Any) -> tuple[Any, Block]:
        def draw(state: Any) -> Any:
            return lax.fori_loop(0, sweeps, lambda _, s: kernel.sample(s, (answers,), {}), state)

        return record_block(
            kernel.model, draw, kernel.report, state._replace(i=i, warmup=warmup), reference
        )

    def run_chains(states: Any, answers: Any, reference: Array) -> tuple[Any, Block]:
        return over(vectorised, partial(run_chain, answers, reference), states)

    return over(vectorised, run_chains, states, answers, references)
