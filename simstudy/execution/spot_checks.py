"""Repeating some stored fits before a run adds to them.

That finds the changes which nothing else can see, such as an environment variable, an external
program or the inside of a package.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simstudy.design.layout import GENERATOR
from simstudy.execution.cases import QUICK_FITS, REQUIRED_FITS, VERY_SLOW_SECONDS, choose_cases
from simstudy.execution.diagnosis import Examination, Likeness, Verdict
from simstudy.execution.options import Resources, RunOptions
from simstudy.execution.repeats import FitKey, Result, ResultsByFit, results_of
from simstudy.store.folder import Folder
from simstudy.store.index import doubtful_in_format_1, read_rows
from simstudy.store.rows import FAILED, OK
lazy from simstudy.execution.pool import Pool

MAX_STORED_FITS = 1000  # of one method, among which the check chooses
RESUME_SECONDS = 5  # for each method's fits beyond those required
KEEP_SECONDS = 120  # the same after --keep
DATA_SECONDS = 0.5  # for further data sets


def check_stored(
    folder: Folder, pool: Pool, resources: Resources, options: RunOptions, *, is_keeping: bool
) -> Verdict:
    """Repeat some of the folder's fits. After ``--keep``, more of them."""
    index, plan = folder.index, folder.plan
    fits = index.fits[index.fits["status"] != FAILED]
    chosen = _spread_over_study(fits)
    stored: ResultsByFit = {}
    if is_keeping:
        doubtful = doubtful_in_format_1(index)
        for fit in _first_of_each_method(doubtful[doubtful["status"] == FAILED]):
            place = int(fit["condition"]), int(fit["replication"]), int(fit["method"])
            stored[FitKey(*place)] = Result(error="NaN")
        chosen = np.r_[_first_of_each_method(doubtful[doubtful["status"] != FAILED]), chosen]
    stored |= results_of(read_rows(index, chosen), range(len(chosen)))
    for last in fits[np.diff(fits["condition"], append=-1) != 0] if is_keeping else ():
        data_set = FitKey(int(last["condition"]), int(last["replication"]), GENERATOR)
        stored.setdefault(data_set, Result(checksum=float(last["data_checksum"])))
    runs = folder.previous["runs"]
    run_ids = {
        (fit["condition"], fit["replication"], fit["method"]): index.files[fit["file"]].stem[-12:]
        for fit in chosen
    }

    def likeness(fit: FitKey) -> Likeness:
        """A file of format 1 does not name its run, which may then be any of that format's."""
        of_fit = [run for run in runs if run["id"] == run_ids.get(fit)]
        unnamed = [run for run in runs if run.get("versions", {}).get("simstudy") == "0.1.0"]
        return min((_likeness(run, pool) for run in of_fit or unnamed), default=Likeness.OTHER)

    budget = RESUME_SECONDS if plan.has_own_code else 0
    if is_keeping:
        budget = KEEP_SECONDS
    has_checksums = bool((chosen["data_checksum"] > 0).all())
    methods = range(len(plan.layout.methods))
    longest = dict.fromkeys(methods, VERY_SLOW_SECONDS if has_checksums else math.inf)
    cases = choose_cases(stored, longest, budget, all_data=is_keeping)
    examination = Examination(
        pool,
        folder,
        resources.device,
        stored,
        cases,
        seconds=DATA_SECONDS + budget * len(methods),
        is_same_run=False,
        likeness=likeness,
        accepts_unseeded_data=options.keep_going,
    )
    return examination.judge(examination.run(cases)[0])


def _first_of_each_method(fits: np.ndarray) -> np.ndarray:
    return fits[np.unique(fits["method"], return_index=True)[1]]


def _spread_over_study(fits: np.ndarray) -> np.ndarray:
    """Of each method the last fit of each condition, and then some others.

    Sound and quick fits are preferred, and conditions far apart come first.
    """
    shares = np.r_[1, np.arange(MAX_STORED_FITS) * (5**0.5 - 1) / 2 % 1]  # ever finer
    chosen = []
    for method in np.unique(fits["method"]):
        of_method = np.flatnonzero(fits["method"] == method)
        if (is_quick := fits["seconds"][of_method] <= VERY_SLOW_SECONDS).sum() >= REQUIRED_FITS:
            of_method = of_method[is_quick]
        of_method = of_method[
            np.lexsort([fits["status"][of_method] == OK, fits["condition"][of_method]])
        ]
        lasts = of_method[np.diff(fits["condition"][of_method], append=-1) != 0]
        for among, count in ((lasts, MAX_STORED_FITS), (of_method, 2 * QUICK_FITS)):
            chosen += among[np.round(shares[:count] * (len(among) - 1)).astype(int)].tolist()
    return fits[list(dict.fromkeys(chosen))]


def _likeness(run: Mapping[str, Any], pool: Pool) -> Likeness:
    """Format 1 recorded less of a machine, and fewer packages."""
    if run.get("batch") != 1 or len(pool.machines) != 1 or len(run.get("machines", ())) != 1:
        return Likeness.OTHER
    (then,), (now,), versions = run["machines"], pool.machines, run["versions"]
    changed = {name for name, new in pool.versions.items() if versions.get(name, new) != new}
    if then == now and not changed:
        return Likeness.SAME_BITS
    compared = (
        ("cpu", "gpu", "instructions", "system") if "instructions" in then else ("cpu", "gpu")
    )
    if all(then[fact] == now[fact] for fact in compared) and changed <= {"python", "simstudy"}:
        return Likeness.SAME_ARITHMETIC
    return Likeness.OTHER


def record_unrepeatable(folder: Folder, verdict: Verdict) -> None:
    for owner, names in verdict.unrepeatable.items():
        with folder.editing_record(owner) as record:
            record.unrepeatable = sorted({*record.unrepeatable, *names})
