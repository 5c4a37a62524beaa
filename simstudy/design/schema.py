"""The keys of a design, and reading them from a file."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from simstudy.contracts import InputError


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a number, not true or false")
    return value


def _with_unit(value: Any) -> Any:
    if isinstance(value, int | float) and value < 2**20:
        raise ValueError('give a unit, as in "4GB"')
    return value


Count = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=1)]
Positive = Annotated[float, BeforeValidator(_not_a_flag), Field(gt=0, allow_inf_nan=False)]
Memory = Annotated[ByteSize, BeforeValidator(_with_unit), Field(gt=0)]


class Table(BaseModel):
    """A table of a TOML file, with no keys but the declared ones."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Precision(Table):
    """Replicate each condition until the Monte Carlo SE of ``measure`` is at most ``mcse``."""

    measure: str
    mcse: Positive
    minimum: Annotated[Count, Field(ge=2)]
    maximum: Count


class Selection(Table):
    """The estimates by which methods compete, and the ``classes`` of methods that count as one."""

    criteria: Annotated[dict[str, Literal["highest", "lowest"]], Field(min_length=1)]
    classes: dict[str, list[str]] = {}


class Design(Table):
    """A design's keys. docs/design-files.md explains each."""

    title: str | None = None
    aims: str | None = None
    seed: Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0)]
    replications: Count | None = None
    precision: Precision | None = None
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    common_random_numbers: Any = False
    time_limit: Positive | None = None
    memory_limit: Memory | None = None
    data: dict[str, Any]
    factors: dict[str, Any] = {}
    conditions: list[dict[str, Any]] = []
    exclude: list[dict[str, Any]] = []
    methods: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    selection: Selection | None = None

    @field_validator("selection")
    @classmethod
    def _among_the_methods(cls, given: Selection | None, info: ValidationInfo) -> Selection | None:
        if given is None or (methods := info.data.get("methods")) is None:
            return given
        members = [method for own in given.classes.values() for method in own]
        for method in members:
            if method not in methods:
                raise ValueError(f"there is no method `{method}`. {suggest(method, methods)}")
            if members.count(method) > 1:
                raise ValueError(f"`{method}` is listed twice. Put it in one class.")
        alone = [method for method in methods if method not in members]
        if clashes := [name for name in given.classes if name in alone]:
            raise ValueError(f"the class `{clashes[0]}` has the name of another method. Rename it.")
        if len(alone) + sum(map(bool, given.classes.values())) < 2:
            raise ValueError("it needs two or more methods or classes to choose from. Add one.")
        return given


def suggest(word: Any, choices: Iterable[Any]) -> str:
    """The remedy for an unknown word: its nearest valid spelling, or else all the choices."""
    known = [str(choice) for choice in choices]
    if near := difflib.get_close_matches(str(word).lower(), known, n=1, cutoff=0.7):
        return f"Did you mean `{near[0]}`?"
    return f"Choose from: {', '.join(known[:30])}." if known else "Remove it."


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a TOML file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path}: this is not valid TOML: {error}. Each key may appear once, text needs "
            'straight "quotes", and decimals need a point.'
        ) from None


T = TypeVar("T", bound=Table)


def checked(model: type[T], keys: Mapping[str, Any], source: object) -> T:
    """Validate ``keys``, with one message that names the source, the key and the remedy."""
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        # A misspelt key also leaves a required one missing, and the spelling is the cause.
        first = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
    key = ".".join(map(str, first["loc"]))
    if key == "methods":
        problem = "needs at least one method. Add a [methods.NAME] table; in Python, {name: f}."
    elif first["type"] == "extra_forbidden":
        inner: dict[Any, type[Table]] = {"precision": Precision, "selection": Selection}
        table = inner.get(first["loc"][0], model) if len(first["loc"]) > 1 else model
        problem = f"is not a known key. {suggest(first['loc'][-1], table.model_fields)}"
    elif first["type"] == "missing":
        problem = "is missing. Add it. (Plain keys go above the first [table].)"
    elif key == "methods.estimator":
        problem = "lacks the method's name. Write [methods.NAME] in place of [methods]."
    elif first["type"] == "list_type" and key in ("exclude", "conditions"):
        problem = f"must be a list of tables. Write [[{key}]], with double brackets, above each."
    elif key == "selection" and first["type"] == "value_error":
        problem = f"is wrong: {first['ctx']['error']}"
    elif first["type"] == "dict_type":
        problem = f"must be a table. Write [{key}] on a line, with its keys below."
    else:
        reason = first["msg"].removeprefix("Value error, ").replace("Input", "it")
        problem = f"cannot be {first['input']!r}: {reason}."
    raise InputError(f"{source}: `{key}` {problem}", key)
