"""Explaining why stored fits no longer answer to a design.

Results are stored under the hash of all that they depend on, so old and new cannot mix. This
module notices when an edit would therefore repeat work, so that the user is asked first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from simstudy.design.identity import canonical

Layout: TypeAlias = Mapping[str, Any]
Cell: TypeAlias = tuple[str, str]


@dataclass
class Changes:
    causes: dict[str, None] = field(default_factory=dict)
    methods: dict[str, None] = field(default_factory=dict)
    conditions: dict[str, None] = field(default_factory=dict)
    fits: int = 0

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
    new: Layout, accepted: set[Cell], earlier: Iterable[Layout], stored: Counter[Cell]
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
        for condition in new["conditions"]:
            before = by_identity.get(condition["identity"]) or by_label.get(
                canonical(levels_of(new, condition))
            )
            if before is None:
                continue
            for method in new["methods"]:
                cell, was = (condition["key"], method["key"]), old_methods.get(method["name"])
                if cell in matched or not was or not stored[before["key"], was["key"]]:
                    continue
                matched.add(cell)
                changes.fits += stored[before["key"], was["key"]]
                changes.methods[method["name"]] = None
                changes.conditions[label_of(new, condition)] = None
                causes = _differences(
                    old["parts"] | before["parts"], new["parts"] | condition["parts"], ""
                ) + _differences(was["parts"], method["parts"], f"in the method {method['name']}, ")
                changes.causes |= dict.fromkeys(causes)
    return changes


def _differences(old: Mapping[str, str], new: Mapping[str, str], prefix: str) -> list[str]:
    causes = []
    for part in {**old, **new}:
        if old.get(part) == new.get(part) or part == "the random stream":
            continue
        if part not in old or part not in new:
            causes.append(f"{prefix}{part} {'is new' if part in new else 'is no longer used'}")
        elif part.startswith(("the code", "the file", "the version")):
            causes.append(f"{prefix}{part} has changed")
        else:
            causes.append(f"{prefix}{part} was {old[part][:80]} and is now {new[part][:80]}")
    if not causes and old != new:
        causes.append("the common random numbers have changed")
    return causes
