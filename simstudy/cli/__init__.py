"""The command line: argument parsing and printing only.

Each family of commands is a module, which imports what it needs inside its commands so that
``--help`` stays quick.
"""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated
lazy from importlib import metadata

import typer

from simstudy.cli import calibration, folders, init, questionnaires, sharing, studies
from simstudy.cli.printing import complain, show
from simstudy.contracts import InputError
from simstudy.execution import RunError

app = typer.Typer(
    help="Simulation studies from a small design file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(init.init)
app.command()(studies.plan)
app.command()(studies.run)
app.command()(folders.status)
app.command()(folders.report)
app.command()(folders.replay)
app.command()(sharing.archive)
app.command()(calibration.calibrate)
app.command()(questionnaires.fit)
app.command()(questionnaires.compare)
app.command()(questionnaires.score)


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"simstudy {metadata.version('simstudy')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exit with 0 when done, 2 after a mistake in the input, and 1 after any other trouble."""
    # Imports and figures make a million lasting objects. Searching them for garbage, as they are
    # made and again at exit, would take a sixth of a report's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ["JAX_PLATFORMS"] = "cpu"  # or JAX would take a GPU unasked; --device overrules it
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under `nohup`
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="simstudy")
    except InputError as error:
        complain(f"Error: {error}")
        sys.exit(2)
    except (RunError, OSError) as error:
        complain(str(error))
        sys.exit(1)
