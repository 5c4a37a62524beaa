"""A design's ``[steps]``: work on the data, such as imputation, that several methods share."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from simstudy.checking import suggest
from simstudy.contracts import InputError
from simstudy.design.checks import at_key, check_keywords, step_key
from simstudy.design.dependencies import Dependencies
from simstudy.design.identity import key_of
from simstudy.design.layout import Part, PartKind, Parts
from simstudy.design.program import Call, Step
from simstudy.design.resolver import Resolved, Resolver
from simstudy.design.schema import Design

AFTER = "after"  # the key by which a method or a step names the step whose result it takes


def steps_before(
    design: Design,
    resolver: Resolver,
    given: Mapping[str, Any],
    key: str,
    later: tuple[str, ...] = (),
) -> Resolved | None:
    """What comes before the method or step at ``key``. Its value has each `Step`, in order.

    In a design without steps, ``after`` is an option like any other.
    """
    if not design.steps or AFTER not in given:
        return None
    name = given[AFTER]
    if not isinstance(name, str) or name not in design.steps:
        remedy = suggest(name, design.steps)
        raise InputError(f"there is no step {name!r}. {remedy}", f"{key}.{AFTER}")
    if name in later:
        raise InputError("the steps come after each other in a circle.", f"{key}.{AFTER}")
    earlier = steps_before(design, resolver, design.steps[name], f"steps.{name}", (*later, name))
    return _step(design, resolver, name, earlier or Resolved((), ""))


def _step(design: Design, resolver: Resolver, name: str, earlier: Resolved) -> Resolved:
    given = {key: value for key, value in design.steps[name].items() if key != AFTER}
    key_of_option = partial(step_key, name)
    if "vary" in given:
        raise InputError(
            "a step cannot vary. Write a step for each value, and in the methods "
            'vary = { after = ["first", "second"] }.',
            key_of_option("vary"),
        )
    with at_key(key_of_option("function")):
        if "function" not in given:
            raise InputError('it is missing. Add function = "file.py:name".')
        function = resolver.function(given.pop("function"), "step")
    check_keywords(function.value, ["data", "rng"], list(given), key_of_option)
    options = {}
    for option, value in given.items():
        with at_key(key_of_option(option)):
            options[option] = resolver.setting(function.value, option, value)

    resolved = {"function": function} | options
    identities = {option: each.identity for option, each in resolved.items()}
    stream = design.stream_for(key_of(identities | {AFTER: earlier.identity}))
    call = Call({option: each.value for option, each in options.items()}, stream)
    parts: Parts = dict(earlier.parts)
    for each in resolved.values():
        parts |= _in_step(each.parts, len(earlier.value) + 1)
    dependencies = Dependencies.joined(each.dependencies for each in (earlier, *resolved.values()))
    dependencies.steps.add(name)
    return Resolved((*earlier.value, Step(name, function.value, call)), stream, parts, dependencies)


def check_all_used(design: Design, used: set[str]) -> None:
    for name in design.steps:
        if name not in used:
            raise InputError(
                f'no method comes after it. Add {AFTER} = "{name}" to one, or remove it.',
                f"steps.{name}",
            )


def _in_step(parts: Parts, position: int) -> Parts:
    """By position, so that renaming a step changes nothing."""
    return {
        Part(part.kind, f"{part.subject} in step {position}")
        if part.is_digest
        else Part(PartKind.OTHER, f"in step {position}, {part.label}"): value
        for part, value in parts.items()
    }
