"""Checking a study and resolving it into conditions, methods and their fingerprints."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError
from simstudy.design.checks import at_key, check_distinct, check_keywords, check_size
from simstudy.design.dependencies import GENERATOR, Dependencies
from simstudy.design.grid import make_grid
from simstudy.design.identity import key_of, plain
from simstudy.design.program import Call, Parcel, Program
from simstudy.design.resolver import BUILT_IN, DEFAULT_ESTIMATOR, Resolved, Resolver
from simstudy.design.schema import Design, Table, suggest
from simstudy.design.study import Study
from simstudy.design.validators import run_validators


@dataclass(frozen=True)
class Plan:
    """A checked study.

    Attributes
    ----------
    layout : the factors, conditions and methods as the store records them. A condition's and a
        method's ``planned`` key is the hash of its ``parts``: all that its results are known to
        depend on before they run. Its fits are stored under ``key``, which a folder may change.
    inputs : the digest of each file that a setting names.
    dependencies : what else the generator and each method may depend on.
    """

    study: Study
    layout: dict[str, Any]
    program: Program
    parcel: Parcel
    inputs: dict[Path, str]
    dependencies: dict[int, Dependencies]

    def with_layout(self, layout: dict[str, Any]) -> Plan:
        """The plan with the keys and streams under which a folder holds its fits."""
        streams = {
            position: condition["stream"]
            for position, condition in enumerate(layout["conditions"])
            if "stream" in condition
        }
        program, parcel = self.program.with_streams(streams), replace(self.parcel, streams=streams)
        return replace(self, layout=layout, program=program, parcel=parcel)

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
        with at_key("data.generator"):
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

        conditions, calls = [], []
        for row in rows:
            varied = {name: levels[name][i] for name, i in zip(factors, row, strict=True)}
            settings = fixed | varied
            identities = {name: setting.identity for name, setting in settings.items()}
            dropped = settings if shared_streams is None else shared_streams
            stream = key_of({k: v for k, v in identities.items() if k not in dropped})
            parts = _parts(varied) | {"the random stream": stream}
            calls.append(Call({name: setting.value for name, setting in settings.items()}, stream))
            conditions.append(
                {
                    **_keys(common | parts),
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
        parcel = Parcel.pack(program, resolver.sources, resolver.names, resolver.code)
        varying = [name for name in factors if len(levels[name]) > 1]
        run_validators(design, program, {n: m.options for n, m in methods.items()}, varying, place)

    layout = {
        "factors": [{"name": name, "levels": factor.labels} for name, factor in factors.items()],
        "parts": common,
        "generator": _keys(generator.parts),
        "conditions": conditions,
        "methods": [
            {"name": name, **_keys(method.parts), "parts": method.parts}
            for name, method in methods.items()
        ],
    }
    check_distinct(layout)
    of_data = [generator, *fixed.values(), *(level for each in levels.values() for level in each)]
    dependencies = {GENERATOR: Dependencies.joined(part.dependencies for part in of_data)}
    dependencies |= dict(enumerate(method.dependencies for method in methods.values()))
    return Plan(study, layout, program, parcel, resolver.inputs, dependencies)


def _keys(parts: Mapping[str, str]) -> dict[str, str]:
    return dict.fromkeys(("key", "planned"), key_of(parts))


@dataclass(frozen=True)
class _Method:
    estimator: Any
    options: dict[str, Any]
    call: Call
    parts: dict[str, str]
    dependencies: Dependencies


def _parts(settings: Mapping[str, Resolved]) -> dict[str, str]:
    return {label: text for setting in settings.values() for label, text in setting.parts.items()}


def _setting(resolver: Resolver, callee: Resolved, name: str, value: Any, key: str) -> Resolved:
    with at_key(key):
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
    with at_key(place("estimator")):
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
    dependencies = Dependencies.joined(part.dependencies for part in (estimator, *options.values()))
    return _Method(estimator.value, values, call, parts, dependencies)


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
