"""Fitting on the lattice: choose a grid, sample, and adapt again or refine the grid if need be."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.estimators.answers import Answers, padded_size
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.em import Mode
from simstudy.irt.estimators.grid import (
    LADDER,
    STEEPEST,
    Grid,
    choose_grid,
    interpolation_error,
    reach_of,
    tolerance,
)
from simstudy.irt.estimators.lattice.modes import leave_minor_facings, leave_minor_modes
from simstudy.irt.estimators.lattice.review import review
from simstudy.irt.estimators.lattice.sampler import LONG_WARMUP, LatticeSampler
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.position import Position
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.sampling import Block, Run, chains_of, sample
from simstudy.irt.items.dif import by_group
from simstudy.irt.model import Model
from simstudy.mcmc.noise import draw_keys
from simstudy.mcmc.stopping import CHAINS, FIRST_CHECK
from simstudy.mcmc.trees import concatenate, select, stack

REMEMBERED = 10  # positions of each chain, a block apart
NEAR_WALL = 0.9  # a draw is steep if a slope is this share of the steepest that the grid allows
MOST_STEEP = 0.01  # the share of draws that may be
HIGH_CORRELATION = 0.8
REACH_SLACK = 1.0  # in SDs: by so much the groups may turn out to lie further than they started


def fit_lattice(
    model: Model,
    datasets: Sequence[Responses],
    modes: Sequence[Mode],
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
    slots: int,
) -> Iterator[tuple[int, Fitted]]:
    """Sample ``slots`` data sets at a time, and yield each fit with its index when it ends.

    Each data set gets the grid that it needs by itself, and shares a sampler only with others on
    that grid. Its posterior may turn out steeper than its start was, and then it waits for a finer
    one. So no fit depends on its companions.
    """
    entries = zip(datasets, modes, rngs, strict=True)
    waiting = [_Entry.first(model, i, *each, options, slots) for i, each in enumerate(entries)]
    while waiting:
        kind = min(entry.kind for entry in waiting)
        alike = [entry for entry in waiting if entry.kind == kind]
        waiting = [entry for entry in waiting if entry.kind != kind]
        for entry, watch in _sample_alike(model, alike, options, slots):
            if not entry.is_last and watch.too_steep:
                waiting.append(entry.finer(entry.reach))
                continue
            fit = watch.result()
            if entry.is_last or fit.details["grid_holds"]:
                yield entry.index, fit
            else:
                reach = _shared_reach(max(entry.reach, watch.needed_reach(fit)), entry.data, slots)
                waiting.append(entry.finer(options.reach or reach))


class _Entry(NamedTuple):
    """A data set that waits to be sampled, on a grid of the first of its ``sizes``."""

    index: int  # type: ignore[assignment]
    data: Responses
    modes: Mode
    rng: np.random.Generator
    sizes: Sequence[int]
    reach: float
    has_gaps: bool  # `Answers` then take another form

    @classmethod
    def first(
        cls,
        model: Model,
        index: int,
        data: Responses,
        modes: Mode,
        rng: np.random.Generator,
        options: GibbsOptions,
        slots: int,
    ) -> _Entry:
        best = modes.select(0)
        reach = reach_of(len(data.values), data.background, best.population)
        reach = options.reach or _shared_reach(reach, data, slots)
        needed = choose_grid(model, _on_grid(model, best.items, _widths(model)), best.sd, reach)
        sizes = [options.nodes] if options.nodes else LADDER[LADDER.index(needed.size) :]
        has_gaps = Answers.of([data], model.roles.groups).in_use is None
        return cls(index, data, modes, rng, sizes, reach, has_gaps)

    @property
    def kind(self) -> tuple[int, float, bool]:
        return self.sizes[0], self.reach, self.has_gaps

    @property
    def is_last(self) -> bool:
        return len(self.sizes) == 1

    def finer(self, reach: float) -> _Entry:
        return self._replace(sizes=self.sizes[1:], reach=reach)

    def inputs(self, model: Model) -> tuple[Answers, Any, Position, NDArray]:
        """A sampler's answers, background, starts and keys, for this data set alone."""
        data = self.data
        background = data.background and data.background.padded(padded_size(len(data.values)))
        answers = Answers.of([data], model.roles.groups)
        starts = _starts(model, self.modes, self.rng)
        return answers, stack([background] * CHAINS), starts, draw_keys(self.rng, CHAINS)


def _shared_reach(reach: float, data: Responses, slots: int) -> float:
    """Groups give each data set a reach of its own, and few would then share a grid."""
    return reach if slots == 1 or data.background is None else float(np.ceil(reach))


