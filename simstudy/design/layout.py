"""A study's conditions and methods, with the keys under which their fits are stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, NamedTuple

from simstudy.design.identity import key_of

GENERATOR = -1  # stands for the generator where methods go by their position


class PartKind(StrEnum):
    """Each value is the pattern of a label. Keys are hashed from labels, so none may change."""

    SETTING = "`{}`"
    FUNCTION_SETTING = "the code of `{}`"
    CODE = "the code {}"
    FILE = "the file {}"
    VERSION = "the version of {}"
    OTHER = "{}"


class Part(NamedTuple):
    """One thing that results depend on, such as a setting or a function's code."""

    kind: PartKind
    subject: str

    @property
    def label(self) -> str:
        return self.kind.format(self.subject)

    @property
    def is_digest(self) -> bool:
        """Whether its value is a hash, which would tell a reader nothing."""
        return self.kind not in (PartKind.SETTING, PartKind.OTHER)


type Parts = dict[Part, str]
type Cell = tuple[str, str]  # the keys of a condition and of a method

SEED = Part(PartKind.OTHER, "the seed")
STREAM = Part(PartKind.OTHER, "the random stream")
INTERVAL_LEVEL = Part(PartKind.OTHER, "the interval level")


def by_label(parts: Parts) -> dict[str, str]:
    return {part.label: value for part, value in parts.items()}


@dataclass(frozen=True)
class Keyed:
    """The generator, a condition or a method.

    Attributes
    ----------
    planned : the hash of all that its results are known to depend on before they run.
    key : what its fits are stored under: ``planned``, unless a folder gives it another.
    """

    key: str
    planned: str


@dataclass(frozen=True)
class Method(Keyed):
    name: str
    parts: Parts


@dataclass(frozen=True)
class Condition(Keyed):
    """One combination of the factors' levels.

    Attributes
    ----------
    identity : the hash of its settings, which an edit to the generator leaves alone.
    levels : the position of its level in each factor.
    parts : those that differ between conditions.
    kept_stream : the random stream of its stored fits, where ``--keep`` overrules the planned one.
    """

    identity: str
    levels: list[int]
    parts: Parts
    kept_stream: str | None = None


@dataclass(frozen=True)
class Layout:
    """``factors`` has the labels of each one's levels, and ``parts`` what all conditions share."""

    factors: dict[str, list[Any]]
    parts: Parts
    generator: Keyed
    conditions: list[Condition]
    methods: list[Method]

    @cached_property
    def name(self) -> str:
        """That of its file in a study's folder."""
        return key_of(self.to_json())

    @property
    def is_format_1(self) -> bool:
        """That format gave the generator no key."""
        return not self.generator.key

    @property
    def method_names(self) -> list[str]:
        return [method.name for method in self.methods]

    def owner(self, position: int) -> Keyed:
        """The `GENERATOR`, or the method at a position."""
        return self.generator if position == GENERATOR else self.methods[position]

    def cells(self) -> set[Cell]:
        return {(c.key, method.key) for c in self.conditions for method in self.methods}

    def levels_of(self, condition: Condition) -> dict[str, Any]:
        positions = zip(self.factors, condition.levels, strict=True)
        return {factor: self.factors[factor][position] for factor, position in positions}

    def describe(self, condition: Condition) -> str:
        levels = self.levels_of(condition)
        return ", ".join(f"{name} = {level}" for name, level in levels.items()) or "the only one"

    def to_json(self) -> dict[str, Any]:
        return {
            "factors": [{"name": name, "levels": levels} for name, levels in self.factors.items()],
            "parts": by_label(self.parts),
            "generator": dict(vars(self.generator)),
            "conditions": [_to_json(condition) for condition in self.conditions],
            "methods": [_to_json(method) for method in self.methods],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Layout:
        return cls(
            factors={factor["name"]: factor["levels"] for factor in stored["factors"]},
            parts=_from_labels(stored["parts"]),
            generator=Keyed(**stored.get("generator", {"key": "", "planned": ""})),
            conditions=[Condition(**_from_json(entry)) for entry in stored["conditions"]],
            methods=[Method(**_from_json(entry)) for entry in stored["methods"]],
        )


def _to_json(entry: Condition | Method) -> dict[str, Any]:
    stored = vars(entry) | {"parts": by_label(entry.parts)}
    if stream := stored.pop("kept_stream", None):
        stored["stream"] = stream
    return stored


def _from_json(stored: dict[str, Any]) -> dict[str, Any]:
    fields = stored | {"parts": _from_labels(stored["parts"])}
    fields.setdefault("planned", stored["key"])  # format 1 had only the key
    if "stream" in fields:
        fields["kept_stream"] = fields.pop("stream")
    return fields


def _from_labels(stored: Mapping[str, str]) -> Parts:
    return {_part_labelled(label): value for label, value in stored.items()}


@cache
def _part_labelled(label: str) -> Part:
    kind = next(kind for kind in PartKind if label.startswith(kind.partition("{}")[0]))
    prefix, _, suffix = kind.partition("{}")
    return Part(kind, label.removeprefix(prefix).removesuffix(suffix))
