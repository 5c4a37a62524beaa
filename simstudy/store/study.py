"""Reading a study's folder as tables."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.contracts import NUMBERS, STATUSES, InputError
from simstudy.design.identity import key_of
from simstudy.design.layout import Keyed
from simstudy.store.aliases import with_aliases
from simstudy.store.index import scan
from simstudy.store.manifest import (
    layout_path,
    planned_replications,
    read_layout,
    read_manifest,
    shard_of,
)
from simstudy.store.outputs import Outputs
from simstudy.store.records import Record
from simstudy.store.writer import NOTES

CHUNK_ROWS = 1_000_000
_REPEATS = 10  # fewer equal replications may be chance
_DIAGNOSTICS = ("rhat_max", "ess_bulk_min", "ess_tail_min")
_LABELS = ("fit_id", "replication", "method", "group", "parameter", "status")
_COUNTS = ("seconds", "compile_seconds", "planned", "pending", *STATUSES)
_COLUMNS = {*_LABELS, *_COUNTS, *NUMBERS, *NOTES, *_DIAGNOSTICS}


class Stored:
    """A `simstudy.contracts.StoredStudy`. Rows are sorted by condition, replication and method.

    A factor that is named like one of the tables' own columns, such as ``sd``, appears with an
    underscore added: ``sd_``.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        self.layout = read_layout(layout_path(path, self.manifest["layout"]))
        self.planned = planned_replications(self.manifest, self.layout)
        self.factors = {
            f"{name}_" if name in _COLUMNS else name: levels
            for name, levels in self.layout.factors.items()
        }
        self.methods = self.layout.method_names
        self.index = scan(path, self.layout)
        fits = self.index.fits
        #: The `ENTRY` records of the fits that the design asks for.
        self.entries = fits[fits["replication"] <= self.planned[fits["condition"]]]
        self.hidden = self.index.others.total() + len(fits) - len(self.entries)
        self._levels = np.array([c.levels for c in self.layout.conditions], np.int32)

    def state(self) -> str:
        shown = self.entries[["file", "row"]]
        counts = np.bincount(shown["file"], minlength=len(self.index.files)).tolist()
        files = [
            (f.name, count) for f, count in zip(self.index.files, counts, strict=True) if count
        ]
        return key_of({"manifest": self.manifest, "files": files})

    def has_outdated_outputs(self) -> bool:
        """Whether the folder's tables are known to show other results than it now holds."""
        outputs = Outputs.read(self.path)
        return bool(outputs.files) and not outputs.state.startswith(self.state())

    def totals(self) -> dict[str, int]:
        """The sums of `progress`."""
        planned = int(self.planned.sum()) * len(self.methods)
        counts = np.bincount(self.entries["status"], minlength=len(STATUSES)).tolist()
        statuses = dict(zip(STATUSES, counts, strict=True))
        return {"planned": planned, **statuses, "pending": planned - len(self.entries)}

    def unfinished_shards(self) -> list[int]:
        """Those of the last job array that have pending fits, if it divided replications."""
        shards, fits = (self.manifest.get("array") or {}).get("of"), self.entries
        if not shards or self.manifest["design"].keys() & {"precision", "solve"}:
            return []
        conditions, replications = np.ogrid[: len(self.planned), 1 : self.planned.max() + 1]
        owed = np.bincount(shard_of(conditions, replications, shards).ravel(), minlength=shards + 1)
        owners = shard_of(fits["condition"], fits["replication"], shards)
        done = np.bincount(owners, minlength=shards + 1)
        return np.flatnonzero(done < owed * len(self.methods)).tolist()

    def progress(self) -> pd.DataFrame:
        shape = (len(self.planned), len(self.methods), len(STATUSES))
        cells = np.ravel_multi_index(
            [self.entries[k] for k in ("condition", "method", "status")], shape
        )
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(-1, len(STATUSES))
        conditions, methods = np.indices(shape[:2]).reshape(2, -1)
        planned = self.planned[conditions]
        table = pd.DataFrame(
            {
                **self._factor_columns(conditions),
                "method": pd.Categorical.from_codes(methods, self.methods),
                "planned": planned,
                **dict(zip(STATUSES, counts.T, strict=True)),
                "pending": planned - counts.sum(axis=1),
            }
        )
        return table[planned > 0].reset_index(drop=True)  # a search passes over most levels

    def fits(self, status: str | None = None) -> pd.DataFrame:
        fits = self.entries
        if status is not None:
            fits = fits[fits["status"] == STATUSES.index(status)]
        notes = self.index.read(fits, [*NOTES], []) if len(fits) else pa.schema(NOTES).empty_table()
        columns = {"fit_id": self._fit_ids(fits).to_pandas(), **self._labels(fits)}
        columns |= {name: fits[name] for name in ("seconds", "compile_seconds")}
        texts = {name: notes[name].to_pandas() for name in NOTES if name != "diagnostics"}
        for name, values in _spread(notes["diagnostics"].combine_chunks()).items():
            is_taken = name in columns or name in texts
            columns[f"{name}_" if is_taken else name] = values
        return pd.DataFrame(columns | texts, copy=False)

    def estimate_chunks(self) -> Iterator[pd.DataFrame]:
        return map(self._estimates, _chunks(self.entries))

    def estimates_of(self, conditions: Sequence[int]) -> Iterator[pd.DataFrame]:
        """Like `estimate_chunks` for some conditions, with their positions as ``condition``."""
        for fits in _chunks(self.entries[np.isin(self.entries["condition"], conditions)]):
            owners = np.repeat(fits["condition"], fits["estimates"])
            yield self._estimates(fits).assign(condition=owners)

    def find(self, fit_id: str) -> tuple[int, int, int]:
        """The positions of a fit's condition and method, and its replication."""
        if match := re.fullmatch(r"(\w{12})-(\w{6})-0*([1-9]\d{0,8})", fit_id.strip().lower()):
            condition = _starting_with(match[1], self.layout.conditions)
            method = _starting_with(match[2], self.layout.methods)
            if condition and method and int(match[3]) <= self.planned[condition[0]]:
                return condition[0], method[0], int(match[3])
        raise InputError(
            f"{self.path} has no fit {fit_id!r}. Take a fit_id from `simstudy status`, the report "
            "or `results.fits`."
        )

    def data_checksum(self, condition: int, replication: int) -> float:
        """The checksum of the data that the stored fits saw, or 0."""
        same = (self.entries["condition"] == condition) & (
            self.entries["replication"] == replication
        )
        return next(filter(None, self.entries["data_checksum"][same].tolist()), 0)

    def remarks(self) -> list[str]:
        found = [self._repetition()]
        found += Record.read(self.path, self.layout.generator.key).remarks("The generator")
        for method in self.layout.methods:
            found += Record.read(self.path, method.key).remarks(f"The method {method.name}")
        return [remark for remark in found if remark]

    def _repetition(self) -> str | None:
        """A warning if a condition's replications are all one and the same.

        The checksum cannot see into every kind of data, so the estimates must be alike too.
        """
        fits = self.entries[self.entries["estimates"] > 0]
        condition, inside = fits["condition"][1:], np.diff(fits["condition"]) == 0
        later, other = (
            np.bincount(condition[inside & (np.diff(fits[k]) != 0)], minlength=len(self.planned))
            for k in ("replication", "data_checksum")
        )
        suspects = np.flatnonzero((later + 1 >= _REPEATS) & (other == 0))[:1].tolist()
        for rows in self.estimates_of(suspects):
            distinct = rows.groupby(["method", "parameter"], observed=True)["estimate"].nunique()
            if distinct.max() == 1:
                label = self.layout.describe(self.layout.conditions[suspects[0]])
                return (
                    f"Every replication of a condition ({label}) has the same data and estimates, "
                    "so its Monte Carlo SEs mean nothing. Unless that is intended, draw the data "
                    "from streams.fresh, and set no seed in the generator."
                )
        return None

    def _estimates(self, fits: np.ndarray) -> pd.DataFrame:
        names = ["group", "parameter", "alias"]
        table = self.index.read(fits, [*names, *NUMBERS], [f"{n}.list.element" for n in names])
        rows = np.repeat(np.arange(len(fits)), fits["estimates"])
        columns = {name: values[rows] for name, values in self._labels(fits).items()}
        status = columns.pop("status")
        texts = {}
        for name in names:
            values = pc.list_flatten(table[name]).combine_chunks()
            # Categories in the order met, which is the same however the files fell.
            codes, used = pd.factorize(values.indices.to_numpy())
            texts[name] = pd.Categorical.from_codes(codes, values.dictionary.take(used).to_pylist())
        columns["group"] = texts["group"]
        columns["parameter"] = with_aliases(
            texts["parameter"], texts["alias"], fits["condition"][rows]
        )
        columns |= {name: pc.list_flatten(table[name]).to_numpy() for name in NUMBERS}
        return pd.DataFrame(columns | {"status": status})

    def _factor_columns(self, conditions: np.ndarray) -> dict[str, Any]:
        """Text is categorical, in the design's order. Numbers stay numbers, to compute with."""
        return {
            name: pd.Categorical.from_codes(codes, levels)
            if isinstance(levels[0], str)
            else np.array(levels)[codes]
            for codes, (name, levels) in zip(
                self._levels[conditions].T, self.factors.items(), strict=True
            )
        }

    def _labels(self, fits: np.ndarray) -> dict[str, Any]:
        return {
            **self._factor_columns(fits["condition"]),
            "replication": fits["replication"],
            "method": pd.Categorical.from_codes(fits["method"], self.methods),
            "status": pd.Categorical.from_codes(fits["status"], STATUSES),
        }

    def _fit_ids(self, fits: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(
            pa.array([c.key[:12] for c in self.layout.conditions]).take(fits["condition"]),
            pa.array([m.key[:6] for m in self.layout.methods]).take(fits["method"]),
            pa.array(fits["replication"]).cast(pa.string()),
            "-",
        )


def _starting_with(prefix: str, entries: Sequence[Keyed]) -> list[int]:
    return [position for position, entry in enumerate(entries) if entry.key.startswith(prefix)]


def _chunks(fits: np.ndarray) -> list[np.ndarray]:
    """The fits that have estimates, cut between conditions into about `CHUNK_ROWS` estimates."""
    fits = fits[fits["estimates"] > 0]
    sizes = np.bincount(fits["condition"], fits["estimates"])
    chunk = ((sizes.cumsum() - sizes) // CHUNK_ROWS)[fits["condition"]]
    return np.split(fits, np.flatnonzero(np.diff(chunk)) + 1) if len(fits) else []


def _spread(diagnostics: pa.MapArray) -> dict[str, np.ndarray]:
    """One column for each diagnostic that any fit has, and for the usual three."""
    pairs = diagnostics.cast(pa.list_(pa.struct([("key", pa.string()), ("value", pa.float64())])))
    rows, entries = pc.list_parent_indices(pairs).to_numpy(), pc.list_flatten(pairs)
    keys, values = entries.field("key"), entries.field("value").to_numpy(zero_copy_only=False)
    columns = {}
    for name in (*_DIAGNOSTICS, *keys.unique().to_pylist()):
        chosen = pc.equal(keys, name).to_numpy(zero_copy_only=False)
        columns[name] = np.full(len(diagnostics), np.nan)
        columns[name][rows[chosen]] = values[chosen]
    return columns
