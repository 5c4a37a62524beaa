"""An archive's ``design.toml``: the design as it was run, with paths that lie in the archive."""

import os
from collections.abc import MutableMapping
from contextlib import chdir
from pathlib import Path
from typing import Any

import tomlkit

from simstudy.contracts import InputError
from simstudy.design.plan import Plan
from simstudy.design.program import StudyProgram
from simstudy.design.resolver import FILE_AND_NAME
from simstudy.design.study import Study
from simstudy.sharing.inventory import Inventory, normal

_WHY_STREAMS = (
    "Random numbers follow from settings, so these keep those of the paths as first given."
)


def can_be_written(plan: Plan) -> bool:
    """False if a study from Python has functions, arrays or other objects among its keys."""

    def is_toml(value: Any) -> bool:
        if type(value) is dict:
            return all(type(key) is str and is_toml(item) for key, item in value.items())
        if type(value) is list:
            return all(map(is_toml, value))
        return type(value) in (str, int, float, bool)

    tables = ("data", "factors", "conditions", "exclude", "methods", "steps")
    return plan.is_file or all(is_toml(getattr(plan.design, table)) for table in tables)


def write_design(plan: Plan, program: StudyProgram, inventory: Inventory, folder: Path) -> Plan:
    """Write it beside the study's files, and check it there. It draws from ``program``'s streams.

    The file that was run keeps its comments, and takes what the command line overruled.
    """
    original = plan.folder / f"{plan.name}.toml"
    has_file = plan.is_file and original.is_file()
    document = tomlkit.parse(original.read_text(encoding="utf-8-sig") if has_file else "")
    keys = _relocated(plan.record(), plan, inventory)
    keys.pop("kept_streams", None)
    _update(document, keys)

    path, kept = folder / "design.toml", tomlkit.table()
    kept.comment(_WHY_STREAMS)
    for _ in range(len(program.steps) + 2):  # a step's stream is part of the next one's
        path.write_text(tomlkit.dumps(document), encoding="utf-8")
        try:
            with chdir(folder):
                packed = Study.from_file(path, check=False).plan()
        except InputError as error:
            raise InputError(
                f"The study would not load from its archive: {error}\nKeep what it needs in the "
                "design's folder, and add a file that simstudy has missed with --include."
            ) from None
        pairs = zip(_streams(packed.program), _streams(program), strict=True)
        if not (differing := {new: old for new, old in pairs if new != old}):
            return packed
        kept.update(differing)
        document["kept_streams"] = kept
    raise InputError("A function among the settings depends on where it lies. Name it by its file.")


def _streams(program: StudyProgram) -> list[str]:
    calls = (*program.conditions, *program.methods, *(step.call for step in program.steps))
    return [call.stream for call in calls]


def _update(table: MutableMapping[str, Any], keys: dict[str, Any]) -> None:
    for key in table.keys() - keys.keys():
        del table[key]
    for key, value in keys.items():
        if isinstance(value, dict) and isinstance(table.get(key), MutableMapping):
            _update(table[key], value)
        elif key not in table or repr(tomlkit.item(table[key]).unwrap()) != repr(value):
            table[key] = value


def _relocated(value: Any, plan: Plan, inventory: Inventory) -> Any:
    if isinstance(value, dict):
        return {key: _relocated(item, plan, inventory) for key, item in value.items()}
    if isinstance(value, list):
        return [_relocated(item, plan, inventory) for item in value]
    if not isinstance(value, str) or not value.startswith(("/", "~", "..", "./..")):
        return value
    text = reference[1] if (reference := FILE_AND_NAME.fullmatch(value)) else value
    path = normal(inventory.home / os.path.expanduser(text))  # noqa: PTH111 (it never raises)
    if path in plan.input_folders or any(path == file.path for file in inventory.files):
        place = inventory.place_of(path)
        start = "" if reference or "/" in place else "./"  # since a bare word names no file
        return start + place + value.removeprefix(text)
    return value
