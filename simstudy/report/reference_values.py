"""A design's reference values, such as published ones, beside the study's own."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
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
        for name, wanted in where.items():
            if name in grid.factors:
                levels = [i for i, level in enumerate(grid.factors[name]) if level in wanted]
                is_about &= np.isin(grid.level_of(name, rows["condition"]), levels)
            elif name == "method":
                is_about &= rows["method"].isin(
                    [m for m in grid.methods if {m, grid.family(m)} & set(wanted)]
                )
            else:
                is_about &= rows["method"].isin(
                    [m for m, value in grid.options[name].items() if value in wanted]
                )
        if is_about.any():
            yield entry, rows[is_about]


def in_text(entry: Mapping[str, Any]) -> str:
    return " to ".join(f"{number:g}" for number in entry["value"])


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
