"""Durable results: Parquet files of fits beside a JSON manifest. docs/running.md has the format."""

from pathlib import Path

lazy from simstudy.store.study import Stored


def open_study(path: str | Path) -> Stored:
    """The results in a folder as they stand now. It is safe to call during a run."""
    return Stored(Path(path))
