"""`simstudy.calibrate`: a study whose fits store the ranks of their truths."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.calibration.ranking import Ranking
from simstudy.calibration.result import Calibration
from simstudy.contracts import InputError
from simstudy.design.study import Study, plan_study
from simstudy.execution.options import Resources, RunOptions
from simstudy.execution.repeats import results_of
from simstudy.execution.run import run_fits
from simstudy.store import open_study
from simstudy.store.index import read_rows
from simstudy.store.rows import TRUTH, Rows

FEWEST_REPLICATIONS = 20
MOST_FITS = 1_000_000
#: A continuous truth that is the same in this many replications is not drawn from a prior.
EQUAL_TRUTHS = 5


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
    retry_failed: bool = False,
    keep_going: bool = False,
    quiet: bool = False,
) -> Calibration:
    """Check that a design's samplers draw from the right posterior, and write the evidence.

    The generator must draw every truth afresh from the estimators' prior, and the estimators must
    return ``draws``. Only the fits that the folder lacks, or that an edit has displaced, are run.

    Parameters
    ----------
    study : a `Study`, or the path of a design file.
    out : the folder, by default ``results/<the design's name>-calibration``.
    replications : replaces the design's number. At least 20.
    draws : each fit's draws are thinned evenly to this many. Keep it well below their ESS.
    alpha : the chance that right samplers fail, over all conditions, methods and parameters.
    workers, cluster, client, device, retry_failed, keep_going, quiet : as in `simstudy.run`.
    """
    if not isinstance(draws, int) or draws < 1:
        raise InputError(f"--draws cannot be {draws!r}. Give a whole number, such as 99.")
    if not 1e-6 <= alpha <= 0.5:
        raise InputError(f"--alpha cannot be {alpha}. Give a level from 1e-6 to 0.5, such as 0.01.")
    plan = plan_study(study, replications=replications)
    if plan.design.precision:
        plan = plan_study(study, replications=plan.first_round)
    if plan.first_round < FEWEST_REPLICATIONS:
        raise InputError(
            f"{plan.first_round} replications are too few to calibrate: a wrong sampler would "
            f"pass. Use at least {FEWEST_REPLICATIONS}, and preferably several hundred."
        )
    if plan.first_round * len(plan.layout.conditions) * len(plan.layout.methods) > MOST_FITS:
        raise InputError(f"Calibration takes up to {MOST_FITS:,} fits. Lower --replications.")

    folder = Path("results", f"{plan.name}-calibration") if out is None else Path(out).expanduser()
    store = folder / f"draws-{draws}"
    ranking = Ranking(draws, plan.design.seed, plan.layout.method_names)
    plan = replace(plan, parcel=replace(plan.parcel, transform=ranking))
    options = RunOptions(
        redo=True,
        retry_failed=retry_failed,
        keep_going=keep_going,
        quiet=quiet,
        check_rows=_TruthCheck(),
    )
    run_fits(plan, store, Resources.choose(workers, cluster, client, device), options)

    stored = open_study(store)
    first_fits = stored.entries[stored.entries["replication"] <= FEWEST_REPLICATIONS]
    _TruthCheck()(read_rows(stored.index, first_fits))  # an earlier run may have stored them
    calibration = Calibration.of(stored, draws, alpha, folder)
    calibration.write()
    return calibration


class _TruthCheck:
    """Given a study's fits as they arrive, refuses a generator that does not redraw its truths."""

    def __init__(self) -> None:
        self._truths: dict[tuple[Any, ...], list[np.ndarray]] = defaultdict(list)

    def __call__(self, rows: Rows) -> None:
        first_fits = np.flatnonzero(rows.fits["replication"] <= FEWEST_REPLICATIONS)
        for fit, result in results_of(rows, first_fits).items():
            truths = self._truths[fit.condition, fit.owner, *result.names]
            truths.append(result.numbers[:, TRUTH])
            if len(truths) == EQUAL_TRUTHS and (is_fixed := np.ptp(truths, axis=0) == 0).any():
                raise InputError(
                    f"The truth of {result.names[is_fixed.argmax()]} is the same in every "
                    "replication. Calibration needs each truth drawn afresh from the prior: in a "
                    "generator of your own, from streams.fresh."
                )
