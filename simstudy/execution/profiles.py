"""Cluster profiles: small TOML files that say how to ask a batch system for workers."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from simstudy.checking import Checked
from simstudy.contracts import InputError
from simstudy.design.schema import Count, Memory, Positive, read_toml

WORKER_MEMORY = 200_000_000  # bytes that a Dask worker itself needs, beside its fits
_WALLTIME = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")
_TIME_DIRECTIVE = re.compile(r"\s*(--time[= ]|-t ?\d|-l .*walltime=)")


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w@%+=:,./~-]+", text):
        raise ValueError("it goes into a job script, so use no spaces, quotes or shell characters")
    return text


def _line(text: str) -> str:
    if "\n" in text:
        raise ValueError("put each directive in a string of its own")
    return re.sub(r"^\s*#(SBATCH|PBS)\s+", "", text)


def _walltime(text: str) -> str:
    if not _WALLTIME.fullmatch(text) or not text.strip("0:-"):
        raise ValueError('write "HH:MM:SS" or "D-HH:MM:SS"')
    return text


def _ports(text: str) -> str:
    match = re.fullmatch(r"(\d+):(\d+)", text)
    if not match or not 0 < int(match[1]) < int(match[2]) < 2**16:
        raise ValueError('write the first and last of a range, such as "9000:9200"')
    return text


_Lines = BeforeValidator(lambda value: value.splitlines() if isinstance(value, str) else value)
_AnyCase = BeforeValidator(lambda value: str(value).lower())
Word = Annotated[str, AfterValidator(_word)]


class Profile(Checked):
    """Each job has ``cores`` workers, of ``workers`` in all. docs/clusters.md explains the keys."""

    system: Annotated[Literal["slurm", "pbs"], _AnyCase]
    workers: Count
    cores: Count = 1
    memory: Memory
    walltime: Annotated[str, AfterValidator(_walltime)]
    device: Annotated[Literal["cpu", "gpu"], _AnyCase] = "cpu"
    queue: Word | None = None
    account: Word | None = None
    interface: Word | None = None
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    worker_interface: Word | None = None
    worker_ports: Annotated[str, AfterValidator(_ports)] | None = None
    resources: Word | None = None
    directives: Annotated[tuple[Annotated[str, AfterValidator(_line)], ...], _Lines] = ()
    prologue: Annotated[tuple[str, ...], _Lines] = ()
    python: str | None = None
    shared_folder: Word = "~/.cache/simstudy/jobs"
    lifetime: Positive | None = None
    check_every: Positive = 30

    @property
    def walltime_seconds(self) -> int:
        match = _WALLTIME.fullmatch(self.walltime)
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())  # type: ignore[union-attr]
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    @property
    def lifetime_seconds(self) -> float:
        """When a worker retires, so that the batch system need not kill it."""
        return self.lifetime or self.walltime_seconds - min(120, self.walltime_seconds / 5)


def read_profile(path: Path) -> Profile:
    """Read a profile. A bare name, such as ``slurm``, stands for ``cluster/slurm.toml``."""
    if not path.is_file() and (named := Path("cluster", f"{path}.toml")).is_file():
        path = named
    if not path.is_file():
        raise InputError(f"There is no cluster profile {path}. `simstudy init` writes examples.")
    keys = read_toml(path)
    if "partition" in keys:
        raise InputError(f"{path}: write `queue` for `partition`.")
    profile = Profile.read(keys, path)
    if conflict := _conflict(profile):
        raise InputError(f"{path}: {conflict}")
    return profile


def _conflict(profile: Profile) -> str | None:
    if profile.resources is not None and profile.system != "pbs":
        return "`resources` is for PBS. For SLURM, use `directives`."
    if timed := list(filter(_TIME_DIRECTIVE.match, profile.directives)):
        return f"the directive {timed[0]} would overrule `walltime`. Set only that."
    if profile.memory < 1e6:
        return f'`memory` is {profile.memory:g} bytes. Give a unit, as in "3GB".'
    if profile.cores > 1 and (share := profile.memory / profile.cores) < WORKER_MEMORY:
        return (
            f"`memory` is for a whole job, which leaves each of its {profile.cores} workers "
            f"{share / 1e6:.0f} MB. Multiply what one needs by `cores`."
        )
    if profile.worker_ports:
        first, last = map(int, profile.worker_ports.split(":"))
        if last - first + 1 < profile.cores:
            return f"`worker_ports` needs a port for each of a node's {profile.cores} workers."
    return None
