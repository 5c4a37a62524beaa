"""Telling installed packages from a researcher's own files."""

import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from importlib import metadata
from pathlib import Path

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_PYTHON_AND_SIMSTUDY = tuple(
    f"{folder}{os.sep}"
    for folder in (
        sysconfig.get_path("stdlib"),
        sysconfig.get_path("platstdlib"),
        Path(__file__).parents[1],
    )
)


def is_local(filename: str | None) -> bool:
    """Whether this file is the researcher's own, and no part of Python or an installed package."""
    if filename is None or f"{filename}{os.sep}".startswith((*_PYTHON_AND_SIMSTUDY, "<frozen")):
        return False
    if filename in ("built-in", "frozen") or _PACKAGE_FOLDERS.intersection(filename.split("/")):
        return False
    for folder in filter(None, sys.path):  # such as the target of `pip install --target`
        if filename.startswith(folder + os.sep):
            top = _top_name(filename[len(folder) + 1 :])
            if any(found.read_text("RECORD") for found in _distributions(folder).get(top, ())):
                return False
    return True


def package_versions(modules: Iterable[str]) -> dict[str, str]:
    """The version of each distribution that provides one of these loaded top-level modules."""
    versions = {}
    for name in modules:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None or name in sys.stdlib_module_names:
            continue
        for place in filter(None, spec.submodule_search_locations or [spec.origin]):
            for distribution in _distributions(str(Path(place).parent)).get(name, ()):
                facts = distribution.metadata
                versions[facts["Name"].lower()] = facts["Version"]
    return versions


def _distributions(folder: str) -> dict[str, list[metadata.Distribution]]:
    """The distributions installed in a folder, by the top-level names that they provide."""
    try:
        return _distributions_at(folder, Path(folder).stat().st_mtime_ns)
    except OSError:
        return {}


@lru_cache(maxsize=64)
def _distributions_at(folder: str, modified: int) -> dict[str, list[metadata.Distribution]]:
    providers = defaultdict(list)
    for distribution in metadata.distributions(path=[folder]):
        files = distribution.read_text("top_level.txt") or distribution.read_text("RECORD") or ""
        for name in {_top_name(line) for line in files.splitlines()}:
            providers[name].append(distribution)
    return dict(providers)


def _top_name(relative_path: str) -> str:
    return relative_path.partition("/")[0].partition(".")[0]
