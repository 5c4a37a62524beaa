"""Functions in R, behind the same contracts as those in Python."""

from collections.abc import Mapping
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.checking import suggest
from simstudy.contracts import Dataset, Estimation, InputError, Streams
from simstudy.r.files import RFile
from simstudy.r.from_r import from_r
from simstudy.r.results import RDataset, dataset_from, estimation_from
from simstudy.r.to_r import to_r


class RFunction:
    """A function that a setting names. Python may call it, and R draws from NumPy's global seed."""

    def __init__(self, file: RFile, name: str) -> None:
        file.check_defines(name)
        self.file, self.__name__ = file, name

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        positional = {f".{position}": value for position, value in enumerate(arguments, 1)}
        rng = np.random.Generator(np.random.get_bit_generator())
        return from_r(self.file.call(self.__name__, positional, keywords, rng))


class _Stage(RFunction):
    """What a generator, a step and an estimator have in common."""

    takes_data = True

    def __init__(self, file: RFile, name: str) -> None:
        super().__init__(file, name)
        self._defaults = dict(file.arguments[name])
        if self.takes_data:
            if not self._defaults:
                raise InputError(f"{name} must take the data as its first argument. Add one.")
            first = next(iter(self._defaults))
            self._data_name = "data" if first == "..." else first
            self._defaults.pop(self._data_name, None)

    def prepare(self, device: str) -> None:
        self.file.load()

    def describe(self, given: Mapping[str, Any], outline: Any = None) -> dict[str, Any]:
        return {name: default for name, default in self._defaults.items() if default} | dict(given)

    def validate(self, given: Mapping[str, Any], outline: Any = None) -> None:
        """Names must match exactly, where R would complete an abbreviation."""
        named = [name for name in self._defaults if name != "..."]
        for key, value in given.items():
            is_data = self.takes_data and key == self._data_name
            is_abbreviation = any(name.startswith(key) for name in named)
            if key not in named and ("..." not in self._defaults or is_abbreviation or is_data):
                raise InputError(f"{self.__name__} has no such setting. {suggest(key, named)}", key)
            if not self.file.defines(value):
                try:
                    to_r(value)
                except TypeError as error:
                    raise InputError(f"{error} A function must be in the same file.", key) from None
        for name in named:
            if not self._defaults[name] and name not in given and not self._is_supplied(name):
                raise InputError(f"{self.__name__} needs this setting. Give it a value.", name)

    def _is_supplied(self, name: str) -> bool:
        return False

    def given(self, dataset: Dataset, options: Mapping[str, Any]) -> Any:
        return dataset.original if isinstance(dataset, RDataset) else dataset.data


class RGenerator(_Stage):
    takes_data = False

    def __call__(self, streams: Streams, /, **settings: Any) -> Dataset:
        return dataset_from(
            self.file.call(self.__name__, {}, settings, streams.fresh, streams.fixed)
        )


class RStep(_Stage):
    def __call__(self, data: Any, rng: np.random.Generator, /, **options: Any) -> Dataset:
        made = self.file.call(self.__name__, {self._data_name: data}, options, rng)
        return RDataset(from_r(made), {}, original=made)


class REstimator(_Stage):
    def __call__(self, data: Any, rng: np.random.Generator, /, **options: Any) -> Estimation:
        return estimation_from(self.file.call(self.__name__, {self._data_name: data}, options, rng))

    def _is_supplied(self, name: str) -> bool:
        return name == "level" and name in self._defaults

    @property
    def __signature__(self) -> Signature:
        """It shows whether the function takes the intervals' level. `validate` checks the rest."""
        parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in ("data", "rng")]
        if self._is_supplied("level"):
            parameters.append(Parameter("level", Parameter.KEYWORD_ONLY))
        return Signature([*parameters, Parameter("options", Parameter.VAR_KEYWORD)])


class RLoader:
    """Finds the functions that one design names in R files."""

    _ROLES = {"generator": RGenerator, "step": RStep, "estimator": REstimator}

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Path, RFile] = {}

    def function(self, path: Path, name: str, role: str) -> RFunction:
        if path not in self._files:
            self._files[path] = RFile(path, self._folder)
        return self._ROLES.get(role, RFunction)(self._files[path], name)
