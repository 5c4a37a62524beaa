"""Loading a researcher's files, and carrying their text to the workers.

Workers import the text that the driver read, so they need no copy of the files, and an edit
during a run cannot reach them.
"""

from __future__ import annotations

import importlib
import linecache
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple


class Source(NamedTuple):
    path: str
    text: str
    package_folders: list[str] | None = None


class Sources(MetaPathFinder, Loader):
    """Imports modules from recorded text, and records those that it finds in ``folders``."""

    def __init__(self, folder: Path) -> None:
        self.folders = [str(folder)]
        self.modules: dict[str, Source] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Serve imports for a while, and then leave no module behind to go stale."""
        importlib.invalidate_caches()
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in self.modules:
                sys.modules.pop(name, None)

    def import_file(self, path: Path) -> ModuleType:
        """Import a file under a name that cannot hide an installed module."""
        name = next((n for n, s in self.modules.items() if s.path == str(path)), None)
        if name is None:
            name = f"_study_{len(self.modules)}_{path.stem.replace('.', '_')}"
            self.modules[name] = Source(str(path), decode_source(path.read_bytes()))
            self.folders.append(str(path.parent))
        return importlib.import_module(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source = self.modules.get(name) or self._find(name, path)
        if source is None:
            return None
        self.modules[name] = source
        return spec_from_file_location(
            name, source.path, loader=self, submodule_search_locations=source.package_folders
        )

    def _find(self, name: str, path: Sequence[str] | None) -> Source | None:
        parent = name.rpartition(".")[0]
        if parent and parent not in self.modules:
            return None
        spec = PathFinder.find_spec(name, path or self.folders)
        if spec is None or not (spec.origin or ".py").endswith(".py"):
            return None
        if not parent:
            for finder in sys.meta_path:
                other = None if finder is self else finder.find_spec(name, None)
                if other is not None and other.origin != spec.origin:
                    return None  # an installed module wins over a file of the same name
        folders = spec.submodule_search_locations and list(spec.submodule_search_locations)
        if spec.origin is None:
            return Source(f"<{name}>", "", folders)
        return Source(spec.origin, decode_source(Path(spec.origin).read_bytes()), folders)

    def exec_module(self, module: ModuleType) -> None:
        path, text, _ = self.modules[module.__name__]
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
