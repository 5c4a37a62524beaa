"""Finding the code of a stored study, which may have moved since it was run."""

from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError
from simstudy.design.plan import Plan
from simstudy.design.study import Study, plan_study

LEVELS_SEARCHED = 3  # the results folder, and those above it


def recorded_plan(
    path: Path, manifest: Mapping[str, Any], study: Study | str | Path | None, call: str
) -> Plan:
    """That of the ``study`` given, or else of the stored design with its code as it now stands.

    ``call`` shows how to pass a study that was defined in Python.
    """
    if isinstance(study, Study):
        return study.plan()
    if not manifest["design_folders"] and study is None:
        raise InputError(
            f"This study was defined in Python, and a store holds no code. Call simstudy.{call}."
        )
    file = _design_file(path, manifest) if study is None else Path(study).expanduser().absolute()
    if study is not None and not file.is_file():
        raise InputError(f"There is no file {file}. Give the design file that was run.")
    try:
        with chdir(working_folder(file.parent, manifest)):
            return plan_study(Study.from_keys(manifest["design"], file))
    except InputError as error:
        if file.exists():
            raise
        raise InputError(
            f"{error}\n{file.name} is no longer where it was, nor near {path}. Name it with "
            "--design (in Python, study=)."
        ) from None


def working_folder(home: Path, manifest: Mapping[str, Any]) -> Path:
    """Where the last run was started, which its code may have opened files from."""
    folder = home / manifest["working_folder"] if "working_folder" in manifest else Path.cwd()
    return folder if folder.is_dir() else Path.cwd()


def _design_file(path: Path, manifest: Mapping[str, Any]) -> Path:
    """The results may have moved together with the design, by themselves, or to its side."""
    path, name = path.resolve(), f"{manifest['name']}.toml"
    recorded = [(path / folder).resolve() / name for folder in manifest["design_folders"]]
    above = [path, *path.parents][:LEVELS_SEARCHED]
    nearby = [folder / inner / name for folder in above for inner in ("", recorded[-1].parent.name)]
    return next(filter(Path.exists, (*recorded, *nearby)), recorded[-1])
