"""The locks in a study's folder, and the drivers that they show to be at work."""

import errno
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from simstudy.contracts import InputError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class NoLocks(InputError):
    """The folder's file system cannot lock files."""


class _Lock(FileLock):
    def acquire(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().acquire(*arguments, **keywords)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            raise NoLocks(
                f"The file system of {Path(self.lock_file).parents[1]} has no `flock` locks "
                f"({error.strerror}), which keep runs from harming each other. Use a folder on "
                "another file system. Lustre has them with its `flock` mount option."
            ) from None


def lock(path: Path, name: str) -> FileLock:
    """A lock that the system releases when its holder dies, as filelock's fallback would not."""
    return _Lock(path / "locks" / f"{name}.lock", fallback_to_soft=False)


def active_drivers(path: Path) -> list[str]:
    """Their names: `all` for a run of the whole study, or such as `3-of-10` for a shard."""
    return [name for name in known_drivers(path) if is_active(path, name, patience=0)]


def known_drivers(path: Path) -> list[str]:
    return sorted(file.stem.removeprefix("driver-") for file in path.glob("locks/driver-*.lock"))


def is_active(path: Path, driver: str, patience: float) -> bool:
    try:
        with lock(path, f"driver-{driver}").acquire(timeout=patience):
            return False
    except (OSError, NoLocks) as error:  # a folder that cannot be locked tells nothing
        return isinstance(error, Timeout)
