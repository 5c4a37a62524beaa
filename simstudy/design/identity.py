"""Canonical forms and keys: what makes two settings the same."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from simstudy.design.objects import is_object, label_of


def plain(value: Any) -> Any:
    """A setting as JSON can hold it. A function goes by its name, and an object by its label."""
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
    return label_of(value) if is_object(value) else value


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
