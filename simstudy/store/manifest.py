"""The manifest: which design a folder now shows, and how its results were made."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.ladder import first_search_round
from simstudy.design.layout import Layout
from simstudy.store.files import read_whole

FORMAT = 2


class DamagedManifest(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged. Run the design again: that rebuilds it from the fits."
        )


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / "manifest.json"
    if not path.is_file():
        raise InputError(f"{folder} holds no study. Give the folder that `simstudy run` wrote.")
    manifest = _read(path)
    if not isinstance(manifest, dict) or not {"format", "design", "layout"} <= manifest.keys():
        raise DamagedManifest(path)
    if manifest["format"] > FORMAT:
        raise InputError(
            f"{folder} has format {manifest['format']}, and this simstudy reads up to {FORMAT}. "
            "Upgrade simstudy."
        )
    return manifest


def layout_path(folder: Path, name: str) -> Path:
    return folder / "layouts" / f"{name}.json"


def read_layout(path: Path) -> Layout:
    try:
        return Layout.from_json(_read(path))
    except KeyError, TypeError:
        raise DamagedManifest(path) from None


def earlier_layouts(folder: Path, current: str | None) -> dict[str, Layout]:
    """By name, every layout that the folder has had: the current one, and then the newest first."""
    paths = folder.glob("layouts/*.json")
    layouts = {}
    for path in sorted(paths, key=lambda p: (p.stem != current, -p.stat().st_mtime)):
        with suppress(DamagedManifest):
            layouts[path.stem] = read_layout(path)
    return layouts


def planned_replications(manifest: Mapping[str, Any], layout: Layout) -> np.ndarray:
    """By condition. With a precision target or a search, this is as far as its rounds have come."""
    design, rounds = manifest["design"], manifest["rounds"]
    if "solve" in design:
        planned = first_search_round(layout)
    else:
        first = design["precision"]["minimum"] if "precision" in design else design["replications"]
        planned = np.full(len(layout.conditions), first)
    for position, condition in enumerate(layout.conditions):
        if condition.key in rounds:
            planned[position] = rounds[condition.key]["planned"]
    return planned


def shard_of(condition: int | np.ndarray, replications: np.ndarray, shards: int) -> np.ndarray:
    """Which shard, from 1, owes each replication of a study that has a fixed number of them."""
    return (condition + replications - 1) % shards + 1


def has_open_rounds(manifest: Mapping[str, Any]) -> bool:
    """Whether a precision target or a search may yet ask for more than is planned."""
    if not manifest["design"].keys() & {"precision", "solve"}:
        return False
    rounds = manifest["rounds"].values()
    return not rounds or not all(state["settled"] for state in rounds)


def _read(path: Path) -> Any:
    try:
        return json.loads(read_whole(path))
    except ValueError, FileNotFoundError:
        raise DamagedManifest(path) from None
