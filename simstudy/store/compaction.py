"""Merging the thousands of small files that a job array leaves, since each costs readers time."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from filelock import Timeout

from simstudy.store.files import DamagedFile, read_table, sync_folder, write_table
from simstudy.store.index import Index, scan
from simstudy.store.locks import active_drivers, lock
from simstudy.store.manifest import layout_path, read_layout, read_manifest
from simstudy.store.merged import MERGED_PREFIX, SOURCES, places_in

SMALL_BYTES, MERGED_BYTES = 1_000_000, 16_000_000
ENOUGH_FILES = 50
PATIENCE_SECONDS = 5


def compact(folder: Path) -> None:
    """Merge the small files, if they are many and no run is at work. Every row is kept."""
    if active_drivers(folder) or len(list(folder.glob("fits/*.parquet"))) < ENOUGH_FILES:
        return
    with suppress(Timeout), lock(folder, "start").acquire(PATIENCE_SECONDS):
        if active_drivers(folder):
            return
        files = [path for path in folder.glob("fits/[!.]*.parquet") if path.is_file()]
        sizes = {path: size for path in files if (size := path.stat().st_size) < SMALL_BYTES}
        if len(sizes) >= ENOUGH_FILES:
            index = scan(folder, read_layout(layout_path(folder, read_manifest(folder)["layout"])))
            for paths in _bundles(sizes, index):
                _merge(paths, index)


def _bundles(sizes: dict[Path, int], index: Index) -> Iterator[list[Path]]:
    """Files of like conditions go together, since a summary reads some conditions at a time."""
    conditions = np.zeros(len(index.files), int)
    conditions[index.fits["file"]] = index.fits["condition"]
    places = (index.places[file.name].path for file in index.files)
    condition_of = dict(zip(places, conditions.tolist(), strict=True))
    bundle: list[Path] = []
    total = 0
    for path in sorted(sizes, key=lambda path: (condition_of.get(path, 0), path)):
        bundle.append(path)
        total += sizes[path]
        if total >= MERGED_BYTES:
            yield bundle
            bundle, total = [], 0
    yield bundle


def _merge(paths: list[Path], index: Index) -> None:
    """Files of format 1 and damaged ones stay as they are. The others go once all is on disk."""
    by_schema: dict[pa.Schema, dict[str, pa.Table]] = defaultdict(dict)
    replaced = []
    for path in paths:
        with suppress(DamagedFile):
            table = read_table(path, None, [])
            if "data_hash" not in table.column_names:
                replaced.append(path)
                for name, place in places_in(path, table).items():
                    if index.places.get(name, place).path == path:
                        by_schema[table.schema.remove_metadata()][name] = table[place.span]
    for tables in by_schema.values():
        merged = paths[0].with_name(f"{MERGED_PREFIX}{uuid.uuid4().hex}.parquet")
        sources = json.dumps({name: len(table) for name, table in tables.items()})
        write_table(merged, pa.concat_tables(tables.values()).combine_chunks(), {SOURCES: sources})
        read_table(merged, ["replication"], [])  # which verifies its checksum
        sync_folder(merged.parent)
    for path in replaced:
        path.unlink()
