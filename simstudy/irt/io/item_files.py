"""Item parameters from a file: a table, a GGUM2004 item file, or a saved fit."""

import json
from dataclasses import asdict, replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.background import GROUP_RHO, IN_TRAIT_UNITS
from simstudy.irt.data import Structure
from simstudy.irt.items.dif import with_dif
from simstudy.irt.items.family import Family
from simstudy.irt.parameters import Parameters
lazy from simstudy.irt.io.item_tables import read_item_table

FIT_FILE = "fit.json"
FIT_FORMAT = {"format": "simstudy-fit", "version": 1}
# Of a fit that reverses items. Releases that would score without reversing them refuse it.
REVERSING_VERSION = 1.1
BACKGROUND_VERSION = 1.2  # of a fit with groups or covariates


class ItemBank(NamedTuple):
    """Known parameters. A table's abilities are independent and standard, and it has no record."""

    parameters: Parameters
    record: dict[str, Any] | None = None  # of a saved fit

    @classmethod
    def from_table(cls, family: Family, structure: Structure, items: NDArray) -> ItemBank:
        identity = np.eye(len(structure.traits) + family.has_general_slope)
        return cls(Parameters(family, structure, items, identity))


def saved_parameters(record: dict[str, Any], family: Family) -> Parameters:
    """The inverse of `record_of`."""
    items, covariance = np.array(record["items"]), np.array(record["covariance"])
    structure = Structure(**record["structure"])
    if structure.groups and len(items) > len(family.rows(max(structure.categories))):
        family = with_dif(family, structure.groups)
    values = {name: np.array(rows) for name, rows in record.get("population", {}).items()}
    return Parameters(family, structure, items, covariance, values)


def record_of(parameters: Parameters) -> dict[str, Any]:
    """The part of a saved fit's `FIT_FILE` that holds its estimates."""
    record = FIT_FORMAT | {
        "family": parameters.family.name,
        "structure": {k: v for k, v in asdict(parameters.structure).items() if v is not None},
        "items": parameters.items.tolist(),
        "covariance": parameters.covariance.tolist(),
    }
    values = parameters.population
    if names := [name for name in (*IN_TRAIT_UNITS, GROUP_RHO) if name in values]:
        record |= {"population": {name: values[name].tolist() for name in names}}
        record["version"] = BACKGROUND_VERSION
    return record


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
    except OSError, ValueError, KeyError, TypeError:
        kind = version = None
    if kind is None and (inner := sorted(path.glob(f"*/{FIT_FILE}"))):
        raise InputError(f"{path} is not itself a fit. Name one in it, such as {inner[0].parent}.")
    if kind != FIT_FORMAT["format"]:
        raise InputError(f"{path} is not a saved fit. Name a folder that `simstudy fit` wrote.")
    if version not in (FIT_FORMAT["version"], REVERSING_VERSION, BACKGROUND_VERSION):
        raise InputError(f"{path} was saved by a later release. Upgrade simstudy.")
    return record


@lru_cache(16)
def _read(path: Path, family: Family, _state: tuple[int, ...]) -> ItemBank:
    if path.suffix.lower() == ".json":
        bank = _saved(path, family)
    else:
        bank = ItemBank.from_table(family, *read_item_table(path, family))
    bank.parameters.items.flags.writeable = False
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
    first = saved_parameters(record, family).of_group(0)
    if moments := record.get("first_group"):  # over its covariates, which a generator lacks
        first = first.shifted(np.array(moments["mean"]))
        first = replace(first, covariance=np.array(moments["covariance"]))
    return ItemBank(
        replace(first, structure=first.structure.without_background(), population={}), record
    )
