"""Checking a design and resolving it into conditions, methods and their fingerprints."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from simstudy.checking import Checked, suggest
from simstudy.contracts import InputError, Variant
from simstudy.design.checks import (
    at_key,
    check_distinct,
    check_keywords,
    check_size,
    is_misspelling,
    option_key,
    setting_key,
)
from simstudy.design.dependencies import Dependencies
from simstudy.design.grid import make_grid
from simstudy.design.identity import key_of, plain
from simstudy.design.in_force import defaults_of, settings_in_force
from simstudy.design.ladder import FIRST_REPLICATIONS, solved_factor
from simstudy.design.layout import (
    GENERATOR,
    INTERVAL_LEVEL,
    SEED,
    STREAM,
    Condition,
    Keyed,
    Layout,
    Method,
    Parts,
    by_label,
)
from simstudy.design.program import Call, Parcel, StudyProgram
from simstudy.design.report_checks import check_report, check_solve
from simstudy.design.resolver import DEFAULT_ESTIMATOR, Resolved, ResolvedMethod, Resolver
from simstudy.design.schema import Design
from simstudy.design.steps import AFTER, check_all_used, steps_before
from simstudy.design.validators import run_validators
from simstudy.design.variants import expand_methods, lists_taken_whole


@dataclass(frozen=True)
class Plan:
    """A checked study.

    Attributes
    ----------
    folder : where the design's paths start.
    is_file : whether the design came from a file, and not from Python.
    inputs : the digest of each file that a setting names.
    input_folders : the folders that settings name.
    dependencies : what else the `GENERATOR` and each method, by position, may depend on.
    variants : the methods that ``vary`` made.
    settings : those in force, for the report.
    hints : what may be a mistake, and is worth saying if fits fail.
    """

    design: Design
    name: str
    folder: Path
    is_file: bool
    layout: Layout
    program: StudyProgram
    parcel: Parcel
    inputs: dict[Path, str]
    input_folders: set[Path]
    dependencies: dict[int, Dependencies]
    variants: dict[str, Variant]
    settings: dict[str, Any]
    hints: list[str]

    def with_layout(self, layout: Layout) -> Plan:
        """The plan with the keys and streams under which a folder holds its fits."""
        streams = {i: c.kept_stream for i, c in enumerate(layout.conditions) if c.kept_stream}
        return replace(self, layout=layout, parcel=replace(self.parcel, streams=streams))

    @property
    def first_round(self) -> int:
        """The replications that every condition gets, or under ``[solve]`` the first levels."""
        if self.design.solve:
            return FIRST_REPLICATIONS
        precision = self.design.precision
        return precision.minimum if precision else self.design.replications or 0

    @property
    def last_round(self) -> int:
        """The most replications that a condition can get."""
        rounds = self.design.precision or self.design.solve
        return rounds.maximum if rounds else self.first_round

    @property
    def has_own_code(self) -> bool:
        """False if the generator and all estimators are built in."""
        return any(each.has_own_code for each in self.dependencies.values())

    def record(self) -> dict[str, Any]:
        """The design for the manifest, shaped like its file."""
        keys = {
            key: value.model_dump(exclude_none=True) if isinstance(value, Checked) else value
            for key, value in self.design
            if key in self.design.model_fields_set and value is not None
        }
        return plain({"title": self.name, "level": self.design.level} | keys)


def make_plan(written: Design, name: str, folder: Path, *, is_file: bool) -> Plan:
    every_method, variants = expand_methods(written)
    every_factor = written.factors | solved_factor(written)
    design = written.model_copy(update={"methods": every_method, "factors": every_factor})
    if design.solve:
        check_solve(design.solve)
    factors, rows = make_grid(design)
    check_size(design, len(rows))
    shared_streams = _factors_sharing_streams(design, list(factors))
    key_of_setting = partial(setting_key, design)
    resolver = Resolver(folder)

    def resolve(setting: str, value: Any) -> Resolved:
        with at_key(key_of_setting(setting)):
            return resolver.setting(generator.value, setting, value)

    with resolver.sources.active():
        generator = _resolve_generator(resolver, design)
        constant = [key for key in design.data if key != "generator" and key not in factors]
        check_keywords(generator.value, ["streams"], [*constant, *factors], key_of_setting)
        fixed = {key: resolve(key, design.data[key]) for key in constant}
        levels = {key: [resolve(key, value) for value in factors[key].values] for key in factors}
        methods = [_resolve_method(resolver, design, method) for method in design.methods]
        check_all_used(design, {step for method in methods for step in method.dependencies.steps})

        common_parts = {SEED: str(design.seed)} | _parts([generator, *fixed.values()])
        common_labels = by_label(common_parts)
        conditions: list[Condition] = []
        calls: list[Call] = []
        for row in rows:
            varied = {key: levels[key][i] for key, i in zip(factors, row, strict=True)}
            settings = fixed | varied
            identities = {key: setting.identity for key, setting in settings.items()}
            ignored = settings if shared_streams is None else shared_streams
            selecting = {key: identities[key] for key in settings if key not in ignored}
            stream = design.stream_for(key_of(selecting))
            parts = _parts(varied.values()) | {STREAM: stream}
            planned = key_of(common_labels | by_label(parts))
            conditions.append(Condition(planned, planned, key_of(identities), list(row), parts))
            calls.append(Call({key: setting.value for key, setting in settings.items()}, stream))

        program = StudyProgram(
            seed=design.seed,
            level=design.level,
            generator=generator.value,
            conditions=calls,
            estimators=[method.estimator for method in methods],
            methods=[method.call for method in methods],
        )
        parcel = Parcel.pack(program, resolver.sources, resolver.names, resolver.code)
        varying = [key for key in factors if len(levels[key]) > 1]
        outlines = run_validators(design, program, methods, varying)
        in_force = settings_in_force(program, methods, outlines, factors)

    generator_key = key_of(by_label(generator.parts))
    layout = Layout(
        factors={key: factor.labels for key, factor in factors.items()},
        parts=common_parts,
        generator=Keyed(generator_key, generator_key),
        conditions=conditions,
        methods=[method.entry for method in methods],
    )
    check_distinct(layout)
    if design.report:
        check_report(design.report, layout, variants)
    defaults = {
        method.entry.name: defaults_of(method.estimator, 2)
        for method in methods
        if not hasattr(method.estimator, "validate")
    }
    of_data = [generator, *fixed.values(), *(level for each in levels.values() for level in each)]
    dependencies = {GENERATOR: Dependencies.joined(each.dependencies for each in of_data)}
    dependencies |= dict(enumerate(method.dependencies for method in methods))
    return Plan(
        design=written,
        name=name,
        folder=folder,
        is_file=is_file,
        layout=layout,
        program=program,
        parcel=parcel,
        inputs=resolver.inputs,
        input_folders=resolver.input_folders,
        dependencies=dependencies,
        variants=variants,
        settings=in_force,
        hints=lists_taken_whole(written, defaults),
    )


def _parts(resolved: Iterable[Resolved]) -> Parts:
    return {part: value for each in resolved for part, value in each.parts.items()}


def _resolve_generator(resolver: Resolver, design: Design) -> Resolved:
    with at_key("data.generator"):
        if "generator" in design.data:
            return resolver.function(design.data["generator"], "generator")
        for key in design.data:
            if is_misspelling(key, "generator"):
                raise InputError(f"it is missing. Is `{key}` meant to be it?")
        raise InputError('it is missing. Add generator = "file.py:name".')


def _resolve_estimator(resolver: Resolver, design: Design, method: str) -> Resolved:
    given = design.methods[method]
    if "estimator" not in given:
        for option, value in given.items():
            with at_key(option_key(method, option)):
                if isinstance(value, Mapping) and "estimator" in value:
                    header = f'[methods."{method}.{option}"]'
                    raise InputError(f"a name with a point needs quotes. Write {header}.")
                if is_misspelling(option, "estimator"):
                    raise InputError("this is not a known option. Did you mean `estimator`?")
    with at_key(option_key(method, "estimator")):
        generator = design.data["generator"]
        if "estimator" not in given and (not isinstance(generator, str) or ":" in generator):
            raise InputError(
                'it is missing. Add estimator = "file.py:name", or if the generator makes item '
                f'responses, a built-in one such as "{DEFAULT_ESTIMATOR}".'
            )
        return resolver.function(given.get("estimator", DEFAULT_ESTIMATOR), "estimator")


def _resolve_method(resolver: Resolver, design: Design, name: str) -> ResolvedMethod:
    estimator = _resolve_estimator(resolver, design, name)
    before = steps_before(design, resolver, design.methods[name], option_key(name, ""))
    taken = {"estimator": estimator} | ({AFTER: before} if before else {})
    given = [option for option in design.methods[name] if option not in taken]
    key_of_option = partial(option_key, name)
    accepted = check_keywords(estimator.value, ["data", "rng"], given, key_of_option, ["level"])
    if "level" in accepted and "level" in given:
        raise InputError(
            "this is the intervals' level, which all methods share. "
            "Move it above the design's first [table].",
            key_of_option("level"),
        )
    options = {}
    for option in given:
        with at_key(key_of_option(option)):
            value = design.methods[name][option]
            options[option] = resolver.setting(estimator.value, option, value)

    values = {option: each.value for option, each in options.items()}
    keywords = values | {"level": design.level} if "level" in accepted else values
    resolved = taken | options
    stream = design.stream_for(key_of({option: each.identity for option, each in resolved.items()}))
    parts = _parts(resolved.values()) | {INTERVAL_LEVEL: str(design.level)}
    planned = key_of(by_label(parts))
    return ResolvedMethod(
        entry=Method(planned, planned, name, parts),
        estimator=estimator.value,
        options=values,
        call=Call(dict(keywords), stream, before.value if before else ()),
        dependencies=Dependencies.joined(each.dependencies for each in resolved.values()),
    )


def _factors_sharing_streams(design: Design, factors: list[str]) -> list[str] | None:
    """The factors whose levels share random numbers, or None where all conditions do."""
    shared = design.common_random_numbers
    if isinstance(shared, bool):
        return None if shared else []
    with at_key("common_random_numbers"):
        if not isinstance(shared, list | tuple):
            raise InputError("write true, false, or a list of factors.")
        for name in shared:
            if name not in factors:
                raise InputError(f"{name} is not a factor. {suggest(name, factors)}")
    return list(shared)
