"""R's data as Python's functions expect them. NA among numbers becomes NaN."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from simstudy.r.to_r import NA_INTEGER
from simstudy.r.values import NULL, RValue
lazy from simstudy.irt import Responses

#: Stands for what Python has no form of. R functions still get the object itself.
OPAQUE = "<an R object>"


def from_r(value: RValue) -> Any:
    """A vector of one element is a scalar, and a matrix with ``categories`` is `Responses`."""
    if value.kind == "NULL":
        return None
    if value.kind == "serialized":
        return OPAQUE
    if "data.frame" in value.texts("class"):
        return _frame(value)
    names = value.texts("names")
    if value.kind == "list":
        items = [from_r(element) for element in value.content]
        has_keys = names and all(names) and len(set(names)) == len(names)
        return dict(zip(names, items, strict=True)) if has_keys else items
    if "categories" in value.attributes:
        return _responses(value)
    values = _elements(value)
    if "dim" in value.attributes:
        shape = _elements(value.attributes["dim"])
        return np.ascontiguousarray(np.asarray(values).reshape(shape, order="F"))
    if len(values) == 1:
        return values.tolist()[0]
    return pd.Series(values, _index(tuple(names)).view(), copy=False) if names else values


@lru_cache(256)
def _index(labels: tuple[str, ...]) -> pd.Index:
    """Every fit has the same labels, and making their index costs a fifth of a call."""
    return pd.Index(labels)


def labelled(value: RValue) -> Any:
    """As `from_r`, but an array keeps its ``dimnames``, by which estimates meet their truths."""
    values = from_r(value)
    labels = [axis.content for axis in value.attributes.get("dimnames", NULL).content or ()]
    if not labels or not all(labels) or not isinstance(values, np.ndarray) or values.ndim > 2:
        return values
    return pd.Series(values, *labels) if values.ndim == 1 else pd.DataFrame(values, *labels)


def scalars(value: RValue) -> list[Any]:
    """The elements of a vector."""
    return _elements(value).tolist()


def _elements(value: RValue) -> Any:
    if value.kind == "character":
        return np.array(value.content, object)
    numbers: NDArray = np.frombuffer(value.content, float if value.kind == "double" else np.int32)
    absent = np.isnan(numbers) if value.kind == "double" else numbers == NA_INTEGER
    classes = value.texts("class")
    if "factor" in classes:
        codes = np.where(absent, 0, numbers) - 1
        return pd.Categorical.from_codes(codes, value.texts("levels"), "ordered" in classes)
    if absent.any():
        numbers = np.where(absent, np.nan, numbers)
    elif value.kind != "double":
        numbers = numbers.astype(bool if value.kind == "logical" else np.int64)
    if "Date" in classes or "POSIXct" in classes:
        return pd.to_datetime(numbers, unit="D" if "Date" in classes else "s").to_numpy()
    return numbers.copy()


def _frame(value: RValue) -> pd.DataFrame:
    """A column that is a matrix or a list has an object in each row."""
    columns = {}
    for position, column in enumerate(value.content):
        if column.kind == "list":
            columns[position] = [from_r(element) for element in column.content]
        elif "dim" in column.attributes:
            matrix = from_r(column)
            columns[position] = matrix.ravel() if matrix.size == len(matrix) else list(matrix)
        else:
            columns[position] = _elements(column)
    frame = pd.DataFrame(columns, value.texts("row.names") or None, copy=False)
    frame.columns = value.texts("names")
    return frame


def _responses(value: RValue) -> Responses:
    attributes = dict(value.attributes)
    categories = scalars(attributes.pop("categories"))
    given = {name: attributes.pop(name) for name in ("traits", "groups") if name in attributes}
    options: dict[str, Any] = {name: _elements(each) for name, each in given.items()}
    if "traits" not in options and "vectors" in attributes:
        options["traits"] = from_r(attributes["vectors"])
    if "lowest" in attributes:
        options["lowest"] = int(from_r(attributes["lowest"]))
    if (covariates := attributes.get("covariates")) is not None:
        table = from_r(covariates)
        is_matrix = isinstance(table, np.ndarray)
        options["covariates"] = (
            pd.DataFrame(table, None, _columns(covariates)) if is_matrix else table
        )
    return Responses.from_array(
        from_r(value._replace(attributes=attributes)),
        categories=categories if len(categories) > 1 else categories[0],
        items=_columns(value),
        **options,
    )


def _columns(matrix: RValue) -> list[str] | None:
    return (
        matrix.attributes["dimnames"].content[1].content
        if "dimnames" in matrix.attributes
        else None
    )
