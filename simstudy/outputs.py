"""Writing a folder's tables, figures and report, unless they are up to date."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy.store import open_study
from simstudy.store.files import write_json
from simstudy.store.locks import lock

if TYPE_CHECKING:
    from simstudy.store.study import Stored


@dataclass(frozen=True)
class Outputs:
    """What was written from which results. ``headline`` is a table of text, header first."""

    state: str
    files: list[str]
    headline: list[list[str]]
    caption: str


def write_outputs(path: Path, *, force: bool = False, **choices: Any) -> Outputs:
    """``choices`` are those of `Results.write`."""
    with lock(path, "outputs"):
        state = f"{open_study(path).state()} {choices} {metadata.version('simstudy')}"
        outputs = None if force else _recorded(path)
        if outputs and outputs.state == state and all((path / f).exists() for f in outputs.files):
            return outputs
        from simstudy.results import load

        results = load(path)
        files = [str(file.relative_to(path)) for file in results.write(**choices)]
        table = results.headline()
        rows = [list(map(str, table.columns)), *table.to_numpy().tolist()]
        outputs = Outputs(state, files, rows, table.attrs["caption"])
        write_json(path / "outputs.json", asdict(outputs))
        return outputs


def are_outdated(stored: Stored) -> bool:
    """Whether the folder's tables are known to show other results than it now holds."""
    outputs = _recorded(stored.path)
    return outputs is not None and not outputs.state.startswith(stored.state())


def _recorded(path: Path) -> Outputs | None:
    with suppress(OSError, ValueError, TypeError):
        return Outputs(**{"caption": ""} | json.loads((path / "outputs.json").read_bytes()))
    return None
