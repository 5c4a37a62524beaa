"""The locks in a study's folder, and the drivers that they show to be at work."""

from pathlib import Path

from filelock import FileLock, Timeout


def lock(path: Path, name: str) -> FileLock:
    """A lock that the system releases when its holder dies."""
    return FileLock(path / "locks" / f"{name}.lock")


def active_drivers(path: Path) -> list[str]:
    """Their names: `all` for a run of the whole study, or such as `3-of-10` for a shard."""
    return [name for name in known_drivers(path) if is_active(path, name, patience=0)]


def known_drivers(path: Path) -> list[str]:
    return sorted(file.stem.removeprefix("driver-") for file in path.glob("locks/driver-*.lock"))


def is_active(path: Path, driver: str, patience: float) -> bool:
    try:
        with lock(path, f"driver-{driver}").acquire(timeout=patience):
            return False
    except OSError as error:  # a folder that cannot be written tells nothing
        return isinstance(error, Timeout)
