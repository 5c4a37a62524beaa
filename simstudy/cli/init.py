"""`simstudy init`: example files for someone who has no checkout."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from simstudy.cli.printing import show

EXAMPLES = Path(__file__).with_name("examples")  # links to the checkout's designs/ and cluster/


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="By default, here.")] = Path(),
) -> None:
    """Write commented example designs and cluster profiles. No file is overwritten."""
    for example in sorted(EXAMPLES.glob("*/*.*")):
        if not example.is_file():
            continue
        target = folder / example.relative_to(EXAMPLES)
        if target.exists():
            show(f"kept   {target}")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(example.read_bytes())
            show(f"wrote  {target}")
    show(f"\nNext: simstudy run {shlex.quote(str(folder / 'designs' / 'means.toml'))}")
