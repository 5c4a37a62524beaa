"""The keys under which one folder holds the fits of a plan.

A plan knows its code and settings, but not which files its fits will read, nor what a spot check
will find. So one ``planned`` key may have had several ``key``s in a folder, each with its own fits
and its own record of inputs. After ``--keep``, several planned keys lead to one key instead.
"""

import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from simstudy.design.identity import key_of
from simstudy.design.layout import GENERATOR, STREAM, Condition, Keyed, Layout, PartKind
from simstudy.store.changes import Changes


def with_stored_keys(
    planned: Layout, earlier: Sequence[Layout], is_current: Callable[[str], bool]
) -> Layout:
    """Take the newest keys whose recorded inputs are as they were, and otherwise new ones."""

    def current_key(entry: Keyed, stored: Sequence[Keyed]) -> str:
        candidates = [old.key for old in stored if old.planned == entry.planned]
        if not candidates:
            return entry.key
        return next(filter(is_current, candidates), None) or _new_key()

    generator_key = current_key(planned.generator, [old.generator for old in earlier])
    layout = _with_generator_key(planned, generator_key)
    stored_methods = [method for old in earlier for method in old.methods]
    methods = [replace(each, key=current_key(each, stored_methods)) for each in planned.methods]

    oldest_first = [old for old in reversed(earlier) if old.generator.key == generator_key]
    stored_conditions = {each.planned: each for old in oldest_first for each in old.conditions}
    conditions = []
    for condition in layout.conditions:
        if old := stored_conditions.get(condition.planned):
            condition = replace(condition, key=old.key, kept_stream=old.kept_stream)
        conditions.append(condition)
    return replace(layout, conditions=_distinct(conditions), methods=_distinct(methods))


def with_new_keys(layout: Layout, owners: Collection[int]) -> Layout:
    """Start afresh with the generator, or with the methods at some positions."""
    if GENERATOR in owners:
        layout = _with_generator_key(layout, _new_key())
    methods = [
        replace(method, key=_new_key()) if position in owners else method
        for position, method in enumerate(layout.methods)
    ]
    return replace(layout, methods=methods)


def with_kept_keys(layout: Layout, changes: Changes) -> Layout:
    """Go on under the keys of the fits that an edit has displaced.

    A condition that now draws other random numbers cannot, unless its written settings are the
    same: then only a function among them has changed, and it keeps its stream.
    """
    methods = list(layout.methods)
    for position, old_method in changes.earlier_methods.items():
        methods[position] = replace(methods[position], key=old_method.key)

    generator = layout.generator
    conditions = list(layout.conditions)
    kept_key = None  # all kept conditions must have had one generator
    for position, (old_layout, old) in changes.earlier_conditions.items():
        kept_key = kept_key or old_layout.generator.key or generator.key
        if old_layout.generator.key != kept_key and not old_layout.is_format_1:
            continue
        condition = conditions[position]
        stream = old.kept_stream or old.parts[STREAM]
        if stream != condition.parts[STREAM]:
            if _written_settings(old_layout, old) != _written_settings(layout, condition):
                continue
            condition = replace(condition, kept_stream=stream)
        conditions[position] = replace(condition, key=old.key)
        generator = replace(generator, key=kept_key)
    return replace(
        layout, generator=generator, conditions=_distinct(conditions), methods=_distinct(methods)
    )


def _with_generator_key(layout: Layout, key: str) -> Layout:
    """The conditions' keys follow from the generator's, unless that is the planned one."""
    if key == layout.generator.planned:
        return layout
    conditions = [replace(each, key=key_of({key: each.planned})) for each in layout.conditions]
    return replace(layout, generator=replace(layout.generator, key=key), conditions=conditions)


def _distinct[K: Keyed](entries: list[K]) -> list[K]:
    """An edited function and a copy of its original must not share their fits."""
    by_key: dict[str, K] = {}
    for entry in entries:
        if entry.key in by_key:
            entry = replace(entry, key=_new_key())
        by_key[entry.key] = entry
    return list(by_key.values())


def _written_settings(layout: Layout, condition: Condition) -> dict[str, str]:
    """As the design writes them if a function is among them, and otherwise their stream."""
    parts = layout.parts | condition.parts
    if not any(part.kind is PartKind.FUNCTION_SETTING for part in parts):
        return {STREAM.label: parts[STREAM]}
    return {part.label: value for part, value in parts.items() if part.kind is PartKind.SETTING}


def _new_key() -> str:
    return uuid.uuid4().hex[:16]
