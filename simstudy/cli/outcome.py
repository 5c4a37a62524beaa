"""Printing where a study stands: its totals, its problems and the files written."""

import shlex
from itertools import groupby
from pathlib import Path

from simstudy.cli.printing import complain, show, show_table
from simstudy.execution.text import count
lazy from simstudy.store.manifest import has_open_rounds
lazy from simstudy.store.outputs import Outputs
lazy from simstudy.store.study import Stored


def show_outputs(folder: Path, outputs: Outputs) -> None:
    for is_table, lines in groupby(outputs.headline, key=bool):
        header, *rows = lines
        if is_table and rows:
            show()
            show_table(header, rows, most=len(rows))
    show(outputs.caption)
    places = dict.fromkeys(Path(file).parts[0] for file in outputs.files)
    show("\nWritten:" + "".join(f"\n  {folder / place}" for place in places))


def show_totals(stored: Stored) -> None:
    totals = stored.totals()
    planned, pending = totals.pop("planned"), totals["pending"]
    counts = ", ".join(f"{number:,} {name}" for name, number in totals.items())
    show(f"{planned - pending:,} of {count(planned, 'fit')} done: {counts}.")
    if pending and (shards := stored.unfinished_shards()):
        total = stored.manifest["array"]["of"]
        show(f"Shards with pending fits, of {total}: {_as_ranges(shards)}.")
    if stored.hidden:
        show(f"{count(stored.hidden, 'stored fit')} outside this design: hidden, and kept.")
    if has_open_rounds(stored.manifest):
        show("Further rounds may add replications, so the study is not finished.")
    rounds = stored.manifest["rounds"].values()
    if missed := sum(state["settled"] and state.get("reached") is False for state in rounds):
        show(f"{count(missed, 'condition')} did not reach the target precision.")


def show_problems(stored: Stored, *, with_traceback: bool = False) -> None:
    if stored.has_outdated_outputs():
        command = f"simstudy report {shlex.quote(str(stored.path))}"
        show(f"The tables, figures and report show earlier results. `{command}` rebuilds them.")
    for remark in stored.remarks():
        complain(remark)
    for file in stored.index.damaged:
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


def _as_ranges(numbers: list[int]) -> str:
    """As `sbatch --array` takes them: 3,7-9."""
    runs = groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    ranges = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ranges)
