"""Going through all that a Python value holds, in the same way in every process."""

import dataclasses
import os
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, LazyImportType, MappingProxyType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from simstudy.design.streams import global_name

MAX_DEPTH = 150  # about where pickling gives up too
_SCALARS = {str, bytes, int, bool, complex, range, type(None), type(...)}


class Contents:
    """Reduces a value to bytes and floating-point numbers. Subclasses say what becomes of those."""

    def __init__(self) -> None:
        self._depth = 0
        self._met: dict[int, tuple[int, Any]] = {}

    def add_bytes(self, content: bytes) -> None:
        raise NotImplementedError

    def add_float(self, number: float) -> None:
        raise NotImplementedError

    def add_floats(self, array: np.ndarray) -> None:
        raise NotImplementedError

    def add_text(self, text: str) -> None:
        self.add_bytes(f"{len(text)}:{text}".encode(errors="backslashreplace"))

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is np.ndarray:
            self._add_array(value)
        elif kind is float or kind is np.float64:
            self.add_float(value)
        elif kind in _SCALARS:
            self.add_text(repr(value))
        elif self._depth < MAX_DEPTH:
            self._depth += 1
            if kind is tuple or kind is list or kind is dict:
                self.add_bytes(b"%a%d" % (kind.__name__, len(value)))
                for item in (*value, *value.values()) if kind is dict else value:
                    self.add(item)
            elif (identity := id(value)) in self._met:
                self.add_text(f"again {self._met[identity][0]}")
            else:
                self._met[identity] = len(self._met), value  # kept, so that its id stays its own
                self.add_object(value)
            self._depth -= 1

    def _add_array(self, array: np.ndarray) -> None:
        kind = array.dtype.kind
        self.add_bytes(b"%a%a" % (array.dtype.str, array.shape))
        if kind == "f":
            self.add_floats(array)
        elif kind == "c":
            self.add([array.real, array.imag])
        elif array.dtype.names:
            self.add({name: array[name] for name in array.dtype.names})
        elif kind in "OT":
            self.add(array.tolist())
        else:
            self.add_bytes(array.tobytes())

    def add_object(self, value: Any) -> None:
        """Anything but a scalar, a plain array, a list, a tuple or a dictionary."""
        if isinstance(value, FunctionType):
            self.add([value.__code__.co_qualname, enclosed(value)])
        elif isinstance(value, MethodType):
            self.add([value.__func__, value.__self__])
        elif isinstance(value, type | ModuleType):
            self.add_text(value.__name__)
        else:
            self.add([type(value), _state(value)])


def enclosed(function: FunctionType) -> list[Any]:
    """The values of the variables that a function takes from the functions around it."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    return values


def imported(value: Any) -> Any:
    """What a global stands for, also if it is a `lazy import` that nothing has used yet."""
    return value.resolve() if isinstance(value, LazyImportType) else value


def _state(value: Any) -> Any:
    """What an object holds. Common containers are read in a form that outlasts their versions."""
    if global_name(value) or value is os.environ:
        return None
    if isinstance(value, random.SystemRandom | WeakKeyDictionary):
        return None
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, MappingProxyType):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        return [np.ma.filled(value, 0), np.ma.getmaskarray(value)]
    if isinstance(value, np.generic | np.ndarray):
        return np.asarray(value)
    if dataclasses.is_dataclass(value):
        fields = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
        return {name: item for name, item in fields.items() if item is not None}
    pandas, sparse = sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if pandas and (state := _pandas_state(pandas, value)):
        return state
    if sparse and sparse.issparse(value):
        entries = value.tocoo(copy=True)
        entries.sum_duplicates()
        return [value.shape, np.array(entries.coords, np.int64), entries.data]
    if hasattr(type(value), "__dlpack__"):  # an array of JAX or PyTorch, say
        with suppress(RuntimeError, TypeError):
            return np.asarray(value)
    return _pickled_state(value)


def _pandas_state(pandas: Any, value: Any) -> list[Any] | None:
    if isinstance(value, pandas.DataFrame):
        return [value.index, value.columns, [column.array for _, column in value.items()]]
    if isinstance(value, pandas.Series):
        return [value.name, value.index, value.array]
    if isinstance(value, pandas.Index):
        return [list(value.names), np.asarray(value)]
    if isinstance(value, pandas.Categorical):
        return [value.categories, value.codes, bool(value.ordered)]
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return [np.asarray(value)]
    return None


def _pickled_state(value: Any) -> Any:
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # such as a lock, or a handle on a library
        return getattr(value, "__name__", None)
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
