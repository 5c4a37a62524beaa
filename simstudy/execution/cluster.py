"""What the kinds of cluster share: their interface, and a scheduler in the driver's process."""

import logging
import math
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import dask
from distributed import Client, Scheduler, Security, SpecCluster
from distributed.utils import silence_logging_cmgr

from simstudy.contracts import InputError
from simstudy.execution.supervisor import Limits
from simstudy.execution.worker import LOOPBACK, SETTINGS

SOCKETS_PER_WORKER = 4
OTHER_FILES = 128


@dataclass
class Cluster:
    """A Dask client, the number of workers asked for, and the limits that they put on a fit.

    Attributes
    ----------
    is_own : whether simstudy started it, and so ends it.
    is_local : whether it is this machine, where nobody else takes workers away.
    demand : the most workers that the remaining work could occupy.
    """

    client: Client
    workers: int = 1
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    is_own: bool = False
    is_local: bool = False
    demand: float = math.inf

    def maintain(self) -> None:
        """Replace lost workers, or raise if none can start. Called often."""

    def threads(self) -> int:
        """Of the workers that are connected now."""
        if self.is_own:
            return self.client.cluster.scheduler.total_nthreads
        return sum(self.client.nthreads().values())

    def why_waiting(self) -> str:
        """What is known of the workers that are absent."""
        return ""


@contextmanager
def own_scheduler(workers: int, **address: object) -> Iterator[Client]:
    """A client of a new scheduler, under TLS with credentials of its own and with no HTTP page.

    ``address`` has the scheduler's ``host`` or ``interface``, and perhaps its ``port``.
    """
    _allow_sockets(workers)
    security = Security.temporary()
    options = {
        "protocol": "tls",
        "port": 0,
        "security": security,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
        **address,
    }
    with (
        dask.config.set(SETTINGS),
        silence_logging_cmgr(logging.CRITICAL),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            scheduler_sync_interval=3600,
        ) as scheduler,
        Client(scheduler, security=security, set_as_default=False) as client,
    ):
        yield client


def worker_keywords(client: Client) -> dict[str, object]:
    """What a worker needs to join an `own_scheduler`."""
    names = "tls_ca_file", "tls_worker_cert", "tls_worker_key"
    credentials = {name: getattr(client.security, name) for name in names}
    return {"address": client.scheduler.address, "credentials": credentials}


def _allow_sockets(workers: int) -> None:
    """Login nodes commonly start a process with room for 1,024 open files."""
    needed = SOCKETS_PER_WORKER * workers + OTHER_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise InputError(
            f"{workers} workers need {needed} open files in the driver, and `ulimit -Hn` allows "
            f"{hard}. Use at most {(hard - OTHER_FILES) // SOCKETS_PER_WORKER}, or a job array."
        )
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
