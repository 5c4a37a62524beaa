"""What a worker must share with its driver. This module loads neither Dask nor NumPy."""

import platform
from collections.abc import Mapping
from importlib import metadata

from simstudy.contracts import InputError

REMEDY = "Use one environment for both."


def own_versions() -> dict[str, str]:
    """Dask's processes connect whatever their versions, and then fail on each other's messages."""
    packages = {name: metadata.version(name) for name in ("simstudy", "dask", "distributed")}
    return {"python": platform.python_version(), **packages}


def check_versions(who: str, theirs: Mapping[str, str], driver: Mapping[str, str]) -> None:
    """Compare those that both name. Python's patch releases work together."""
    for name, version in driver.items():
        digits = 2 if name == "python" else None
        if name in theirs and theirs[name].split(".")[:digits] != version.split(".")[:digits]:
            raise InputError(f"{who} has {name} {theirs[name]}, and the driver {version}. {REMEDY}")
