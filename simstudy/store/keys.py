"""The keys under which one folder holds the fits of a plan.

A plan knows its code and settings, but not which files its fits will read, nor what a spot check
will find. So one ``planned`` key may have had several ``key``s in a folder, each with its own fits
and its own record of inputs. After ``--keep``, several planned keys lead to one key instead.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import deepcopy
from typing import Any

from simstudy.design.dependencies import GENERATOR
from simstudy.design.identity import key_of
from simstudy.store.changes import Changes, Layout


def with_stored_keys(
    planned: Layout, earlier: Sequence[Layout], is_current: Callable[[str], bool]
) -> dict[str, Any]:
    """Take the newest keys whose recorded inputs are as they were, and otherwise new ones."""
    layout = deepcopy(dict(planned))
    generators = [old["generator"] for old in earlier if "generator" in old]
    _choose([layout["generator"]], generators, is_current)
    _choose(layout["methods"], [method for old in earlier for method in old["methods"]], is_current)
    _derive_conditions(layout)
    same = [old for old in earlier if _generator_key(old) == layout["generator"]["key"]]
    known = {c["planned"]: c for old in reversed(same) for c in old["conditions"]}
    for condition in layout["conditions"]:
        before = known.get(condition["planned"], {})
        condition |= {name: before[name] for name in ("key", "stream") if name in before}
    return _distinct(layout)


def with_new_keys(current: Layout, owners: Collection[int]) -> dict[str, Any]:
    """Start afresh with the generator, or with the methods at some positions."""
    layout = deepcopy(dict(current))
    for owner in owners:
        owner_entry(layout, owner)["key"] = _new_key()
    if GENERATOR in owners:
        _derive_conditions(layout)
    return layout


def with_kept_keys(current: Layout, changes: Changes) -> dict[str, Any]:
    """Go on under the keys of the fits that an edit has displaced.

    A condition that now draws other random numbers cannot, unless its written settings are the
    same: then only a function among them has changed, and it keeps its stream.
    """
    layout = deepcopy(dict(current))
    for position, before in changes.earlier_methods.items():
        layout["methods"][position]["key"] = before["key"]
    generator_key = None
    for position, (old, before) in changes.earlier_conditions.items():
        condition = layout["conditions"][position]
        generator_key = generator_key or _generator_key(old) or layout["generator"]["key"]
        if _generator_key(old) not in (generator_key, None):
            continue
        stream = before.get("stream", before["parts"]["the random stream"])
        if stream != condition["parts"]["the random stream"]:
            if _written(old, before) != _written(layout, condition):
                continue
            condition["stream"] = stream
        condition["key"], layout["generator"]["key"] = before["key"], generator_key
    return _distinct(layout)


def owner_entry(layout: Layout, owner: int) -> dict[str, Any]:
    return layout["generator"] if owner == GENERATOR else layout["methods"][owner]


def _choose(
    entries: list[dict[str, Any]], earlier: Iterable[Layout], is_current: Callable[[str], bool]
) -> None:
    keys: dict[str, dict[str, None]] = {}
    for old in earlier:
        keys.setdefault(old.get("planned", old["key"]), {})[old["key"]] = None
    for entry in entries:
        if candidates := keys.get(entry["planned"]):
            entry["key"] = next(filter(is_current, candidates), None) or _new_key()


def _derive_conditions(layout: dict[str, Any]) -> None:
    generator = layout["generator"]
    if generator["key"] != generator["planned"]:
        for condition in layout["conditions"]:
            condition["key"] = key_of({generator["key"]: condition["planned"]})


def _distinct(layout: dict[str, Any]) -> dict[str, Any]:
    """An edited function and a copy of its original must not share their fits."""
    for kind in ("conditions", "methods"):
        taken = set()
        for entry in layout[kind]:
            if entry["key"] in taken:
                entry["key"] = _new_key()
            taken.add(entry["key"])
    return layout


def _generator_key(layout: Layout) -> str | None:
    return layout.get("generator", {}).get("key")


def _written(layout: Layout, condition: Layout) -> dict[str, str]:
    """A condition's settings as the design writes them, if a function is among them."""
    parts = layout["parts"] | condition["parts"]
    if not any(label.startswith("the code of") for label in parts):
        return {"stream": parts["the random stream"]}
    return {label: text for label, text in parts.items() if label.startswith("`")}


def _new_key() -> str:
    return uuid.uuid4().hex[:16]
