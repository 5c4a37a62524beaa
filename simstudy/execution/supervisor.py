"""The Dask worker's side: it hands work to a fitter process and enforces the limits."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import Any

import psutil
from distributed import Worker, WorkerPlugin, get_worker

from simstudy.execution.devices import fit_environment
from simstudy.execution.fitter import MARKER_BYTES, open_marker

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Limits:
    """For one fit. Beyond its ``share`` of memory, it is stopped only if the machine runs out."""

    seconds: float | None = None
    memory: int | None = None
    share: int | None = None


@dataclass(frozen=True)
class Crash:
    """A fitter's end. ``replication`` is 0 if no fit was under way.

    ``certain`` says that the fit passed its time limit. Any other cause may lie outside the fit,
    such as a ``kill`` or memory that earlier fits leaked.
    """

    condition: int
    replication: int
    method: int
    error: str
    traceback: str
    seconds: float
    certain: bool


class Fitter:
    """A running `simstudy.execution.fitter` process."""

    def __init__(self, start: bytes, device: str) -> None:
        self._start: bytes | None = start
        self._connection, theirs = Pipe()
        self._stack = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs, tempfile.TemporaryFile() as marker:
            marker.truncate(MARKER_BYTES)
            self._marker = open_marker(marker.fileno())
            descriptors = (theirs.fileno(), marker.fileno(), self._stack.fileno())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "simstudy.execution.fitter", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                env=os.environ | fit_environment(device),
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._watched = psutil.Process(self._process.pid)

    def call(self, request: bytes, limits: Limits) -> tuple[Any, dict[str, Any] | None]:
        """The result or a `Crash`, and on the first call a description of the machine."""
        machine = None
        if self._start is not None:
            machine = self._exchange(self._start, Limits())
            if isinstance(machine, Crash):
                return machine, None
            self._start = None
        return self._exchange(request, limits), machine

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _exchange(self, request: bytes, limits: Limits) -> Any:
        fit, since, passed = None, time.monotonic(), None
        with suppress(EOFError, OSError):
            self._connection.send_bytes(request)
            while not passed and not self._connection.poll(POLL_SECONDS):
                if fit != (fit := self._marker.tolist()):
                    since = time.monotonic()
                passed = fit[1] and self._passed(limits, time.monotonic() - since)
                if not self.is_alive():  # a child of its own holds the pipe open
                    raise EOFError
            if not passed:
                error, result = pickle.loads(self._connection.recv_bytes())
                if error is not None:
                    raise error
                return result
            self._process.send_signal(signal.SIGUSR1)  # it writes its stack, and dies
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.close()
        self._stack.seek(0)
        stack = self._stack.read(20_000).decode(errors="replace")
        condition, replication, method = fit if passed and fit else self._marker.tolist()
        error, seconds = (
            passed or _describe_exit(self._process.returncode),
            time.monotonic() - since,
        )
        return Crash(
            condition, replication, method, error, stack, seconds, error.startswith("Timeout")
        )

    def _passed(self, limits: Limits, seconds: float) -> str | None:
        if limits.seconds and seconds > limits.seconds:
            return f"Timeout: the fit passed its time limit of {limits.seconds:g} s"
        with suppress(psutil.Error):
            used = self._watched.memory_info().rss
            if limits.memory and used > limits.memory:
                return (
                    f"MemoryError: the fit passed its memory limit of {limits.memory / 1e9:.3g} GB"
                )
            if limits.share and used > limits.share and psutil.virtual_memory().percent > 95:
                return "MemoryError: the fit exhausted the machine's memory; try fewer workers"
        return None


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"Crash: the fit ended its process with exit status {code}"
    hint = ", as when memory runs out" if -code == signal.SIGKILL else ""
    return f"Crash: {signal.strsignal(-code)} ({signal.Signals(-code).name}) ended the fit{hint}"


class Supervisor(WorkerPlugin):
    """Gives every worker, present or future, one study's program and the fitters that run it."""

    def __init__(self, start: bytes, device: str) -> None:
        self._start, self._device = start, device

    def setup(self, worker: Worker) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._idle = [Fitter(self._start, self._device)]
        self._all = set(self._idle)

    def teardown(self, worker: Worker) -> None:
        with self._lock:
            self._closed = True
            for fitter in self._all:
                fitter.close()

    def call(self, request: bytes, limits: Limits) -> tuple[Any, dict[str, Any] | None]:
        with self._lock:
            if self._closed:
                return None, None
            self._idle = [fitter for fitter in self._idle if fitter.is_alive()]
            fitter = self._idle.pop() if self._idle else Fitter(self._start, self._device)
            self._all.add(fitter)
        result, machine = fitter.call(request, limits)
        with self._lock:
            if isinstance(result, Crash):
                self._all.discard(fitter)
            else:
                self._idle.append(fitter)
            return (None, None) if self._closed else (result, machine)


def supervised(plugin: str, request: bytes, limits: Limits) -> tuple[Any, dict[str, Any] | None]:
    """The Dask task. Its result is None if the worker was closing."""
    supervisor = get_worker().plugins.get(plugin)
    return supervisor.call(request, limits) if isinstance(supervisor, Supervisor) else (None, None)
