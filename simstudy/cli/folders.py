"""The commands that take a study's folder: `status`, `report` and `replay`."""

import os
from pathlib import Path
from typing import Annotated, Literal
lazy import faulthandler
lazy import pdb as debugger
lazy import traceback

import typer

from simstudy.cli.outcome import show_outputs, show_problems, show_totals
from simstudy.cli.printing import MAX_ROWS, complain, show, show_table
from simstudy.execution.text import count
lazy from simstudy.execution.devices import fit_environment
lazy from simstudy.execution.replay import replay as run_again
lazy from simstudy.results import write_outputs
lazy from simstudy.store import open_study
lazy from simstudy.store.compaction import compact
lazy from simstudy.store.locks import active_drivers

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")]
DesignOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The design file, if it has moved away from its results."),
]


def status(folder: Folder) -> None:
    """Count the fits that are done, failed and pending. It works during a run."""
    stored = open_study(folder)
    progress = stored.progress()
    show(f"{stored.manifest['design']['title']}\n")
    if len(progress) > MAX_ROWS:
        progress = progress.drop(columns=list(stored.factors)).groupby("method").sum().reset_index()
    show_table(progress.columns, progress.to_numpy(object).tolist())
    show()
    show_totals(stored)
    if drivers := active_drivers(folder):
        show(
            "A run is under way."
            if drivers == ["all"]
            else f"{count(len(drivers), 'shard')} at work."
        )
    show_problems(stored)


def report(
    folder: Folder,
    unconverged: Annotated[
        Literal["include", "exclude"] | None,
        typer.Option(case_sensitive=False, help="Whether unconverged fits count; by default, yes."),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="METHOD", help="What others are compared with; by default the first."),
    ] = None,
    measures: Annotated[
        str | None, typer.Option(metavar="A,B", help="The measures of the tables and figures.")
    ] = None,
    alpha: Annotated[
        float | None, typer.Option(help="The tests' level; by default, 1 minus the intervals'.")
    ] = None,
    null: Annotated[float | None, typer.Option(help="The value under test; by default 0.")] = None,
    test: Annotated[
        Literal["interval", "wald"] | None,
        typer.Option(case_sensitive=False, help="wald tests by the SE wherever there is one."),
    ] = None,
) -> None:
    """Rebuild the tables, the figures and report.html. Later runs keep the options given."""
    compact(folder)
    stored = open_study(folder)
    choices = {
        "unconverged": unconverged,
        "reference": reference,
        "measures": measures.replace(",", " ").split() if measures else None,
        "alpha": alpha,
        "null": null,
        "test": test,
    }
    show_outputs(folder, write_outputs(folder, choices))
    show_totals(stored)
    show_problems(stored)


def replay(
    folder: Folder,
    fit_id: Annotated[str, typer.Argument(metavar="FIT_ID", help="From `status` or the report.")],
    pdb: Annotated[
        bool, typer.Option("--pdb", help="Open the debugger where the fit raises, or at its end.")
    ] = False,
    design: DesignOption = None,
) -> None:
    """Run one fit again in this process, for a debugger."""
    os.environ.update(fit_environment("cpu"))  # before NumPy loads, to match the workers' bits

    faulthandler.enable()
    result = run_again(folder, fit_id, design)
    show(result.description)
    for note in result.notes:
        complain(note)
    if result.estimates is not None and result.estimation is not None:
        show(result.estimates.to_string(index=False, float_format=lambda x: repr(float(x))))
        show("Converged." if result.estimation.converged else "Not converged.")
    if result.error is not None:
        complain("".join(traceback.format_exception(result.error)))
        if pdb:
            debugger.post_mortem(result.error.__traceback__)
        raise typer.Exit(1)
    if pdb:
        show("At hand: data, truth, estimation, estimates.")
        debugger.run("pass", dict(vars(result)))
