"""The Dask worker's side: it hands work to a fitter process and enforces the limits."""

import fcntl
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from typing import Any

import psutil
from distributed import Worker, WorkerPlugin, get_worker

from simstudy.contracts import InputError
from simstudy.execution import children
from simstudy.execution.devices import claim_gpu, fit_environment
from simstudy.execution.early import Early
from simstudy.execution.fitter import MARKER_BYTES, open_marker
from simstudy.execution.observer import Observation, take_observations

POLL_SECONDS = 0.1
MEASURING_SHARE = 0.02  # of the time, at most, goes on finding the memory of a fit's children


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


@dataclass
class Reply:
    """What a worker sends back, with all that has been observed since its last reply.

    ``outcome`` is a function's result, an `Early` part of it, a `Crash`, or None if the worker was
    closing.
    """

    outcome: Any = None
    machine: dict[str, Any] | None = None
    packages: dict[str, str] = field(default_factory=dict)
    observations: list[Observation] = field(default_factory=list)


type Forward = Callable[[Reply], None]


class Fitter:
    """A running `simstudy.execution.fitter` process."""

    def __init__(self, start: bytes, device: str) -> None:
        self._start: bytes | None = start
        self._connection, theirs = Pipe()
        self._stack = tempfile.TemporaryFile()  # noqa: SIM115
        self._journal = tempfile.TemporaryFile()  # noqa: SIM115
        fcntl.fcntl(self._journal, fcntl.F_SETFL, os.O_APPEND)
        self._family, self._measure_after = uuid.uuid4().hex, 0.0
        self._machine: dict[str, Any] | None = None
        self._packages: dict[str, str] = {}
        self.is_used = False
        environment = fit_environment(device) | {children.FAMILY_VARIABLE: self._family}
        self._claims = ExitStack()
        if device == "gpu":
            with suppress(InputError):  # which the fitter raises too, where the driver hears it
                environment["CUDA_VISIBLE_DEVICES"], claim = claim_gpu()
                self._claims.enter_context(claim)
        with theirs, tempfile.TemporaryFile() as marker:
            marker.truncate(MARKER_BYTES)
            self._marker = open_marker(marker.fileno())
            descriptors = [file.fileno() for file in (theirs, marker, self._stack, self._journal)]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "simstudy.execution.fitter", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                env=os.environ | environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._watched = psutil.Process(self._process.pid)

    def call(self, request: bytes, limits: Limits, forward: Forward) -> Reply:
        """``forward`` is given each early part of the result."""
        self.is_used, outcome = True, None
        if self._start is not None:
            outcome = self._exchange(self._start, Limits())
        if not isinstance(outcome, Crash):
            self._start, self._machine = None, self._machine or outcome
            outcome = self._exchange(request, limits)
        while isinstance(outcome, Early):
            forward(self._reply(outcome))
            outcome = self._exchange(None, limits)
        return self._reply(outcome)

    def _reply(self, outcome: Any) -> Reply:
        packages, self._packages = self._packages, {}
        return Reply(outcome, self._machine, packages, take_observations(self._journal.fileno()))

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        """End the process and all that it has started, even if it has died already."""
        with suppress(ProcessLookupError, PermissionError):
            if self._process.stdin and not self._process.stdin.closed:
                os.killpg(self._process.pid, signal.SIGKILL)
        children.kill_family(self._family)
        self._process.wait()
        self._claims.close()
        if self._process.stdin:
            self._process.stdin.close()

    def _exchange(self, request: bytes | None, limits: Limits) -> Any:
        """Without a request, wait for more of the last one's answer."""
        fit, since, passed = None, time.monotonic(), None
        with suppress(EOFError, OSError):
            if request is not None:
                self._connection.send_bytes(request)
            while not passed and not self._connection.poll(POLL_SECONDS):
                if fit != (fit := self._marker.tolist()):
                    since = time.monotonic()
                passed = fit[1] and self._passed(limits, time.monotonic() - since)
                if not self.is_alive():  # a child of its own holds the pipe open
                    raise EOFError
            if not passed:
                error, result, packages = pickle.loads(self._connection.recv_bytes())
                self._packages |= packages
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
            is_full = limits.share and psutil.virtual_memory().percent > 95
            used = self._memory() if limits.memory or is_full else 0
            if limits.memory and used > limits.memory:
                return (
                    f"MemoryError: the fit passed its memory limit of {limits.memory / 1e9:.3g} GB"
                )
            if is_full and used > (limits.share or 0):
                return "MemoryError: the fit exhausted the machine's memory; try fewer workers"
        return None

    def _memory(self) -> int:
        """The bytes that the fitter holds, and every so often with those of its children."""
        alone, began = self._watched.memory_info().rss, time.monotonic()
        if began < self._measure_after:
            return alone
        family = children.family(self._family)
        together = children.memory_of(family) if len(family) > 1 else 0
        self._measure_after = began + (time.monotonic() - began) / MEASURING_SHARE
        return max(alone, together)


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

    def call(self, request: bytes, limits: Limits, forward: Forward, *, is_fresh: bool) -> Reply:
        """A fresh fitter takes the place of a used one, since two might not fit on a GPU."""
        with self._lock:
            if self._closed:
                return Reply()
            fitter = self._idle.pop() if self._idle else None
            if fitter and (not fitter.is_alive() or (is_fresh and fitter.is_used)):
                fitter.close()
                self._all.discard(fitter)
                fitter = None
            fitter = fitter or Fitter(self._start, self._device)
            self._all.add(fitter)
        reply = fitter.call(request, limits, forward)
        with self._lock:
            if isinstance(reply.outcome, Crash):
                self._all.discard(fitter)
            else:
                self._idle.append(fitter)
            return Reply() if self._closed else reply


def supervised(plugin: str, request: bytes, limits: Limits, fresh_processes: int) -> Reply:
    """The Dask task. With ``fresh_processes``, its outcome is a list with one result from each."""
    worker = get_worker()
    supervisor, key = worker.plugins.get(plugin), worker.get_current_task()
    observed: list[Observation] = []

    def forward(reply: Reply) -> None:
        """An event may be lost, so what it has observed goes with the task's result too."""
        observed.extend(reply.observations)
        worker.log_event(plugin, [key, pickle.dumps(reply)])

    if not isinstance(supervisor, Supervisor):
        return Reply()
    if not fresh_processes:
        reply = supervisor.call(request, limits, forward, is_fresh=False)
        reply.observations[:0] = observed
        return reply
    whole = Reply([])
    for _ in range(fresh_processes):
        reply = supervisor.call(request, limits, forward, is_fresh=True)
        if reply.outcome is None or isinstance(reply.outcome, Crash):
            return reply
        whole.outcome.append(reply.outcome)
        whole.machine, whole.packages = reply.machine, whole.packages | reply.packages
        whole.observations += reply.observations
    return whole
