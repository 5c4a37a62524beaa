"""A design's reference values, such as published ones, beside the study's own."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from simstudy.analysis.digest import Digest


def matches(
    study: Digest, rows: pd.DataFrame, measure: str
) -> Iterator[tuple[Mapping[str, Any], pd.DataFrame]]:
    """Each reference value of a measure, with those of its rows that it is about, if any."""
    grid = study.grid
    for entry in study.report.get("reference_values", ()):
        if entry["measure"] != measure:
            continue
        where = {grid.column_named(k): _as_list(v) for k, v in entry["where"].items()}
        is_about = rows["group"].isin(where.pop("group", rows["group"]))
        if methods := where.pop("method", None):
            is_about &= rows["method"].isin(
                [m for m in grid.methods if m in methods or grid.family(m) in methods]
            )
        selected = grid.select(where)
        is_about &= rows["condition"].isin(selected.codes.index)
        is_about &= rows["method"].isin(selected.methods)
        if is_about.any():
            yield entry, rows[is_about]


def in_text(entry: Mapping[str, Any]) -> str:
    return " to ".join(f"{number:g}" for number in entry["value"])


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
