"""Explaining why stored fits no longer answer to a design.

Results are stored under the hash of all that they depend on, so old and new cannot mix. This
module notices when an edit would therefore repeat work, so that the user is asked first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from simstudy.design.identity import canonical

Layout: TypeAlias = Mapping[str, Any]
Cell: TypeAlias = tuple[str, str]

_DIGESTS = ("the code", "the file", "the version")  # parts whose values would tell a reader nothing
_FORMAT_1 = "simstudy 0.1 stored these fits, and its record of your code cannot be compared"


@dataclass
class Changes:
    """The causes, and the labels and number of the stored fits that they touch.

    ``earlier_conditions`` and ``earlier_methods`` have, by position in the new layout, the entries
    that it displaces. A condition's comes with its own layout.
    """

    causes: dict[str, None] = field(default_factory=dict)
    methods: dict[str, None] = field(default_factory=dict)
    conditions: dict[str, None] = field(default_factory=dict)
    fits: int = 0
    earlier_conditions: dict[int, tuple[Layout, Layout]] = field(default_factory=dict)
    earlier_methods: dict[int, Layout] = field(default_factory=dict)

    def __str__(self) -> str:
        causes = "".join(f"  - {cause}\n" for cause in list(self.causes)[:10])
        listed = "; ".join(list(self.conditions)[:4]) + ("; ..." * (len(self.conditions) > 4))
        return (
            f"{causes}This touches {self.fits:,} stored fits, of {', '.join(self.methods)} "
            f"in {len(self.conditions):,} condition(s): {listed}."
        )


def levels_of(layout: Layout, condition: Mapping[str, Any]) -> dict[str, Any]:
    pairs = zip(layout["factors"], condition["levels"], strict=True)
    return {factor["name"]: factor["levels"][i] for factor, i in pairs}


def label_of(layout: Layout, condition: Mapping[str, Any]) -> str:
    levels = levels_of(layout, condition)
    return ", ".join(f"{name} = {level}" for name, level in levels.items()) or "the only one"


def find_changes(
    new: Layout,
    accepted: set[Cell],
    earlier: Iterable[Layout],
    stored: Counter[Cell],
    changed_inputs: Callable[[str], Mapping[str, str | None]],
) -> Changes:
    """Match the cells of ``new`` that are not ``accepted`` with the stored ones they displace.

    A cell is a condition and a method. It displaces one that has the same method name and
    either the same settings or the same level labels.
    """
    changes, matched = Changes(), set(accepted)
    for old in earlier if stored else ():
        by_identity = {condition["identity"]: condition for condition in old["conditions"]}
        by_label = {canonical(levels_of(old, c)): c for c in old["conditions"]}
        old_methods = {method["name"]: method for method in old["methods"]}
        is_format_1 = "generator" not in old
        for c, condition in enumerate(new["conditions"]):
            before = by_identity.get(condition["identity"]) or by_label.get(
                canonical(levels_of(new, condition))
            )
            if before is None:
                continue
            for m, method in enumerate(new["methods"]):
                cell, was = (condition["key"], method["key"]), old_methods.get(method["name"])
                if cell in matched or not was or not stored[before["key"], was["key"]]:
                    continue
                matched.add(cell)
                changes.fits += stored[before["key"], was["key"]]
                changes.methods[method["name"]] = None
                changes.conditions[label_of(new, condition)] = None
                if before["key"] != condition["key"] and c not in changes.earlier_conditions:
                    changes.earlier_conditions[c] = old, before
                    parts = old["parts"] | before["parts"], new["parts"] | condition["parts"]
                    inputs = {} if is_format_1 else changed_inputs(old["generator"]["key"])
                    changes.causes |= dict.fromkeys(_causes(*parts, inputs, "", is_format_1))
                if was["key"] != method["key"] and m not in changes.earlier_methods:
                    changes.earlier_methods[m] = was
                    parts, place = (was["parts"], method["parts"]), f"in the method {was['name']}, "
                    inputs = changed_inputs(was["key"])
                    changes.causes |= dict.fromkeys(_causes(*parts, inputs, place, is_format_1))
    return changes


def _causes(
    old: Mapping[str, str],
    new: Mapping[str, str],
    inputs: Mapping[str, str | None],
    place: str,
    is_format_1: bool,
) -> list[str]:
    """Edits come before what merely follows from them, such as a name that is no longer used."""
    edits = [
        f"{place}the file {name} {'has changed' if digest else 'is missing'}"
        for name, digest in inputs.items()
    ]
    others = []
    for part in {**old, **new}:
        if old.get(part) == new.get(part) or part == "the random stream":
            continue
        if is_format_1 and part.startswith(_DIGESTS) and not (part in new and "the file" in part):
            others.append(_FORMAT_1)
        elif part not in old or part not in new:
            others.append(f"{place}{part} {'is new' if part in new else 'is no longer used'}")
        elif part.startswith(_DIGESTS):
            (others if "by its order" in part else edits).append(f"{place}{part} has changed")
        else:
            edits.append(f"{place}{part} was {old[part][:80]} and is now {new[part][:80]}")
    if edits or others:
        return edits + others
    if old != new:
        return ["the common random numbers have changed"]
    return [f"{place}a spot check has found other results since these were stored"]
