"""Digests of loaded functions and of the values that they carry.

The functions of a notebook or a script travel to the workers as they are loaded, with the values
of the globals that they name. So those values count, whichever cells once made them.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.code.statements import Chain, Statement
from simstudy.design.code.syntax import bytecode_digest, nested_code, tree_of
from simstudy.design.contents import Contents, enclosed, imported
from simstudy.design.installed import is_local
from simstudy.design.objects import RANDOM_GENERATORS
from simstudy.design.streams import global_name

_TEMPORARY = re.compile(re.escape(tempfile.gettempdir()) + r"/tmp\w{8}(?=/)")
_WRITERS_OF_METHODS = {"collections", "dataclasses", "enum", "namedtuple", "typing"}


class Values(Contents):
    """Follows a value through the local functions, classes and globals that it reaches.

    Attributes
    ----------
    parts : a digest for each global reached, so that a change can be named.
    functions : the local functions reached.
    modules : the local modules that must travel with it.
    installed : the full names of the installed functions, classes and modules reached.
    texts : the strings reached, some of which may name files.
    random_generators : what holds a generator that would be copied to every worker.
    """

    def __init__(
        self, name: str, root: Any, folder: Path, also: dict[str, Any] | None = None
    ) -> None:
        """``also`` has further globals to follow, by name."""
        super().__init__()
        self.parts: dict[str, str] = {}
        self.functions: list[FunctionType] = []
        self.modules: set[str] = set()
        self.installed: set[str] = set()
        self.texts: set[str] = set()
        self.random_generators: list[str] = []
        self._folder = f"{folder}/"
        self._queue = [(name, root), *((k, imported(v)) for k, v in (also or {}).items())]
        self._queued: set[tuple[int, str]] = set()
        for reached, value in self._queue:  # which grows as globals are met
            self._name, self._hash, self._met = reached, hashlib.blake2b(digest_size=8), {}
            self.add(value)
            self.parts[self._name] = self.parts.get(self._name, "") + self._hash.hexdigest()

    def refuse_random_generators(self) -> None:
        if self.random_generators:
            raise InputError(
                f"its code uses {self.random_generators[0]}, so workers would repeat each "
                "other's draws. Draw from the `streams` or `rng` argument."
            )

    def add_bytes(self, content: bytes) -> None:
        self._hash.update(content)

    def add_float(self, number: float) -> None:
        self.add_text(repr(float(number)))

    def add_floats(self, array: np.ndarray) -> None:
        self.add_bytes(array.tobytes())

    def add(self, value: Any) -> None:
        if type(value) is str:
            self.texts.add(value)
            # A study may be moved, and a temporary folder has another name in every process.
            value = _TEMPORARY.sub("", f"{value}/".replace(self._folder, ""))
        super().add(value)

    def add_code(self, code: CodeType) -> None:
        if (tree := tree_of(code)) is None:
            self.add_text(bytecode_digest(code))
            constants = [constant for inner in nested_code(code) for constant in inner.co_consts]
            self.texts.update(text for text in constants if isinstance(text, str))
        else:
            definition = Statement(tree)
            self.add_text(definition.digest)
            self.texts.update(definition.texts)

    def add_object(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, ModuleType):
            self._reach_module(value, ())
        elif isinstance(value, property):
            self.add([value.fget, value.fset])
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        elif isinstance(value, staticmethod | classmethod):
            self.add([type(value), value.__func__])
        elif "__wrapped__" in getattr(value, "__dict__", ()) and not _is_own(type(value)):
            # A library's wrapper also holds caches. Only `np.vectorize` can alter results.
            self.add([type(value), value.__wrapped__, getattr(value, "otypes", None)])
        elif isinstance(value, enum.Enum):
            self.add([type(value), value.name, value.value])
        elif isinstance(value, np.ufunc):
            self.add_text(value.__name__)
        else:
            if self._depth == 1 and _is_random_generator(value):
                self.random_generators.append(f"the module-level random generator `{self._name}`")
            self._note_generators(_held_by(value), f"a {type(value).__name__}")
            super().add_object(value)
            if dataclasses.is_dataclass(value):  # whose __post_init__ may have added attributes
                self.add(getattr(value, "__dict__", None))

    def _add_function(self, function: FunctionType) -> None:
        code, cells = function.__code__, enclosed(function)
        if not is_local(code.co_filename):  # a library's, which may enclose the researcher's
            self._add_installed(function.__module__, code.co_qualname)
            self.add([cells, getattr(function, "__wrapped__", None)])
            return
        self.functions.append(function)
        self.modules.add(function.__module__)
        self.add_code(code)
        self.add([function.__defaults__, function.__kwdefaults__, cells, vars(function)])
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        self._note_generators([*cells, *defaults], function.__name__)
        for inner in nested_code(code):
            for chain in _globals_read(inner):
                by_text = chain[0] in ("globals", "eval", "exec")
                self._reach(function.__globals__, () if by_text else chain)

    def _add_class(self, cls: type) -> None:
        if not _is_own(cls):
            self._add_installed(cls.__module__, cls.__qualname__)
            return
        self.modules.add(cls.__module__)
        members = {name: member for name, member in vars(cls).items() if _is_written(name, member)}
        self.add([cls.__name__, cls.__bases__, type(cls), dict(sorted(members.items()))])
        if dataclasses.is_dataclass(cls):
            self.add([(f.name, f.default, f.default_factory) for f in dataclasses.fields(cls)])

    def _add_installed(self, module: str | None, name: str) -> None:
        """Libraries move their code between private modules, so those are not hashed."""
        self.installed.add(f"{module}.{name}")
        self.add_text(f"{str(module).partition('._')[0]}.{name}")

    def _reach_module(self, module: ModuleType, chain: Chain) -> None:
        self.add_text(module.__name__)
        places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
        if is_local(next(filter(None, places), None)):
            self.modules.add(module.__name__)
            self._reach(vars(module), chain if chain[:1] != ("__dict__",) else ())
        else:
            self.installed.add(".".join((module.__name__, *chain)))

    def _reach(self, namespace: dict[str, Any], chain: Chain) -> None:
        """Queue a global, or with no name every global of a namespace."""
        names = chain[:1] or sorted(name for name in namespace if not name.startswith("__"))
        for name in names:
            if name not in namespace or name in ("__name__", "__doc__"):
                continue
            value = imported(namespace[name])
            if isinstance(value, ModuleType) and len(chain) > 1:
                self._reach_module(value, chain[1:])
            elif (id(namespace), name) not in self._queued and value is not self._queue[0][1]:
                self._queued.add((id(namespace), name))
                self._queue.append((name, value))

    def _note_generators(self, values: list[Any], keeper: str) -> None:
        if any(map(_is_random_generator, values)):
            self.random_generators.append(f"a random generator that {keeper} keeps")


class MutableValues(Values):
    """Only what can change while the code runs."""

    def add_code(self, code: CodeType) -> None:
        pass

    def add_object(self, value: Any) -> None:
        super().add_object(value)
        if isinstance(value, functools._lru_cache_wrapper):
            self.add(value.cache_info().currsize)


def _globals_read(code: CodeType) -> Iterator[Chain]:
    chain: list[str] = []
    for instruction in dis.get_instructions(code):
        if chain and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            if chain:
                yield tuple(chain)
            is_global = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")
            chain = [instruction.argval] if is_global else []


def _is_own(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if module is None or cls.__module__ == "__main__":
        return True
    return is_local(getattr(module, "__file__", None))


def _is_written(name: str, member: Any) -> bool:
    """Whether the researcher wrote this member of a class, as opposed to Python."""
    if name == "__annotate_func__":
        return False
    function = getattr(member, "__func__", member)
    if isinstance(function, FunctionType):
        while isinstance(inner := getattr(function, "__wrapped__", None), FunctionType):
            function = inner
        author = function.__globals__.get("__name__", "").partition("_")[0]
        is_generated = function.__code__.co_qualname.startswith("__create_fn__")  # by a dataclass
        return not is_generated and author not in _WRITERS_OF_METHODS
    if name.startswith("__"):
        return callable(member)
    is_of_enum = name.startswith("_") and name.endswith("_")  # such as _member_map_
    return name != "_abc_impl" and not is_of_enum and type(member).__name__ != "_tuplegetter"


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, functools.partial):
        return [*value.args, *value.keywords.values()]
    return [*getattr(value, "__dict__", {}).values()] if _is_own(type(value)) else []


def _is_random_generator(value: Any) -> bool:
    source = value.__self__ if isinstance(value, MethodType | BuiltinMethodType) else value
    return isinstance(source, RANDOM_GENERATORS) and not global_name(source)
