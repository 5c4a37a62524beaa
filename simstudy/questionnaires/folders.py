"""Writing a result's folder without harm to anything else in it.

The result's JSON record lists its files. Only those are ever replaced or removed.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError
from simstudy.irt.io.item_files import FIT_FILE

COMPARISON_FILE = "comparison.json"
RECORDS = (FIT_FILE, COMPARISON_FILE)


def claim(folder: Path, names: Iterable[str], answers: str, overwrite: bool) -> set[Path]:
    """Check that these files and folders may be written. Returns an earlier result's files.

    That result gives way if it is of the same ``answers``, a digest, or else with ``overwrite``.
    """
    check_writable(folder)
    earlier: set[Path] = set()
    for record in RECORDS:
        try:
            saved = json.loads((folder / record).read_bytes())
            files = {folder / name for name in saved["files"]}
            is_same = saved["answers"] == answers
            earlier |= {path for path in files if folder.resolve() in path.resolve().parents}
        except OSError, ValueError, KeyError, TypeError:
            continue
        if not is_same and not overwrite:
            raise InputError(
                f"{folder} holds results for other answers. Choose another folder, or replace them "
                "with `overwrite=`.",
                "out",
            )
    for name in names:
        path = folder / name
        for file in filter(Path.is_file, path.rglob("[!.]*")) if path.is_dir() else [path]:
            if os.path.lexists(file) and file not in earlier:
                raise InputError(
                    f"{file} is in the way, and is not from an earlier fit. Move it, or choose "
                    "another folder.",
                    "out",
                )
    return earlier


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{nearest} is not a folder that you can write to. Choose another.", "out")


def write_record(folder: Path, name: str, record: dict[str, Any]) -> None:
    """Write the record of a folder that holds nothing but the result."""
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    text = json.dumps(record | {"files": sorted({*files, name})}, indent=1, ensure_ascii=False)
    (folder / name).write_text(text, encoding="utf-8")


def publish(folder: Path, earlier: set[Path], write: Callable[[Path], object]) -> None:
    """Let ``write`` fill an empty folder, and only then put its files in place of the earlier."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as temporary:
        stage = Path(temporary)
        write(stage)
        moves = {folder / f.relative_to(stage): f for f in stage.rglob("*") if f.is_file()}
        for stale in earlier - moves.keys():
            stale.unlink(missing_ok=True)
            with suppress(OSError):  # which leaves any folder that is not empty
                os.removedirs(stale.parent)
        for target, file in sorted(moves.items(), key=lambda move: move[0].name not in RECORDS):
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
