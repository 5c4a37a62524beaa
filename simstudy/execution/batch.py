"""Workers in jobs of SLURM or PBS, with their scheduler on the login node."""

import json
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from distributed import Client
from distributed.utils import get_ip_interface

from simstudy.contracts import InputError
from simstudy.execution import RunError
from simstudy.execution.batch_systems import SYSTEMS, BatchError
from simstudy.execution.cluster import Cluster, own_scheduler, worker_keywords
from simstudy.execution.job import check_interface, knock
from simstudy.execution.job_keeper import JobKeeper
from simstudy.execution.profiles import WORKER_MEMORY, Profile
from simstudy.execution.progress import Display
from simstudy.execution.supervisor import Limits
from simstudy.execution.versions import own_versions

# Importing dask-jobqueue makes Ctrl-C end the process in silence, with the status of a success.
_on_interrupt = signal.getsignal(signal.SIGINT)
from dask_jobqueue.pbs import PBSJob  # noqa: E402
from dask_jobqueue.slurm import SLURMJob  # noqa: E402

signal.signal(signal.SIGINT, _on_interrupt)

POLL_SECONDS = 0.25


def job_script(profile: Profile, title: str, logs: Path, *arguments: object) -> str:
    """``title`` is its name in the queue. ``arguments`` are those of `simstudy.execution.job`."""
    seconds = profile.walltime_seconds
    request: dict[str, Any] = {
        "cores": profile.cores,
        "memory": f"{int(profile.memory)}B",
        "walltime": f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        "queue": profile.queue,
        "account": profile.account,
        "job_name": title,
        "log_directory": str(logs),
        "job_extra_directives": list(profile.directives),
    }
    is_pbs = profile.system == "pbs"
    job = PBSJob(resource_spec=profile.resources, **request) if is_pbs else SLURMJob(**request)
    command = [profile.python or sys.executable, "-P", "-m", "simstudy.execution.job", *arguments]
    last = f"exec {shlex.join(map(str, command))}"
    return "\n".join([job.shebang, job.job_header, *profile.prologue, last, ""])


class _Jobs(Cluster):
    """A thread of its own speaks to the batch system, whose commands may take minutes."""

    def __init__(
        self,
        client: Client,
        profile: Profile,
        workers: int,
        private: Path,
        logs: Path,
        display: Display,
    ) -> None:
        # A fit that cannot end within a job's life would otherwise be started again for ever.
        seconds = 0.9 * min(profile.lifetime_seconds, profile.walltime_seconds)
        share = int(profile.memory) // min(profile.cores, workers)
        limits = Limits(seconds, max(share - WORKER_MEMORY, share // 2))
        super().__init__(client, workers, limits, is_own=True)
        self._profile, self._private, self._logs, self._display = profile, private, logs, display
        self._system = SYSTEMS[profile.system]
        self._title = f"simstudy-{uuid.uuid4().hex[:6]}"  # Torque allows 15 characters
        self._keeper = JobKeeper(self._system, self._script, profile.cores, logs, display)
        self._is_reachable = False
        self._closing = threading.Event()
        self._write_orders()
        self._thread = ThreadPoolExecutor(1)
        self._keeping = self._thread.submit(self._keep)

    def _write_orders(self) -> None:
        profile = self._profile
        network = {"interface": profile.worker_interface, "port": profile.worker_ports}
        orders = {
            "versions": own_versions(),
            "lifetime": profile.lifetime_seconds,
            "worker": worker_keywords(self.client) | network,
        }
        (self._private / "orders.json").touch(mode=0o600)
        (self._private / "orders.json").write_text(json.dumps(orders))

    def _script(self, name: str, workers: int) -> Path:
        path, orders = self._private / "job.sh", self._private / "orders.json"
        path.write_text(job_script(self._profile, self._title, self._logs, orders, name, workers))
        return path

    def maintain(self) -> None:
        if self._keeping.done():
            self._keeping.result()

    def why_waiting(self) -> str:
        return self._keeper.describe()

    def _keep(self) -> None:
        keeper, due = self._keeper, 0.0
        while not self._closing.is_set():
            connected, busy = self._look()
            if time.monotonic() >= due:
                keeper.review(connected)
                if keeper.workers > self._wanted() and not any(map(knock, busy.values())):
                    # A dead host looks busy for a while, and its tasks will need the idle jobs.
                    keeper.release(self._wanted(), *self._look())
                while (missing := self._wanted() - keeper.workers) > 0:
                    if self._closing.is_set() or not keeper.submit(missing):
                        break
                    self._look()
                due = time.monotonic() + self._profile.check_every
            self._closing.wait(POLL_SECONDS)

    def _wanted(self) -> int:
        """One worker stays to the end, for the run's last check."""
        return int(max(1, min(self.workers, self.demand)))

    def _look(self) -> tuple[set[str], dict[str, str]]:
        """The jobs with a worker connected, and an address in each that has a task or a result."""
        known = self.client.cluster.scheduler.workers
        connected, busy = set(), {}
        for worker in list(known.values()):
            job = str(worker.name).partition("/")[0]
            connected.add(job)
            if worker.processing or worker.has_what:
                busy[job] = worker.address
            if not self._is_reachable:
                if (error := knock(worker.address)) and worker.address in known:
                    raise RunError(
                        f"The driver cannot reach a worker at {worker.address}: {error}. Set "
                        "`worker_interface` or `worker_ports` to what the login node can reach."
                    )
                self._is_reachable = not error
        self._keeper.note_connected(connected)
        return connected, busy

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown()
        jobs = [job.id for job in self._keeper.jobs.values()]
        try:
            self._system.cancel(jobs)
            if self._keeper.may_have_strays:
                self._system.cancel_by_name(self._title)
        except BatchError as error:
            self._display.warn(
                f"Jobs named {self._title} may be left. Each ends as soon as it finds the run "
                f"gone. The batch system said:\n{error}"
            )


@contextmanager
def batch_cluster(profile: Profile, workers: int, display: Display) -> Iterator[Cluster]:
    for command in SYSTEMS[profile.system].commands:
        if not shutil.which(command):
            raise InputError(f"There is no `{command}` here. Run this on the cluster's login node.")
    check_interface("interface", profile.interface)
    shared = Path(profile.shared_folder).expanduser().absolute()
    if shlex.quote(str(shared)) != str(shared) or "%" in str(shared):
        raise InputError(f"{shared} cannot go into a job script. Set a plainer `shared_folder`.")
    shared.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        client = stack.enter_context(own_scheduler(workers, **_address(profile)))
        logs = Path(tempfile.mkdtemp(prefix=time.strftime("logs-%Y%m%d-%H%M%S-"), dir=shared))
        private = stack.enter_context(tempfile.TemporaryDirectory(prefix="keys-", dir=shared))
        jobs = _Jobs(client, profile, workers, Path(private), logs, display)
        stack.callback(jobs.close)
        yield jobs


def _address(profile: Profile) -> dict[str, Any]:
    """Where the scheduler listens. Left to itself, Dask finds a host by way of the internet."""
    host = get_ip_interface(profile.interface) if profile.interface else socket.gethostname()
    try:
        socket.create_server((host, profile.port or 0)).close()
    except OSError as error:
        raise InputError(
            f"The driver cannot listen on {host}, port {profile.port or 'any'}: {error}. "
            "Set another `interface` or `port` in the profile."
        ) from None
    return {"host": host, "port": profile.port or 0}
