"""Fitting on the lattice: choose a grid, sample, and adapt again or refine the grid if need be."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.irt.data import Responses
from simstudy.irt.estimators.answers import Answers, padded_size
from simstudy.irt.estimators.dispersal import disperse
from simstudy.irt.estimators.grid import (
    LADDER,
    STEEPEST,
    Grid,
    choose_grid,
    interpolation_error,
    reach_for,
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
from simstudy.irt.estimators.start import Mode
from simstudy.irt.model import Model
from simstudy.mcmc.noise import draw_keys
from simstudy.mcmc.stopping import CHAINS, FIRST_CHECK
from simstudy.mcmc.trees import concatenate, select

REMEMBERED = 10  # positions of each chain, a block apart
NEAR_WALL = 0.9  # a draw is steep if a slope is this share of the steepest that the grid allows
MOST_STEEP = 0.01  # the share of draws that may be


def fit_lattice(
    model: Model,
    datasets: Sequence[Responses],
    modes: Sequence[Mode],
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
) -> list[Fitted]:
    """The posterior may turn out steeper than the start was, and then a finer grid is tried."""
    answers, persons = Answers.of(datasets), len(datasets[0].values)
    reach = options.reach or reach_for(persons)
    needed = max(choose_grid(model, mode.items[0], mode.sd[0], reach).size for mode in modes)
    sizes = [options.nodes] if options.nodes else LADDER[LADDER.index(needed) :]
    for size in sizes:
        starts = concatenate([_starts(model, *pair) for pair in zip(modes, rngs, strict=True)])
        keys = np.concatenate([draw_keys(rng, CHAINS) for rng in rngs])
        sampler = LatticeSampler(model, Grid.of(size, reach), answers, starts, keys)
        runs = [Run(model, options, persons, mode.select(0).locations(model)) for mode in modes]
        watches = [_Watch(sampler, index, run, rngs[index]) for index, run in enumerate(runs)]
        for index, block in sample(sampler, runs):
            watches[index].inspect(block)
            if size != sizes[-1] and watches[index].too_steep:
                break
        else:
            fits = [watch.result() for watch in watches]
            if all(fit.details["grid_holds"] for fit in fits):
                break
    return fits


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
        self, sampler: LatticeSampler, data_set: int, run: Run, rng: np.random.Generator
    ) -> None:
        self.sampler, self.data_set, self.run, self.rng = sampler, data_set, run, rng
        self.visited: deque[Position] = deque(maxlen=REMEMBERED)
        self.steep_draws = 0

    @property
    def too_steep(self) -> bool:
        return self.steep_draws > MOST_STEEP * CHAINS * max(self.run.chains.sweeps, FIRST_CHECK)

    def inspect(self, block: Block) -> None:
        sampler, run, chains = self.sampler, self.run, chains_of(self.data_set)
        model, grid = sampler.model, sampler.grid
        sd = np.sqrt(block.draws.covariance.diagonal(0, -2, -1))[..., model.structure.home]
        steepest = (block.draws.items[..., 0, :] * sd).max(-1)
        self.steep_draws += int((steepest * grid.spacing > NEAR_WALL * STEEPEST).sum())
        self.visited.append(select(sampler.position, chains))

        trouble, moved = review(run), None
        if trouble and trouble.disputed.any() and model.family.unfolding:
            answers = select(sampler.answers, self.data_set)
            moved = leave_minor_modes(model, grid, answers, list(self.visited), trouble.disputed)
        if trouble and (moved or trouble.needs_warm_up):
            announce("adapting again")
            keys = draw_keys(self.rng, CHAINS)
            sampler.restart(chains, moved or self.visited[-1], keys, LONG_WARMUP)
            run.restart()
            self.visited.clear()
            self.steep_draws = 0

    def result(self) -> Fitted:
        """On a grid that is too coarse for it, a fit has not converged."""
        fit, model, grid = self.run.result(), self.sampler.model, self.sampler.grid
        standard = fit.parameters.rescaled(1 / fit.parameters.sd[: model.traits]).items
        error = interpolation_error(
            model, model.roles.unconstrain(model.structure.to_slots(standard, 1)), grid
        )
        holds = error < 2 * tolerance(self.run.persons) and not self.too_steep
        details = {**fit.details, "adaptations": self.run.adaptations}
        details |= {"nodes": grid.size, "grid_error": error, "grid_holds": holds}
        return replace(fit, converged=fit.converged and holds, details=details)
