"""Fingerprints of a researcher's code: a function and the local code and values that it reaches.

What is hashed is what runs, the loaded bytecode and the values of its globals. Comments,
docstrings, layout and unrelated functions therefore change nothing.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import importlib
import importlib.util
import os
import random
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.identity import Hasher
from simstudy.design.streams import global_name

DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".json", ".rds", ".sav")
_INSTALLED = tuple(
    str(folder) + os.sep
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
)
_LOOKUPS_BY_TEXT = {"globals", "eval", "exec"}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MAX_DEPTH = 40


def is_local(filename: str | None) -> bool:
    """Whether code in this file is the researcher's own, not part of an installed package."""
    return filename is not None and not filename.startswith((*_INSTALLED, "<frozen", "built-in"))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


class CodeHasher(Hasher):
    """Follows a callable through the names that it uses.

    Attributes
    ----------
    parts : a digest for each function and value reached, so that a change can be named.
    modules : the local modules reached.
    files : the data files that the code names.
    """

    def __init__(self, root: Any, folder: Path) -> None:
        self.parts: dict[str, str] = {}
        self.modules: set[str] = set()
        self.files: set[Path] = set()
        self._folder = folder
        self._package = root.__module__.partition(".")[0] if _is_installed(root) else None
        self._queue = [(getattr(root, "__name__", type(root).__name__), root)]
        self._queued: set[tuple[int, str]] = set()
        self._open: list[int] = []
        for name, value in self._queue:  # which grows as names are met
            super().__init__()
            self._met: dict[int, tuple[int, Any]] = {}
            self.add(value)
            self.parts[name] = self.parts.get(name, "") + self.hash.hexdigest()

    def add(self, value: Any) -> None:
        if id(value) in self._open or len(self._open) > _MAX_DEPTH:
            return
        self._open.append(id(value))
        super().add(value)
        self._open.pop()

    def scalar(self, value: Any) -> None:
        if isinstance(value, str):
            if value.lower().endswith(DATA_SUFFIXES):
                with suppress(OSError, ValueError):
                    self.files.update(p for p in (self._folder / value, Path(value)) if p.is_file())
            value = value.replace(str(self._folder), "")  # a study may be moved
        super().scalar(value)

    def other(self, value: Any) -> None:
        if id(value) in self._met:
            self.text(f"again {self._met[id(value)][0]}")
            return
        self._met[id(value)] = len(self._met), value  # kept alive, so that its id stays its own
        if isinstance(value, FunctionType) and self._follows(value, value.__code__.co_filename):
            self._function(value)
        elif isinstance(value, FunctionType):  # a library's, which may enclose the user's values
            self.add([value.__module__, value.__code__.co_qualname, _cells(value)])
            self.add(getattr(value, "__wrapped__", None))
        elif isinstance(value, type) and self._follows(value, _file_of(value)):
            members = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
            self.add([value.__name__, value.__bases__, members])
        elif isinstance(value, ModuleType):
            self.text(value.__name__)
        elif isinstance(value, PurePath):
            self.scalar(str(value))
        elif isinstance(value, MethodType):
            self.add([value.__func__, value.__self__])
        elif isinstance(value, property):
            self.add([value.fget, value.fset])
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        elif hasattr(value, "__wrapped__"):
            self.add([type(value), value.__wrapped__])
        elif hasattr(value, "__qualname__"):
            self.text(f"{getattr(value, '__module__', '')}.{value.__qualname__}")
        else:
            held = [*getattr(value, "__dict__", {}).values()] if _is_own(type(value)) else []
            if isinstance(value, functools.partial):
                held = [*value.args, *value.keywords.values()]
            _refuse_generators(held, f"a random generator that a {type(value).__name__} keeps")
            self.add([type(value), _state(value)])

    def _follows(self, value: Any, filename: str | None) -> bool:
        module = value.__module__ or ""
        if is_local(filename):
            self.modules.add(module)
        return is_local(filename) or module.partition(".")[0] == self._package

    def _function(self, function: FunctionType) -> None:
        codes = list(_nested(function.__code__))
        steps = [step for code in codes for step in _steps(code)]
        cells = _cells(function)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        _refuse_generators(
            [*cells, *defaults], f"a random generator that {function.__name__} keeps"
        )
        arguments = [c.co_varnames[: c.co_argcount + c.co_kwonlyargcount] for c in codes]
        self.add([steps, arguments, function.__defaults__, function.__kwdefaults__, cells])
        self.add(vars(function))

        used = [name for op, name in steps if op in ("LOAD_GLOBAL", "LOAD_NAME")]
        attributes = [name for code in codes for name in code.co_names]
        if _LOOKUPS_BY_TEXT.intersection(used):
            used += _public(function.__globals__)
        self._reach(function.__globals__, used, attributes)
        imported = (_import_local(name, function) for op, name in steps if op == "IMPORT_NAME")
        for module in (*imported, *cells):
            self._reach_module(module, attributes)

    def _reach(self, namespace: dict[str, Any], names: list[str], attributes: list[str]) -> None:
        for name in names:
            if name not in namespace or name == "__name__":
                continue
            value = namespace[name]
            _refuse_generators([value], f"the module-level random generator `{name}`")
            self._reach_module(value, attributes)
            if (id(namespace), name) not in self._queued and value is not self._queue[0][1]:
                self._queued.add((id(namespace), name))
                self._queue.append((name, value))

    def _reach_module(self, module: Any, attributes: list[str]) -> None:
        if not isinstance(module, ModuleType) or id(module) in self._open:
            return
        own = module.__name__.partition(".")[0] == self._package
        if is_local(getattr(module, "__file__", None)):
            self.modules.add(module.__name__)
        elif not own:
            return
        # A module that is passed on or searched by name may be used for anything in it.
        names = [name for name in attributes if name in vars(module)]
        if not names or "getattr" in attributes:
            names = _public(vars(module))
        self._open.append(id(module))
        self._reach(vars(module), names, attributes)
        self._open.pop()


