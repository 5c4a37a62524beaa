"""The commands that take a design: `plan` and `run`."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from simstudy.cli.outcome import show_outputs, show_problems, show_totals
from simstudy.cli.printing import MAX_ROWS, show, show_table
from simstudy.execution import RunError
from simstudy.execution.text import count, duration

Design = Annotated[Path, typer.Argument(metavar="DESIGN", help="A design file.")]
Workers = Annotated[int | None, typer.Option(help="By default, one for each core or GPU.")]
Replications = Annotated[int | None, typer.Option(help="Replaces the design's number.")]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="PROFILE", help="A profile, or a Dask scheduler's address or file."),
]
Device = Annotated[str | None, typer.Option(metavar="cpu|gpu", help="By default, cpu.")]


def plan(
    design: Design,
    replications: Replications = None,
    pilot: Annotated[
        bool, typer.Option("--pilot", help="Run a few fits here, to forecast the CPU time.")
    ] = False,
    workers: Workers = None,
) -> None:
    """Check a design, and show its conditions and methods."""
    from simstudy.design.study import plan_study

    checked = plan_study(design, replications=replications)
    factors, conditions, methods = (checked.layout[k] for k in ("factors", "conditions", "methods"))
    show(f"{checked.record()['title']}\n")
    if factors:
        rows = [
            [factor["levels"][i] for factor, i in zip(factors, condition["levels"], strict=True)]
            for condition in conditions[:MAX_ROWS]
        ]
        show_table([factor["name"] for factor in factors], rows, len(conditions))
        show()
    target, most = checked.study.design.precision, checked.last_round
    cells = len(conditions) * len(methods)
    from_ = f"{checked.first_round:,} to " if target else ""
    show(f"Methods: {', '.join(method['name'] for method in methods)}")
    show(
        f"{count(len(conditions), 'condition')} x {from_}{count(most, 'replication')} x "
        f"{count(len(methods), 'method')} = {'up to ' * bool(target)}{count(cells * most, 'fit')}"
    )
    if pilot:
        from simstudy.execution.options import Resources
        from simstudy.execution.pilot import forecast
        from simstudy.execution.progress import Display
        from simstudy.outputs import write_outputs

        sys.stdout.flush()
        cost = forecast(checked, Resources.choose(workers), Display(quiet=True), write_outputs)
        show(f"\nThe pilot ran {count(cost.pilot_fits, 'fit')}, of which {cost.failed:,} failed.")
        show(
            f"Forecast: {'up to ' * bool(target)}{duration(cost.fitting + cost.fixed)} of CPU time "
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
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run failed fits again.")
    ] = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Go on even if the first fits all fail alike.")
    ] = False,
    report: Annotated[bool, typer.Option(help="End by writing tables and figures.")] = True,
) -> None:
    """Run or resume a study, and write its report."""
    from simstudy.design.study import plan_study
    from simstudy.execution.options import Resources, parse_shard
    from simstudy.execution.progress import Display
    from simstudy.execution.run import run_fits
    from simstudy.outputs import write_outputs
    from simstudy.runner import output_folder
    from simstudy.store import open_study
    from simstudy.store.folder import StudyChanged

    limits = {"time_limit": time_limit, "memory_limit": memory_limit}
    checked = plan_study(design, replications=replications, **limits)
    folder, share = output_folder(checked, out), parse_shard(shard)
    resources = Resources.choose(workers, cluster, None, device, batch)
    options = {"retry_failed": retry_failed, "keep_going": keep_going}
    start = partial(run_fits, checked, folder, resources, Display(), shard=share, **options)
    try:
        try:
            start(redo=redo, keep=keep)
        except StudyChanged as change:
            if not (sys.stdin.isatty() and sys.stdout.isatty()):
                raise
            show(change.explanation)
            if not typer.confirm("Redo just those? The old fits are hidden, not deleted"):
                raise typer.Exit(2) from None
            start(redo=True)
        stored = open_study(folder)
        totals = stored.totals()
        if report and not totals["pending"]:
            show_outputs(folder, write_outputs(folder))
    except KeyboardInterrupt:
        raise RunError("Interrupted. Finished fits are stored; the same command resumes.") from None
    except OSError as error:
        raise RunError(
            f"The run stopped: {error}. The stored fits are safe. Once that is put right, "
            "the same command resumes."
        ) from None
    show_totals(stored)
    show_problems(stored, with_traceback=True)
    if totals["failed"] or (totals["pending"] and not share):
        raise typer.Exit(1)
