"""Item parameters from a file: a table, a GGUM2004 item file, or a saved fit."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import Structure
from simstudy.irt.items.family import Family

FIT_FILE = "fit.json"
FIT_FORMAT = {"format": "simstudy-fit", "version": 1}
# Of a fit that reverses items. Releases that would score without reversing them refuse it.
REVERSING_VERSION = 1.1


@dataclass(frozen=True)
class ItemBank:
    """Items with known parameters."""

    structure: Structure
    values: NDArray  # (rows, items), constrained; 1 where an item lacks the parameter
    covariance: NDArray | None = None  # of the traits, where the source gives it
    model: str | None = None  # of a saved fit
    weights: Any = None  # of a saved hierarchical 2 fit, as its method stated them

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> ItemBank:
        fields: dict[str, Any] = {
            name: tuple(values) for name, values in record["structure"].items()
        }
        fields["vectors"] = tuple(map(tuple, fields["vectors"]))
        return cls(
            Structure(**fields),
            np.array(record["items"]),
            np.array(record["covariance"]),
            record.get("model"),
            record.get("options", {}).get("weights"),
        )

    def record(self, family: Family) -> dict[str, Any]:
        """The part of a saved fit's `FIT_FILE` that `read_item_bank` reads."""
        return FIT_FORMAT | {
            "family": family.name,
            "structure": asdict(self.structure),
            "items": self.values.tolist(),
            "covariance": np.asarray(self.covariance).tolist(),
        }


def read_item_bank(path: str | PathLike[str], family: Family) -> ItemBank:
    """Studies ask for every replication, so a file is read again only when it has changed."""
    file = Path(path).expanduser()
    file = file / FIT_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(
            f"There is no file {file}. Name a table of items, a GGUM2004 item file, or the "
            "folder of a saved fit.",
            "items",
        )
    status = file.stat()
    try:
        return _read(file, family, (status.st_ino, status.st_mtime_ns, status.st_size))
    except InputError as error:
        raise InputError(str(error), "items") from None


def read_fit_record(path: Path) -> dict[str, Any]:
    """The contents of a saved fit's `FIT_FILE`."""
    file = path / FIT_FILE if path.is_dir() else path
    try:
        record: dict[str, Any] = json.loads(file.read_bytes())
        kind, version = record["format"], record["version"]
    except (OSError, ValueError, KeyError, TypeError):
        kind = version = None
    if kind is None and (inner := sorted(path.glob(f"*/{FIT_FILE}"))):
        raise InputError(f"{path} is not itself a fit. Name one in it, such as {inner[0].parent}.")
    if kind != FIT_FORMAT["format"]:
        raise InputError(f"{path} is not a saved fit. Name a folder that `simstudy fit` wrote.")
    if version not in (FIT_FORMAT["version"], REVERSING_VERSION):
        raise InputError(f"{path} was saved by a later release. Upgrade simstudy.")
    return record


@lru_cache(16)
def _read(path: Path, family: Family, _state: tuple[int, ...]) -> ItemBank:
    if path.suffix.lower() == ".json":
        bank = _saved(path, family)
    else:
        from simstudy.irt.io.item_tables import read_item_table  # pandas is slow to import

        bank = ItemBank(*read_item_table(path, family))
    bank.values.flags.writeable = False
    return bank


def _saved(path: Path, family: Family) -> ItemBank:
    record = read_fit_record(path)
    if record["family"] != family.name:
        raise InputError(
            f"{path} holds {record['family']} items, not {family.name} ones. Choose that model."
        )
    if not record.get("converged", True):
        raise InputError(
            f"The fit in {path} has not converged, so its items may be far off. Its report "
            "gives the cause and the remedy."
        )
    return ItemBank.from_record(record)
