"""Which fits a folder holds, and where."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.contracts import NUMBERS, STATUSES
from simstudy.design.layout import Cell, Layout
from simstudy.store.files import read_table
from simstudy.store.merged import Place, survey
from simstudy.store.rows import FAILED, FIT, NOT_CONVERGED, OK, UNCONVERGED, Rows

ENTRY = np.dtype([*FIT.descr, ("file", np.int32), ("row", np.int32)])


@dataclass(frozen=True)
class Index:
    """The stored fits of one layout.

    Attributes
    ----------
    files : those that the runs wrote. Some may have been merged since, so use `read`.
    fits : `ENTRY` records, sorted by condition, replication and method, one for each fit.
    others : the number of fits that belong to other layouts, by condition key and method key.
    places : by their names, where the ``files`` were last found.
    """

    files: list[Path]
    fits: np.ndarray
    others: Counter[Cell]
    damaged: list[Path]
    places: dict[str, Place]

    def read(self, fits: np.ndarray, columns: list[str], as_categories: list[str]) -> pa.Table:
        """The stored columns of some of the `fits`, at least one, in their order."""
        while True:
            try:
                return self._read(fits, columns, as_categories)
            except FileNotFoundError:
                places = self.places | survey(self.files[0].parent, ["replication"], []).places
                if places == self.places:
                    raise
                self.places.update(places)

    def _read(self, fits: np.ndarray, columns: list[str], as_categories: list[str]) -> pa.Table:
        files, file_of_fit = np.unique(fits["file"], return_inverse=True)
        places = [self.places[self.files[file].name] for file in files]
        numbers: dict[Path, int] = {}
        holders = np.array([numbers.setdefault(place.path, len(numbers)) for place in places])
        rows = np.array([place.start for place in places])[file_of_fit] + fits["row"]
        order = np.argsort(holders[file_of_fit], kind="stable")
        ends = np.bincount(holders[file_of_fit]).cumsum()
        tables = [
            read_table(path, columns, as_categories).take(chosen)
            for path, chosen in zip(numbers, np.split(rows[order], ends[:-1]), strict=True)
        ]
        return pa.concat_tables(tables).unify_dictionaries().take(np.argsort(order))


def scan(folder: Path, layout: Layout) -> Index:
    positions = {
        "condition": {condition.key: i for i, condition in enumerate(layout.conditions)},
        "method": {method.key: i for i, method in enumerate(layout.methods)},
        "status": {status: i for i, status in enumerate(STATUSES)},
    }
    tables, places, damaged = survey(
        folder / "fits", [*(FIT.names or ()), "data_hash"], list(positions)
    )
    entries = {path: _entries(table, positions) for path, table in tables.items()}
    names = sorted(places)  # which is by age
    for number, name in enumerate(names):
        place = places[name]
        entries[place.path]["file"][place.span] = number
        entries[place.path]["row"][place.span] -= place.start
    others: Counter[Cell] = Counter()
    for path, table in tables.items():
        if "data_hash" in table.column_names and not layout.is_format_1:
            _count_warned_as_unconverged(entries[path], path)
        is_other = (entries[path]["file"] >= 0) & ~_is_known(entries[path])
        if is_other.any():
            cells = table.filter(is_other).group_by(["condition", "method"])
            for cell in cells.aggregate([([], "count_all")]).to_pylist():
                others[cell["condition"], cell["method"]] += cell["count_all"]
    fits = np.concatenate([np.empty(0, ENTRY), *entries.values()])
    fits = _latest(fits[(fits["file"] >= 0) & _is_known(fits)], len(layout.methods))
    return Index([folder / "fits" / name for name in names], fits, others, damaged, places)


def _is_known(entries: np.ndarray) -> np.ndarray:
    return (entries["condition"] >= 0) & (entries["method"] >= 0)


def _entries(table: pa.Table, positions: Mapping[str, Mapping[str, int]]) -> np.ndarray:
    entries = np.empty(len(table), ENTRY)
    entries["file"], entries["row"] = -1, np.arange(len(table))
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
    columns = ["parameter", "diagnostics", *NUMBERS]
    fits = index.read(entries, columns, []).to_pylist() if len(entries) else []
    names = [(name, "") for fit in fits for name in fit["parameter"]]
    numbers = np.array([[x for fit in fits for x in fit[column]] for column in NUMBERS], float).T
    notes = {i: {"diagnostics": fit["diagnostics"] or []} for i, fit in enumerate(fits)}
    return Rows(entries, numbers, np.arange(len(names)), names, notes)


def _latest(entries: np.ndarray, methods: int) -> np.ndarray:
    """Sort, and of several attempts at a fit keep the last success, or else the last failure."""
    span = int(entries["replication"].max(initial=0)) + 1
    fit = (entries["condition"] * np.int64(span) + entries["replication"]) * methods
    fit += entries["method"]
    order = np.lexsort([entries["file"], 2 * fit + (entries["status"] != FAILED)])
    return entries[order[np.diff(fit[order], append=-1) != 0]]
