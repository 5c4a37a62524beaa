"""The commands that take a study's folder: `status`, `report` and `replay`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from simstudy.cli.printing import MAX_ROWS, complain, show, show_table
from simstudy.execution.text import count

if TYPE_CHECKING:
    from simstudy.outputs import Outputs
    from simstudy.store.study import Stored

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")]


def status(folder: Folder) -> None:
    """Count the fits that are done, failed and pending. It works during a run."""
    from simstudy.store import open_study
    from simstudy.store.folder import active_drivers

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
        Literal["include", "exclude"],
        typer.Option(case_sensitive=False, help="Whether unconverged fits count."),
    ] = "include",
    reference: Annotated[
        str | None,
        typer.Option(metavar="METHOD", help="What others are compared with; by default the first."),
    ] = None,
    null: Annotated[float, typer.Option(help="The value that power tests against.")] = 0.0,
    test: Annotated[
        Literal["interval", "wald"],
        typer.Option(case_sensitive=False, help="Whether power uses the given or normal interval."),
    ] = "interval",
) -> None:
    """Rebuild the tables, the figures and report.html."""
    from simstudy.outputs import write_outputs
    from simstudy.store import open_study

    stored = open_study(folder)
    choices = {"unconverged": unconverged, "reference": reference, "null": null, "test": test}
    show_outputs(folder, write_outputs(folder, force=True, **choices))
    show_totals(stored)
    show_problems(stored)


def replay(
    folder: Folder,
    fit_id: Annotated[str, typer.Argument(metavar="FIT_ID", help="From `status` or the report.")],
    pdb: Annotated[
        bool, typer.Option("--pdb", help="Open the debugger where the fit raises, or at its end.")
    ] = False,
) -> None:
    """Run one fit again in this process, for a debugger."""
    from simstudy.execution.devices import fit_environment

    os.environ.update(fit_environment("cpu"))  # before NumPy loads, to match the workers' bits
    import faulthandler
    import pdb as debugger
    import traceback

    from simstudy.execution.replay import replay as run_again

    faulthandler.enable()
    result = run_again(folder, fit_id)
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


def show_outputs(folder: Path, outputs: Outputs) -> None:
    header, *rows = outputs.headline
    if rows:
        show()
        show_table(header, rows)
    places = dict.fromkeys(Path(file).parts[0] for file in outputs.files)
    show("\nWritten:" + "".join(f"\n  {folder / place}" for place in places))


def show_totals(stored: Stored) -> None:
    totals = stored.totals()
    planned, pending = totals.pop("planned"), totals["pending"]
    counts = ", ".join(f"{number:,} {name}" for name, number in totals.items())
    show(f"{planned - pending:,} of {count(planned, 'fit')} done: {counts}.")
    if stored.hidden:
        show(f"{count(stored.hidden, 'stored fit')} outside this design: hidden, and kept.")
    rounds = stored.manifest["rounds"].values()
    if missed := sum(state["settled"] and not state["reached"] for state in rounds):
        show(f"{count(missed, 'condition')} did not reach the target precision.")


def show_problems(stored: Stored, *, with_traceback: bool = False) -> None:
    from simstudy.outputs import are_outdated

    if are_outdated(stored):
        command = f"simstudy report {shlex.quote(str(stored.path))}"
        show(f"The tables, figures and report show earlier results. `{command}` rebuilds them.")
    if warning := stored.repetition():
        complain(warning)
    for file in stored.damaged:
        complain(f"{file} is damaged. Its fits count as pending, and the next run redoes them.")
    if not stored.totals()["failed"]:
        return
    failed = stored.fits("failed")
    kinds = failed.groupby(["method", failed["error"].str.partition(":")[0]], observed=True)
    show("\nFailures:")
    for i, (_, fits) in enumerate(sorted(kinds, key=lambda pair: -len(pair[1]))[:5]):
        first = fits.iloc[0]
        show(f"  {count(len(fits), 'fit')} of {first['method']}, such as: {first['error']}")
        if with_traceback and i == 0 and isinstance(first["traceback"], str):
            show("".join(f"    {line}\n" for line in first["traceback"].splitlines()))
        show(f"    simstudy replay {shlex.quote(str(stored.path))} {first['fit_id']}")
    show("To run them again, add --retry-failed to `simstudy run`.")
