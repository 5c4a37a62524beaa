"""Appending finished fits to a study's folder."""

import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.contracts import NUMBERS, STATUSES
from simstudy.design.layout import Layout
from simstudy.store.files import read_table, write_table
from simstudy.store.rows import Rows

NOTES = {
    "scale": pa.string(),
    "error": pa.string(),
    "warnings": pa.string(),
    "traceback": pa.string(),
    "diagnostics": pa.map_(pa.string(), pa.float64()),
}
SAVE_SECONDS = 1.0
FILE_SECONDS = 30.0
FILE_ROWS = 50_000


class Writer:
    """Saves every second, by replacing its newest file with a longer one.

    That keeps files few without ever deleting one, and a row keeps its position for readers.
    File names carry the run's id, so drivers never touch each other's.
    """

    def __init__(self, folder: Path, layout: Layout, run: str) -> None:
        self._folder, self._run = folder / "fits", run
        self._keys = {
            "condition": pa.array([condition.key for condition in layout.conditions]),
            "method": pa.array([method.key for method in layout.methods]),
            "status": pa.array(STATUSES),
        }
        self._saved = time.monotonic()
        self._start_file()

    def _start_file(self) -> None:
        self._path = self._folder / f"{time.time_ns() // 1000}-{self._run}.parquet"
        self._tables: list[pa.Table] = []
        self._rows, self._unsaved, self._started = 0, False, time.monotonic()

    def add(self, rows: Rows) -> None:
        if len(rows.fits):
            self._tables.append(self._table(rows))
            self._rows += max(len(rows.fits), len(rows.labels))
            self._unsaved = True

    def is_due(self, patience: float = 0) -> bool:
        """Each save writes the file's earlier rows again, which some ``patience`` spares."""
        waited = time.monotonic() - self._saved >= max(SAVE_SECONDS, patience)
        return self._unsaved and (waited or self._rows >= FILE_ROWS)

    def save(self) -> None:
        if not self._unsaved:
            return
        self._tables = [pa.concat_tables(self._tables).combine_chunks()]
        write_table(self._path, self._tables[0])
        self._saved, self._unsaved = time.monotonic(), False
        if self._rows >= FILE_ROWS or self._saved - self._started >= FILE_SECONDS:
            self._start_file()

    def set_aside(self, methods: Collection[int]) -> None:
        """Take this run's fits of some methods out of the study. `set-aside/` keeps its files."""
        self.save()
        keys = self._keys["method"].take(list(methods))
        aside = self._folder.with_name("set-aside")
        aside.mkdir(exist_ok=True)
        for path in sorted(self._folder.glob(f"*-{self._run}.parquet")):
            table = read_table(path, None, [])
            path.replace(aside / path.name)
            self._start_file()
            if len(others := table.filter(pc.invert(pc.is_in(table["method"], keys)))):
                write_table(self._path, others)
        self._start_file()

    def _table(self, rows: Rows) -> pa.Table:
        columns = {name: pa.array(rows.fits[name]) for name in rows.fits.dtype.names or ()}
        for name, keys in self._keys.items():
            columns[name] = keys.take(columns[name])
        for name, kind in NOTES.items():
            if any(name in note for note in rows.notes.values()):
                values = [rows.notes.get(i, {}).get(name) for i in range(len(rows.fits))]
                columns[name] = pa.array(values, kind)
            else:
                columns[name] = pa.nulls(len(rows.fits), kind)
        flat = {
            name: pa.array([pair[i] for pair in rows.names], pa.string()).take(rows.labels)
            for i, name in enumerate(("parameter", "group"))
        }
        aliases = [rows.aliases.get(i, "") for i in range(len(rows.names))]
        flat["alias"] = pa.array(aliases, pa.string()).take(rows.labels)
        flat |= {name: pa.array(rows.numbers[:, i]) for i, name in enumerate(NUMBERS)}
        offsets = pa.array(np.r_[0, rows.fits["estimates"].cumsum()], pa.int32())
        lists = {name: pa.ListArray.from_arrays(offsets, values) for name, values in flat.items()}
        return pa.table(columns | lists)
