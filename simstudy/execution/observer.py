"""Seeing, from inside a fitter, which files the fits read, write and hand to other programs.

Python's audit events show all that goes through `open` or starts a program. Each file is written
to a journal that the supervisor reads, so a forked child's files are seen too, and a crash loses
none.
"""

import json
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from typing import Any, NamedTuple

from simstudy.design.files import Stamp, can_be_input, stamp
from simstudy.design.installed import is_local

READ, HANDED, WRITTEN = "read", "handed", "written"
MAX_WORDS = 1000  # of a command, that are tried as names of files
MAX_REMEMBERED = 100_000
_CLOCK_LAG = 20_000_000  # nanoseconds by which a file's time may trail the clock
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL


class Observation(NamedTuple):
    """A file that was read, handed to a program, or written.

    Attributes
    ----------
    owner : the generator or method under way, if any.
    statement : the file and line of the researcher's module that was being imported, if any.
    is_new : whether the file had changed since the task began.
    is_stale : whether it has changed since it was observed.
    """

    kind: str
    path: str
    owner: int | None
    statement: tuple[str, int] | None
    is_new: bool
    is_stale: bool


def take_observations(journal: int) -> list[Observation]:
    """Empty a journal. Files that no longer exist were scratch files."""
    content = os.pread(journal, os.fstat(journal).st_size, 0)
    os.ftruncate(journal, 0)
    found = []
    for line in content.splitlines():
        with suppress(ValueError):  # cut short by a crash
            kind, path, owner, statement, is_new, then = json.loads(line)
            if now := stamp(path):
                found.append(Observation(kind, path, owner, statement, is_new, then != list(now)))
    return found


class Observer:
    def __init__(self, journal: int, marker: Sequence[int], homes: list[str]) -> None:
        self._journal, self._marker, self._homes = journal, marker, homes
        self._seen: set[tuple[Any, ...]] = set()
        self._busy: set[int] = set()  # the threads whose events are this class's own
        self.start_task()
        handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "sqlite3.connect": lambda path: self._note(READ, path),
            "ctypes.dlopen": lambda path: self._note(READ, path),
            "os.rename": lambda _, path, *rest: self._note(WRITTEN, path),
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.system": lambda command: self._handed([command], None),
            "os.posix_spawn": lambda _, arguments, __: self._handed(arguments, None),
            "subprocess.Popen": lambda _, arguments, folder, __: self._handed(arguments, folder),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and threading.get_ident() not in self._busy:
                with self.paused(), suppress(OSError, TypeError, ValueError):
                    handlers[event](*arguments)  # which the fit must not suffer for

        sys.addaudithook(hook)

    def start_task(self) -> None:
        self._started = time.time_ns() - _CLOCK_LAG

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._busy.add(threading.get_ident())
        try:
            yield
        finally:
            self._busy.discard(threading.get_ident())

    def _opened(self, path: Any, mode: str | None, flags: int) -> None:
        if flags & _WRITING:
            self._note(WRITTEN, path)
        elif isinstance(path, str) and path.endswith(".pyc"):
            self._note(READ, source_from_cache(path))
        elif not isinstance(path, int) and not os.path.isdir(path):
            self._note(READ, path)

    def _listed(self, path: Any) -> None:
        """Imports list the folders that hold code, and any new file would change the study's."""
        is_import = sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")
        if not is_import and os.path.abspath(path or ".") not in (*sys.path, *self._homes):
            self._note(READ, path)

    def _handed(self, arguments: Any, folder: Any) -> None:
        for argument in arguments:
            text = os.fsdecode(argument)
            # It may be a shell's command, or code such as source("fit.R").
            quoted = re.findall(r'"([^"]+)"', text) + re.findall(r"'([^']+)'", text)
            words = re.split(r"""[\s"'=,;<>|&()]+""", text)
            for candidate in {text, text.partition("=")[2], *quoted, *words[:MAX_WORDS]}:
                path = os.path.join(os.fsdecode(folder or ""), candidate)
                if os.path.isfile(path):
                    self._note(HANDED, path)
        if program := shutil.which(os.fsdecode(arguments[0]).partition(" ")[0]):
            self._note(HANDED, program)

    def _note(self, kind: str, name: Any) -> None:
        path = os.path.abspath(os.fsdecode(name))
        if not can_be_input(path, self._homes):
            return
        owner = self._marker[2] if self._marker[1] else None
        statement = self._statement()
        if (kind, path, owner, statement) in self._seen:
            return
        if len(self._seen) > MAX_REMEMBERED:
            self._seen.clear()
        then: Stamp = stamp(path)
        if then or kind == WRITTEN:
            self._seen.add((kind, path, owner, statement))
            is_new = then is not None and self._started <= then[1] <= time.time_ns()
            entry = json.dumps([kind, path, owner, statement, is_new, then])
            os.write(self._journal, f"{entry}\n".encode())

    @staticmethod
    def _statement() -> tuple[str, int] | None:
        frame: Any = sys._getframe()
        while frame is not None:
            code = frame.f_code
            file = code.co_filename
            if code.co_name == "<module>" and not file.startswith("<") and is_local(file):
                return file, frame.f_lineno
            frame = frame.f_back
        return None
