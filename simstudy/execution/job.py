"""What a batch job runs: its workers, until they retire or their driver has gone.

    python -m simstudy.execution.job ORDERS NAME WORKERS

``ORDERS`` is the private file that `simstudy.execution.batch` writes for all the jobs of a run.
"""

import json
import platform
import socket
import sys
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from simstudy.contracts import InputError
from simstudy.execution import RunError
from simstudy.execution.processes import WorkerProcesses
from simstudy.execution.versions import check_versions, own_versions

POLL_SECONDS = 0.5
PATIENCE_SECONDS = 120  # with a network that is down
RETIRING_SECONDS = 30


def run_job(orders_file: Path, name: str, workers: int) -> None:
    if not orders_file.is_file():
        raise RunError(
            f"{platform.node()} does not see {orders_file}. Unless the run has ended, set "
            "`shared_folder` to one that login and compute nodes share."
        )
    orders = json.loads(orders_file.read_text())
    check_versions(f"The node {platform.node()}", own_versions(), orders["versions"])
    retire_at = time.time() + orders["lifetime"]
    keywords = orders["worker"] | {"retire_at": retire_at}
    check_interface("worker_interface", keywords["interface"])
    _wait_for_driver(keywords["address"])
    with closing(WorkerProcesses(workers, name, keywords)) as processes:
        while time.time() < retire_at - POLL_SECONDS:
            if ended := processes.ended():
                _wait_for_driver(keywords["address"])
                processes.replace(ended)
            time.sleep(POLL_SECONDS)
        while len(processes.ended()) < workers and time.time() < retire_at + RETIRING_SECONDS:
            time.sleep(POLL_SECONDS)


def check_interface(key: str, interface: str | None) -> None:
    known = [
        name
        for name, addresses in psutil.net_if_addrs().items()
        if any(address.family == socket.AF_INET for address in addresses)
    ]
    if interface not in (None, *known):
        raise InputError(
            f"{platform.node()} has no `{key}` {interface}. Choose from: {', '.join(known)}."
        )


def knock(address: str) -> OSError | None:
    """Why a Dask address cannot be reached, if it cannot."""
    parts = urlsplit(address)
    try:
        socket.create_connection((parts.hostname, parts.port or 0), timeout=10).close()
    except OSError as error:
        return error
    return None


def _wait_for_driver(address: str) -> None:
    """A closed port means that the driver has gone, so the job ends at once."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while error := knock(address):
        if isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline:
            raise RunError(
                f"{platform.node()} cannot reach the driver at {address}: {error}. Unless the run "
                "has ended, set `interface` to the login node's network that compute nodes reach, "
                "and `port` to one that is open to them."
            )
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    try:
        run_job(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    except (InputError, RunError) as trouble:
        sys.exit(str(trouble))
