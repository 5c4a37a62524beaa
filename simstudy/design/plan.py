"""Checking a study and resolving it into conditions, methods and their fingerprints."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError
from simstudy.design.checks import check_distinct, check_keywords, check_size
from simstudy.design.grid import make_grid
from simstudy.design.identity import key_of, plain
from simstudy.design.program import Call, Parcel, Program
from simstudy.design.resolver import BUILT_IN, DEFAULT_ESTIMATOR, Resolved, Resolver
from simstudy.design.schema import Design, Table, suggest
from simstudy.design.streams import ReplicationStreams, seeding_globals
from simstudy.design.study import Study


@dataclass(frozen=True)
class Plan:
    """A checked study.

    Attributes
    ----------
    layout : the factors, conditions and methods as the store records them. A condition's and a
        method's ``key`` is the hash of its ``parts``: all that its results depend on.
    inputs : the digest of each input file.
    """

    study: Study
    layout: dict[str, Any]
    program: Program
    parcel: Parcel
    inputs: dict[Path, str]

    @property
    def first_round(self) -> int:
        """The replications that every condition gets."""
        design = self.study.design
        return design.precision.minimum if design.precision else design.replications or 0

    @property
    def last_round(self) -> int:
        """The most replications that a condition can get."""
        precision = self.study.design.precision
        return precision.maximum if precision else self.first_round

    def record(self) -> dict[str, Any]:
        """The design for the manifest, shaped like its file."""
        design = self.study.design
        keys = {
            key: dict(value) if isinstance(value, Table) else value
            for key, value in design
            if key in design.model_fields_set and value is not None
        }
        return plain({"title": self.study.name, "level": design.level} | keys)


def make_plan(study: Study) -> Plan:
    design, resolver = study.design, Resolver(study.folder)
    if "generator" not in design.data:
        given = [key for key in design.data if "Did you" in suggest(key, ["generator"])]
        hint = f"Is `{given[0]}` meant to be it?" if given else 'Add generator = "file.py:name".'
        raise InputError(f"it is missing. {hint}", "data.generator")
    factors, rows = make_grid(design)
    check_size(design, len(rows))
    shared_streams = _shared_streams(design, list(factors))

    def place(name: str) -> str:
        table = "factors" if name in design.factors else "conditions" if name in factors else "data"
        return f"{table}.{name}".rstrip(".")

    with resolver.sources.active():
        with _at("data.generator"):
            generator = resolver.function(design.data["generator"], "generator")
        given = [name for name in design.data if name != "generator" and name not in factors]
        check_keywords(generator.value, ["streams"], [*given, *factors], place)
        fixed = {n: _setting(resolver, generator, n, design.data[n], place(n)) for n in given}
        levels = {
            name: [_setting(resolver, generator, name, v, place(name)) for v in factor.values]
            for name, factor in factors.items()
        }
        methods = {name: _method(resolver, design, name) for name in design.methods}
        common = {"the seed": str(design.seed), **generator.parts, **_parts(fixed)}

        conditions, calls, outlines = [], [], []
        for row in rows:
            varied = {name: levels[name][i] for name, i in zip(factors, row, strict=True)}
            settings = fixed | varied
            identities = {name: setting.identity for name, setting in settings.items()}
            dropped = settings if shared_streams is None else shared_streams
            stream = key_of({k: v for k, v in identities.items() if k not in dropped})
            parts = _parts(varied) | {"the random stream": stream}
            calls.append(Call({name: setting.value for name, setting in settings.items()}, stream))
            outlines.append(_validate(generator.value, calls[-1], methods, place))
            conditions.append(
                {
                    "key": key_of(common | parts),
                    "identity": key_of(identities),
                    "levels": list(row),
                    "parts": parts,
                }
            )
        program = Program(
            design.seed,
            design.level,
            generator.value,
            calls,
            [method.estimator for method in methods.values()],
            [method.call for method in methods.values()],
        )
        parcel = Parcel.pack(program, resolver.sources, resolver.local_modules)
        if hasattr(generator.value, "check_factors"):
            varying = [name for name in factors if len(levels[name]) > 1]
            try:
                generator.value.check_factors([call.keywords for call in calls], varying)
            except InputError as error:
                raise InputError(str(error), place(error.key or "")) from None
        tried = {n: m for n, m in methods.items() if getattr(m.estimator, "needs_outline", False)}
        if tried and outlines[0] is None:
            outlines[0] = _trial_outline(program)
            _validate_methods(tried, outlines[0])
        _check_criteria(design, methods, outlines)

    layout = {
        "factors": [{"name": name, "levels": factor.labels} for name, factor in factors.items()],
        "parts": common,
        "conditions": conditions,
        "methods": [
            {"name": name, "key": key_of(method.parts), "parts": method.parts}
            for name, method in methods.items()
        ],
    }
    check_distinct(layout)
    return Plan(study, layout, program, parcel, resolver.inputs)


@dataclass(frozen=True)
class _Method:
    estimator: Any
    options: dict[str, Any]
    call: Call
    parts: dict[str, str]


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error), key) from None


def _parts(settings: Mapping[str, Resolved]) -> dict[str, str]:
    return {label: text for setting in settings.values() for label, text in setting.parts.items()}


def _setting(resolver: Resolver, callee: Resolved, name: str, value: Any, key: str) -> Resolved:
    with _at(key):
        return resolver.setting(callee.value, name, value)


def _method(resolver: Resolver, design: Design, name: str) -> _Method:
    given = dict(design.methods[name])

    def place(option: str) -> str:
        return f"methods.{name}.{option}".rstrip(".")

    for option in given if "estimator" not in given else ():
        if isinstance(given[option], Mapping) and "estimator" in given[option]:
            remedy = f'a name with a point needs quotes. Write [methods."{name}.{option}"].'
            raise InputError(remedy, place(option))
        if "Did you" in (remedy := suggest(option, ["estimator"])):
            raise InputError(f"this is not a known option. {remedy}", place(option))
    with _at(place("estimator")):
        if "estimator" not in given and design.data["generator"] not in [*BUILT_IN["generator"]]:
            raise InputError(
                'it is missing. Add estimator = "file.py:name", or if the generator makes item '
                f'responses, a built-in one such as "{DEFAULT_ESTIMATOR}".'
            )
        estimator = resolver.function(given.pop("estimator", DEFAULT_ESTIMATOR), "estimator")
    accepted = check_keywords(estimator.value, ["data", "rng"], list(given), place, ["level"])
    options = {k: _setting(resolver, estimator, k, value, place(k)) for k, value in given.items()}
    values = {option: resolved.value for option, resolved in options.items()}
    if "level" in accepted and "level" in given:
        raise InputError(
            "this is the intervals' level, which all methods share. "
            "Move it above the design's first [table].",
            place("level"),
        )
    identities = {option: resolved.identity for option, resolved in options.items()}
    call = Call(
        values | ({"level": design.level} if "level" in accepted else {}),
        key_of(identities | {"estimator": estimator.identity}),
    )
    parts = {**estimator.parts, **_parts(options), "the interval level": str(design.level)}
    return _Method(estimator.value, values, call, parts)


def _check_criteria(design: Design, methods: Mapping[str, _Method], outlines: list[Any]) -> None:
    """Let the estimators refuse a selection criterion that they would not return."""
    for criterion, best in design.selection.criteria.items() if design.selection else ():
        for name, method in methods.items():
            if hasattr(method.estimator, "check_criterion"):
                extra = [outlines] if getattr(method.estimator, "needs_outline", False) else []
                with _at(f"selection.criteria.{criterion}"):
                    method.estimator.check_criterion(name, method.options, criterion, best, *extra)


def _validate(
    generator: Any, call: Call, methods: Mapping[str, _Method], place: Callable[[str], str]
) -> Any:
    """Let the generator and the estimators refuse a condition, and return its data's outline."""
    try:
        outline = generator.validate(call.keywords) if hasattr(generator, "validate") else None
    except InputError as error:
        name, dot, inner = (error.key or "").partition(".")
        raise InputError(str(error), place(name) + dot + inner) from None
    _validate_methods(methods, outline)
    return outline


