"""Running the chains of a Gibbs kernel in compiled blocks, for one data set or a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.estimators.additive.kernel import AdditiveGibbs
from simstudy.irt.estimators.chains import (
    CHAINS,
    Block,
    Run,
    disperse,
    record_block,
)
from simstudy.irt.estimators.gibbs.kernel import LatticeGibbs
from simstudy.irt.estimators.position import Position
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.runtime import compiled, draw_keys, over, side_by_side, stack
from simstudy.irt.estimators.start import Mode

HOST_THREADS = 6  # to check a batch's convergence, which would otherwise keep a GPU waiting
Kernel = LatticeGibbs | AdditiveGibbs


def sample(
    kernel: Kernel,
    runs: list[Run],
    modes: list[Mode],
    answers: Any,
    rngs: Sequence[np.random.Generator],
) -> Iterator[tuple[int, Block]]:
    """Warm up, then add blocks to the runs until all have ended. Yields each, by its run."""
    announce("compiling and warming up")
    model, vectorised = kernel.model, side_by_side(len(modes))
    starts = [disperse(model, mode, rng) for mode, rng in zip(modes, rngs, strict=True)]
    states = begin(kernel, np.array([draw_keys(rng, CHAINS) for rng in rngs]), stack(starts))
    references = np.stack([mode.select(0).locations(model) for mode in modes])
    while np.less(states.i, states.warmup).all():
        states = advance(kernel, vectorised, states, answers, references)[0]
        if isinstance(kernel, LatticeGibbs):
            states = kernel.reviewed(states)
    with ThreadPoolExecutor(HOST_THREADS) as threads:
        while going := [index for index, run in enumerate(runs) if run.result is None]:
            states, block = advance(kernel, vectorised, states, answers, references)
            blocks = list(map(Block, *jax.device_get(block)))
            list(threads.map(Run.add, [runs[i] for i in going], [blocks[i] for i in going]))
            announce("sampling", runs[going[0]].columns)
            yield from ((index, blocks[index]) for index in going)


@compiled
def begin(kernel: Kernel, keys: Array, positions: Position) -> Any:
    """Initial states, from keys and positions with leading axes (data sets, chains)."""

    def one(key: Array, position: Position) -> Any:
        return kernel.init(jax.random.wrap_key_data(key), kernel.warmup, position, (), {})

    return jax.vmap(jax.vmap(one))(keys, positions)


@partial(compiled, static=2)
def advance(
    kernel: Kernel, vectorised: bool, states: Any, answers: Any, references: NDArray
) -> tuple[Any, Block]:
    """Run one block. Draws are turned towards each data set's reference locations."""
    # All chains share their counters, so that vectorising keeps warm-up's branches as branches.
    i, warmup = states.i[0, 0], states.warmup[0, 0]

    def run_chain(answers: Any, reference: Array, state: Any) -> tuple[Any, Block]:
        def sweep(state: Any) -> Any:
            return kernel.sample(state, (answers,), {})

        return record_block(
            kernel.model, sweep, kernel.report, state._replace(i=i, warmup=warmup), reference
        )

    def run_chains(states: Any, answers: Any, reference: Array) -> tuple[Any, Block]:
        return over(vectorised, partial(run_chain, answers, reference), states)

    return over(vectorised, run_chains, states, answers, references)