def _refuse_generators(values: list[Any], what: str) -> None:
    """Each worker would get such a generator in the same state, and draw the same numbers."""
    for value in values:
        source = value.__self__ if isinstance(value, MethodType | BuiltinMethodType) else value
        if isinstance(source, _GENERATORS) and not global_name(source):
            raise InputError(
                f"its code uses {what}, so workers would repeat each other's draws. "
                "Draw from the `streams` or `rng` argument."
            )


def _is_own(cls: type) -> bool:
    return is_local(_file_of(cls))


def _is_installed(root: Any) -> bool:
    return isinstance(root, FunctionType) and not is_local(root.__code__.co_filename)


def _cells(function: FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            cells.append(cell.cell_contents)
    return cells


def _file_of(cls: type) -> str | None:
    module = sys.modules.get(cls.__module__)
    return getattr(module, "__file__", "<notebook>" if cls.__module__ == "__main__" else None)


def _public(namespace: dict[str, Any]) -> list[str]:
    return sorted(name for name in namespace if not name.startswith("__"))


def _state(value: Any) -> Any:
    """What pickling would keep of an object, apart from state that differs in every process."""
    if isinstance(value, np.random.RandomState | WeakKeyDictionary) or value is os.environ:
        return None
    if global_name(value):
        return None
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # such as a lock, or a handle on a library
        return None
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


def _import_local(name: str, function: FunctionType) -> ModuleType | None:
    """The local module that an ``import`` inside a function would load."""
    package = function.__globals__.get("__package__")
    for candidate in (name, f"{package}.{name}".rstrip(".") if package else ""):
        with suppress(ImportError, ValueError):
            top = importlib.util.find_spec(candidate.partition(".")[0])
            if top is not None and is_local(top.origin):
                return importlib.import_module(candidate)
    return None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _steps(code: CodeType) -> list[tuple[str, Any]]:
    """A function's instructions, without the traces that line breaks leave in them."""
    steps: list[tuple[str, Any]] = []
    positions, jumps = {}, []
    for instruction in dis.get_instructions(code):
        op, value = instruction.opname, instruction.argval
        positions[instruction.offset] = len(steps)
        if op.count("_FAST") == 2:  # two instructions that Python 3.13 fuses within a line
            first, second, _ = op.split("_FAST")
            steps += [(f"{first}_FAST", value[0]), (f"{second[1:]}_FAST", value[1])]
        elif op not in ("NOP", "EXTENDED_ARG"):
            if instruction.opcode in dis.hasjrel:
                jumps.append(len(steps))
            steps.append((op, None if isinstance(value, CodeType) else value))
    for index in jumps:
        steps[index] = (steps[index][0], positions[steps[index][1]])
    return steps
