"""The files of a study, and where each lies in its archive."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from simstudy.contracts import InputError
from simstudy.design.files import files_in
from simstudy.design.installed import is_local
from simstudy.design.plan import Plan
from simstudy.design.sources import Sources
from simstudy.sharing.privacy import is_credential_file
from simstudy.store.records import Record

OUTSIDE = "outside"  # the archive's folder for what lay outside the design's
RESERVED = ("design.toml", "README.md", "requirements.txt", "results")


@dataclass(frozen=True)
class StudyFile:
    """A file of code, or an input.

    Attributes
    ----------
    place : its path in the archive.
    is_outside : whether it lies outside the design's folder, or is a link that leads there.
    is_redirected : False if the code finds it by a path of its own, which then misses ``place``.
    """

    path: Path
    place: str
    is_code: bool
    is_outside: bool
    is_redirected: bool

    @property
    def is_secret(self) -> bool:
        return is_credential_file(self.path)


def normal(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (which follows no link)


class Inventory:
    """``records`` are those of the stored generator and methods, and ``extra`` further files."""

    def __init__(self, plan: Plan, records: Iterable[Record], extra: Iterable[Path]) -> None:
        self.home = normal(plan.folder)
        self._modules = _module_places(plan)
        code = _code_of(plan)
        of_settings = set(map(normal, plan.inputs)) | _files_among(extra)
        observed = _files_among(
            record.locate(name, self.home)
            for record in records
            for name, entry in record.inputs.items()
            if entry["read"] or name.partition("/")[0] not in RESERVED
        )
        paths = sorted(code | of_settings | observed)
        parents = {path.parent for path in paths if not path.is_relative_to(self.home)}
        parents |= {path for path in plan.input_folders if not path.is_relative_to(self.home)}
        tops = sorted(parent for parent in parents if parents.isdisjoint(parent.parents))
        free = (f"{OUTSIDE}/{n}" for n in count(1) if not (self.home / OUTSIDE / str(n)).exists())
        self._tops = dict(zip(tops, free, strict=False))

        moving = [path.parent for path in code if not path.is_relative_to(self.home)]
        self.files = [
            StudyFile(
                path,
                self.place_of(path),
                is_code=path in code,
                is_outside=not path.resolve().is_relative_to(self.home.resolve()),
                is_redirected=path in code | of_settings
                or any(map(path.is_relative_to, [self.home, *moving])),
            )
            for path in paths
        ]
        for file in self.files:
            if file.place in RESERVED:
                raise InputError(f"An archive has a {file.place} of its own. Rename {file.path}.")

    def place_of(self, path: Path) -> str:
        """Of one of the files, or of a folder that a setting names."""
        if path.is_relative_to(self.home):
            return path.relative_to(self.home).as_posix()
        if path in self._modules:
            return self._modules[path]
        top = next(top for top in self._tops if path.is_relative_to(top))
        return (self._tops[top] / path.relative_to(top)).as_posix()


def _files_among(paths: Iterable[Path]) -> set[Path]:
    found = (files_in(path) if path.is_dir() else [path] for path in map(normal, paths))
    return {file for files in found for file in files if file.is_file()}


def _code_of(plan: Plan) -> set[Path]:
    files = [source.path for source in plan.parcel.sources.modules.values()]
    files += [file for each in plan.dependencies.values() for file in each.lines]
    if not plan.is_file:  # the script that defines the study
        files.append(getattr(sys.modules["__main__"], "__file__", ""))
    return {normal(file) for file in files if is_local(file) and Path(file).is_file()}


def _module_places(plan: Plan) -> dict[Path, str]:
    """Modules that Python found on its own search path go beside the design, to be found there."""
    sources, places = plan.parcel.sources, {}
    for name, source in sources.modules.items():
        path = normal(source.path)
        depth = name.count(".") + (source.package_folders is not None)
        if not Sources.is_design_file(name) and path.is_file():
            searched = path.parents[depth]
            if searched not in map(normal, sources.folders):
                places[path] = path.relative_to(searched).as_posix()
    return places
