"""The part of a plan that travels to the workers."""

from __future__ import annotations

import io
import os
import pickle
import pkgutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from simstudy.contracts import Estimator, Generator, InputError
from simstudy.design.sources import Sources
from simstudy.design.streams import global_name


@dataclass(frozen=True, slots=True)
class Call:
    """The keywords of a condition or a method, and the identity that selects its streams."""

    keywords: dict[str, Any]
    stream: str


@dataclass(frozen=True, slots=True)
class Program:
    """Everything needed to run any fit. Conditions and methods go by position."""

    seed: int
    level: float
    generator: Generator
    conditions: list[Call]
    estimators: list[Estimator]
    methods: list[Call]


class _Pickler(cloudpickle.Pickler):
    """Sends the global random generators by name, so that a worker uses its own seeded ones.

    ``from scipy.stats import norm`` gives an object that holds NumPy's. A copy of it would start
    in the same state on every worker, and they would all draw the same data.
    """

    def reducer_override(self, value: Any) -> Any:
        if name := global_name(value):
            return pkgutil.resolve_name, (name,)
        return super().reducer_override(value)


@dataclass(frozen=True)
class Parcel:
    """A `Program` as bytes, with the researcher's code inside. Dask itself never opens it."""

    sources: Sources
    pickled: bytes
    folder: str
    path: list[str]

    @classmethod
    def pack(cls, program: Program, sources: Sources, local_modules: Iterable[str]) -> Parcel:
        """Files that a design names travel as text, and other local code as loaded."""
        by_value = set(local_modules) - set(sources.modules) - {"__main__"}
        by_value -= cloudpickle.list_registry_pickle_by_value()
        with ExitStack() as stack:
            for module in filter(None, map(sys.modules.get, by_value)):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            try:
                _Pickler(pickled := io.BytesIO()).dump(program)
            except Exception as error:
                raise InputError(
                    f"the study's functions cannot be sent to the workers: {error}. Create that "
                    'object inside the function, or name the function as "file.py:function".'
                ) from None
        return cls(sources, pickled.getvalue(), os.getcwd(), list(sys.path))  # noqa: PTH109

    def unpack(self) -> Program:
        """Load the program for good, in a process that exists to run it."""
        with suppress(OSError):
            os.chdir(self.folder)
        sys.path += [entry for entry in self.path if entry not in sys.path]
        sys.meta_path.insert(0, self.sources)
        return pickle.loads(self.pickled)
