"""The cluster on this machine: a scheduler on loopback, and worker processes, all under TLS.

Workers start as programs of their own, not through `multiprocessing`. A script therefore needs
no ``__main__`` guard, and the credentials reach them through a pipe.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security, Worker
from distributed.system import MEMORY_LIMIT
from distributed.utils import silence_logging_cmgr

from simstudy.execution import RunError
from simstudy.execution.devices import visible_gpus
from simstudy.execution.fitter import exit_with_parent
from simstudy.execution.supervisor import Limits

LOOPBACK = "127.0.0.1"
MAX_FAILED_STARTS = 5
WORKER_BYTES = 1_000_000_000
#: For the clusters that we start. TLS does not cover Dask's HTTP pages, so there are none.
SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.diagnostics.nvml": False,
}


@dataclass
class Cluster:
    """A Dask client, the number of workers asked for, and the limits that they put on a fit."""

    client: Client
    workers: int = 1
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)

    def maintain(self) -> None:
        """Replace lost workers, or raise if none can start. Called often."""


class _Processes(Cluster):
    def __init__(self, client: Client, environments: list[dict[str, str]]) -> None:
        count = len(environments)
        super().__init__(client, count, Limits(share=MEMORY_LIMIT // count))
        self._environments, self._failed_starts = environments, 0
        self.processes = [self._start(environment) for environment in environments]

    def _start(self, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "simstudy.execution.local"],
            stdin=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
            start_new_session=True,  # Ctrl-C goes to the driver, which saves and then stops them
            bufsize=0,
        )
        pickle.dump((self.client.scheduler.address, self.client.security), process.stdin)  # type: ignore[arg-type]
        return process

    def maintain(self) -> None:
        for i, process in enumerate(self.processes):
            if process.poll() is not None:
                process.communicate()
                self._failed_starts += process.returncode > 0
                if self._failed_starts > MAX_FAILED_STARTS * self.workers:
                    raise RunError("The workers keep failing. Their errors are above.")
                self.processes[i] = self._start(self._environments[i])


def default_workers(device: str) -> int:
    """One for each GPU, or for each core as far as memory goes."""
    cores = min(CPU_COUNT, max(1, MEMORY_LIMIT // WORKER_BYTES))
    return len(visible_gpus()) if device == "gpu" else cores


@contextmanager
def local_cluster(workers: int, device: str) -> Iterator[Cluster]:
    environments: list[dict[str, str]] = [{}] * workers
    if device == "gpu":
        environments = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible_gpus()[:workers]]
    security = Security.temporary()
    with (
        dask.config.set(SETTINGS),
        silence_logging_cmgr(logging.CRITICAL),
        LocalCluster(
            n_workers=0,
            host=LOOPBACK,
            security=security,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=False,
        ) as scheduler,
        Client(scheduler, security=security, set_as_default=False) as client,
    ):
        cluster = _Processes(client, environments)
        try:
            yield cluster
        finally:
            for process in cluster.processes:
                process.kill()
                process.communicate()


async def _work(address: str, security: Any) -> None:
    worker = Worker(
        address,
        host=LOOPBACK,
        security=security,
        nthreads=1,
        memory_limit=0,  # fits run in a process of their own, which the supervisor watches
        dashboard_address=f"{LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
    )
    async with worker:
        await worker.finished()


if __name__ == "__main__":
    with suppress(EOFError):
        connection = pickle.load(sys.stdin.buffer)
        exit_with_parent()
        dask.config.set(SETTINGS)
        asyncio.run(_work(*connection))
