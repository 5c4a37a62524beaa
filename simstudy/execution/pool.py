"""Calling functions on a study's program across a Dask cluster, whichever kind it is."""

import asyncio
import concurrent.futures
import math
import pickle
import platform
import queue
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, KilledWorker

from simstudy.contracts import InputError
from simstudy.design.plan import Plan
from simstudy.execution import RunError
from simstudy.execution.cluster import Cluster
from simstudy.execution.local import default_workers, local_cluster
from simstudy.execution.observer import Observation
from simstudy.execution.options import Resources
from simstudy.execution.progress import Display
from simstudy.execution.supervisor import Crash, Limits, Reply, Supervisor, supervised
from simstudy.execution.versions import check_versions, own_versions
lazy from simstudy.execution.batch import batch_cluster

TICK_SECONDS = 0.25
ATTEMPTS = 3

type Fetch = concurrent.futures.Future[Reply]


class Pool:
    """Calls ``function(program, marker, *arguments)`` in the workers' fitter processes.

    An outcome is the function's result, a `Crash`, a `KilledWorker` if Dask gave the task up, or
    None if its worker closed under it.

    Attributes
    ----------
    machines : a description of each kind of machine that has answered.
    versions : of Python and of each package that a fitter has imported.
    observations : the files that fitters have used, until the caller clears the list.
    """

    def __init__(self, cluster: Cluster, plugin: str, plan: Plan) -> None:
        self._cluster, self._plugin, design = cluster, plugin, plan.design
        self._ended: queue.SimpleQueue[Fetch | tuple[str, bytes]] = queue.SimpleQueue()
        self._tags: dict[str, Any] = {}  # of the running calls, by Dask's keys
        cluster.client.subscribe_topic(plugin, lambda event: self._ended.put(tuple(event[1])))
        self._running: dict[Fetch, str] = {}
        self._time_limit, self._counted = design.time_limit, 0.0
        self._memory = _least(design.memory_limit, cluster.limits.memory)
        self.threads = 0
        self.machines: list[dict[str, Any]] = []
        self.versions: dict[str, str] = {}
        self.observations: list[Observation] = []

    @property
    def slots(self) -> int:
        return max(self.threads, self._cluster.workers)

    @property
    def is_local(self) -> bool:
        return self._cluster.is_local

    @property
    def has_room(self) -> bool:
        """Few tasks wait at a time, so a study of any size costs the scheduler little.

        None waits for a worker that is still in a queue, or the first to arrive would get them all.
        """
        present = max(1, self.threads)
        return len(self._running) <= present + present // 4

    @property
    def longest_call(self) -> float:
        """The seconds that a worker is sure to last."""
        return self._cluster.limits.seconds or math.inf

    def why_waiting(self) -> str:
        return self._cluster.why_waiting()

    def expect_more(self, is_expected: bool) -> None:
        """Unless more calls are to come, the cluster may let its idle workers go."""
        self._cluster.demand = math.inf if is_expected else len(self._running)

    def check_workers(self) -> None:
        """Raise if workers die even under a call that does nothing. No fit is then at fault."""
        if isinstance(self.call(_nothing, ())[0], KilledWorker):
            raise RunError(
                "The workers die whatever they are given, so no fit is blamed. See their logs, and "
                "check that they have the driver's environment and enough memory."
            )

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    def submit(
        self,
        tag: Any,
        function: Callable[..., Any],
        *arguments: Any,
        fits: int = 1,
        fresh_processes: int = 0,
    ) -> None:
        """``fits`` is the number that run at once, and so share a time limit.

        With ``fresh_processes``, one worker makes the call in so many new fitters in turn.
        """
        key = _new_key()
        fetch = self._start(key, function, arguments, fits, fresh_processes)
        self._running[fetch], self._tags[key] = key, tag
        fetch.add_done_callback(self._ended.put)

    def call(
        self, function: Callable[..., Any], *calls: tuple[Any, ...], fresh_processes: int = 0
    ) -> list[Any]:
        """Wait for the outcome of each of some calls. One that gives no result is tried again."""
        outcomes: list[Any] = [None] * len(calls)
        for _ in range(ATTEMPTS):
            fetches = {
                self._start(_new_key(), function, arguments, 1, fresh_processes): position
                for position, arguments in enumerate(calls)
                if not is_result(outcomes[position])
            }
            self._wait_for_all(fetches)
            for fetch, position in fetches.items():
                outcomes[position] = self._outcome(fetch.result())
        return outcomes

    def catch_up(self) -> None:
        """Wait for the calls under way and take their observations, but not yet their outcomes."""
        self._wait_for_all(self._running)
        for fetch in self._running:
            self._outcome(fetch.result())

    def finished(self) -> Iterator[tuple[Any, Any]]:
        """Wait a moment, and yield the tag and outcome of each call that has ended.

        A call that goes on may come up too, with an `Early` outcome.
        """
        self._maintain()
        try:
            done = [self._ended.get(timeout=TICK_SECONDS)]
        except queue.Empty:
            return
        done += [self._ended.get() for _ in range(self._ended.qsize())]
        for news in done:
            if not isinstance(news, tuple):
                yield self._tags.pop(self._running.pop(news)), self._outcome(news.result())
            elif news[0] in self._tags:
                yield self._tags[news[0]], self._outcome(pickle.loads(news[1]))

    def cancel(self) -> None:
        for fetch in self._running:
            fetch.cancel()

    def _start(
        self,
        key: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        fits: int,
        fresh: int,
    ) -> Fetch:
        client, outer = self._cluster.client, self._cluster.limits
        seconds = _least(self._time_limit and self._time_limit * fits, outer.seconds)
        request = cloudpickle.dumps((function, arguments))
        limits = Limits(seconds, self._memory, outer.share)
        future = client.submit(supervised, self._plugin, request, limits, fresh, key=key)
        # Fetched on Dask's own loop: a result that is lost with its worker must not block us.
        return asyncio.run_coroutine_threadsafe(_fetch(future), client.loop.asyncio_loop)  # type: ignore[union-attr]

    def _maintain(self) -> None:
        self._cluster.maintain()
        if time.monotonic() - self._counted > TICK_SECONDS:
            self.threads = self._cluster.threads()
            self._counted = time.monotonic()

    def _wait_for_all(self, fetches: Collection[Fetch]) -> None:
        while concurrent.futures.wait(fetches, TICK_SECONDS).not_done:
            self._maintain()

    def _outcome(self, reply: Reply) -> Any:
        if reply.machine and reply.machine not in self.machines:
            self.machines.append(reply.machine)
            self.versions |= reply.machine["versions"]
        self.versions |= reply.packages
        self.observations += reply.observations
        reply.observations = []
        return reply.outcome


