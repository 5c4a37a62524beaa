"""The keys of a design, and reading them from a file."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, ValidationInfo, field_validator

from simstudy.checking import Checked, OneOrMore, suggest
from simstudy.contracts import InputError
from simstudy.design.identity import plain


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
Number = Annotated[float, BeforeValidator(_not_a_flag)]
Names = Annotated[list[str], OneOrMore]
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


class ReferenceValue(Checked):
    """A number or range from elsewhere, for the cells that ``where`` selects."""

    measure: str
    value: Annotated[list[Number], OneOrMore, Field(min_length=1, max_length=2)]
    where: dict[str, Any] = {}
    label: str = "Published"


class Report(Checked):
    """How the fits are summarised and shown. docs/reports.md explains each key."""

    reference: str | None = None
    measures: Annotated[Names, Field(min_length=1)] | None = None
    alpha: Annotated[float, Field(gt=0, lt=1)] | None = None
    null: Number | None = None
    test: Literal["interval", "wald"] | None = None
    unconverged: Literal["include", "exclude"] | None = None
    x: str | None = None
    color: Names | None = None
    rows: Names | None = None
    columns: Names | None = None
    groups: Annotated[list[Annotated[Names, Field(min_length=1)]], OneOrMore] | None = None
    labels: dict[str, str] | None = None
    reference_values: list[ReferenceValue] | None = None


class Solve(Checked):
    """Find the level of ``factor`` at which ``measure`` equals ``target``."""

    factor: str
    between: Annotated[list[Any], Field(min_length=2, max_length=2)]
    measure: str
    target: Number
    group: str | None = None
    tolerance: Annotated[float, Field(gt=0, le=0.5)] = 0.03
    maximum: Annotated[Count, Field(ge=200)] = 100_000

    @field_validator("between")
    @classmethod
    def _rising_numbers(cls, ends: list[Any]) -> list[Any]:
        """Whole numbers stay whole, since they ask for whole levels."""
        ends = plain(ends)
        if not all(type(end) in (int, float) and math.isfinite(end) for end in ends):
            raise ValueError("give two numbers, as in [10, 500]")
        if ends[0] >= ends[1]:
            raise ValueError("put the lower end first")
        return ends


class Design(Checked):
    """A design's keys. docs/design-files.md explains each."""

    title: str | None = None
    aims: str | None = None
    seed: Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0)]
    replications: Count | None = None
    precision: Precision | None = None
    solve: Solve | None = None
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    common_random_numbers: Any = False
    time_limit: Positive | None = None
    memory_limit: Memory | None = None
    data: dict[str, Any]
    factors: dict[str, Any] = {}
    conditions: list[dict[str, Any]] = []
    exclude: list[dict[str, Any]] = []
    methods: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    steps: dict[str, dict[str, Any]] = {}
    selection: Selection | None = None
    report: Report | None = None
    kept_streams: dict[str, str] = {}

    def stream_for(self, identity: str) -> str:
        """An archive that renames a file keeps the random numbers that its old name selected."""
        return self.kept_streams.get(identity, identity)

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
        is_varied = any("vary" in methods[method] for method in alone)
        if not is_varied and len(alone) + sum(map(bool, given.classes.values())) < 2:
            raise ValueError("it needs two or more methods or classes to choose from. Add one.")
        return given

    @classmethod
    def explain(cls, key: str, mistake: Mapping[str, Any]) -> str:
        kind = mistake["type"]
        if key == "methods":
            return "needs at least one method. Add a [methods.NAME] table; in Python, {name: f}."
        if kind == "missing" and "." not in key:
            return "is missing. Add it. (Plain keys go above the first [table].)"
        if key == "steps.function":
            return "lacks the step's name. Write [steps.NAME] in place of [steps]."
        if key == "methods.estimator":
            return "lacks the method's name. Write [methods.NAME] in place of [methods]."
        if key in ("exclude", "conditions", "report.reference_values"):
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