def _sample_alike(
    model: Model, entries: list[_Entry], options: GibbsOptions, slots: int
) -> Iterator[tuple[_Entry, _Watch]]:
    """Yield each entry when its run ends or proves too steep, and give its slot to the next."""
    seated, queue = entries[:slots], deque(entries[slots:])
    inputs = [entry.inputs(model) for entry in seated]
    # The shapes of the arrays can change last bits, so empty slots are filled with copies.
    answers, background, starts, keys = concatenate(inputs + inputs[:1] * (slots - len(seated)))
    grid = Grid.of(entries[0].sizes[0], entries[0].reach)
    sampler = LatticeSampler(model, grid, answers, starts, keys, background, _widths(model))

    def watch(slot: int) -> _Watch:
        data, best = seated[slot].data, seated[slot].modes.select(0)
        run = Run(model, options, len(data.values), best.locations(model))
        return _Watch(sampler, slot, run, seated[slot].rng, data)

    watches = list(map(watch, range(len(seated))))
    runs: list[Run | None] = [each.run for each in watches]
    runs += [None] * (slots - len(seated))
    for slot, block in sample(sampler, runs):
        watches[slot].inspect(block)
        if watches[slot].run.finished or (watches[slot].too_steep and not seated[slot].is_last):
            yield seated[slot], watches[slot]
            runs[slot] = None
            if queue:
                seated[slot] = queue.popleft()
                sampler.admit(slot, *seated[slot].inputs(model))
                watches[slot] = watch(slot)
                runs[slot] = watches[slot].run


def _widths(model: Model) -> NDArray:
    """Each design vector's SD, were any free correlations high and of the worst sign."""
    weights = np.abs(model.structure.directions)
    rho = HIGH_CORRELATION if model.population.correlated else 0
    return np.sqrt((1 - rho) * (weights**2).sum(1) + rho * weights.sum(1) ** 2)


def _on_grid(model: Model, items: NDArray, widths: NDArray) -> NDArray:
    """Unconstrained items in the grid's units, with each slope as in its steepest group."""
    items = model.roles.rescale(items, 0, -np.log(widths)[:, None])
    items[0] = by_group(model.roles, items)[0].max(0) if model.roles.groups > 1 else items[0]
    return items


def _starts(model: Model, modes: Mode, rng: np.random.Generator) -> Position:
    """With traits for the persons who only pad the answers."""
    starts = disperse(model, modes, rng)
    chains, traits, persons = starts.theta.shape
    padding = rng.standard_normal((chains, traits, padded_size(persons) - persons), np.float32)
    for chain in range(chains):
        covariance = model.population.components(select(starts.population, chain)).covariance
        padding[chain] = np.linalg.cholesky(covariance) @ padding[chain]
    return starts._replace(theta=np.concatenate([starts.theta, padding], -1))


class _Watch:
    """Follows one data set's run: how steep its draws are, and whether it should adapt again."""

    def __init__(
        self,
        sampler: LatticeSampler,
        data_set: int,
        run: Run,
        rng: np.random.Generator,
        data: Responses,
    ) -> None:
        self.sampler, self.data_set, self.run, self.rng = sampler, data_set, run, rng
        self.data = data
        self.visited: deque[Position] = deque(maxlen=REMEMBERED)
        self.steep_draws = 0

    @property
    def too_steep(self) -> bool:
        return self.steep_draws > MOST_STEEP * CHAINS * max(self.run.chains.sweeps, FIRST_CHECK)

    def inspect(self, block: Block) -> None:
        sampler, run, chains = self.sampler, self.run, chains_of(self.data_set)
        model, grid = sampler.model, sampler.grid
        sd = np.sqrt(block.draws.covariance.diagonal(0, -2, -1))[..., model.structure.home]
        slopes = np.max(
            [block.draws.of_group(g).items[..., 0, :] for g in range(model.roles.groups)], 0
        )
        steepest = (slopes * sd * sampler.widths[model.layout.home]).max(-1)
        self.steep_draws += int((steepest * grid.spacing > NEAR_WALL * STEEPEST).sum())
        self.visited.append(select(sampler.position, chains))

        trouble, moved = review(run), None
        if trouble and trouble.disputed.any() and model.family.unfolding:
            visited = list(self.visited)
            if not model.structure.is_between:
                moved = leave_minor_facings(self.data, run.draws, visited, self.rng)
            elif not model.structure.has_background:
                answers = select(sampler.answers, self.data_set)
                moved = leave_minor_modes(model, grid, answers, visited, trouble.disputed)
        if trouble and (moved or trouble.needs_warm_up):
            announce("adapting again")
            keys = draw_keys(self.rng, CHAINS)
            sampler.restart(chains, moved or self.visited[-1], keys, LONG_WARMUP)
            run.restart()
            self.visited.clear()
            self.steep_draws = 0

    def needed_reach(self, fit: Fitted) -> float:
        standard = fit.parameters.rescaled(1 / fit.parameters.sd[: fit.model.traits])
        return reach_of(self.run.persons, self.data.background, standard.population)

    def result(self) -> Fitted:
        """On a grid that is too coarse for it, a fit has not converged."""
        fit, model, grid = self.run.result(), self.sampler.model, self.sampler.grid
        standard = fit.parameters.rescaled(1 / fit.parameters.sd[: model.traits]).items
        items = model.roles.unconstrain(model.layout.to_slots(standard, 1))
        error = interpolation_error(model, _on_grid(model, items, self.sampler.widths), grid)
        holds = error < 2 * tolerance(self.run.persons) and not self.too_steep
        holds = holds and self.needed_reach(fit) < grid.reach + REACH_SLACK
        details = {**fit.details, "adaptations": self.run.adaptations}
        details |= {"nodes": grid.size, "grid_error": error, "grid_holds": holds}
        return replace(fit, converged=fit.converged and holds, details=details)
