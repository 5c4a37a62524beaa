"""Which fits a folder holds, and where."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.contracts import NUMBERS, STATUSES
from simstudy.design.layout import Cell, Layout
from simstudy.store.files import DamagedFile, read_table
from simstudy.store.rows import FAILED, FIT, NOT_CONVERGED, OK, UNCONVERGED, Rows

ENTRY = np.dtype([*FIT.descr, ("file", np.int32), ("row", np.int32)])


@dataclass(frozen=True)
class Index:
    """The stored fits of one layout.

    Attributes
    ----------
    fits : `ENTRY` records, sorted by condition, replication and method, one for each fit.
    others : the number of fits that belong to other layouts, by condition key and method key.
    """

    files: list[Path]
    fits: np.ndarray
    others: Counter[Cell]
    damaged: list[Path]


def scan(folder: Path, layout: Layout) -> Index:
    positions = {
        "condition": {condition.key: i for i, condition in enumerate(layout.conditions)},
        "method": {method.key: i for i, method in enumerate(layout.methods)},
        "status": {status: i for i, status in enumerate(STATUSES)},
    }
    files: list[Path] = []
    damaged, parts = [], [np.empty(0, ENTRY)]
    others: Counter[Cell] = Counter()
    for path in sorted((folder / "fits").glob("[!.]*.parquet")):
        with suppress(FileNotFoundError):  # a damaged file that a driver has just set aside
            try:
                table = read_table(path, [*(FIT.names or ()), "data_hash"], list(positions))
            except DamagedFile:
                damaged.append(path)
                continue
            entries = _entries(table, positions)
            if "data_hash" in table.column_names and not layout.is_format_1:
                _count_warned_as_unconverged(entries, path)
            entries["file"] = len(files)
            files.append(path)
            known = (entries["condition"] >= 0) & (entries["method"] >= 0)
            parts.append(entries[known])
            if not known.all():
                cells = table.filter(~known).group_by(["condition", "method"])
                for cell in cells.aggregate([([], "count_all")]).to_pylist():
                    others[cell["condition"], cell["method"]] += cell["count_all"]
    return Index(files, _latest(np.concatenate(parts), len(layout.methods)), others, damaged)


def _entries(table: pa.Table, positions: Mapping[str, Mapping[str, int]]) -> np.ndarray:
    entries = np.empty(len(table), ENTRY)
    entries["row"] = np.arange(len(table))
    if "data_hash" in table.column_names:
        table = _from_format_1(table)
    for name in table.column_names:
        column = table[name].combine_chunks()
        if name in positions:
            codes = np.array([positions[name].get(k, -1) for k in column.dictionary.to_pylist()])
            entries[name] = codes[column.indices.to_numpy()]
        else:
            entries[name] = column.to_numpy()
    return entries


def _from_format_1(table: pa.Table) -> pa.Table:
    """Its times include any compilation, and its hashes can be compared only with each other."""
    checksums = -np.abs(table["data_hash"].to_numpy().astype(float))
    table = table.drop_columns("data_hash").append_column("data_checksum", [checksums])
    return table.append_column("compile_seconds", [np.full(len(table), np.nan)])


def _count_warned_as_unconverged(entries: np.ndarray, path: Path) -> None:
    """In a study of format 1 that has been resumed, so that one rule holds for all its fits."""
    warned = read_table(path, ["warnings"], [])["warnings"]
    says_so = pc.match_substring_regex(warned, NOT_CONVERGED.pattern).fill_null(False).to_numpy()
    entries["status"][says_so & (entries["status"] == OK)] = UNCONVERGED


def doubtful_in_format_1(index: Index) -> np.ndarray:
    """The fits that format 1 may have got wrong.

    It stored a masked estimate as zero, and failed a fit whose outcome was NaN.
    """
    fits = index.fits[np.isnan(index.fits["compile_seconds"])]
    is_doubtful = np.zeros(len(fits), bool)
    for file in np.unique(fits["file"]):
        table, in_file = (
            read_table(index.files[file], ["estimate", "error"], []),
            fits["file"] == file,
        )
        marked = pc.starts_with(table["error"], "InvalidEstimate: the estimate").fill_null(False)
        rows = marked.to_numpy().copy()
        estimates = table["estimate"].combine_chunks()
        rows[pc.list_parent_indices(estimates).to_numpy()[estimates.flatten().to_numpy() == 0]] = (
            True
        )
        is_doubtful[in_file] = rows[fits["row"][in_file]]
    return fits[is_doubtful]


def read_rows(index: Index, entries: np.ndarray) -> Rows:
    """Some of an index's fits with their estimates and diagnostics, as a worker would send them."""
    stored: dict[int, dict[str, Any]] = {}
    for file in np.unique(entries["file"]):
        table = read_table(index.files[file], ["parameter", "diagnostics", *NUMBERS], [])
        chosen = np.flatnonzero(entries["file"] == file)
        stored |= dict(zip(chosen, table.take(entries["row"][chosen]).to_pylist(), strict=True))
    fits = [stored[position] for position in range(len(entries))]
    names = [(name, "") for fit in fits for name in fit["parameter"]]
    numbers = np.array([[x for fit in fits for x in fit[column]] for column in NUMBERS], float).T
    notes = {i: {"diagnostics": fit["diagnostics"] or []} for i, fit in enumerate(fits)}
    return Rows(entries, numbers, np.arange(len(names)), names, notes)


def _latest(entries: np.ndarray, methods: int) -> np.ndarray:
    """Sort, and of several attempts at a fit keep the last success, or else the last failure."""
    span = int(entries["replication"].max(initial=0)) + 1
    fit = (entries["condition"] * np.int64(span) + entries["replication"]) * methods
    fit += entries["method"]
    order = np.argsort(2 * fit + (entries["status"] != FAILED), kind="stable")
    return entries[order[np.diff(fit[order], append=-1) != 0]]
