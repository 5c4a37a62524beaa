"""The data frames and matrices in R's ``.rds`` and ``.RData`` files."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
lazy import rdata

from simstudy.contracts import InputError
from simstudy.irt.io.sheets.cells import cell_text, number
from simstudy.irt.io.sheets.labelled import decode_numbers, labels_as_text
from simstudy.irt.io.sheets.sheet import BY_POSITION, Sheet, as_text, check_size
from simstudy.irt.structure import numbered
from simstudy.text import listed

Attributes = Mapping[str, Any]


class _RTable(NamedTuple):
    """A data frame or a matrix."""

    names: list[str] | None
    columns: list[Any]
    row_names: NDArray | None


class _Labelled(NamedTuple):
    """A column with value labels, as the haven package keeps those of SPSS and Stata."""

    codes: Any
    labels: dict[str, str]


def read_r(path: Path, name: str | None, most_rows: int) -> Sheet:
    """The table of that name, or else the file's only one."""
    tables = dict(_tables(_objects(path), ""))
    if not tables:
        raise InputError(f"{path} holds no data frame or numeric matrix with rows. Save one in it.")
    if name is None and len(tables) == 1:
        (name,) = tables
    if name not in tables:
        if "" in tables:
            raise InputError(f"{path} holds one table, so it has no sheets. Name none.", "sheet")
        raise InputError(
            f"{path} has the tables {listed(list(tables), 30)}. Choose one with "
            "`sheet=`, or save it in a file of its own."
        )
    note = f"The table `{name}` of an R file." if name else "An R file."
    return _as_sheet(tables[name], str(path), note, most_rows)


def _objects(path: Path) -> Any:
    constructors: dict[str | bytes, Any] = {
        "data.frame": _data_frame,
        "factor": _factor,
        "haven_labelled": _labelled,
        "labelled": _labelled,
        "integer64": _integer64,
        "Date": partial(_times, unit="D"),
        "POSIXct": partial(_times, unit="s"),
    }
    try:
        # rdata warns of each class that has no constructor, such as a tibble. The class
        # that it inherits from, or its plain values, serve here.
        with warnings.catch_warnings(action="ignore"):
            parsed = rdata.parser.parse_file(path)
            return rdata.conversion.convert(
                parsed, constructors, default_encoding=parsed.extra.encoding or "utf_8"
            )
    except Exception as error:  # rdata has no error class, and fails in many ways
        reason = str(error) or "it is damaged, or holds other objects, such as functions"
        raise InputError(
            f"{path} is not a readable R file ({reason}). Save the table by itself with "
            "saveRDS(), or as CSV."
        ) from None


def _data_frame(columns: Any, attributes: Attributes) -> _RTable:
    """A column that is itself a table, such as ``resp``, becomes ``resp.1``, ``resp.2``, …"""
    for name, times in Counter(map(str, attributes["names"])).most_common(1):
        if times > 1:  # rdata has kept only the last of them
            raise ValueError(f"a data frame has {times} columns named `{name}`: rename them")
    names, flat = [], []
    for name, column in dict(columns).items():
        if inner := _as_table(column):
            parts = inner.names or numbered(len(inner.columns))
            names += [f"{name}.{part}" for part in parts]
            flat += inner.columns
        else:
            names.append(str(name))
            flat.append(column)
    row_names = attributes["row.names"]
    automatic = np.ma.is_masked(row_names)  # R stores 1 to n as NA and −n
    return _RTable(names, flat, None if automatic else row_names)


def _factor(codes: Any, attributes: Attributes) -> pd.Categorical:
    """Levels that are rising numbers keep their distances, as in any other file of numbers."""
    levels = pd.Index([cell_text(level) for level in attributes["levels"]], object)
    order = levels[levels != ""].unique()
    values = [number(level) for level in order]
    rising = None not in values and pd.Index(values).is_monotonic_increasing
    recoded = np.append(-1, order.get_indexer(levels))[np.ma.filled(codes, 0)]  # R counts from 1
    return pd.Categorical.from_codes(
        recoded, order, "ordered" in attributes["class"] and not rising
    )


def _labelled(values: Any, attributes: Attributes) -> Any:
    """The codes that an SPSS file declared as missing are blanked."""
    labels = attributes.get("labels")
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "if":
        return values
    codes = np.ma.filled(values.astype(float), np.nan)
    low, high = attributes.get("na_range", (np.nan, np.nan))
    codes[np.isin(codes, attributes.get("na_values", []))] = np.nan
    codes[(low <= codes) & (codes <= high)] = np.nan
    if labels is None:
        return codes
    return _Labelled(
        codes, labels_as_text({code: text for text, code in labels.to_series().items()})
    )


def _integer64(values: NDArray, _: Attributes) -> NDArray:
    """data.table reads long identifiers so: the bits of an integer, in a double."""
    return np.ma.masked_equal(np.asarray(values).view(np.int64), np.iinfo(np.int64).min)


def _times(values: NDArray, _: Attributes, unit: str) -> NDArray:
    """As plain numbers, they could pass for answers."""
    since_1970: NDArray = np.ma.filled(np.ma.asarray(values, float), np.nan).ravel()
    return pd.to_datetime(since_1970, unit=unit, errors="coerce").to_numpy()


def _as_table(value: Any) -> _RTable | None:
    if isinstance(value, _RTable):
        return value
    if getattr(value, "ndim", 0) != 2:
        return None
    if isinstance(value, np.ndarray):
        return _RTable(None, list(value.T), None)
    # A matrix with dimnames arrives as an xarray.
    rows, columns = (value[axis] if axis in value.coords else None for axis in value.dims)
    names = None if columns is None else list(map(cell_text, columns.values))
    return _RTable(names, list(value.values.T), None if rows is None else rows.values)


def _tables(value: Any, name: str) -> Iterator[tuple[str, _RTable]]:
    """Each table that has rows, by its name in R: ``data``, or ``study$data`` within a list."""
    if table := _as_table(value):
        if table.columns and _cells(table.columns[0]).size:
            yield name, table
    elif isinstance(value, dict | list):
        for key, element in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _tables(element, f"{name}${key}" if name else str(key))


def _cells(column: Any) -> Any:
    if isinstance(column, _Labelled):
        return column.codes
    if isinstance(column, list | dict):  # a list in each cell is no answer
        return np.full(len(column), "(a list)")
    if isinstance(column, np.ma.MaskedArray):
        return pd.Series(column.data).convert_dtypes().mask(np.ma.getmaskarray(column)).array
    return column if isinstance(column, pd.Categorical) else np.asarray(column)


def _as_sheet(table: _RTable, source: str, note: str, most_rows: int) -> Sheet:
    check_size(source, len(_cells(table.columns[0])), len(table.columns), most_rows)
    columns = [as_text(_cells(column)) for column in table.columns]
    rows = pd.RangeIndex(1, len(columns[0]) + 1)
    named_rows = table.row_names is not None and not np.array_equal(table.row_names, rows)
    sheet = Sheet(
        source,
        table.names or list(numbered(len(columns))),
        columns,
        rows,
        [note] if table.names else [note, BY_POSITION],
        has_names=bool(table.names),
        row_names=pd.Series(as_text(table.row_names), name="id") if named_rows else None,
        orders={
            position: tuple(column.categories)
            for position, column in enumerate(table.columns)
            if isinstance(column, pd.Categorical) and column.ordered
        },
        value_labels={
            position: column.labels
            for position, column in enumerate(table.columns)
            if isinstance(column, _Labelled)
        },
    )
    return decode_numbers(sheet)
