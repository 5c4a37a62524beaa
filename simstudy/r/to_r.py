"""Python's data as R users expect them. What is missing, masked or NaN becomes NA."""

import dataclasses
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from simstudy.r.values import NULL, RValue, character, named_list
lazy from simstudy.irt import MISSING, Responses

NA_INTEGER = -(2**31)
_NA_REAL = 0x7FF00000000007A2  # the bits of the NaN that R takes for NA
_SCALARS = (str, os.PathLike, bool, int, float, np.generic, type(None))


def to_r(value: Any) -> RValue:
    """Python's own numbers become doubles, as those that are typed into R are."""
    if isinstance(value, RValue):
        return value
    if value is None:
        return NULL
    if isinstance(value, _SCALARS):
        return _from_scalars([value])
    if isinstance(value, np.ndarray):
        return _from_array(value)
    if isinstance(value, Mapping):
        return named_list({str(key): to_r(item) for key, item in value.items()})
    if hasattr(value, "_asdict"):
        return to_r(value._asdict())
    if isinstance(value, list | tuple | range):
        return _from_sequence(value)
    if "pandas" in sys.modules and isinstance(value, pd.DataFrame):
        return _from_frame(value)
    if "pandas" in sys.modules and isinstance(value, pd.Series | pd.Index | pd.Categorical):
        return _from_series(pd.Series(value))
    if hasattr(value, "__array__"):
        return _from_array(np.asarray(value))
    if dataclasses.is_dataclass(value):
        if "simstudy.irt.data" in sys.modules and isinstance(value, Responses):
            return _from_responses(value.checked())
        return to_r({each.name: getattr(value, each.name) for each in dataclasses.fields(value)})
    raise TypeError(
        f"a {type(value).__name__} cannot be passed to R. Use numbers, text, arrays, data frames, "
        "or lists and dictionaries of those."
    )


def integers(values: Any) -> RValue:
    return RValue("integer", np.asarray(values, np.int32).tobytes(), {})


def _with(value: RValue, attributes: dict[str, RValue]) -> RValue:
    return value._replace(attributes=value.attributes | attributes)


def _from_sequence(items: Any) -> RValue:
    """Scalars of one kind make a vector, and lists of numbers of one length a matrix."""
    if items and all(isinstance(item, _SCALARS) for item in items):
        return _from_scalars(list(items))
    elements = [to_r(item) for item in items]
    if isinstance(items, list) and items and all(isinstance(row, list) for row in items):
        shapes = {(row.kind, len(row.content), bool(row.attributes)) for row in elements}
        if shapes == {("double", len(elements[0].content), False)}:
            return _from_array(np.array(items, float))
    return RValue("list", elements, {})


def _from_scalars(items: list[Any]) -> RValue:
    items = [item.item() if isinstance(item, np.number | np.bool) else item for item in items]
    known = [item for item in items if item is not None and item == item]
    if known and all(isinstance(item, str | os.PathLike) for item in known):
        return character([str(os.fspath(i)) if i is not None and i == i else None for i in items])
    if known and all(isinstance(item, bool) for item in known):
        flags = [item if isinstance(item, bool) else NA_INTEGER for item in items]
        return integers(flags)._replace(kind="logical")
    if all(isinstance(item, int | float) for item in known):
        return _from_array(np.array(items, float))
    if len(items) == 1:
        return _from_array(np.array(items))
    return RValue("list", [to_r(item) for item in items], {})


def _from_array(array: NDArray) -> RValue:
    mask = array.mask if isinstance(array, np.ma.MaskedArray) else False
    vector = _vector(np.asarray(array).ravel("F"), np.ravel(mask, "F"))
    return _with(vector, {"dim": integers(array.shape)}) if array.ndim > 1 else vector


def _vector(values: NDArray, absent: NDArray) -> RValue:
    kind = values.dtype.kind
    if kind == "b" or (kind in "iu" and _fits_r_integers(values)):
        whole = integers(np.where(absent, NA_INTEGER, values.astype(np.int32)))
        return whole._replace(kind="logical") if kind == "b" else whole
    if kind in "iuf":
        numbers = values.astype(float)
        numbers.view(np.uint64)[absent | np.isnan(numbers)] = _NA_REAL
        return RValue("double", numbers.tobytes(), {})
    if kind == "M":
        seconds = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        attributes = {"class": character(["POSIXct", "POSIXt"]), "tzone": character(["UTC"])}
        return _with(_vector(seconds, absent), attributes)
    if kind in "UT":
        return character(np.where(absent, None, values.astype(object)).tolist())
    if kind == "O":
        return _from_sequence(tuple(np.where(absent, None, values)))
    raise TypeError(f"values of type {values.dtype} cannot be passed to R. Use real numbers.")


def _fits_r_integers(values: NDArray) -> bool:
    return int(values.min(initial=0)) > NA_INTEGER and int(values.max(initial=0)) < -NA_INTEGER


def _factor(codes: NDArray, levels: Any, *, ordered: bool = False) -> RValue:
    """``codes`` count from 0, with −1 for a missing one."""
    kinds = ["ordered", "factor"] if ordered else ["factor"]
    attributes = {"levels": character([str(level) for level in levels]), "class": character(kinds)}
    return _with(integers(np.where(codes < 0, NA_INTEGER, codes.astype(np.int32) + 1)), attributes)


def _column(column: pd.Series) -> RValue:
    kind, values = column.dtype, column.array
    if isinstance(kind, pd.CategoricalDtype):
        return _factor(values.codes, values.categories, ordered=bool(kind.ordered))
    if isinstance(kind, pd.StringDtype):
        return character(values.to_numpy(object, na_value=None).tolist())
    if isinstance(kind, pd.DatetimeTZDtype):
        values = values.tz_convert(None)
    if hasattr(kind, "numpy_dtype") and kind.kind in "biuf":  # a type that may hold NA
        return _vector(values.to_numpy(kind.numpy_dtype, na_value=0), values.isna())
    return _vector(np.asarray(values), np.asarray(values.isna()))


def _has_text_labels(index: pd.Index) -> bool:
    return index.inferred_type == "string" and index.is_unique


def _from_series(series: pd.Series) -> RValue:
    if _has_text_labels(series.index):
        return _with(_column(series), {"names": character(list(series.index))})
    return _column(series)


def _from_frame(frame: pd.DataFrame) -> RValue:
    """An index with a name holds data, so it becomes a column."""
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    automatic = integers([NA_INTEGER, -len(frame)])
    attributes = {
        "names": character([str(name) for name in frame.columns]),
        "class": character(["data.frame"]),
        "row.names": character(list(frame.index)) if _has_text_labels(frame.index) else automatic,
    }
    return RValue("list", [_column(column) for _, column in frame.items()], attributes)


def _matrix(values: NDArray, columns: Any) -> RValue:
    dimnames = RValue("list", [NULL, character(list(columns))], {})
    return _with(_from_array(values), {"dimnames": dimnames})


def _from_responses(data: Responses) -> RValue:
    """A matrix of persons × items, with the test's structure as its attributes."""
    structure = data.structure
    attributes = {
        "categories": integers(structure.categories),
        "vectors": _matrix(np.array(structure.vectors), structure.traits),
    }
    if structure.is_between:
        attributes["traits"] = _factor(structure.home, structure.traits)
    if data.group is not None:
        attributes["groups"] = _factor(data.group, structure.groups)
    if data.covariates is not None:
        attributes["covariates"] = _matrix(data.covariates, structure.covariates)
    answers = np.ma.MaskedArray(data.values, np.equal(data.values, MISSING))
    return _with(_matrix(answers, structure.items), attributes)
