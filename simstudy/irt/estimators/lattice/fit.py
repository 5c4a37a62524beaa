"""Fitting on the lattice: choose a grid, sample, and adapt again or refine the grid if need be."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import Background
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
from simstudy.irt.estimators.lattice.modes import leave_minor_modes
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
) -> list[Fitted]:
    """The posterior may turn out steeper than the start was, and then a finer grid is tried."""
    persons, widths = len(datasets[0].values), _widths(model)
    answers = Answers.of(datasets, model.roles.groups)
    backgrounds = [data.background for data in datasets]
    padded = [each and each.padded(padded_size(persons)) for each in backgrounds]
    by_chain = stack([each for each in padded for _ in range(CHAINS)])
    best = [mode.select(0) for mode in modes]
    reach = options.reach or max(
        reach_of(persons, each, mode.population)
        for each, mode in zip(backgrounds, best, strict=True)
    )
    needed = max(
        choose_grid(model, _on_grid(model, mode.items, widths), mode.sd, reach).size
        for mode in best
    )
    sizes = [options.nodes] if options.nodes else LADDER[LADDER.index(needed) :]
    for size in sizes:
        starts = concatenate([_starts(model, *pair) for pair in zip(modes, rngs, strict=True)])
        keys = np.concatenate([draw_keys(rng, CHAINS) for rng in rngs])
        grid = Grid.of(size, reach)
        sampler = LatticeSampler(model, grid, answers, starts, keys, by_chain, widths)
        runs = [Run(model, options, persons, mode.locations(model)) for mode in best]
        watches = [
            _Watch(sampler, index, run, rngs[index], backgrounds[index])
            for index, run in enumerate(runs)
        ]
        for index, block in sample(sampler, runs):
            watches[index].inspect(block)
            if size != sizes[-1] and watches[index].too_steep:
                break
        else:
            fits = [watch.result() for watch in watches]
            if all(fit.details["grid_holds"] for fit in fits):
                break
            reach = options.reach or max(
                reach, *map(_Watch.needed_reach, watches, fits, strict=True)
            )
    return fits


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
        background: Background | None,
    ) -> None:
        self.sampler, self.data_set, self.run, self.rng = sampler, data_set, run, rng
        self.background = background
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
        is_plain = model.structure.is_between and not model.structure.has_background
        if trouble and trouble.disputed.any() and model.family.unfolding and is_plain:
            answers = select(sampler.answers, self.data_set)
            moved = leave_minor_modes(model, grid, answers, list(self.visited), trouble.disputed)
        if trouble and (moved or trouble.needs_warm_up):
            announce("adapting again")
            keys = draw_keys(self.rng, CHAINS)
            sampler.restart(chains, moved or self.visited[-1], keys, LONG_WARMUP)
            run.restart()
            self.visited.clear()
            self.steep_draws = 0

    def needed_reach(self, fit: Fitted) -> float:
        standard = fit.parameters.rescaled(1 / fit.parameters.sd[: fit.model.traits])
        return reach_of(self.run.persons, self.background, standard.population)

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
