"""The commands that take a design: `plan` and `run`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from simstudy.cli.outcome import show_outputs, show_problems, show_totals
from simstudy.cli.printing import MAX_ROWS, complain, show, show_table
from simstudy.execution import RunError
from simstudy.execution.text import count, duration
lazy from simstudy.design.study import plan_study
lazy from simstudy.execution.options import Resources, RunOptions, parse_shard
lazy from simstudy.execution.pilot import forecast
lazy from simstudy.results import write_outputs
lazy from simstudy.runner import run_plan
lazy from simstudy.store.folder import StudyChanged

Design = Annotated[Path, typer.Argument(metavar="DESIGN", help="A design file.")]
Workers = Annotated[int | None, typer.Option(help="By default, one for each core or GPU.")]
Replications = Annotated[int | None, typer.Option(help="Replaces the design's number.")]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="PROFILE", help="A profile, or a Dask scheduler's address or file."),
]
Device = Annotated[str | None, typer.Option(metavar="cpu|gpu", help="By default, cpu.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run failed fits again.")]
KeepGoing = Annotated[
    bool, typer.Option("--keep-going", help="Go on even if the first fits all fail alike.")
]


@contextmanager
def resumable() -> Iterator[None]:
    """Say that an interrupted run can be resumed."""
    try:
        yield
    except KeyboardInterrupt:
        raise RunError("Interrupted. Finished fits are stored; the same command resumes.") from None
    except OSError as error:
        raise RunError(
            f"The run stopped: {error}. The stored fits are safe. Once that is put right, "
            "the same command resumes."
        ) from None


def plan(
    design: Design,
    replications: Replications = None,
    pilot: Annotated[
        bool, typer.Option("--pilot", help="Run a few fits here, to forecast the CPU time.")
    ] = False,
    workers: Workers = None,
) -> None:
    """Check a design, and show its conditions and methods."""
    checked = plan_study(design, replications=replications)
    layout = checked.layout
    show(f"{checked.record()['title']}\n")
    solve = checked.design.solve
    factors = [name for name in layout.factors if not solve or name != solve.factor]
    conditions = [each for each in layout.conditions if not solve or each.levels[-1] == 0]
    if factors:
        rows = [
            [layout.levels_of(each)[name] for name in factors] for each in conditions[:MAX_ROWS]
        ]
        show_table(factors, rows, len(conditions))
        show()
    show(f"Methods: {', '.join(layout.method_names)}")
    for hint in checked.hints:
        complain(hint)
    if solve:
        low, high = solve.between
        show(
            f"Seeking the {solve.factor} from {low} to {high} with {solve.measure} {solve.target}."
        )
    up_to = "" if checked.design.replications else "up to "
    fewest = f"{checked.first_round:,} to " if checked.design.precision else up_to
    fits = len(conditions) * checked.last_round * len(layout.methods)
    show(
        f"{count(len(conditions), 'condition')} x "
        f"{fewest}{count(checked.last_round, 'replication')} x "
        f"{count(len(layout.methods), 'method')} = {up_to}{count(fits, 'fit')}"
    )
    if pilot:
        sys.stdout.flush()
        cost = forecast(checked, Resources.choose(workers), write_outputs)
        show(f"\nThe pilot ran {count(cost.pilot_fits, 'fit')}, of which {cost.failed:,} failed.")
        show(
            f"Forecast: {up_to}{duration(cost.fitting + cost.fixed)} of CPU time "
            f"({duration(cost.fitting)} for the fits, and {duration(cost.fixed)} to start, compile "
            "and report)."
        )
        show(f"On {count(cost.workers, 'worker')} that is about {duration(cost.wall)}.")


def run(
    design: Design,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, results/<design name>.")
    ] = None,
    workers: Workers = None,
    replications: Replications = None,
    cluster: Cluster = None,
    device: Device = None,
    batch: Annotated[
        int | None, typer.Option(help="Replications fitted at once: 1, or 32 on a GPU.")
    ] = None,
    shard: Annotated[str | None, typer.Option(metavar="K/N", help="Run one share of N.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds for one fit.")] = None,
    memory_limit: Annotated[str | None, typer.Option(help="For one fit, such as 4GB.")] = None,
    redo: Annotated[
        bool, typer.Option("--redo", help="Redo the fits that an edit has displaced.")
    ] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Go on after a change that leaves the results the same.")
    ] = False,
    retry_failed: RetryFailed = False,
    keep_going: KeepGoing = False,
    report: Annotated[bool, typer.Option(help="End by writing tables and figures.")] = True,
) -> None:
    """Run or resume a study, and write its report."""
    limits = {"time_limit": time_limit, "memory_limit": memory_limit}
    checked = plan_study(design, replications=replications, **limits)
    resources = Resources.choose(workers, cluster, None, device, batch)
    options = RunOptions(parse_shard(shard), redo, keep, retry_failed, keep_going)
    with resumable():
        try:
            stored, outputs = run_plan(checked, out, resources, options, report=report)
        except StudyChanged as change:
            if not (sys.stdin.isatty() and sys.stdout.isatty()):
                raise
            show(change.explanation)
            if not typer.confirm("Redo just those? The old fits are hidden, not deleted"):
                raise typer.Exit(2) from None
            options = replace(options, redo=True, keep=False)
            stored, outputs = run_plan(checked, out, resources, options, report=report)
    if outputs:
        show_outputs(stored.path, outputs)
    show_totals(stored)
    show_problems(stored, with_traceback=True)
    totals = stored.totals()
    if totals["failed"] or (totals["pending"] and not shard):
        raise typer.Exit(1)
