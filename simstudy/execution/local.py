"""The cluster on this machine: a scheduler on loopback, and worker processes, all under TLS."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from simstudy.execution.cluster import Cluster, own_scheduler, worker_keywords
from simstudy.execution.devices import visible_gpus, workers_a_gpu_takes
from simstudy.execution.processes import WorkerProcesses
from simstudy.execution.supervisor import Limits
from simstudy.execution.worker import LOOPBACK

WORKER_BYTES = {"cpu": 1_000_000_000, "gpu": 4_000_000_000}  # of the host's memory


class _Local(Cluster):
    def __init__(self, client: Client, workers: int, processes: WorkerProcesses) -> None:
        limits = Limits(share=MEMORY_LIMIT // workers)
        super().__init__(client, workers, limits, is_own=True, is_local=True)
        self._processes = processes

    def maintain(self) -> None:
        self._processes.replace(self._processes.ended())


def default_workers(device: str) -> int:
    """One for each core, as far as memory goes.

    Several share a GPU, which would otherwise wait while its one worker finds starts, checks
    convergence and summarises on the host.
    """
    cores = min(CPU_COUNT, max(1, MEMORY_LIMIT // WORKER_BYTES[device]))
    if device == "cpu":
        return cores
    gpus = len(visible_gpus())
    return gpus * min(workers_a_gpu_takes(), max(1, cores // gpus))


@contextmanager
def local_cluster(workers: int) -> Iterator[Cluster]:
    with own_scheduler(workers, host=LOOPBACK) as client:
        keywords = worker_keywords(client)
        with closing(WorkerProcesses(workers, "local", keywords)) as processes:
            yield _Local(client, workers, processes)
