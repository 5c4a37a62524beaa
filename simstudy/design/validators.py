"""Letting a study's own generator and estimators refuse it before any work starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

from simstudy.contracts import InputError
from simstudy.design.checks import at_key
from simstudy.design.program import Program
from simstudy.design.schema import Design
from simstudy.design.streams import ReplicationStreams, seeding_globals


class _Method(NamedTuple):
    name: str
    estimator: Any
    options: Mapping[str, Any]

    @property
    def needs_outline(self) -> bool:
        return getattr(self.estimator, "needs_outline", False)


def run_validators(
    design: Design,
    program: Program,
    options: Mapping[str, Mapping[str, Any]],
    factors: list[str],
    place: Callable[[str], str],
) -> None:
    """``options`` go by method, ``factors`` are those that vary, and ``place`` finds a setting."""
    generator: Any = program.generator
    pairs = zip(options, program.estimators, strict=True)
    methods = [_Method(name, estimator, options[name]) for name, estimator in pairs]
    conditions, outlines = [call.keywords for call in program.conditions], []
    for settings in conditions:
        with _at_setting(place):
            outlines.append(
                generator.validate(settings) if hasattr(generator, "validate") else None
            )
        _validate_methods(methods, outlines[-1])
    if hasattr(generator, "check_factors"):
        with _at_setting(place):
            generator.check_factors(conditions, factors)
    if outlines[0] is None and (curious := [method for method in methods if method.needs_outline]):
        outlines[0] = _trial_outline(program)
        _validate_methods(curious, outlines[0])
    for criterion, best in design.selection.criteria.items() if design.selection else ():
        for method in methods:
            if check := getattr(method.estimator, "check_criterion", None):
                extra = [outlines] if method.needs_outline else []
                with at_key(f"selection.criteria.{criterion}"):
                    check(method.name, method.options, criterion, best, *extra)


@contextmanager
def _at_setting(place: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        name, dot, inner = (error.key or "").partition(".")
        raise InputError(str(error), place(name) + dot + inner) from None


def _validate_methods(methods: list[_Method], outline: Any) -> None:
    for method in methods:
        try:
            if hasattr(method.estimator, "validate"):
                method.estimator.validate(method.options, outline)
        except InputError as error:
            key = f"methods.{method.name}.{error.key or ''}".rstrip(".")
            raise InputError(str(error), key) from None


def _trial_outline(program: Program) -> Any:
    """The outline of the study's first data set, for a generator that gives none itself."""
    call = program.conditions[0]
    with seeding_globals(), at_key("data.generator"):
        streams = ReplicationStreams(program.seed, call.stream, 1)
        try:
            dataset = program.generator(streams, **deepcopy(call.keywords))
            return dataset.data.outline_dataset(dataset)
        except InputError:
            raise
        except Exception:  # other data, or a failure that the run will record with its traceback
            return None
