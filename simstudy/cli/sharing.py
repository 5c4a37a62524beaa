"""The command `archive`."""

from pathlib import Path
from typing import Annotated

import typer

from simstudy.cli.folders import DesignOption, Folder
from simstudy.cli.printing import complain, show
lazy from simstudy.sharing.archive import archive as write_archive


def archive(
    folder: Folder,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.zip", help="By default, <design name>.zip.")
    ] = None,
    outside: Annotated[
        bool, typer.Option("--outside", help="Also pack files from outside the design's folder.")
    ] = False,
    include: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A further file or folder to pack.")
    ] = None,
    allow: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Pack it although it seems to hold something private."),
    ] = None,
    design: DesignOption = None,
) -> None:
    """Write one file with the design, code, inputs, package versions, results and report."""
    made = write_archive(
        folder, out, study=design, outside=outside, include=include or (), allow=allow or ()
    )
    show(f"Wrote {made.path} ({made.path.stat().st_size / 1e6:.1f} MB).")
    for heading, names in (("Code", made.code), ("Inputs, which may be confidential", made.inputs)):
        show("\n  ".join([f"{heading}:", *(names or ["none"])]))
    if made.notes:
        complain("\n  ".join(["Its README says what `replay` and `run` still need:", *made.notes]))
    if made.left_out and not outside:
        complain("To pack the files from outside the design's folder, add --outside.")
