"""Every setting in force, defaults included, so that a report can serve as a Methods section."""

import inspect
from annotationlib import Format
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.design.identity import canonical, plain
from simstudy.design.program import StudyProgram
from simstudy.design.resolver import ResolvedMethod

MOST_CONDITIONS = 24  # that are asked, since a setting may depend on the condition


def settings_in_force(
    program: StudyProgram,
    methods: Sequence[ResolvedMethod],
    outlines: Sequence[Any],
    factors: Collection[str],
) -> dict[str, Any]:
    """For the generator and each method, its docstring's summary and each setting's values."""
    asked = np.unique(np.linspace(0, len(outlines) - 1, MOST_CONDITIONS).astype(int))
    described = [_described(program.generator, 1, program.conditions[c].keywords) for c in asked]
    data = _entry(program.generator, described)
    data["values"] = {key: values for key, values in data["values"].items() if key not in factors}
    known = [outlines[c] for c in asked if outlines[c] is not None] or [None]
    distinct = [outline for i, outline in enumerate(known) if not _is_among(outline, known[:i])]
    of_methods = {
        method.entry.name: _entry(
            method.estimator,
            [_described_method(method, outline) for outline in distinct],
        )
        for method in methods
    }
    return {"data": data, "methods": of_methods}


def defaults_of(function: Any, positional: int) -> dict[str, Any]:
    """The defaults of the arguments that follow the first, ``positional`` ones."""
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:  # written in C
        return {}
    rest = list(signature.parameters.values())[positional:]
    return {each.name: each.default for each in rest if each.default is not each.empty}


def _is_among(outline: Any, others: Sequence[Any]) -> bool:
    """Only hashable outlines are compared, since those of arrays have no plain equality."""
    try:
        return outline in set(others)
    except TypeError:
        return False


def _described(
    function: Any, positional: int, given: Mapping[str, Any], *outline: Any
) -> Mapping[str, Any]:
    if hasattr(function, "describe"):
        return function.describe(given, *outline)
    return {**given, **defaults_of(function, positional), **given}


def _described_method(method: ResolvedMethod, outline: Any) -> Mapping[str, Any]:
    described = dict(_described(method.estimator, 2, method.call.keywords, method.seen(outline)))
    for step in method.call.steps:
        options = _described(step.function, 2, step.call.keywords, None)
        described[f"step {step.name}"] = {"function": step.function, **options}
    return described


def _entry(function: Any, described: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    values: dict[str, dict[str, Any]] = {}
    for settings in described:
        for key, value in settings.items():
            stored = plain(value)
            values.setdefault(key, {})[canonical(stored)] = stored
    summary = (inspect.getdoc(function) or "") if inspect.isfunction(function) else ""
    return {
        "about": " ".join(summary.partition("\n\n")[0].split()),
        "values": {key: list(distinct.values()) for key, distinct in values.items()},
    }
