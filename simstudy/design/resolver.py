"""What the names in a design stand for: built-in and researchers' code, and input files."""

import datetime
import math
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

from simstudy.checking import suggest
from simstudy.contracts import InputError
from simstudy.design.code import fingerprint
from simstudy.design.code.values import Values
from simstudy.design.dependencies import Dependencies
from simstudy.design.files import MAX_INPUT_FILES, file_digest, files_in
from simstudy.design.identity import canonical, key_of
from simstudy.design.installed import is_local
from simstudy.design.layout import Method, Part, PartKind, Parts, by_label
from simstudy.design.objects import check_copies, is_object, written_form
from simstudy.design.program import Call
from simstudy.design.sources import Sources

# Tables by name, which are imported only for a design that needs them.
ITEM_RESPONSES = {
    "generator": "simstudy.irt.plugins:GENERATORS",
    "estimator": "simstudy.irt.plugins:ESTIMATORS",
}
BUILT_IN = {
    "generator": [ITEM_RESPONSES["generator"]],
    "estimator": [ITEM_RESPONSES["estimator"], "simstudy.bayes.estimator:ESTIMATORS"],
}
R_LOADER = "simstudy.r.functions:RLoader"
R_PACKAGE = "the R package"
DEFAULT_ESTIMATOR = "gibbs"
DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".json", ".rds", ".sav")
_USES_MODELS = re.compile(r"simstudy\.(irt|questionnaires|fit|compare|score)\b")
FILE_AND_NAME = re.compile(r"(.+\.(?:py|R|r)):([\w.]+)")


def built_in(role: str) -> Mapping[str, Any]:
    """The built-in generators or estimators, by name."""
    tables = map(pkgutil.resolve_name, BUILT_IN.get(role, ()))
    return {name: each for table in tables for name, each in table.items()}


@dataclass
class Resolved:
    """A value as its callee receives it.

    ``identity`` selects the random stream. ``parts`` describes everything that the results
    depend on, and ``dependencies`` has what can only be watched.
    """

    value: Any
    identity: str
    parts: Parts = field(default_factory=dict)
    dependencies: Dependencies = field(default_factory=Dependencies)


@dataclass(frozen=True)
class ResolvedMethod:
    """``options`` are those that the design gives. The ``call`` may add the intervals' level."""

    entry: Method
    estimator: Any
    options: dict[str, Any]
    call: Call
    dependencies: Dependencies

    @property
    def needs_outline(self) -> bool:
        return getattr(self.estimator, "needs_outline", False) and not self.call.steps

    def seen(self, outline: Any) -> Any:
        """The generator's outline says nothing of the data that a step makes."""
        return None if self.call.steps else outline


