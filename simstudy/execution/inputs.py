"""The driver's watch on input files: recording them, and noticing a change during a run."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from simstudy.contracts import InputError
from simstudy.design.files import (
    MAX_INPUT_FILES,
    Stamp,
    can_be_input,
    file_digest,
    input_digest,
    named_files,
    stamp,
)
from simstudy.execution.observer import READ, WRITTEN, Observation
from simstudy.store.folder import Folder
from simstudy.store.records import Record

NAMED = "named"  # by a string of the code, though no fit has been seen to use it


class InputChanged(InputError):
    def __init__(self, path: str | Path) -> None:
        super().__init__(
            f"{path} changed during the run, and fits since then were not stored. "
            "Restore it, or run again to hear which fits the change touches."
        )


class InputWatch:
    """Knows the inputs of the generator and of each method: named by its code, or seen in use.

    Fits read their inputs as they go, so an edit must end the run.
    """

    def __init__(self, folder: Folder) -> None:
        plan = folder.plan
        self._folder, self._home = folder, plan.folder
        self._owners = {o: each for o, each in plan.dependencies.items() if each.has_own_code}
        self._code = {
            os.path.abspath(file) for each in self._owners.values() for file in each.lines
        }
        self._results = f"{os.path.abspath(folder.path)}{os.sep}"
        self._settings = {path: stamp(path) for path in plan.inputs}
        self._watched: dict[str, tuple[Stamp, str | None]] = {}
        self._inputs: dict[int, dict[str, str]] = defaultdict(dict)  # how each came to be known
        self._scratch: set[str] = set()
        self._unsaved: set[int] = set()
        self._stale: set[str] = set()
        records = {owner: folder.record(owner) for owner in self._owners}
        for record in records.values():
            self._scratch.update(os.path.normpath(self._home / name) for name in record.scratch)
        homes = [str(self._home), plan.parcel.folder]
        for owner, dependencies in self._owners.items():
            record = records[owner]
            for name, entry in record.inputs.items():
                self._add(
                    owner, str(record.locate(name, self._home)), READ if entry["read"] else NAMED
                )
            beside_code = (Path(file).absolute().parent for file in dependencies.lines)
            for path in named_files(dependencies.texts, [*map(Path, homes), *beside_code]):
                if can_be_input(path, homes):
                    self._add(owner, path, NAMED)

    def observe(self, observations: Iterable[Observation]) -> None:
        for seen in observations:
            if seen.kind == WRITTEN or (seen.is_new and self._is_made_by_fit(seen)):
                self.mark_as_scratch(seen.path)
                continue
            is_first = seen.path not in self._watched
            for owner in self._owners_of(seen):
                self._add(owner, seen.path, seen.kind)
            if is_first and seen.is_stale and seen.path in self._watched:
                self._stale.add(seen.path)

    def _is_made_by_fit(self, seen: Observation) -> bool:
        """A file that is newer than its task is a program's output, unless it is a known input."""
        kinds = self._kinds(seen.path).values()
        return not kinds or (seen.kind == READ and READ not in kinds)

    def _kinds(self, path: str) -> dict[int, str]:
        return {owner: inputs[path] for owner, inputs in self._inputs.items() if path in inputs}

    def mark_as_scratch(self, path: str) -> None:
        if path in self._watched or len(self._scratch) < MAX_INPUT_FILES:
            for written in {path, os.path.dirname(path)} - self._scratch:
                self._scratch.add(written)
                self._watched.pop(written, None)
                self._stale.discard(written)
                self._unsaved.update(self._owners)
                for inputs in self._inputs.values():
                    inputs.pop(written, None)

    def changed(self) -> dict[str, list[int]]:
        """The inputs that have changed, with their owners. A setting's file raises at once."""
        for file, then in self._settings.items():
            if (now := stamp(file)) != then:
                if now is None or file_digest(file) != self._folder.plan.inputs[file]:
                    raise InputChanged(file)
                self._settings[file] = now
        unexplained = {}
        for path, (then, digest) in self._watched.items():
            if (now := stamp(path)) == then and path not in self._stale:
                continue
            kinds = self._kinds(path)
            is_same = path not in self._stale and input_digest(Path(path)) == digest
            if is_same or (now is None and set(kinds.values()) == {NAMED}):
                self._watched[path] = now, digest
            else:
                unexplained[path] = list(kinds)
        return unexplained

    def save(self) -> None:
        """Record the inputs. This comes before the fits that read them are saved."""
        for owner in sorted(self._unsaved):
            with self._folder.editing_record(owner) as record:
                scratch = {*record.scratch, *map(self._name, self._scratch)}
                record.scratch = sorted(scratch)[:MAX_INPUT_FILES]
                record.inputs = {n: entry for n, entry in record.inputs.items() if n not in scratch}
                for path, kind in self._inputs[owner].items():
                    if (name := self._name(path)) not in scratch:
                        self._enter(record, name, path, is_read=kind != NAMED)
        self._unsaved.clear()

    def _enter(self, record: Record, name: str, path: str, *, is_read: bool) -> None:
        digest = self._watched[path][1]
        entry = record.inputs.setdefault(name, {"digests": [digest], "read": is_read})
        if digest and digest not in entry["digests"]:  # another shard has seen other contents
            raise InputChanged(path)
        entry.update(path=path, read=entry["read"] or is_read)

    def _add(self, owner: int, path: str, kind: str) -> None:
        dependencies, inputs = self._owners[owner], self._inputs[owner]
        is_code = path in self._code or (dependencies.has_version and path.endswith(".py"))
        is_output = path.startswith(self._results) and not f"{self._home}/".startswith(
            self._results
        )
        if is_code or is_output or path in self._scratch or path in dependencies.setting_files:
            return
        is_news = path not in inputs or (inputs[path] not in (kind, READ) and kind != NAMED)
        if is_news and len(inputs) < MAX_INPUT_FILES:
            inputs[path] = kind
            if path not in self._watched:
                self._watched[path] = stamp(path), input_digest(Path(path))
            self._unsaved.add(owner)

    def _owners_of(self, seen: Observation) -> list[int]:
        """What a module reads as it loads belongs to those that use the statement that reads."""
        if seen.statement is not None:
            file, line = seen.statement
            if file in self._code:
                return [o for o, each in self._owners.items() if line in each.lines.get(file, ())]
        steps = self._owners[seen.owner].steps if seen.owner in self._owners else set()
        return [
            owner
            for owner, each in self._owners.items()
            if seen.owner in (owner, None) or steps & each.steps  # only the first runs a step
        ]

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._home)
