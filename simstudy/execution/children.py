"""The processes that a researcher's fits start: letting them work, and finding them again."""

import os
import signal
import sys
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import cloudpickle
import psutil

lazy from simstudy.design.sources import Sources

#: Set in a fitter's environment. Its descendants inherit it, even those that leave its session.
FAMILY_VARIABLE = "SIMSTUDY_FITTER"


def family(name: str) -> list[psutil.Process]:
    """A fitter and its descendants, apart from the calling process."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(FAMILY_VARIABLE) == name and process.pid != os.getpid():
                found.append(process)
    return found


def kill_family(name: str) -> None:
    for process in family(name):
        with suppress(psutil.Error):
            process.kill()


def memory_of(processes: list[psutil.Process]) -> int:
    """Bytes. Forked processes share their pages, so each counts only its share of those."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total


def outlast_termination() -> None:
    """Ignore SIGTERM, since a job's end is no fault of the fit, but let forked children obey it.

    `multiprocessing.Pool` ends its workers so. The signal is blocked during the fork, as one that
    came at once would be lost.
    """
    signal.signal(signal.SIGTERM, lambda *_: None)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def in_child() -> None:
        with suppress(ValueError):  # forked from a thread that Python did not start
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
        after_in_parent=unblock,
        after_in_child=in_child,
    )


def share_code(sources: Sources) -> str:
    """Let `multiprocessing` send the researcher's functions to children, forked or spawned.

    It sends them by name, which a notebook's functions do not have here, and a spawned child knows
    only ``sys.path``. So those go by value, and an entry of that path brings the design's files.
    """
    if not any(isinstance(entry, _Sharing) for entry in sys.path):
        if sources not in sys.meta_path:
            sys.meta_path.insert(0, sources)
        sys.path.append(_Sharing(sources))
        ForkingPickler.reducer_override = _by_value_if_nameless  # type: ignore[method-assign]
    return next(entry for entry in sys.path if isinstance(entry, _Sharing))


class _Sharing(str):
    """An entry of ``sys.path`` that calls `share_code` where it is unpickled."""

    _sources: Sources

    def __new__(cls, sources: Sources) -> _Sharing:
        entry = super().__new__(cls, "<simstudy>")
        entry._sources = sources
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        return share_code, (self._sources,)


def _by_value_if_nameless(pickler: Any, value: Any) -> Any:
    if isinstance(value, FunctionType | type) and value.__module__ != "builtins":
        found: Any = sys.modules.get(value.__module__)
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is not value:
            return cloudpickle.loads, (cloudpickle.dumps(value),)
    return NotImplemented
