"""The process in which fits run. Each Dask worker keeps one, and watches it from outside.

A fit can segfault, hang inside compiled code or exhaust memory. In a process of its own that
costs no Dask worker, and the fit at fault is known exactly. The process also starts with one
compute thread on any cluster, whoever started the workers.
"""

from __future__ import annotations

import faulthandler
import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from simstudy.contracts import InputError
from simstudy.execution import RunError
from simstudy.execution.devices import describe_machine, visible_gpus

MARKER_BYTES = 24  # the condition, replication and method under way
IDLE_SECONDS = 600  # then it ends, since a killed driver leaves it behind on a shared cluster


def open_marker(descriptor: int) -> Any:
    return memoryview(mmap.mmap(descriptor, MARKER_BYTES)).cast("q")


def exit_with_parent() -> None:
    """End this process when its standard input closes, as it does even if the parent is killed."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os.killpg(0, signal.SIGKILL)  # it leads a session, which holds whatever it started

    threading.Thread(target=wait, daemon=True).start()


def serve(channel: int, marker_file: int, stack_file: int) -> None:
    """Load a program, and then answer each pickled (function, arguments) with (error, result)."""
    exit_with_parent()
    faulthandler.enable(stack_file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_file, all_threads=False, chain=True)
    signal.signal(signal.SIGTERM, lambda *_: None)  # a job's end is no fault of the fit
    connection, marker = Connection(channel), open_marker(marker_file)
    program = None
    while True:
        try:
            if not connection.poll(IDLE_SECONDS):
                return
            request = connection.recv_bytes()
        except (EOFError, ConnectionError):
            return
        try:
            if program is None:
                program, result = _load(*pickle.loads(request))
            else:
                function, arguments = pickle.loads(request)
                result = function(program, marker, *arguments)
            reply = pickle.dumps((None, result), protocol=5)
        except InputError as error:
            reply = pickle.dumps((InputError(str(error)), None))
        except Exception:
            reply = pickle.dumps((RunError(f"On a worker:\n{traceback.format_exc()}"), None))
        marker[1] = 0
        sys.stdout.flush()
        connection.send_bytes(reply)


def _load(parcel: Any, device: str, driver: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    from simstudy.execution.replication import prepare

    machine = describe_machine(device)
    for name, digits in (("python", 2), ("simstudy", 3)):
        here, there = machine["versions"][name], driver[name]
        if here.split(".")[:digits] != there.split(".")[:digits]:
            raise InputError(
                f"A worker has {name} {here}, and the driver {there}. Use one environment for both."
            )
    if device == "gpu":
        visible_gpus()
    program = parcel.unpack()
    prepare(program, device)
    return program, machine


if __name__ == "__main__":
    from simstudy.design.streams import seeding_globals

    with seeding_globals():
        serve(*map(int, sys.argv[1:]))
