"""What the names in a design stand for: built-in and researchers' code, and input files."""

from __future__ import annotations

import math
import os
import pkgutil
import re
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.fingerprint import DATA_SUFFIXES, CodeHasher, file_digest, is_local
from simstudy.design.identity import canonical, key_of
from simstudy.design.schema import suggest
from simstudy.design.sources import Sources

BUILT_IN = {
    "generator": {
        "cmggum": "simstudy.irt.plugins:cmggum",
        "ogive": "simstudy.irt.plugins:ogive",
        "ogive-unidimensional": "simstudy.irt.plugins:ogive_unidimensional",
        "ogive-multi-unidimensional": "simstudy.irt.plugins:ogive_multi_unidimensional",
        "ogive-additive": "simstudy.irt.plugins:ogive_additive",
        "ogive-hierarchical-1": "simstudy.irt.plugins:ogive_hierarchical_1",
        "ogive-hierarchical-2": "simstudy.irt.plugins:ogive_hierarchical_2",
    },
    "estimator": {
        "gibbs": "simstudy.irt.plugins:gibbs",
        "nuts": "simstudy.irt.plugins:nuts",
        "map": "simstudy.irt.plugins:marginal_map",
    },
}
DEFAULT_ESTIMATOR = "gibbs"
MAX_INPUT_FILES = 10_000
_FILE_AND_NAME = re.compile(r"(.+\.py):([\w.]+)")


@dataclass
class Resolved:
    """A value as its callee receives it.

    ``identity`` selects the random stream. ``parts`` describes everything that the results
    depend on, each under a phrase that can report a change.
    """

    value: Any
    identity: str
    parts: dict[str, str] = field(default_factory=dict)


class Resolver:
    """Resolves names relative to a design's folder, while its `Sources` are active."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sources = Sources(folder)
        self.local_modules: set[str] = set()
        self.inputs: dict[Path, str] = {}

    def function(self, reference: Any, role: str) -> Resolved:
        """A generator or an estimator, from its name or as given."""
        built_in = BUILT_IN[role]
        if isinstance(reference, str) and reference in built_in:
            found = pkgutil.resolve_name(built_in[reference])
            return Resolved(found, reference, {f"the {role}": f"{reference} {found.version}"})
        if isinstance(reference, str) and ":" in reference:
            found = self._load(reference)
        elif callable(reference):
            found = reference
        else:
            raise InputError(
                f"there is no built-in {role} {reference!r}. {suggest(reference, built_in)} "
                'Name a function of your own as "file.py:function".'
            )
        if not callable(found):
            raise InputError(f"{reference} is not a function. Name a function.")
        name = getattr(found, "__name__", type(found).__name__)
        return Resolved(found, name, {f"the {role}": name, **self._code(found, role)})

    def setting(self, callee: Any, name: str, value: Any) -> Resolved:
        """A generator's setting or a method's option, with the code and files that it names."""
        is_path = name in getattr(callee, "paths", ())
        parts: dict[str, str] = {}
        unnamed: list[dict[str, str]] = []

        def resolve(item: Any) -> Any:
            if isinstance(item, Mapping):
                return {key: resolve(inner) for key, inner in item.items()}
            if isinstance(item, list | tuple):
                return (tuple if isinstance(item, tuple) else list)(map(resolve, item))
            if callable(item):
                unnamed.append(self._code(item, f"setting `{name}`"))
                parts[f"the code of `{name}`"] = key_of({"code": unnamed})
            elif isinstance(item, str) and _FILE_AND_NAME.fullmatch(item):
                found = self._load(item)
                parts.update(self._code(found, item))
                return found
            elif isinstance(item, str | PurePath) and (path := self._input(item, is_path)):
                parts[f"the file {item}"] = self._digest(path)
                return str(path) if isinstance(item, str) else path
            else:
                _check_plain(item)
            return item

        resolved = resolve(value)
        # A researcher's function may read a table in the order written. Built-in ones do not.
        parts[f"`{name}`"] = canonical(value, sort_keys=hasattr(callee, "version"))
        identity = canonical([value, unnamed] if unnamed else value)
        return Resolved(resolved, identity, parts)

    def _load(self, reference: str) -> Any:
        filename, _, name = reference.rpartition(":")
        path = self.folder / os.path.expanduser(filename)  # noqa: PTH111 (it never raises)
        if filename.endswith(".py") and not path.is_file():
            raise InputError(f"there is no file {path}. Paths start from the design's folder.")
        try:
            if filename.endswith(".py"):
                found = self.sources.import_file(path)
            else:
                found = pkgutil.resolve_name(f"{filename}:")
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if is_local(f.filename)]
            where = f" at line {frames[-1].lineno} of {frames[-1].filename}" if frames else ""
            raise InputError(
                f"loading {filename} failed{where}: {type(error).__name__}: {error}. "
                "Correct that, or the name."
            ) from None
        for attribute in name.split("."):
            if not hasattr(found, attribute):
                names = [n for n in dir(found) if n[0] != "_" and callable(getattr(found, n))]
                raise InputError(f"{filename} has no `{name}`. {suggest(attribute, names)}")
            found = getattr(found, attribute)
        return found

    def _code(self, root: Any, owner: str) -> dict[str, str]:
        hasher = CodeHasher(root, self.folder)
        self.local_modules |= hasher.modules
        if hasattr(root, "version"):
            state = CodeHasher(getattr(root, "__dict__", {}), self.folder).parts
            return {f"the version of the {owner}": f"{root.version} {key_of(state)}"}
        parts = {f"the code `{name}` ({owner})": digest for name, digest in hasher.parts.items()}
        return parts | {f"the file {p.name}": self._digest(p) for p in sorted(hasher.files)}

    def _input(self, text: str | PurePath, is_path: bool) -> Path | None:
        """The file or folder that a text names. Unless it ``is_path``, a bare word names none."""
        path = self.folder / os.path.expanduser(text)  # noqa: PTH111
        is_path = is_path or isinstance(text, PurePath)
        named = is_path or re.search(r"\w/|/\w|\.\w+$", str(text))
        if named and os.path.exists(path):  # noqa: PTH110 (false for text too long to be a path)
            return path
        if is_path or str(text).lower().endswith(DATA_SUFFIXES):
            raise InputError(f"there is no file {path}. Paths start from the design's folder.")
        return None

    def _digest(self, path: Path) -> str:
        if path.is_dir():
            digests = {}
            for inner in path.rglob("*"):
                relative = inner.relative_to(path).as_posix()
                if inner.is_file() and not re.search(r"(^|/)(\.|__pycache__)", relative):
                    digests[relative] = self._digest(inner)
                if len(digests) > MAX_INPUT_FILES:
                    raise InputError(
                        f"{path} holds over {MAX_INPUT_FILES:,} files. Name the ones needed."
                    )
            return key_of(digests)
        if path not in self.inputs:
            try:
                self.inputs[path] = file_digest(path)
            except OSError as error:
                raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        return self.inputs[path]


def _check_plain(item: Any) -> None:
    if isinstance(item, float) and math.isnan(item):
        raise InputError("nan is not a usable value. Give a number.")
    if not (item is None or isinstance(item, str | int | float | range | np.ndarray | np.generic)):
        raise InputError(
            f"a {type(item).__name__} cannot be a setting. Use numbers, text, lists, tables, "
            "arrays or functions, or save it in a file and give the file's name."
        )
