"""Finding the rows of each file that a run wrote, which may since have been merged with others.

A merged file lists the files that it holds. A fit is still known by the name of its first file and
its row there, so merging changes nothing that a reader sees, even one that is half way through.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from simstudy.store.files import DamagedFile, read_table

MERGED_PREFIX = "merged-"
SOURCES = b"simstudy-sources"


class Place(NamedTuple):
    """Where the rows of one of the runs' files now are."""

    path: Path
    start: int
    rows: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.rows)


class Survey(NamedTuple):
    """``tables`` go by the files that exist, and ``places`` by the names of the runs' files."""

    tables: dict[Path, pa.Table]
    places: dict[str, Place]
    damaged: list[Path]


def survey(fits: Path, columns: list[str], as_categories: list[str]) -> Survey:
    """Read some columns of every file in a folder of fits, and again if it is merged meanwhile.

    A merged file appears before those that it replaces go, so no such change escapes notice.
    """
    while True:
        paths = sorted(fits.glob("[!.]*.parquet"))
        found = Survey({}, {}, [])
        for path in paths:
            with suppress(FileNotFoundError):  # merged, or damaged and just set aside
                try:
                    found.tables[path] = read_table(path, columns, as_categories)
                except DamagedFile:
                    found.damaged.append(path)
        if set(fits.glob(f"{MERGED_PREFIX}*.parquet")) <= set(paths):
            break
    for path, table in found.tables.items():
        for name, place in places_in(path, table).items():
            # A merge that was cut short leaves two copies. A file only ever grows.
            if name not in found.places or place.rows >= found.places[name].rows:
                found.places[name] = place
    return found


def places_in(path: Path, table: pa.Table) -> dict[str, Place]:
    if not path.name.startswith(MERGED_PREFIX):
        return {path.name: Place(path, 0, len(table))}
    places, start = {}, 0
    for name, rows in json.loads(table.schema.metadata[SOURCES]).items():
        places[name] = Place(path, start, rows)
        start += rows
    return places
