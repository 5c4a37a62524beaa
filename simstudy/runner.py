"""`simstudy.run`: a study from start to report."""

from pathlib import Path
from typing import Any

from simstudy.design.plan import Plan
from simstudy.design.study import Study, plan_study
from simstudy.execution import RunError
from simstudy.execution.options import Resources, RunOptions, parse_shard
from simstudy.execution.progress import Display
from simstudy.execution.run import run_fits
from simstudy.store import open_study
from simstudy.store.outputs import Outputs
lazy from simstudy.results import Results, write_outputs
lazy from simstudy.store.study import Stored


def run(
    study: Study | str | Path,
    out: str | Path | None = None,
    *,
    workers: int | None = None,
    replications: int | None = None,
    cluster: str | Path | None = None,
    client: Any = None,
    device: str | None = None,
    batch: int | None = None,
    shard: str | tuple[int, int] | None = None,
    redo: bool = False,
    keep: bool = False,
    retry_failed: bool = False,
    keep_going: bool = False,
    report: bool = True,
    quiet: bool = False,
) -> Results:
    """Run the fits that a folder lacks, write its tables, figures and report, and load it.

    Parameters
    ----------
    study : a `Study`, or the path of a design file.
    out : the folder, by default ``results/<the design's name>``.
    workers : by default one for each core or GPU, or the number in the cluster's profile.
    replications : replaces the design's number, or its precision target.
    cluster : a profile's path, or an existing Dask scheduler's address or scheduler file.
    client : an existing `distributed.Client`. It is left open.
    device : "cpu" or "gpu".
    batch : replications that an estimator's batched form fits at once: 1, or 32 on a GPU.
    shard : "K/N" runs the Kth of N shares. The last share to end writes the report.
    redo : go on although an edit has displaced stored fits. They are hidden, not deleted.
    keep : go on with the stored fits after a change that leaves the results the same. Some of
        them are run again, and any difference is refused.
    retry_failed : run failed fits again.
    keep_going : do not stop when the first fits all fail alike.
    report : False leaves out the tables, figures and report.
    quiet : print problems but no progress.
    """
    plan = plan_study(study, replications=replications)
    resources = Resources.choose(workers, cluster, client, device, batch)
    options = RunOptions(parse_shard(shard), redo, keep, retry_failed, keep_going, quiet)
    stored, _ = run_plan(plan, out, resources, options, report=report)
    display = Display()
    for remark in stored.remarks():
        display.warn(remark)
    if failed := stored.totals()["failed"]:
        display.warn(f"{failed:,} fits failed. `results.fits` has their errors.")
    return Results(stored, stored.path)


def run_plan(
    plan: Plan, out: str | Path | None, resources: Resources, options: RunOptions, *, report: bool
) -> tuple[Stored, Outputs | None]:
    """Run the missing fits. With ``report``, also write the files once no fit is pending."""
    folder = Path("results", plan.name) if out is None else Path(out).expanduser()
    try:
        run_fits(plan, folder, resources, options)
    except RunError as error:
        error.args = ("\n".join([str(error), *plan.hints]),)
        raise
    stored = open_study(folder)
    for hint in plan.hints if stored.totals()["failed"] else ():
        Display().warn(hint)
    if not report or stored.totals()["pending"]:
        return stored, None

    return stored, write_outputs(folder)