def _new_key() -> str:
    return f"supervised-{uuid.uuid4().hex}"


def _nothing(*_: Any) -> bool:
    return True


def is_result(outcome: Any) -> bool:
    return not (outcome is None or isinstance(outcome, Crash | KilledWorker))


async def _fetch(future: Any) -> Reply:
    try:
        return await future
    except KilledWorker as error:
        return Reply(error)
    except concurrent.futures.CancelledError as error:
        raise RunError(f"The Dask scheduler dropped a task: {error}") from None
    finally:
        future.release()


def _least(*limits: Any) -> Any:
    return min(filter(None, limits), default=None)


@contextmanager
def open_pool(
    plan: Plan, resources: Resources, most_workers: int, display: Display
) -> Iterator[Pool]:
    """Start or join a cluster, with no more workers than the work can occupy."""
    versions = {"python": platform.python_version(), "simstudy": metadata.version("simstudy")}
    start = pickle.dumps((plan.parcel, resources.device, versions))
    name = f"simstudy-{uuid.uuid4().hex}"
    with _cluster(resources, most_workers, display) as cluster:
        if not cluster.is_own:
            _check_dask(cluster.client)
        try:
            cluster.client.register_plugin(Supervisor(start, resources.device), name=name)
        except ImportError as error:
            raise InputError(
                f"The Dask cluster lacks simstudy: {error}. Install it there."
            ) from None
        pool = Pool(cluster, name, plan)
        try:
            yield pool
        finally:
            pool.cancel()
            if not cluster.is_own:
                with suppress(Exception):  # a worker may be leaving or joining at this moment
                    cluster.client.unsubscribe_topic(name)
                    cluster.client.unregister_worker_plugin(name)


def _check_dask(client: Client) -> None:
    found: Any = client.get_versions()
    processes = {"The scheduler": found["scheduler"]}
    processes |= {f"The worker {address}": each for address, each in found["workers"].items()}
    for who, versions in processes.items():
        check_versions(who, versions["packages"], own_versions())


def _cluster(resources: Resources, most: int, display: Display) -> AbstractContextManager[Cluster]:
    if resources.client is not None:
        return nullcontext(Cluster(resources.client))
    if resources.scheduler is not None:
        return _joined(resources.scheduler)
    if profile := resources.profile:
        return batch_cluster(profile, min(resources.workers or profile.workers, most), display)
    workers = resources.workers or default_workers(resources.device)
    return local_cluster(min(workers, most))


@contextmanager
def _joined(scheduler: str) -> Iterator[Cluster]:
    if "://" not in scheduler and not Path(scheduler).is_file():
        raise InputError(f"There is no scheduler file {scheduler}. Start the scheduler first.")
    where = {"address" if "://" in scheduler else "scheduler_file": scheduler}
    try:
        client = Client(**where, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"The Dask scheduler at {scheduler} cannot be joined: {error}. Check the address, "
            "and for TLS the credentials in Dask's configuration."
        ) from None
    with client:
        yield Cluster(client)
