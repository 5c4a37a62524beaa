"""Loading a researcher's files, and carrying their text to the workers.

Workers import the text that the driver read, so they need no copy of the files, and an edit
during a run cannot reach them.
"""

import importlib
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from simstudy.design.installed import is_local

_DESIGN_FILE = "_study_"  # starts the module name of a file that a design names


class Source(NamedTuple):
    path: str
    text: str
    package_folders: list[str] | None = None


class _TextLoader(SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, source.path)
        self._text = source.text

    def get_code(self, name: str) -> CodeType:
        sys.audit("open", self.path, "r", 0)  # as a plain import would
        lines = self._text.splitlines(keepends=True)
        linecache.cache[self.path] = (len(self._text), None, lines, self.path)
        return compile(self._text, self.path, "exec", dont_inherit=True)


class Sources(MetaPathFinder):
    """Imports modules from recorded text, and records those that it finds in ``folders``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.folders = [str(folder)]
        self.modules: dict[str, Source] = {}

    @staticmethod
    def is_design_file(module: str) -> bool:
        return module.startswith(_DESIGN_FILE)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Serve imports for a while, and then leave no module behind to go stale."""
        importlib.invalidate_caches()
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.forget_loaded()

    def loaded(self) -> dict[str, ModuleType]:
        """The modules that have been imported from the recorded text."""
        found = {name: sys.modules[name] for name in self.modules if name in sys.modules}
        return {name: m for name, m in found.items() if isinstance(m.__loader__, _TextLoader)}

    def forget_loaded(self) -> None:
        for name in self.loaded():
            del sys.modules[name]

    def import_file(self, path: Path) -> ModuleType:
        """Import a file under a name that cannot hide an installed module."""
        name = next((n for n, s in self.modules.items() if s.path == str(path)), None)
        if name is None:
            name = f"{_DESIGN_FILE}{len(self.modules)}_{re.sub(r'\W', '_', path.stem)}"
            self.modules[name] = Source(str(path), decode_source(path.read_bytes()))
            self.folders.append(str(path.parent))
        return importlib.import_module(name)

    def locate(self, name: str, *, even_installed: bool) -> Source | None:
        """Record the local module of this name, wherever it lies, without importing it."""
        if name and name not in self.modules:
            parent = name.rpartition(".")[0]
            package = self.locate(parent, even_installed=even_installed)
            if parent and not (package and package.package_folders):
                return None
            path = package.package_folders if package else None
            spec = self._beside_design(name, path) or self._elsewhere(name, path)
            if spec is not None and (even_installed or all(map(is_local, _places(spec)))):
                self._record(name, spec)
        source = self.modules.get(name)
        return source if source and (even_installed or is_local(source.path)) else None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules and (spec := self._beside_design(name, path)):
            self._record(name, spec)
        if (source := self.modules.get(name)) is None:
            return None
        return spec_from_file_location(
            name,
            source.path,
            loader=_TextLoader(name, source),  # type: ignore[arg-type]
            submodule_search_locations=source.package_folders,
        )

    def _beside_design(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if parent and parent not in self.modules:
            return None
        spec = _find_in(name, path or self.folders)
        if spec is None or parent:
            return spec
        other = self._elsewhere(name, None)
        # An installed module wins over a file of the same name.
        return spec if other is None or other.origin == spec.origin else None

    def _elsewhere(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        if path is not None:
            return None
        finders = [finder for finder in sys.meta_path if not isinstance(finder, Sources)]
        return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)

    def _record(self, name: str, spec: ModuleSpec) -> None:
        folders = spec.submodule_search_locations and list(spec.submodule_search_locations)
        if spec.origin is None and folders:
            self.modules[name] = Source(f"<{name}>", "", folders)
        elif (spec.origin or "").endswith(".py"):
            text = decode_source(Path(str(spec.origin)).read_bytes())
            self.modules[name] = Source(str(spec.origin), text, folders)


def _find_in(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    """Search by the last name alone, since a folder's spec would look for its loaded parent."""
    spec = PathFinder.find_spec(name.rpartition(".")[2], list(folders))
    if spec is not None and spec.origin is None:
        last = name.rpartition(".")[2]
        inner = [Path(folder, last) for folder in folders]
        spec.submodule_search_locations = [str(folder) for folder in inner if folder.is_dir()]
    return spec


def _places(spec: ModuleSpec) -> list[str]:
    return [spec.origin] if spec.origin else list(spec.submodule_search_locations or ["built-in"])
