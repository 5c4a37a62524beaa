"""Speaking to SLURM and PBS: submitting a job, asking after jobs, and cancelling them.

dask-jobqueue's own calls take the first number that a site prints for a job's id.
"""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple, Protocol

from simstudy.execution import RunError

ANSWER_SECONDS = 120
#: Reasons that waiting does not cure: the request breaks a limit for one job, or a budget is spent.
HOPELESS = re.compile(
    r"Partition(TimeLimit|Config|MaxNodes|MinNodes)|BadConstraints|Invalid(Account|QOS)|NotAllowed"
    r"|DependencyNeverSatisfied|Max\w+Per(Job|Node|Limit)|QOSMin|Grp(?!\w*Run)\w*(Minutes|Wall)"
    r"|Can Never Run"
)


class JobId(NamedTuple):
    """``cluster`` is empty unless SLURM has sent the job to one that it names."""

    number: str
    cluster: str = ""


#: The jobs that have not ended: why each is pending, or None if it has started.
type Listing = dict[JobId, str | None]


class BatchError(Exception):
    """A command of the batch system failed. The message is the system's own."""


class BatchSystem(Protocol):
    commands: tuple[str, ...]

    def submit(self, script: str) -> JobId: ...

    def listing(self, jobs: Collection[JobId]) -> Listing: ...

    def cancel(self, jobs: Collection[JobId]) -> None: ...

    def cancel_by_name(self, name: str) -> None:
        """For jobs that were accepted though their submission seemed to fail."""


class Slurm:
    commands: tuple[str, ...] = ("sbatch", "squeue", "scancel")

    def submit(self, script: str) -> JobId:
        said = _output("sbatch", script)
        found = re.findall(r"Submitted batch job (\d+)(?: on cluster (\S+))?", said)
        if not found:  # as after --parsable
            found = re.findall(r"(?m)^(\d+)(?:;(\S+))?$", said)
        return JobId(*_only(found, "sbatch", said))

    def listing(self, jobs: Collection[JobId]) -> Listing:
        listed: Listing = {}
        for cluster in _by_cluster(jobs):
            options = "--all", "--noheader", "--format=%i|%T|%r", *_mine(cluster)
            for number, state, reason in re.findall(
                r"(?m)^\s*(\d+)[^|\n]*\|(\w+)\|(.*)$", _output("squeue", *options)
            ):
                if state != "COMPLETING":  # which lasts as long as a lost node stays away
                    listed[JobId(number, cluster)] = reason if state == "PENDING" else None
        return listed

    def cancel(self, jobs: Collection[JobId]) -> None:
        for cluster, numbers in _by_cluster(jobs).items():
            _cancel(self, jobs, "scancel", *_mine(cluster), *numbers)

    def cancel_by_name(self, name: str) -> None:
        _run("scancel", *_mine(""), f"--name={name}")


class Pbs:
    """PBS Professional, OpenPBS and Torque."""

    commands: tuple[str, ...] = ("qsub", "qstat", "qdel")

    def submit(self, script: str) -> JobId:
        said = _output("qsub", script)
        with_server = re.findall(r"(?m)^\d+\.[A-Za-z][\w.@-]*$", said)
        return JobId(_only(with_server or re.findall(r"(?m)^\d+$", said), "qsub", said))

    def listing(self, jobs: Collection[JobId]) -> Listing:
        """qstat fails if any job has ended, and then names that job in its complaint."""
        result = _run("qstat", "-f", *(job.number for job in jobs))
        records = re.split(r"(?m)^Job Id: *(\d+).*", result.stdout.replace("\n\t", ""))
        described = dict(zip(records[1::2], records[2::2], strict=True))
        listed: Listing = {}
        for job in jobs:
            number = job.number.partition(".")[0]
            if number in described:
                facts = dict(re.findall(r"(?m)^\s+(\w+) = (.*)$", described[number]))
                if (state := facts.get("job_state", "R")) in "QHWT":
                    listed[job] = facts.get("comment", "Held" if state == "H" else "Queued")
                elif state not in "CFX":
                    listed[job] = None
            elif not re.search(
                rf"Unknown Job Id\D*{number}\b|\b{number}\S* Job has f", result.stderr
            ):
                raise BatchError(result.stderr.strip() or f"qstat did not mention {job.number}")
        return listed

    def cancel(self, jobs: Collection[JobId]) -> None:
        if jobs:
            _cancel(self, jobs, "qdel", *(job.number for job in jobs))

    def cancel_by_name(self, name: str) -> None:
        with suppress(BatchError):
            if numbers := re.findall(r"(?m)^\d+\.\S+$", _output("qselect", "-N", name)):
                self.cancel([JobId(number) for number in numbers])


SYSTEMS: dict[str, BatchSystem] = {"slurm": Slurm(), "pbs": Pbs()}


def _only[Found](found: list[Found], command: str, said: str) -> Found:
    """A guess at a job's id could cancel another job."""
    if len(set(found)) != 1:
        raise RunError(
            f"`{command}` did not make the job's id clear. Remove any directive that changes what "
            f"it prints. It said:\n{said.strip()}"
        )
    return found[0]


def _cancel(system: BatchSystem, jobs: Collection[JobId], *command: str) -> None:
    """The command fails too if one of the jobs has ended, and cancels the others all the same."""
    try:
        _output(*command)
    except BatchError:
        if system.listing(jobs).keys() & jobs:
            raise


def _by_cluster(jobs: Collection[JobId]) -> dict[str, list[str]]:
    numbers = defaultdict(list)
    for job in jobs:
        numbers[job.cluster].append(job.number)
    return numbers


def _mine(cluster: str) -> list[str]:
    user = f"--user={os.getuid()}"
    return [user, f"--clusters={cluster}"] if cluster else [user]


def _output(*command: str) -> str:
    result = _run(*command)
    if result.returncode:
        said = result.stderr.strip() or result.stdout.strip()
        raise BatchError(said or f"{command[0]} ended with status {result.returncode}")
    return result.stdout


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    """Without the user's default filters, which would hide jobs or spare them."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            timeout=ANSWER_SECONDS,
            start_new_session=True,  # Ctrl-C must not come between a submission and its id
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BatchError(str(error)) from None
