"""Writing a folder's tables, figures and report, unless they are up to date."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.store import open_study
from simstudy.store.files import write_json
from simstudy.store.folder import lock

if TYPE_CHECKING:
    from simstudy.analysis.columns import Policy


@dataclass(frozen=True)
class Outputs:
    """What was written from which results. ``headline`` is a table of text, header first."""

    state: str
    files: list[str]
    headline: list[list[str]]


def write_outputs(path: Path, *, unconverged: Policy = "include", force: bool = False) -> Outputs:
    record = path / "outputs.json"
    with lock(path, "outputs"):
        state = f"{open_study(path).state()} {unconverged} {metadata.version('simstudy')}"
        with suppress(OSError, ValueError, TypeError):
            outputs = Outputs(**json.loads(record.read_bytes()))
            if (
                not force
                and outputs.state == state
                and all((path / f).exists() for f in outputs.files)
            ):
                return outputs
        from simstudy.results import load

        record.unlink(missing_ok=True)
        results = load(path)
        files = [str(file.relative_to(path)) for file in results.write(unconverged=unconverged)]
        table = results.headline(unconverged=unconverged)
        outputs = Outputs(state, files, [list(map(str, table.columns)), *table.to_numpy().tolist()])
        write_json(record, asdict(outputs))
        return outputs
