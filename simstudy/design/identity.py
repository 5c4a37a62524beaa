"""Canonical forms and hashes: what makes two settings, or two data sets, the same."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """A setting as JSON can hold it. A function is reduced to its name."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, PurePath):
        return value.as_posix()
    if callable(value):
        return f"<{getattr(value, '__name__', type(value).__name__)}>"
    return value


def canonical(value: Any, *, sort_keys: bool = True) -> str:
    """A setting as text in which 500 equals 500.0, and a tuple or an array equals a list."""

    def whole(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: whole(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return [whole(inner) for inner in item]
        return int(item) if isinstance(item, float) and item.is_integer() else item

    return json.dumps(whole(plain(value)), sort_keys=sort_keys, ensure_ascii=False, default=str)


def key_of(texts: Mapping[str, Any]) -> str:
    """Sixteen hexadecimal digits that stand for a mapping, whatever its order."""
    return hashlib.blake2b(json.dumps(texts, sort_keys=True).encode(), digest_size=8).hexdigest()


class Hasher:
    """Hashes values by their contents, alike in every process."""

    def __init__(self) -> None:
        self.hash = hashlib.blake2b(digest_size=8)

    def text(self, text: str) -> None:
        self.hash.update(f"{len(text)}:{text}".encode(errors="replace"))

    def add(self, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
            self.array(value)
        elif value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
            self.scalar(value)
        elif isinstance(value, list | tuple):
            self.text(f"[{len(value)}")
            for item in value:
                self.add(item)
        elif isinstance(value, dict):
            self.add(list(value.items()))
        elif isinstance(value, set | frozenset):
            self.add(sorted(value, key=repr))
        elif isinstance(value, np.ndarray):
            self.add(value.tolist())
        elif type(value).__name__ == "DataFrame":
            self.add([(name, np.asarray(value[name])) for name in value.columns])
        elif hasattr(type(value), "__array__"):
            self.add(np.asarray(value))
        else:
            self.other(value)

    def array(self, value: np.ndarray) -> None:
        self.hash.update(b"%a%a" % (value.dtype.char, value.shape) + value.tobytes())

    def scalar(self, value: Any) -> None:
        self.text(repr(value))

    def other(self, value: Any) -> None:
        self.text(type(value).__name__)


class _DataHasher(Hasher):
    """Rounds to about seven digits, since processors differ in the last bit of exp and log."""

    def array(self, value: np.ndarray) -> None:
        if value.dtype.char == "d":
            value = (value.view(np.int64) + (1 << 28)) >> 29
        super().array(value)

    def scalar(self, value: Any) -> None:
        self.text(f"{value:.7g}" if isinstance(value, float) else repr(value))

    def other(self, value: Any) -> None:
        if dataclasses.is_dataclass(value):
            self.add([getattr(value, field.name, None) for field in dataclasses.fields(value)])
        else:
            super().other(value)


def data_hash(data: Any) -> int:
    """A non-zero 64-bit integer that shows whether two methods saw the same data set."""
    hasher = _DataHasher()
    hasher.add(data)
    return int.from_bytes(hasher.hash.digest(), "little", signed=True) or 1