class Resolver:
    """Resolves names relative to a design's folder, while its `Sources` are active."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sources = Sources(folder)
        self.names: dict[int, str] = {}
        self.code: list[fingerprint.Fingerprint] = []
        self._code_by_id: dict[int, fingerprint.Fingerprint] = {}
        self.inputs: dict[Path, str] = {}
        self.input_folders: set[Path] = set()
        self._in_r: dict[int, Any] = {}  # the functions that are in R, by id

    @cached_property
    def _r_loader(self) -> Any:
        return pkgutil.resolve_name(R_LOADER)(self.folder)

    def function(self, reference: Any, role: str) -> Resolved:
        """A generator, a step or an estimator, from its name or as given."""
        name_part = Part(PartKind.OTHER, f"the {role}")
        if isinstance(reference, str) and ":" in reference:
            found = self._load(reference, role)
        elif callable(reference):
            found = reference
        elif isinstance(reference, str) and reference in built_in(role):
            found = built_in(role)[reference]
            return Resolved(found, reference, {name_part: f"{reference} {found.version}"})
        else:
            remedy = f"{suggest(reference, built_in(role))} " if built_in(role) else ""
            raise InputError(
                f"there is no built-in {role} {reference!r}. {remedy}"
                'Name a function of your own as "file.py:function".'
            )
        if not callable(found):
            raise InputError(f"{reference} is not a function. Name a function.")
        name = getattr(found, "__name__", type(found).__name__)
        dependencies = Dependencies()
        parts = {name_part: name, **self._code(found, role, dependencies)}
        if any(map(_USES_MODELS.match, dependencies.installed)):
            table = pkgutil.resolve_name(ITEM_RESPONSES.get(role, ITEM_RESPONSES["estimator"]))
            versions = {algorithm.version for algorithm in table.values()}
            part = Part(PartKind.VERSION, f"the built-in {role}s that it uses")
            parts[part] = " ".join(sorted(versions))
        return Resolved(found, name, parts, dependencies)

    def setting(self, callee: Any, name: str, value: Any) -> Resolved:
        """A generator's setting or a method's option, with the code and files that it names."""
        is_path = name in getattr(callee, "paths", ())
        parts: Parts = {}
        code: list[dict[str, str]] = []
        unnamed: list[dict[str, str]] = []
        dependencies = Dependencies()

        def resolve(item: Any) -> Any:
            if isinstance(item, Mapping):
                return {key: resolve(inner) for key, inner in item.items()}
            if isinstance(item, list | tuple):
                return (tuple if isinstance(item, tuple) else list)(map(resolve, item))
            if isinstance(item, datetime.date | datetime.time):  # which TOML makes of 2020-01-01
                raise InputError("a date is not a usable value. Use numbers, or text in quotes.")
            if callable(item) or is_object(item):
                if not callable(item):
                    check_copies(item)
                code.append(by_label(self._code(item, f"setting `{name}`", dependencies)))
                parts[Part(PartKind.FUNCTION_SETTING, name)] = key_of({"code": code})
                # An object's insides change with its library's version, and its label does not.
                if callable(item) or not written_form(item):
                    unnamed.append(code[-1])
            elif isinstance(item, str) and FILE_AND_NAME.fullmatch(item):
                found = self._load(item, "setting")
                parts.update(self._code(found, item, dependencies))
                return found
            elif isinstance(item, str | PurePath) and (path := self._input(item, is_path)):
                parts[Part(PartKind.FILE, str(item))] = self._digest(path, dependencies)
                return str(path) if isinstance(item, str) else path
            elif isinstance(item, str):
                dependencies.texts.add(item)
                parts.update(self._formula(item, callee, f"setting `{name}`", dependencies))
            elif isinstance(item, float) and math.isnan(item):
                raise InputError("nan is not a usable value. Give a number.")
            return item

        resolved = resolve(value)
        # A researcher's function may read a table in the order written. Built-in ones do not.
        is_unordered = hasattr(callee, "version")
        parts[Part(PartKind.SETTING, name)] = canonical(value, sort_keys=is_unordered)
        identity = canonical([value, unnamed] if unnamed else value)
        return Resolved(resolved, identity, parts, dependencies)

    def _load(self, reference: str, role: str) -> Any:
        filename, _, name = reference.rpartition(":")
        path = self.folder / os.path.expanduser(filename)  # noqa: PTH111 (it never raises)
        if filename.endswith((".py", ".R", ".r")) and not path.is_file():
            raise InputError(f"there is no file {path}. Paths start from the design's folder.")
        if filename.endswith((".R", ".r")):
            found = self._r_loader.function(path, name, role)
            self._in_r[id(found)] = found
            return found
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
        module = found.__name__
        for attribute in name.split("."):
            if not hasattr(found, attribute):
                names = [n for n in dir(found) if n[0] != "_" and callable(getattr(found, n))]
                raise InputError(f"{filename} has no `{name}`. {suggest(attribute, names)}")
            found = getattr(found, attribute)
        self.names[id(found)] = f"{module}:{name}"
        return found

    def _code(self, root: Any, owner: str, dependencies: Dependencies) -> Parts:
        """The parts of some code. What else it shows is added to ``dependencies``."""
        if id(root) in self._in_r:
            return self._r_code(root.file, root.__name__, owner, dependencies)
        module, _, name = (self.names.get(id(root)) or _installed_name(root)).partition(":")
        if module:
            code = fingerprint.of_named(root, module, name, self.sources)
        else:
            code = fingerprint.of_loaded(root, self.sources)
        self.code.append(code)
        self._code_by_id[id(root)] = code
        dependencies.add_code(code, has_version=hasattr(root, "version"))
        if hasattr(root, "version"):
            state = Values("", getattr(root, "__dict__", {}), self.folder).parts
            return {Part(PartKind.VERSION, f"the {owner}"): f"{root.version} {key_of(state)}"}
        return _labelled(code, owner)

    def _r_code(self, file: Any, text: str, owner: str, dependencies: Dependencies) -> Parts:
        """Of what a text names in an R file. Fits read its files, so those must not change."""
        code, versions = file.code_of(text)
        dependencies.add_code(code, has_version=False)
        for path in code.lines:
            self._digest(Path(path), dependencies)
        parts = _labelled(code, owner)
        for name, version in versions.items():
            parts[Part(PartKind.OTHER, "R" if name == "R" else f"{R_PACKAGE} {name}")] = version
        return parts

    def _formula(self, text: str, callee: Any, owner: str, dependencies: Dependencies) -> Parts:
        """The parts of the code that a setting such as "y ~ spline(x)" names."""
        if id(callee) in self._in_r:
            return self._r_code(callee.file, text, owner, dependencies)
        of_callee = self._code_by_id.get(id(callee))
        code = fingerprint.of_formula(text, of_callee, self.sources) if of_callee else None
        if code is None:
            return {}
        self.code.append(code)
        dependencies.add_code(code, has_version=hasattr(callee, "version"))
        return {} if hasattr(callee, "version") else _labelled(code, owner)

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

    def _digest(self, path: Path, dependencies: Dependencies) -> str:
        if path.is_dir():
            self.input_folders.add(Path(os.path.abspath(path)))  # noqa: PTH100
            files = files_in(path)
            if len(files) > MAX_INPUT_FILES:
                raise InputError(
                    f"{path} holds over {MAX_INPUT_FILES:,} files. Name the ones needed."
                )
            names = {file.relative_to(path).as_posix(): file for file in files}
            return key_of({name: self._digest(file, dependencies) for name, file in names.items()})
        dependencies.setting_files.add(os.path.abspath(path))  # noqa: PTH100
        if path not in self.inputs:
            try:
                self.inputs[path] = file_digest(path)
            except OSError as error:
                raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        return self.inputs[path]


def _labelled(code: fingerprint.Fingerprint, owner: str) -> Parts:
    return {Part(PartKind.CODE, f"{name} ({owner})"): digest for name, digest in code.parts.items()}


def _installed_name(value: Any) -> str:
    """For a function of an installed package, the name by which a worker imports it."""
    if not isinstance(value, FunctionType) or is_local(value.__code__.co_filename):
        return ""
    found = getattr(sys.modules.get(value.__module__), value.__name__, None)
    is_plain = found is value and not hasattr(value, "__wrapped__")
    return f"{value.__module__}:{value.__name__}" if is_plain else ""
