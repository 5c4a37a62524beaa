"""Input files: which files can be one, which a study's strings name, and their digests."""

import glob
import hashlib
import os
import re
import sys
import zoneinfo
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path

from simstudy.design.code.syntax import parse, tree_digest
from simstudy.design.identity import key_of
from simstudy.design.installed import is_local

type Stamp = tuple[int, int] | None

MAX_INPUT_FILES = 10_000
MAX_PATH_LENGTH = 1024
MAX_FOLDERS = 50  # in which a study's strings are looked for
_SYSTEM = re.compile(r"/(bin|dev|etc|lib\w*|proc|run|sbin|sys|usr|var/(cache|lib|log|run)|System)/")
_HIDDEN = re.compile(r"/(\.[^/]|__pycache__/|Library/Caches/)")
_CACHE = re.compile(r"/(\.[^/]*cache[^/]*|__pycache__)(/|$)")
_NO_CONTENT = re.compile(r"(^|/)(\.|__pycache__|#|~\$)|~$")  # hidden, or an editor's
_FIELD = re.compile(r"\{[^{}]*\}|%\d*[dsg]")  # of an f-string, `format` or `%`


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def input_digest(path: Path) -> str | None:
    """Python code counts by its syntax tree, and a folder by its names. None if it is missing."""
    return _digest_at(path, stamp(path))


@lru_cache(maxsize=MAX_INPUT_FILES)
def _digest_at(path: Path, then: Stamp) -> str | None:
    with suppress(OSError):
        if path.is_dir():
            names = [name for name in os.listdir(path) if not _NO_CONTENT.search(name)]
            return key_of({"names": sorted(names)})
        if path.suffix == ".py":
            with suppress(SyntaxError, ValueError):
                return tree_digest(parse(path.read_bytes()))
        return file_digest(path) if path.is_file() else None
    return None


def stamp(path: str | Path) -> Stamp:
    """The size and the time of the last change, which no copying program can set back."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return status.st_size, status.st_ctime_ns


def can_be_input(path: str, homes: Iterable[str]) -> bool:
    """Whether a file is no part of a package, a cache or the system. ``homes`` hold the study."""
    if not is_local(path) or _CACHE.search(path) or path.startswith(_software_and_caches()):
        return False
    if any(path.startswith(home + os.sep) for home in homes):
        return "/.git/" not in path
    return not (_SYSTEM.match(path) or _HIDDEN.search(path))


@cache
def _software_and_caches() -> tuple[str, ...]:
    prefixes = {sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX", sys.prefix)} - {"/"}
    folders = [f"{prefix}/{name}" for prefix in prefixes for name in ("bin", "lib", "share", "etc")]
    folders += zoneinfo.TZPATH
    variables = re.compile(r".*CACHE_?(DIR|HOME|PATH)|MPLCONFIGDIR|R_HOME|R_LIBS_USER")
    folders += [value for name, value in os.environ.items() if variables.fullmatch(name) and value]
    return tuple(folder.rstrip(os.sep) + os.sep for folder in folders)


def files_in(folder: Path) -> list[Path]:
    """Those that are not hidden, at any depth, up to one more than `MAX_INPUT_FILES`."""
    found = (
        path
        for path in folder.rglob("*")
        if path.is_file() and not _NO_CONTENT.search(str(path.relative_to(folder)))
    )
    return list(islice(found, MAX_INPUT_FILES + 1))


def named_files(texts: Iterable[str], starts: Iterable[Path]) -> set[str]:
    """The files that some strings could name, alone or joined, from any of these folders.

    A reader that is written in C opens its file unobserved, so this errs towards too many.
    """
    names = {os.path.expanduser(text) for text in texts if _could_be_path(text)}
    names |= {re.sub(r"^(\{[^{}]*\})?/", "", name) for name in names}  # as in f"{HERE}/w.csv"
    folders = list(dict.fromkeys(map(str, starts)))
    folders = ["/", *folders, *map(os.path.dirname, folders)]
    files = set()
    for folder in islice(folders, MAX_FOLDERS):  # which grows as the strings name more
        for path in _matches(folder, names):
            if os.path.isfile(path):
                files.add(path)
            elif _is_one_table(path):
                files.update(map(str, files_in(Path(path))))
            elif os.path.isdir(path) and path not in folders:
                folders.append(path)
    return files


def _is_one_table(folder: str) -> bool:
    """Whether a folder is read as one file, as a Parquet data set is."""
    if folder.endswith((".parquet", ".zarr")):
        return True
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if not name.startswith((".", "_"))]
        return bool(names) and all(name.endswith(".parquet") or "=" in name for name in names)
    return False


def _could_be_path(text: str) -> bool:
    is_text = text.isprintable() and len(text) < MAX_PATH_LENGTH
    return is_text and re.search(r"\w", _FIELD.sub("", text)) is not None


def _matches(folder: str, names: set[str]) -> Iterator[str]:
    """``cohort_{}.dta`` stands for each such file, and ``{}.dta`` for none."""
    entries = {".", ".."}
    with suppress(OSError):
        entries.update(os.listdir(folder))
    for name in sorted(name for name in names if name.startswith("/") == (folder == "/")):
        if not _FIELD.search(name):
            if name.lstrip("/").partition("/")[0] in entries:
                yield os.path.abspath(os.path.join(folder, name))
        elif re.search(r"\w.*\.\w+$", _FIELD.sub("", name)):
            pattern = "*".join(map(glob.escape, _FIELD.split(name)))
            for found in islice(glob.iglob(pattern, root_dir=folder), MAX_INPUT_FILES):
                yield os.path.abspath(os.path.join(folder, found))
