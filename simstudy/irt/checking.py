"""Checking keywords from a design file, with errors that name the key and the remedy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from os import PathLike, fspath
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from simstudy.contracts import InputError
from simstudy.irt.distributions import is_number


def unknown(what: str, given: object, known: Sequence[str], key: str | None) -> InputError:
    """The error for a name that is not among the known ones."""
    close = get_close_matches(str(given).lower(), known, 1)
    remedy = f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(known[:30])}."
    return InputError(f"Unknown {what} `{given}`. {remedy}", key)


def _whole(value: Any) -> Any:
    return int(value) if is_number(value) and value == int(value) else value


def _plain(value: Any) -> Any:
    """Python callers may give an array or a path, where a design file has a list or text."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return fspath(value) if isinstance(value, PathLike) else value


Whole = Annotated[int, BeforeValidator(_whole), Field(strict=True)]
Share = Annotated[float, Field(ge=0, lt=1, strict=True)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class Checked(BaseModel):
    """Keywords whose mistakes are reported as an `InputError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate({key: _plain(value) for key, value in given.items()})
        except ValidationError as error:
            # A misspelt key explains a missing one, so it comes first.
            first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
            key = ".".join(part for part in first["loc"] if isinstance(part, str))
            if first["type"] == "extra_forbidden" and "." not in key:
                raise unknown("key", key, list(cls.model_fields), key) from None
            if first["type"] == "missing":
                raise InputError(f"`{key}` is not set. Give it a value.", key) from None
            wanted = first["msg"].replace("Input should", "It should")
            raise InputError(f"`{key}` is {first['input']!r}. {wanted}.", key) from None
