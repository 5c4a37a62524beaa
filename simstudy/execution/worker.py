"""A Dask worker in a process of its own, for the clusters that simstudy starts."""

import asyncio
import logging
import os
import pickle
import sys
import time
from contextlib import suppress
from typing import Any

import dask
from distributed import Security, Worker
from distributed.comm import get_address_host
from distributed.utils import get_ip

from simstudy.execution.fitter import exit_with_parent

LOOPBACK = "127.0.0.1"
#: For a scheduler and its workers. TLS does not cover Dask's HTTP pages, so there are none.
SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.diagnostics.nvml": False,
}
HEARTBEAT_SECONDS = 60


class QuietWorker(Worker):
    """Dask's own heartbeats would cost a large cluster's driver more than its tasks do.

    They carry only statistics. A lost worker shows in its connection, whatever their rate.
    """

    async def heartbeat(self) -> None:
        await super().heartbeat()
        self.periodic_callbacks["heartbeat"].callback_time = 1000 * HEARTBEAT_SECONDS


async def work(
    address: str, credentials: dict[str, str], retire_at: float | None = None, **options: Any
) -> None:
    """Serve a scheduler until it goes, or until a time. ``options`` are those of a `Worker`.

    It listens on its ``interface``, or else on the one address from which it reaches the scheduler.
    """
    if not options.get("interface"):
        options["host"] = get_ip(get_address_host(address))
    worker = QuietWorker(
        address,
        security=Security(require_encryption=True, **credentials),
        nthreads=1,
        memory_limit=0,  # fits run in a process of their own, which the supervisor watches
        lifetime=retire_at and max(1, retire_at - time.time()),
        death_timeout=120,
        dashboard_address=f"{LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
        **options,
    )
    async with worker:
        await worker.finished()


if __name__ == "__main__":
    with suppress(EOFError):
        keywords = pickle.load(sys.stdin.buffer)
        exit_with_parent()
        dask.config.set(SETTINGS)
        asyncio.run(work(**keywords))
    os._exit(0)  # a thread that still waits for a fit must not keep the process
