"""Mistakes that span several keys of a design, or lie between a design and its code."""

import difflib
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from simstudy.checking import suggest
from simstudy.contracts import InputError
from simstudy.design.layout import Layout
from simstudy.design.schema import Design
lazy from simstudy.analysis.precision import MEASURES

MAX_FITS = 100_000_000
MISSPELLING_SIMILARITY = 0.7


def is_misspelling(word: str, key: str) -> bool:
    return bool(difflib.get_close_matches(word.lower(), [key], cutoff=MISSPELLING_SIMILARITY))


def setting_key(design: Design, setting: str) -> str:
    """Where a setting of the generator, or a key inside one, stands in the design."""
    name = setting.partition(".")[0]
    if design.solve and name == design.solve.factor:
        return "solve.factor"
    if name in design.factors:
        return f"factors.{setting}"
    if any(name in condition for condition in design.conditions):
        return f"conditions.{setting}"
    return f"data.{setting}".rstrip(".")


def option_key(method: str, option: str) -> str:
    return f"methods.{method}.{option}".rstrip(".")


def step_key(step: str, option: str) -> str:
    return f"steps.{step}.{option}".rstrip(".")


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Say where in the design any mistake stands."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error), key) from None


def check_keywords(
    function: Any,
    positional: list[str],
    given: list[str],
    place: Callable[[str], str],
    supplied: Sequence[str] = (),
) -> list[str]:
    """Compare keywords with the function's signature, and return those that it names."""
    name = getattr(function, "__name__", "the function")
    misshapen = f"{name} must start with the arguments ({', '.join(positional)}). Add them."
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
        taken = signature.bind_partial(*positional).arguments
    except ValueError:  # written in C
        return []
    except TypeError:
        raise InputError(misshapen, place("")) from None
    rest = [p for p in signature.parameters.values() if p.name not in taken]
    named = {p.name: p for p in rest if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    open_ended = any(p.kind is p.VAR_KEYWORD for p in rest)
    for key in given:
        if key in taken and signature.parameters[key].kind is not inspect.Parameter.POSITIONAL_ONLY:
            raise InputError(misshapen, place(key))
        if key not in named and not open_ended:
            misplaced = key in Design.model_fields
            remedy = "Move it above the first [table]." if misplaced else suggest(key, named)
            if key == "after":
                remedy = "To run a step first, describe it in a [steps.NAME] table."
            if key == "vary":
                remedy = "To vary a method's options, write vary = { option = [1, 2] }."
            raise InputError(f"{name} has no such setting. {remedy}", place(key))
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in (*given, *supplied):
            raise InputError(f"{name} needs this setting. Give it a value.", place(key))
    return list(named)


def check_size(design: Design, conditions: int) -> None:
    precision = design.precision
    if design.solve:
        if precision or design.replications:
            key = "precision" if precision else "replications"
            raise InputError("[solve] decides the replications. Remove one of the two.", key)
        return
    if precision is None and design.replications is None:
        raise InputError(
            "it is missing. Add it above the first [table], or give a [precision].", "replications"
        )
    if precision is not None:
        if design.replications is not None:
            raise InputError("[precision] decides this. Remove one of the two.", "replications")
        if precision.measure not in MEASURES:
            remedy = suggest(precision.measure, MEASURES)
            raise InputError(
                f"{precision.measure} cannot be a target. {remedy}", "precision.measure"
            )
        if precision.maximum < precision.minimum:
            raise InputError("it is below the minimum. Raise it.", "precision.maximum")
    most = precision.maximum if precision else design.replications or 0
    if (fits := most * conditions * len(design.methods)) > MAX_FITS:
        raise InputError(
            f"that makes {fits:,} fits, and the limit is {MAX_FITS:,}. Split the study.",
            "precision.maximum" if precision else "replications",
        )


def check_distinct(layout: Layout) -> None:
    names: dict[str, str] = {}
    for method in layout.methods:
        if (first := names.setdefault(method.key, method.name)) != method.name:
            raise InputError(
                f"it is the same as the method {first}. Change or remove one of them.",
                f"methods.{method.name}",
            )
    if len({condition.key for condition in layout.conditions}) < len(layout.conditions):
        raise InputError("two levels are the same function. Remove the duplicate.", "factors")
