"""Checking what users give, with errors that name the key and the remedy."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from os import PathLike, fspath
from typing import Annotated, Any, Self, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from simstudy.contracts import InputError

MOST_CHOICES_LISTED = 30


def suggest(word: object, choices: Iterable[object]) -> str:
    """The remedy for an unknown word: its nearest valid spelling, or else the choices."""
    known = [str(choice) for choice in choices]
    if not known:
        return "Remove it."
    if nearest := get_close_matches(str(word).lower(), known, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Use one of: {', '.join(known[:MOST_CHOICES_LISTED])}."


def unknown(what: str, given: object, known: Iterable[object], key: str | None) -> InputError:
    """The error for a name that is not among the known ones."""
    return InputError(f"Unknown {what} `{given}`. {suggest(given, known)}", key)


def _as_int_if_whole(value: Any) -> Any:
    if isinstance(value, float | np.floating | np.integer) and float(value).is_integer():
        return int(value)
    return value


def _as_in_toml(value: Any) -> Any:
    """Python callers may give an array or a path, where a design file has a list or text."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return fspath(value) if isinstance(value, PathLike) else value


Whole = Annotated[int, BeforeValidator(_as_int_if_whole), Field(strict=True)]
Share = Annotated[float, Field(ge=0, lt=1, strict=True)]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Names = Annotated[list[Annotated[str, BeforeValidator(str)]], OneOrMore]


class Checked(BaseModel):
    """Keywords, or a table of a TOML file, whose mistakes are reported as an `InputError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def read(cls, given: Mapping[str, Any], source: object = None) -> Self:
        """Validate the keys. An error's message starts with their ``source``, such as a file."""
        try:
            return cls.model_validate({key: _as_in_toml(value) for key, value in given.items()})
        except ValidationError as error:
            # A misspelt key also leaves a required one missing, and the spelling is the cause.
            mistake = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        key = ".".join(part for part in mistake["loc"] if isinstance(part, str))
        message = f"`{key}` {cls.explain(key, mistake)}"
        raise InputError(f"{source}: {message}" if source else message, key)

    @classmethod
    def explain(cls, key: str, mistake: Mapping[str, Any]) -> str:
        """What is wrong with a key, given one of pydantic's errors. Subclasses add their own."""
        if mistake["type"] == "extra_forbidden":
            *tables, name = key.split(".")
            return f"is not a known key. {suggest(name, cls._keys_of(tables))}"
        if mistake["type"] == "missing":
            return "is not set. Give it a value."
        reason = mistake["msg"].removeprefix("Value error, ").replace("Input", "it")
        return f"cannot be {mistake['input']!r}: {reason}."

    @classmethod
    def _keys_of(cls, tables: list[str]) -> list[str]:
        """The keys of this table, or of the optional table inside it that ``tables`` names."""
        if tables and tables[0] in cls.model_fields:
            kinds = list(get_args(cls.model_fields[tables[0]].annotation))
            for kind in kinds:
                if hasattr(kind, "_keys_of"):
                    return kind._keys_of(tables[1:])
                kinds += get_args(kind)  # as in a list of tables
        return list(cls.model_fields)
