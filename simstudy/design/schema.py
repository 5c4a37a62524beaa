"""The keys of a design, and reading them from a file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, ValidationInfo, field_validator

from simstudy.checking import Checked, suggest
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
Positive = Annotated[float, BeforeValidator(_not_a_flag), Field(gt=0)]
Memory = Annotated[ByteSize, BeforeValidator(_with_unit), Field(gt=0)]


class Precision(Checked):
    """Replicate each condition until the Monte Carlo SE of ``measure`` is at most ``mcse``."""

    measure: str
    mcse: Positive
    minimum: Annotated[Count, Field(ge=2)]
    maximum: Count


class Selection(Checked):
    """The estimates by which methods compete, and the ``classes`` of methods that count as one."""

    criteria: Annotated[dict[str, Literal["highest", "lowest"]], Field(min_length=1)]
    classes: dict[str, list[str]] = {}


class Design(Checked):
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
        members = [method for each in given.classes.values() for method in each]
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

    @classmethod
    def explain(cls, key: str, mistake: Mapping[str, Any]) -> str:
        kind = mistake["type"]
        if key == "methods":
            return "needs at least one method. Add a [methods.NAME] table; in Python, {name: f}."
        if kind == "missing":
            return "is missing. Add it. (Plain keys go above the first [table].)"
        if key == "methods.estimator":
            return "lacks the method's name. Write [methods.NAME] in place of [methods]."
        if key in ("exclude", "conditions"):
            return f"must be a list of tables. Write [[{key}]], with double brackets, above each."
        if key == "selection" and kind == "value_error":
            return f"is wrong: {mistake['ctx']['error']}"
        if kind == "dict_type":
            return f"must be a table. Write [{key}] on a line, with its keys below."
        return super().explain(key, mistake)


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
