"""Files that are either whole or absent, and that show when they have been damaged."""

import errno
import json
import os
import time
import uuid
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_SEAL = b"simstudy-crc32:"
_BLANK = b"0" * 8
_STALE_PAUSES = (0, 0.05, 0.2, 0.5, 1, 2)  # seconds


class DamagedFile(Exception):
    """A result file is not as it was written."""


def write_atomically(path: Path, content: bytes | bytearray) -> None:
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Put its files' new names on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_whole(path: Path) -> bytes:
    """On NFS a read fails if another host replaces the file meanwhile, and must open it again."""
    for pause in _STALE_PAUSES:
        try:
            return path.read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return path.read_bytes()


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_atomically(path, json.dumps(value, indent=indent).encode())


def write_table(path: Path, table: pa.Table, footer: dict[bytes, str] | None = None) -> None:
    """Write Parquet whose footer holds a checksum of the whole file.

    Parquet's own checksums leave the footer out, and cost a full decoding to verify.
    """
    sink = pa.BufferOutputStream()
    texts = ["condition", "method", "status", "scale", "error", "warnings", "traceback"]
    texts += ["parameter.list.element", "group.list.element", "alias.list.element"]
    with pq.ParquetWriter(
        sink, table.schema, use_dictionary=texts, write_statistics=False, store_schema=False
    ) as writer:
        writer.write_table(table, row_group_size=max(1, len(table)))
        writer.add_key_value_metadata({**(footer or {}), b"checksum": _SEAL + _BLANK})
    content = bytearray(sink.getvalue())
    start = content.rindex(_SEAL) + len(_SEAL)
    content[start : start + len(_BLANK)] = _checksum(content, start)
    write_atomically(path, content)


def read_table(path: Path, columns: list[str] | None, as_categories: list[str]) -> pa.Table:
    """Those of the columns that the file has, and blank p-values and aliases if it has none."""
    content = read_whole(path)
    start = content.rfind(_SEAL) + len(_SEAL)
    if content[start : start + len(_BLANK)] != _checksum(content, start):
        raise DamagedFile(f"{path} is damaged")
    metadata = pq.read_metadata(pa.BufferReader(content))
    stored = {metadata.schema.column(i).path for i in range(metadata.num_columns)}
    categories = [name for name in as_categories if name in stored]
    file = pq.ParquetFile(pa.BufferReader(content), metadata=metadata, read_dictionary=categories)
    table = file.read(columns, use_threads=False)
    if "parameter" in table.column_names:
        for name in {"p_value", "alias"}.intersection(columns or ()) - set(table.column_names):
            table = table.append_column(name, _blanks(name, table["parameter"].combine_chunks()))
    return table.select(
        [name for name in columns or table.column_names if name in table.column_names]
    )


def _blanks(name: str, like: pa.ListArray) -> pa.ListArray:
    count = len(like.values)
    if name == "alias":
        values = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [""])
    else:
        values = pa.array(np.full(count, np.nan))
    return pa.ListArray.from_arrays(
        like.offsets, values, pa.list_(pa.field("element", values.type))
    )


def _checksum(content: bytes | bytearray, start: int) -> bytes:
    view = memoryview(content)
    return b"%08x" % zlib.crc32(view[start + len(_BLANK) :], zlib.crc32(view[:start]))
