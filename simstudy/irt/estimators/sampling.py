"""What every sampler does with its chains: record them, orient them, and summarise them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.background import rescaled
from simstudy.irt.estimators.options import SamplerOptions
from simstudy.irt.estimators.position import Position
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.model import Model
from simstudy.irt.naming import columns_of
from simstudy.irt.orientation import default_signs, linked_traits, principal_locations
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Population
from simstudy.mcmc.compilation import Program
from simstudy.mcmc.stopping import BLOCK, CHAINS, Chains
from simstudy.mcmc.trees import stack

HOST_THREADS = 6  # to check a batch's convergence, which would otherwise keep a GPU waiting


class Sampler(Protocol):
    """`CHAINS` chains for each of some data sets, one data set after another along a first axis."""

    @property
    def position(self) -> Position: ...

    def sweep(self) -> None:
        """Advance every chain."""

    def warming_up(self) -> NDArray[np.bool_]:
        """By chain. A warm-up lasts a whole number of blocks."""


class Block(NamedTuple):
    """One data set's chains over `BLOCK` sweeps, oriented and on the reporting scale."""

    draws: Parameters  # (chains, sweeps, ...)
    moments: NDArray  # (2, abilities, persons): the means of θ and θ²


class Run:
    """One data set's draws since its last warm-up.

    Attributes
    ----------
    reference : (items,), the locations towards which every draw is turned.
    adaptations : how many warm-ups have led to these draws.
    """

    def __init__(
        self, model: Model, options: SamplerOptions, persons: int, reference: NDArray
    ) -> None:
        self.model, self.options, self.persons, self.reference = model, options, persons, reference
        self.adaptations = 0
        self.restart()

    def restart(self) -> None:
        """Drop every draw, since the sampler is to warm up."""
        self.chains = Chains(self.options.min_ess, self.options.max_draws)
        self.adaptations += 1
        self._moment_sums: NDArray | float = 0.0

    @property
    def finished(self) -> bool:
        return self.chains.diagnostics is not None

    @property
    def draws(self) -> Parameters:
        draws = self.chains.draws()
        items, covariance = draws.pop("items"), draws.pop("covariance")
        return Parameters(self.model.family, self.model.structure, items, covariance, draws)

    def warm_up(self, block: Block) -> None:
        """The chains may leave their starts far behind, so the reference follows them."""
        if self.model.reflectable.any():
            locations = block.draws.items[..., self.model.roles.location_row, :]
            self.reference = principal_locations(self.model.structure, locations)

    def add(self, block: Block) -> None:
        draws = block.draws
        others = {"items": draws.items, "covariance": draws.covariance, **draws.population}
        self.chains.add(columns_of(self.model).gather(draws), others)
        self._moment_sums = self._moment_sums + BLOCK * block.moments[..., : self.persons]

    def result(self) -> Fitted:
        """Posterior means and SDs, and equal-tailed intervals.

        Each trait faces the way that `default_signs` gives its posterior mean.
        """
        model, options, diagnostics = self.model, self.options, self.chains.diagnostics
        assert diagnostics is not None
        draws = self.draws
        mean, square = np.swapaxes(np.divide(self._moment_sums, self.chains.sweeps), 1, 2)
        if model.reflectable.any():
            locations = draws.items[..., model.roles.location_row, :].mean((0, 1))
            signs = default_signs(model.structure, locations, options.anchors)
            signs = np.where(model.reflectable, signs, 1).astype(np.float32)
            draws = model.reflected(draws, signs)
            mean[:, : model.traits] *= signs
        flat = columns_of(model).gather(draws).reshape(len(diagnostics.rhat), -1)
        tail = (1 - options.level) / 2
        lower, upper = np.quantile(np.sort(flat), [tail, 1 - tail], axis=1)
        return Fitted(
            model,
            parameters=draws.map(lambda values: values.mean((0, 1), dtype=float)),
            estimate=flat.mean(1, dtype=float),
            sd=flat.std(1, ddof=1, dtype=float),
            lower=lower,
            upper=upper,
            scores=mean,
            score_sd=np.sqrt(square - mean**2),
            converged=bool(diagnostics.shortfall(options.min_ess).max() <= 1),
            details={
                **diagnostics.worst(),
                "draws": self.chains.length,
                "sweeps_per_draw": self.chains.thinning,
            },
            draws=draws,
            diagnostics=diagnostics,
        )


