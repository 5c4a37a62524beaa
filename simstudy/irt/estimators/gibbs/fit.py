"""The `gibbs` estimator: find starts, choose the kernel and its grid, and run until converged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import jax
import numpy as np

from simstudy.irt.data import Responses
from simstudy.irt.estimators.additive.kernel import AdditiveGibbs
from simstudy.irt.estimators.additive.persons import signs_of
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.blocks import sample
from simstudy.irt.estimators.chains import (
    BLOCK,
    CHAINS,
    FIRST_CHECK,
    Block,
    Run,
)
from simstudy.irt.estimators.gibbs.kernel import LatticeGibbs
from simstudy.irt.estimators.grid import (
    LADDER,
    STEEPEST,
    Grid,
    choose_grid,
    interpolation_error,
    tolerance,
)
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.model import Model


def fit_gibbs(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
) -> list[Fitted]:
    """Fit data sets of one shape. Each stops when it has converged, or at the cap on draws."""
    modes = find_modes(model, datasets, options.anchors)
    if model.additive:  # it needs no grid
        runs = [Run(model, options) for _ in modes]
        signs = jax.device_put(np.stack([signs_of(data) for data in datasets]))
        for _ in sample(AdditiveGibbs(model), runs, modes, signs, rngs):
            pass
        return [cast(Fitted, run.result) for run in runs]

    answers = jax.device_put(Answers.of(np.stack([data.indicators() for data in datasets])))
    persons = len(datasets[0].values)
    reach = options.reach or Grid.reach_for(persons)
    needed = max(
        choose_grid(model.without_general, mode.items[0], mode.sd[0], reach).size for mode in modes
    )
    sizes = [options.nodes] if options.nodes else LADDER[LADDER.index(needed) :]
    for size in sizes:  # the posterior may turn out steeper than the start was
        kernel = LatticeGibbs(model, Grid(size, reach))
        runs = [Run(model, options) for _ in modes]
        steep: list[list[int]] = [[] for _ in runs]
        for index, block in sample(kernel, runs, modes, answers, rngs):
            steep[index].append(_count_steep(kernel, block))
            if size != sizes[-1] and _too_steep(runs[index], steep[index]):
                break
        else:
            fits = [_judged(*own, kernel.grid, persons) for own in zip(runs, steep, strict=True)]
            if all(fit.details["grid_holds"] for fit in fits):
                break
    return fits


def _count_steep(kernel: LatticeGibbs, block: Block) -> int:
    """How many draws have a slope close to the grid's limit."""
    sd = np.sqrt(block.covariance.diagonal(0, -2, -1))[..., kernel.model.structure.home]
    steepest = (block.items[..., 0, :] * sd).max(-1)
    return int((steepest * kernel.grid.spacing > 0.9 * STEEPEST).sum())


def _too_steep(run: Run, steep: list[int]) -> bool:
    """Whether over 1% of the run's draws are steep. ``steep`` counts them in every block so far."""
    blocks = len(run.draws)
    return sum(steep[-blocks:]) > 0.01 * CHAINS * BLOCK * max(blocks, FIRST_CHECK)


def _judged(run: Run, steep: list[int], grid: Grid, persons: int) -> Fitted:
    """The run's result. On a grid that is too coarse for it, it has not converged."""
    fit, model = cast(Fitted, run.result), run.model
    items = model.roles.unconstrain(model.structure.to_slots(fit.items, 1))
    variance = fit.covariance.diagonal()[: model.traits, None]
    standard = model.roles.rescale(items, 0, -np.log(variance) / 2)
    error = interpolation_error(model, standard, grid)
    holds = error < 2 * tolerance(persons) and not _too_steep(run, steep)
    details = {**fit.details, "nodes": grid.size, "grid_error": error, "grid_holds": holds}
    details |= {"adaptations": run.adaptations, "sweeps_per_draw": run.sweeps}
    return replace(fit, converged=fit.converged and holds, details=details)
