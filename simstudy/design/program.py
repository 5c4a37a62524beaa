"""The part of a plan that travels to the workers."""

import functools
import io
import os
import pickle
import pkgutil
import sys
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import LazyImportType
from typing import Any

import cloudpickle
import numpy as np

from simstudy.contracts import Estimation, Estimator, Generator, InputError, Truth
from simstudy.design.code.fingerprint import Fingerprint
from simstudy.design.contents import imported
from simstudy.design.installed import is_local
from simstudy.design.process import ProcessSettings
from simstudy.design.sources import Sources
from simstudy.design.streams import global_name

type Outcome = tuple[Estimation, Truth]  # of a fit, once it is aligned
#: Given an outcome, its replication and its method, returns what is stored in its place.
type Transform = Callable[[Outcome, int, int], Outcome]


@dataclass(frozen=True, slots=True)
class Call:
    """The keywords of a condition or a method, and the identity that selects its streams."""

    keywords: dict[str, Any]
    stream: str
    steps: tuple[Step, ...] = ()  # that come before a method


@dataclass(frozen=True, slots=True)
class Step:
    """Work on the data that several methods may share: ``function(data, rng, **keywords)``."""

    name: str
    function: Callable[..., Any]
    call: Call


@dataclass(frozen=True, slots=True)
class StudyProgram:
    """Everything needed to run any fit. Conditions and methods go by position."""

    seed: int
    level: float
    generator: Generator
    conditions: list[Call]
    estimators: list[Estimator]
    methods: list[Call]
    transform: Transform | None = None

    @property
    def steps(self) -> list[Step]:
        return list({step.name: step for call in self.methods for step in call.steps}.values())

    @property
    def functions(self) -> list[Any]:
        """The generator, and every step's and method's."""
        return [self.generator, *(step.function for step in self.steps), *self.estimators]

    def with_streams(self, streams: Mapping[int, str]) -> StudyProgram:
        """A copy in which the conditions at some positions draw from other streams."""
        calls = [replace(c, stream=streams.get(i, c.stream)) for i, c in enumerate(self.conditions)]
        return replace(self, conditions=calls)


class _Pickler(cloudpickle.Pickler):
    """Sends by name what a worker must find for itself.

    - What a design names. The worker runs its file, so the text is all that there is to it.
    - The global random generators. ``from scipy.stats import norm`` gives an object that holds
      NumPy's. A copy would start in the same state on every worker, and all would draw alike.
    - Compiled functions such as ``scipy.special.expit``. They know no module, and `pickle` would
      take the first that has them, which may be the running script.
    """

    def __init__(self, file: io.BytesIO, names: Mapping[int, str]) -> None:
        super().__init__(file)
        self._names = names

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            return imported, (value.resolve(),)
        if isinstance(value, ForwardRef):  # which holds all of its module's globals
            return ForwardRef, (value.__forward_arg__,)
        name = self._names.get(id(value)) or global_name(value)
        if name is None and isinstance(value, np.ufunc):
            name = _installed_name(value)
        if name:
            return pkgutil.resolve_name, (name,)
        if isinstance(value, functools._lru_cache_wrapper) and _travels_by_value(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        try:
            return super().reducer_override(value)
        except NameError:  # a function's annotations name what only a type checker imports
            value.__annotations__ = get_annotations(value, format=Format.STRING)
            return super().reducer_override(value)


def _travels_by_value(function: Any) -> bool:
    by_value = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return function.__module__ in by_value or "<locals>" in function.__qualname__


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """A cached function, which `pickle` can send only by its name."""
    return functools.lru_cache(**options)(function)


def _installed_name(function: np.ufunc) -> str | None:
    attribute = function.__name__
    for name in sorted(sys.modules, key=len):
        members = getattr(sys.modules[name], "__dict__", {})
        file = members.get("__file__")
        if members.get(attribute) is function and file and not is_local(file):
            return f"{name}:{attribute}"
    return None


@dataclass(frozen=True)
class Parcel:
    """A `StudyProgram` as bytes, with the researcher's code inside. Dask itself never opens it.

    ``streams`` and ``transform`` are set after packing, and take effect as it is loaded.
    """

    sources: Sources
    pickled: bytes
    folder: str
    path: list[str]
    process: ProcessSettings | None
    streams: Mapping[int, str] = field(default_factory=dict)
    transform: Transform | None = None

    @classmethod
    def pack(
        cls,
        program: StudyProgram,
        sources: Sources,
        names: Mapping[int, str],
        code: Sequence[Fingerprint],
    ) -> Parcel:
        """Files that a design names travel as text, and other local ``code`` as it is loaded.

        ``names`` gives "module:name" by the id of each object that the design names.
        """
        loaded_modules = {module for each in code for module in each.loaded_modules}
        formula_globals = [pair for each in code for pair in each.formula_globals]
        by_value = loaded_modules - set(sources.loaded()) - {"__main__"}
        by_value -= cloudpickle.list_registry_pickle_by_value()
        with ExitStack() as stack:
            for module in filter(None, map(sys.modules.get, by_value)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                _Pickler(pickled := io.BytesIO(), names).dump((program, formula_globals))
            except Exception as error:
                raise InputError(
                    f"the study's functions cannot be sent to the workers: {error}. Create that "
                    'object inside the function, or name the function as "file.py:function".'
                ) from None
        process = ProcessSettings.here() if loaded_modules else None
        return cls(sources, pickled.getvalue(), str(Path.cwd()), list(sys.path), process)

    def install(self) -> None:
        """Make this process, which exists to run the program, find what the driver found."""
        with suppress(OSError):
            os.chdir(self.folder)
        sys.path += [entry for entry in self.path if entry not in sys.path]
        sys.meta_path.insert(0, self.sources)
        if self.process:
            self.process.apply()

    def load(self) -> StudyProgram:
        """The program, with the researcher's code and values as if they had never been used."""
        self.sources.forget_loaded()
        program, formula_globals = pickle.loads(self.pickled)
        for function, values in formula_globals:
            function.__globals__.update(values)
        return replace(program.with_streams(self.streams), transform=self.transform)