def sample(sampler: Sampler, runs: Sequence[Run | None]) -> Iterator[tuple[int, Block]]:
    """Run blocks of sweeps until every run has finished. None stands for an empty slot.

    Yields each block that a run has taken, with that run's index. The caller may then restart or
    replace that run and its chains, since no chain depends on another data set's.
    """
    announce("compiling and warming up")
    model = next(run.model for run in runs if run)
    record = Program.vectorised(_record, model.population, model.roles.location_row)
    with ThreadPoolExecutor(HOST_THREADS) as threads:
        while going := {index: run for index, run in enumerate(runs) if run and not run.finished}:
            warming_up = sampler.warming_up()[::CHAINS]
            blocks = _run_block(sampler, record, model, runs)
            for index, run in going.items():
                if warming_up[index]:
                    run.warm_up(blocks[index])
            drawing = [index for index in going if not warming_up[index]]
            each = threads.map if len(drawing) > 1 else map
            list(each(Run.add, [going[i] for i in drawing], [blocks[i] for i in drawing]))
            if drawing:
                announce("sampling", going[drawing[0]].chains.blocks)
            yield from ((index, blocks[index]) for index in drawing)


def _run_block(
    sampler: Sampler, record: Program, model: Model, runs: Sequence[Run | None]
) -> list[Block]:
    structure = model.structure
    # Its product with a draw's locations is negative for the traits that face the other way.
    linked = linked_traits(structure)[:, structure.home] * model.reflectable[:, None]
    references = np.stack(
        [model.layout.to_slots(linked * (run.reference if run else 0)) for run in runs]
    )
    references = jax.device_put(references.repeat(CHAINS, 0).astype(np.float32))
    chains, _, persons = sampler.position.theta.shape
    sums = np.zeros((chains, 2, len(model.abilities), persons), np.float32)
    sweeps = []
    for _ in range(BLOCK):
        sampler.sweep()
        position = sampler.position
        sums, reported = record(position, references, sums)
        sweeps.append((position.state.items, position.population, *reported))

    by_sweep = stack(jax.device_get(sweeps))  # which starts all the transfers before it waits
    items, values, covariance, log_unit, signs = jax.tree.map(lambda v: v.swapaxes(0, 1), by_sweep)
    items = model.roles.rescale(
        np.moveaxis(items, 2, 0), 0, model.by_direction(log_unit)[..., None]
    )
    items = np.moveaxis(model.layout.from_slots(model.roles.constrain(items)), 0, 2)
    values = rescaled(values, 0 * log_unit, np.exp(log_unit))
    draws = model.reflected(Parameters(model.family, structure, items, covariance, values), signs)
    moments = np.asarray(sums).reshape(len(runs), CHAINS, *sums.shape[1:]).mean(1, float) / BLOCK
    return [
        Block(draws.map(itemgetter(chains_of(index))), moments[index]) for index in range(len(runs))
    ]


def chains_of(data_set: int) -> slice:
    """Where a data set's chains lie along a sampler's first axis."""
    return slice(CHAINS * data_set, CHAINS * (data_set + 1))


def _record(
    population: Population, location_row: int, position: Position, reference: Array, sums: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    """Add one chain's abilities to the ``sums`` of their first two moments.

    Also returns the abilities' covariance, the log of the traits' units, and the signs that turn
    the traits towards the ``reference``.
    """
    values, traits = position.population, population.traits
    agreement = (reference * position.state.items[location_row]).sum((1, 2))
    signs = jnp.where(agreement < 0, -1.0, 1.0)
    sd = jnp.exp(position.state.log_sd)
    unit, covariance = sd * population.unit(values), jnp.asarray(population.covariance(values))
    if population.has_free_covariance:
        covariance *= jnp.outer(sd, sd)

    mean = (
        position.theta * jnp.append(signs * unit, jnp.ones(len(position.theta) - traits))[:, None]
    )
    square = mean**2
    if len(covariance) > len(mean):
        general, variance = population.general_given(values, mean)
        mean, square = jnp.vstack([mean, general]), jnp.vstack([square, general**2 + variance])
    return sums + jnp.stack([mean, square]), (covariance, jnp.log(unit), signs)
