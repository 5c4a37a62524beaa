"""Workers as jobs of SLURM or PBS, through dask-jobqueue."""

import getpass
import itertools
import logging
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import psutil
from dask_jobqueue import PBSCluster, SLURMCluster
from distributed import Client, Security, Status
from distributed.utils import silence_logging_cmgr

from simstudy.contracts import InputError
from simstudy.execution import RunError
from simstudy.execution.local import LOOPBACK, MAX_FAILED_STARTS, SETTINGS, Cluster
from simstudy.execution.profiles import Profile
from simstudy.execution.supervisor import Limits

_SYSTEMS: dict[str, tuple[Any, list[str]]] = {
    "slurm": (SLURMCluster, ["squeue", "--noheader", "--format=%i", "--user"]),
    "pbs": (PBSCluster, ["qstat", "-u"]),
}
_WORKER_MEMORY = 200_000_000  # bytes of a job's memory that the Dask worker itself needs


def job_options(profile: Profile, credentials: Path, logs: Path) -> dict[str, Any]:
    """The keywords of the dask-jobqueue cluster. They make it use TLS and serve no HTTP page."""
    seconds = profile.walltime_seconds
    scheduler: dict[str, Any] = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    if profile.interface is None:  # or Dask would look for an address by way of the internet
        scheduler["host"] = socket.gethostname()
    options = {
        "cores": 1,
        "processes": 1,
        "nanny": False,
        "memory": f"{int(profile.memory)}B",
        "walltime": f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        "queue": profile.queue,
        "account": profile.account,
        "interface": profile.interface,
        "job_name": "simstudy",
        "python": shlex.quote(profile.python or sys.executable) + " -P",
        "log_directory": str(logs),
        "security": _temporary_security(credentials),
        "job_cls": _closing(_SYSTEMS[profile.system][0].job_cls),
        "scheduler_options": scheduler,
        "silence_logs": False,
        "job_extra_directives": list(profile.directives),
        "job_script_prologue": [
            *profile.prologue,
            "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'",
            "export DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=False",
        ],
        "worker_extra_args": [
            *("--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"),
            *("--lifetime", f"{profile.lifetime_seconds:.0f}s"),
        ],
    }
    if profile.resources is not None:
        if profile.system != "pbs":
            raise InputError("`resources` is for PBS. For SLURM, use `directives`.")
        options["resource_spec"] = profile.resources
    return options


def _temporary_security(folder: Path) -> Security:
    """Credentials for one run, with the workers' share in files that only this user can read."""
    security = Security.temporary()
    for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key"):
        (folder / name).touch(mode=0o600)
        (folder / name).write_text(getattr(security, name))
        setattr(security, name, str(folder / name))
    return security


def _closing(job_class: Any) -> type:
    """Dask asserts that closed jobs say so, and dask-jobqueue's do not."""

    class Job(job_class):
        async def close(self) -> None:
            await super().close()
            self.status = Status.closed

    return Job


class _Jobs(Cluster):
    """Keeps the jobs at their number.

    Dask replaces neither a job that ended before it connected nor, unless it is adaptive, one that
    ended afterwards. So this asks the batch system which jobs are left.
    """

    def __init__(self, client: Client, profile: Profile, workers: int, logs: Path) -> None:
        # A fit that cannot end within a job's life would otherwise be started again for ever.
        seconds = 0.9 * min(profile.lifetime_seconds, profile.walltime_seconds)
        memory = max(profile.memory - _WORKER_MEMORY, profile.memory // 2)
        super().__init__(client, workers, Limits(seconds, memory))
        self._profile, self._logs, self._jobs = profile, logs, client.cluster
        self._checked, self._failed_starts = time.monotonic(), 0
        self._seen: set[str] = set()
        self._numbers = itertools.count(1)
        if (refusal := self._submit()) and not self._jobs.workers:
            raise InputError(f"The batch system refused the job. Check the profile.\n{refusal}")

    def _submit(self) -> str | None:
        """Submit the missing jobs until one is refused, as at a site's limit, and say why."""

        async def submit() -> str | None:
            while len(self._jobs.worker_spec) < self.workers:
                name = f"worker-{next(self._numbers)}"
                self._jobs.worker_spec[name] = self._jobs.new_spec
                try:
                    await self._jobs
                except RuntimeError as error:
                    await self._jobs.scale_down([name])
                    return str(error).rpartition("stderr:")[2].strip() or str(error)
            return None

        return self._jobs.sync(submit)

    def maintain(self) -> None:
        connected = {w["name"] for w in list(self._jobs.scheduler_info["workers"].values())}
        if connected - self._seen:
            self._seen, self._failed_starts = self._seen | connected, 0
        if time.monotonic() - self._checked < self._profile.check_every:
            return
        self._checked = time.monotonic()
        absent = {n: job for n, job in list(self._jobs.workers.items()) if n not in connected}
        if absent and (queued := self._queued()) is not None:
            ended = [name for name, job in absent.items() if job.job_id not in queued]
            self._failed_starts += len(set(ended) - self._seen)
            if not connected and self._failed_starts >= max(MAX_FAILED_STARTS, self.workers):
                raise RunError(
                    f"{self._failed_starts} jobs ended before their workers connected. Their logs "
                    f"are in {self._logs}. Check the profile's prologue, python and interface."
                )
            if ended:
                self._jobs.sync(self._jobs.scale_down, ended)
        self._submit()  # what is refused now is tried again at the next check

    def _queued(self) -> set[str] | None:
        command = [*_SYSTEMS[self._profile.system][1], getpass.getuser()]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return None if result.returncode else set(re.findall(r"(?m)^\s*(\d+)", result.stdout))


@contextmanager
def batch_cluster(profile: Profile, workers: int) -> Iterator[Cluster]:
    kind = _SYSTEMS[profile.system][0]
    if not shutil.which(command := kind.job_cls.submit_command):
        raise InputError(f"There is no `{command}` here. Run this on the cluster's login node.")
    if profile.interface not in (None, *(interfaces := psutil.net_if_addrs())):
        raise InputError(
            f"This machine has no `interface` {profile.interface}. "
            f"Choose from: {', '.join(interfaces)}."
        )
    shared = Path(profile.shared_folder).expanduser().absolute()
    if shlex.quote(str(shared)) != str(shared):
        raise InputError(f"{shared} cannot go into a job script. Set a plainer `shared_folder`.")
    shared.mkdir(mode=0o700, parents=True, exist_ok=True)
    logs = Path(tempfile.mkdtemp(prefix=time.strftime("logs-%Y%m%d-%H%M%S-"), dir=shared))
    # Dask would drop a lost worker by itself, behind the back of `_Jobs`.
    settings = SETTINGS | {"distributed.deploy.lost-worker-timeout": "1000d"}
    with (
        tempfile.TemporaryDirectory(prefix="keys-", dir=shared) as credentials,
        dask.config.set(settings),
        silence_logging_cmgr(logging.CRITICAL),
    ):
        options = job_options(profile, Path(credentials), logs)
        with (
            kind(**options) as jobs,
            Client(jobs, security=options["security"], set_as_default=False) as client,
        ):
            yield _Jobs(client, profile, workers, logs)
