"""Crossing factors into conditions."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.checking import suggest
from simstudy.contracts import InputError
from simstudy.design.identity import canonical, plain
from simstudy.design.objects import is_object, written_form
from simstudy.design.schema import Design

MAX_CONDITIONS = 100_000


@dataclass(frozen=True)
class Factor:
    """A setting's levels: the ``labels`` that tables show, and the ``values`` behind them."""

    labels: list[Any]
    values: list[Any]


def make_grid(design: Design) -> tuple[dict[str, Factor], list[tuple[int, ...]]]:
    """The factors, and each condition as the position of its level in every factor.

    Listed ``conditions`` are crossed with ``factors``, and then ``exclude`` applies.
    """
    factors, listed = _listed(design)
    for name, levels in design.factors.items():
        if name in design.data or name in factors:
            other = "[data]" if name in design.data else "[[conditions]]"
            raise InputError(f"it is also set in {other}. Keep one of them.", f"factors.{name}")
        factors[name] = read_factor(levels, f"factors.{name}")
    crossed = [range(len(factors[name].labels)) for name in design.factors]
    if (size := len(listed) * math.prod(map(len, crossed))) > MAX_CONDITIONS:
        raise InputError(
            f"they make {size:,} conditions, and the limit is {MAX_CONDITIONS:,}. "
            "Use fewer levels, or split the study.",
            "factors",
        )
    rules = [_exclusion(rule, factors) for rule in design.exclude]
    rows = [
        row
        for row in (start + rest for start in listed for rest in itertools.product(*crossed))
        if not any(all(row[column] in levels for column, levels in rule) for rule in rules)
    ]
    if not rows:
        raise InputError("it excludes every condition. Exclude fewer.", "exclude")
    return factors, rows


def read_factor(levels: Any, key: str) -> Factor:
    if isinstance(levels, Mapping):
        factor = Factor([str(name) for name in levels], list(levels.values()))
    elif isinstance(levels, list | tuple | range | np.ndarray):
        if len(levels) > MAX_CONDITIONS:
            raise InputError(f"it has over {MAX_CONDITIONS:,} levels. Use fewer.", key)
        values = levels.tolist() if isinstance(levels, np.ndarray) else list(levels)
        factor = Factor(_labels(values), values)
    else:
        raise InputError(
            f"a factor needs a list of levels, such as [{canonical(levels)}]. "
            "A setting that does not vary goes in [data].",
            key,
        )
    if not factor.values:
        raise InputError("it has no levels. List some, or remove the factor.", key)
    seen: set[Any] = set()
    for label, value in zip(factor.labels, factor.values, strict=True):
        marks = {("label", label), ("value", _mark(value))}
        if marks & seen:
            remedy = "Remove one of the two, or if they differ, name the levels in a table."
            raise InputError(f"the level {label} is a duplicate. {remedy}", key)
        seen |= marks
    return factor


def _mark(value: Any) -> Any:
    """What tells two levels apart. Functions and objects may differ under one label."""
    if is_object(value):
        return written_form(value) or id(value)
    return value if callable(value) else canonical(value)


def _labels(values: list[Any]) -> list[Any]:
    """Numbers and flags label themselves. Anything else, or a mixture, is labelled by text."""
    shown = plain(values)
    kinds = {type(value) for value in shown}
    if kinds <= {int, float} or kinds == {bool}:
        return shown
    return [_text(value) for value in values]


def _text(value: Any) -> str:
    shown = plain(value)
    if callable(value):
        return shown[1:-1]
    return shown if isinstance(shown, str) else canonical(shown)


def _listed(design: Design) -> tuple[dict[str, Factor], list[tuple[int, ...]]]:
    """Turn ``[[conditions]]`` into factors. A setting that one leaves out comes from [data]."""
    factors, columns = {}, []
    for name in dict.fromkeys(key for condition in design.conditions for key in condition):
        positions: dict[Any, int] = {}
        values: list[Any] = []
        column = []
        for number, condition in enumerate(design.conditions, 1):
            if name not in condition and name not in design.data:
                raise InputError(
                    f"condition {number} does not set it. Set it there, or give a value in [data].",
                    f"conditions.{name}",
                )
            value = condition.get(name, design.data.get(name))
            mark = _mark(value)
            if mark not in positions:
                positions[mark] = len(values)
                values.append(value)
            column.append(positions[mark])
        factors[name] = read_factor(values, f"conditions.{name}")
        columns.append(column)
    rows = list(zip(*columns, strict=True)) or [()]
    if len(set(rows)) < len(rows):
        raise InputError("a condition is listed twice. Remove the duplicate.", "conditions")
    return factors, rows


def _exclusion(rule: dict[str, Any], factors: dict[str, Factor]) -> list[tuple[int, set[int]]]:
    """For each factor that a rule names, its position and the levels that match."""
    matches = []
    for name, wanted in rule.items():
        if name not in factors:
            raise InputError(f"this is not a factor. {suggest(name, factors)}", f"exclude.{name}")
        factor = factors[name]
        positions = {_text(value): i for i, value in enumerate(factor.values)}
        positions |= {_text(label): i for i, label in enumerate(factor.labels)}
        several = isinstance(wanted, list | tuple) and _text(wanted) not in positions
        texts = [_text(level) for level in (wanted if several else [wanted])]
        for text in texts:
            if text not in positions:
                raise InputError(
                    f"{text} is not one of its levels. {suggest(text, factor.labels)}",
                    f"exclude.{name}",
                )
        matches.append((list(factors).index(name), {positions[text] for text in texts}))
    return matches
