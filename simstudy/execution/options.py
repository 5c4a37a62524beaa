"""Where and how a study runs. None of it changes which results a design has."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError
from simstudy.execution.devices import GPU_BATCH, check_device, visible_gpus
from simstudy.execution.profiles import Profile, read_profile
from simstudy.store.rows import Rows

MAX_LOCAL_WORKERS = 512


@dataclass(frozen=True)
class Resources:
    """At most one of ``profile``, ``scheduler`` and ``client`` is set. None means this machine."""

    workers: int | None = None
    device: str = "cpu"
    batch: int = 1
    profile: Profile | None = None
    scheduler: str | None = None
    client: Any = None

    @classmethod
    def choose(
        cls,
        workers: int | None = None,
        cluster: str | Path | None = None,
        client: Any = None,
        device: str | None = None,
        batch: int | None = None,
    ) -> Resources:
        """Check the options of `simstudy.run`, and fill in their defaults."""
        for name, value in (("workers", workers), ("batch", batch)):
            if value is not None and (not isinstance(value, int) or value < 1):
                raise InputError(f"--{name} cannot be {value!r}. Give a whole number from 1.")
        if cluster is not None and client is not None:
            raise InputError("Give a cluster or a client, not both.")
        scheduler = str(cluster) if re.search(r"://|\.json$", str(cluster)) else None
        profile = read_profile(Path(cluster).expanduser()) if cluster and not scheduler else None
        if workers is not None and (scheduler or client is not None):
            raise InputError(
                "An existing Dask cluster brings its own workers. Leave out --workers."
            )
        device = check_device(device or (profile.device if profile else "cpu"))
        if profile and profile.device != device:
            raise InputError(
                f'{cluster} is a profile for device = "{profile.device}". '
                "Leave out --device, or choose another profile."
            )
        if cluster is None and client is None:
            if (workers or 0) > MAX_LOCAL_WORKERS:
                raise InputError(f"--workers is {workers}, and the most is {MAX_LOCAL_WORKERS}.")
            if device == "gpu":
                visible_gpus()
        batch = batch or (GPU_BATCH if device == "gpu" else 1)
        return cls(workers, device, batch, profile, scheduler, client)


@dataclass(frozen=True)
class RunOptions:
    """The options of `simstudy.run` about stored and failed fits.

    ``check_rows`` sees the fits as they arrive, before they are stored, and may end the run.
    """

    shard: tuple[int, int] | None = None
    redo: bool = False
    keep: bool = False
    retry_failed: bool = False
    keep_going: bool = False
    quiet: bool = False
    check_rows: Callable[[Rows], None] | None = None

    def __post_init__(self) -> None:
        if self.redo and self.keep:
            raise InputError("--redo replaces the stored fits, and --keep keeps them. Choose one.")


def parse_shard(shard: str | tuple[int, int] | None) -> tuple[int, int] | None:
    if shard is None:
        return None
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard cannot be {text!r}. Write K/N with K from 1 to N, such as 3/10.")
    return int(match[1]), int(match[2])
