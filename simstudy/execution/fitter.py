"""The process in which fits run. Each Dask worker keeps one, and watches it from outside.

A fit can segfault, hang inside compiled code or exhaust memory. In a process of its own that
costs no Dask worker, and the fit at fault is known exactly. The process also starts with one
compute thread on any cluster, whoever started the workers.
"""

import faulthandler
import mmap
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from simstudy.contracts import InputError
from simstudy.execution import RunError, children, early
from simstudy.execution.compiling import start_timing
from simstudy.execution.devices import describe_machine, visible_gpus
lazy from simstudy.design.installed import package_versions
lazy from simstudy.design.streams import seeding_globals
lazy from simstudy.execution.observer import Observer
lazy from simstudy.execution.replication import prepare

MARKER_BYTES = 24  # the condition, replication and method under way
IDLE_SECONDS = 600  # then it ends, since a killed driver leaves it behind on a shared cluster


def open_marker(descriptor: int) -> Any:
    return memoryview(mmap.mmap(descriptor, MARKER_BYTES)).cast("q")


def exit_with_parent(family: str | None = None) -> None:
    """End this process when its standard input closes, as it does even if the parent is killed."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        _end_all(family)

    threading.Thread(target=wait, daemon=True).start()


def _end_all(family: str | None) -> None:
    """End this process, which leads a session, and whatever it has started."""
    if family:
        children.kill_family(family)
    os.killpg(0, signal.SIGKILL)


def serve(channel: int, marker_file: int, stack_file: int, journal: int) -> None:
    """Load a program, and then answer each pickled (function, arguments).

    An answer has an error or a result, and the versions of the packages newly imported.
    """
    faulthandler.enable(stack_file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_file, all_threads=False, chain=True)
    children.outlast_termination()
    start_timing()
    connection, marker = Connection(channel), open_marker(marker_file)
    early.connections.append(connection)
    program = observer = None
    modules: set[str] = set()
    while True:
        try:
            if not connection.poll(IDLE_SECONDS):
                return
            request = connection.recv_bytes()
        except EOFError, ConnectionError:
            return
        try:
            if program is None or observer is None:
                parcel, device, driver = pickle.loads(request)
                observer = Observer(journal, marker, [str(parcel.sources.folder), parcel.folder])
                program, result = _load(parcel, device, driver)
            else:
                observer.start_task()
                function, arguments = pickle.loads(request)
                result = function(program, marker, *arguments)
            marker[1] = 0
            with observer.paused():
                new = sys.modules.keys() - modules
                modules |= new
                packages = package_versions(name for name in new if "." not in name)
            reply = pickle.dumps((None, result, packages), protocol=5)
        except InputError as error:
            reply = pickle.dumps((InputError(str(error)), None, {}))
        except Exception:
            reply = pickle.dumps((RunError(f"On a worker:\n{traceback.format_exc()}"), None, {}))
        marker[1] = 0
        sys.stdout.flush()
        with suppress(ConnectionError):  # the worker has gone, as the next read shows
            connection.send_bytes(reply)


def _load(parcel: Any, device: str, driver: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    machine = describe_machine(device)
    for name, digits in (("python", 2), ("simstudy", 3)):
        here, there = machine["versions"][name], driver[name]
        if here.split(".")[:digits] != there.split(".")[:digits]:
            raise InputError(
                f"A worker has {name} {here}, and the driver {there}. Use one environment for both."
            )
    if device == "gpu":
        visible_gpus()
    parcel.install()
    children.share_code(parcel.sources)
    program = parcel.load()
    prepare(program, device)
    return program, machine


if __name__ == "__main__":
    own_family = os.environ[children.FAMILY_VARIABLE]
    exit_with_parent(own_family)
    with seeding_globals():
        serve(*map(int, sys.argv[1:]))
    _end_all(own_family)
