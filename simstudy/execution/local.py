"""The cluster on this machine: a scheduler on loopback, and worker processes, all under TLS."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from simstudy.execution.cluster import Cluster, own_scheduler, worker_keywords
from simstudy.execution.devices import visible_gpus
from simstudy.execution.processes import WorkerProcesses
from simstudy.execution.supervisor import Limits
from simstudy.execution.worker import LOOPBACK

WORKER_BYTES = 1_000_000_000


class _Local(Cluster):
    def __init__(self, client: Client, workers: int, processes: WorkerProcesses) -> None:
        limits = Limits(share=MEMORY_LIMIT // workers)
        super().__init__(client, workers, limits, is_own=True, is_local=True)
        self._processes = processes

    def maintain(self) -> None:
        self._processes.replace(self._processes.ended())


def default_workers(device: str) -> int:
    """One for each GPU, or for each core as far as memory goes."""
    cores = min(CPU_COUNT, max(1, MEMORY_LIMIT // WORKER_BYTES))
    return len(visible_gpus()) if device == "gpu" else cores


@contextmanager
def local_cluster(workers: int) -> Iterator[Cluster]:
    with own_scheduler(workers, host=LOOPBACK) as client:
        keywords = worker_keywords(client)
        with closing(WorkerProcesses(workers, "local", keywords)) as processes:
            yield _Local(client, workers, processes)
