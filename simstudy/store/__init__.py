"""Durable results: Parquet files of fits beside a JSON manifest. docs/running.md has the format."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simstudy.store.study import Stored


def open_study(path: str | Path) -> Stored:
    """The results in a folder as they stand now. It is safe to call during a run."""
    from simstudy.store.study import Stored

    return Stored(Path(path))
