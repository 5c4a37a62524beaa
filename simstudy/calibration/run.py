"""`simstudy.calibrate`: simulation-based calibration of the samplers in a design."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.grid import Grid
from simstudy.calibration.ranking import RankedFit, rank_replication
from simstudy.calibration.result import Calibration
from simstudy.contracts import InputError
from simstudy.design.plan import Plan
from simstudy.design.study import Study, plan_study
from simstudy.execution import RunError
from simstudy.execution.options import Resources
from simstudy.execution.progress import Display
from simstudy.runner import output_folder

FEWEST_REPLICATIONS, MOST_FITS = 20, 1_000_000


def calibrate(
    study: Study | str | Path,
    out: str | Path | None = None,
    *,
    replications: int | None = None,
    draws: int = 99,
    alpha: float = 0.01,
    workers: int | None = None,
    cluster: str | Path | None = None,
    client: Any = None,
    device: str | None = None,
    quiet: bool = False,
) -> Calibration:
    """Check that a design's samplers draw from the right posterior, and write the evidence.

    The generator must draw every truth afresh from the estimators' prior, and the estimators must
    return ``draws``. The options that are not listed here are those of `simstudy.run`.

    Parameters
    ----------
    out : the folder, by default ``results/<the design's name>-calibration``.
    draws : each fit's draws are thinned evenly to this many. Keep it well below their ESS.
    alpha : the chance that right samplers fail, over all conditions, methods and parameters.
    """
    if not isinstance(draws, int) or draws < 1:
        raise InputError(f"--draws cannot be {draws!r}. Give a whole number, such as 99.")
    if not 1e-6 <= alpha <= 0.5:
        raise InputError(f"--alpha cannot be {alpha}. Give a level from 1e-6 to 0.5, such as 0.01.")
    plan = plan_study(study, replications=replications)
    resources = Resources.choose(workers, cluster, client, device)
    grid = _grid(plan)
    if plan.first_round < FEWEST_REPLICATIONS:
        raise InputError(
            f"{plan.first_round} replications are too few to calibrate: a wrong sampler would "
            f"pass. Use at least {FEWEST_REPLICATIONS}, and preferably several hundred."
        )
    if plan.first_round * len(grid) * len(grid.methods) > MOST_FITS:
        raise InputError(f"Calibration takes up to {MOST_FITS:,} fits. Lower --replications.")
    folder = output_folder(plan, out)
    if out is None:
        folder = folder.with_name(f"{folder.name}-calibration")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be used: {error.strerror}. Give another --out."
        ) from None

    fits = dict(sorted(_run(plan, grid, resources, draws, Display(quiet=quiet))))
    calibration = Calibration(grid, draws, alpha, folder, *_tables(grid, fits))
    calibration.write()
    return calibration


def _grid(plan: Plan) -> Grid:
    factors = {factor["name"]: factor["levels"] for factor in plan.layout["factors"]}
    codes = pd.DataFrame([c["levels"] for c in plan.layout["conditions"]], columns=list(factors))
    return Grid(factors, [method["name"] for method in plan.layout["methods"]], codes)


def _run(
    plan: Plan, grid: Grid, resources: Resources, draws: int, display: Display
) -> Iterator[tuple[tuple[int, int, int], RankedFit]]:
    """Each fit by condition, method and replication. A design that cannot serve stops early."""
    from simstudy.execution.mapping import map_replications

    pairs = [(c, r + 1) for r in range(plan.first_round) for c in range(len(grid))]
    work = partial(rank_replication, methods=list(grid.methods), draws=draws)
    first: dict[tuple[int, int], list[RankedFit]] = defaultdict(list)
    with display.bar(len(pairs) * len(grid.methods)) as show:
        results = map_replications(plan, work, pairs, resources)
        for done, ((condition, replication), fits) in enumerate(results, 1):
            for method, fit in enumerate(fits):
                if replication <= FEWEST_REPLICATIONS:
                    first[condition, method].append(fit)
                    _check_start(first[condition, method], grid.methods[method])
                yield (condition, method, replication), fit
            show(done * len(fits), "calibrating")


def _check_start(fits: list[RankedFit], method: str) -> None:
    ranked = [fit for fit in fits if fit.names and fit.names == fits[-1].names]
    if len(fits) == FEWEST_REPLICATIONS and all(fit.status == "failed" for fit in fits):
        raise RunError(f"The first fits of {method} all failed, such as: {fits[0].error}")
    if len(ranked) == 5:
        fixed = np.ptp([fit.truths for fit in ranked], axis=0) == 0
        fixed &= np.all([fit.continuous for fit in ranked], axis=0)
        if fixed.any():
            raise InputError(
                f"The truth of {ranked[0].names[fixed.argmax()][0]} is the same in every "
                "replication. Calibration needs each truth drawn afresh from the prior: in a "
                "generator of your own, from streams.fresh."
            )


def _tables(
    grid: Grid, fits: dict[tuple[int, int, int], RankedFit]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    keys = pd.DataFrame(list(fits), columns=["condition", "method", "replication"])
    keys["method"] = pd.Categorical.from_codes(keys["method"], grid.methods)
    facts = {k: [getattr(fit, k) for fit in fits.values()] for k in ("status", "low_ess", "error")}
    names = pd.DataFrame(
        [n for fit in fits.values() for n in fit.names], columns=["parameter", "group"]
    )
    ranks = keys.loc[keys.index.repeat([len(fit.names) for fit in fits.values()])]
    ranks = ranks.reset_index(drop=True).join(names[["group", "parameter"]])
    ranks["rank"] = np.concatenate([fit.ranks for fit in fits.values()]).astype(int)
    return keys.assign(**facts), ranks
