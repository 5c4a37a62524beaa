"""Letting a study's own generator and estimators refuse it before any work starts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from simstudy.contracts import InputError
from simstudy.design.checks import at_key, option_key, setting_key, step_key
from simstudy.design.objects import copied_settings
from simstudy.design.program import StudyProgram
from simstudy.design.resolver import ResolvedMethod
from simstudy.design.schema import Design
from simstudy.design.streams import ReplicationStreams, seeding_globals


def run_validators(
    design: Design, program: StudyProgram, methods: list[ResolvedMethod], varying_factors: list[str]
) -> list[Any]:
    """Call the optional checks of `Generator` and `Estimator`. Return each condition's outline."""
    generator: Any = program.generator
    key_of_setting = partial(setting_key, design)
    conditions = [call.keywords for call in program.conditions]
    for step in program.steps:
        if hasattr(step.function, "validate"):
            with _located(partial(step_key, step.name)):
                step.function.validate(step.call.keywords, None)
    outlines = []
    for settings in conditions:
        with _located(key_of_setting):
            outline = generator.validate(settings) if hasattr(generator, "validate") else None
        _validate_methods(methods, outline)
        outlines.append(outline)
    if hasattr(generator, "check_factors"):
        with _located(key_of_setting):
            generator.check_factors(conditions, varying_factors)
    needing_outline = [method for method in methods if method.needs_outline]
    if outlines[0] is None and needing_outline:
        outlines[0] = _trial_outline(program)
        _validate_methods(needing_outline, outlines[0])
    for criterion, best in design.selection.criteria.items() if design.selection else ():
        for method in methods:
            if check := getattr(method.estimator, "check_criterion", None):
                extra = [outlines] if method.needs_outline else []
                with at_key(f"selection.criteria.{criterion}"):
                    check(method.entry.name, method.options, criterion, best, *extra)
    return outlines


@contextmanager
def _located(key_in_design: Callable[[str], str]) -> Iterator[None]:
    """Turn the keyword that an error names into its key in the design."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error), key_in_design(error.key or "")) from None


def _validate_methods(methods: list[ResolvedMethod], outline: Any) -> None:
    for method in methods:
        if hasattr(method.estimator, "validate"):
            with _located(partial(option_key, method.entry.name)):
                method.estimator.validate(method.options, method.seen(outline))


def _trial_outline(program: StudyProgram) -> Any:
    """The outline of the study's first data set, for a generator that gives none itself."""
    call = program.conditions[0]
    with seeding_globals(), at_key("data.generator"):
        streams = ReplicationStreams(program.seed, call.stream, 1)
        try:
            dataset = program.generator(streams, **copied_settings(call.keywords))
            return dataset.data.outline_dataset(dataset)
        except InputError:
            raise
        except Exception:  # other data, or a failure that the run will record with its traceback
            return None