def _validate_methods(methods: Mapping[str, _Method], outline: Any) -> None:
    for name, method in methods.items():
        try:
            if hasattr(method.estimator, "validate"):
                method.estimator.validate(method.options, outline)
        except InputError as error:
            raise InputError(str(error), f"methods.{name}.{error.key or ''}".rstrip(".")) from None


def _trial_outline(program: Program) -> Any:
    """The outline of the study's first data set, for a generator that gives none itself."""
    call = program.conditions[0]
    with seeding_globals(), _at("data.generator"):
        streams = ReplicationStreams(program.seed, call.stream, 1)
        try:
            dataset = program.generator(streams, **deepcopy(call.keywords))
            return dataset.data.outline_dataset(dataset)
        except InputError:
            raise
        except Exception:  # other data, or a failure that the run will record with its traceback
            return None


def _shared_streams(design: Design, factors: list[str]) -> list[str] | None:
    """The factors whose levels share random numbers, or None where all conditions do."""
    shared, key = design.common_random_numbers, "common_random_numbers"
    if isinstance(shared, bool):
        return None if shared else []
    if not isinstance(shared, list | tuple):
        raise InputError("write true, false, or a list of factors.", key)
    for name in shared:
        if name not in factors:
            raise InputError(f"{name} is not a factor. {suggest(name, factors)}", key)
    return list(shared)
