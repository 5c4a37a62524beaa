"""From a method's options to a checked `Model`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.contracts import InputError
from simstudy.irt import abilities
from simstudy.irt.abilities import WITH_GENERAL, Form
from simstudy.irt.checking import unknown
from simstudy.irt.distributions import Distribution, Flat, Pooled, Prior, at_step, is_number
from simstudy.irt.items.family import Family, Parameter, resolve
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.invariance import check_roles
from simstudy.irt.items.ogive import ADDITIVE, LOADING, OGIVE
from simstudy.irt.model import Model
from simstudy.irt.structure import Structure

# Each built-in model's family, and how its traits relate.
MODELS: dict[str, tuple[Family, Form]] = {
    "cmggum": (GGUM, "correlated"),
    "ggum": (GGUM, "separate"),
    "ogive-unidimensional": (OGIVE, "single"),
    "ogive-multi-unidimensional": (OGIVE, "correlated"),
    "ogive-additive": (ADDITIVE, "additive"),
    "ogive-hierarchical-1": (OGIVE, "hierarchical-1"),
    "ogive-hierarchical-2": (OGIVE, "hierarchical-2"),
}
# The options, and the entries of a priors table, that only one model takes.
OWN_OPTIONS = {"weights": "ogive-hierarchical-2", "general_correlations": "ogive-additive"}
OWN_PRIORS = {
    **dict.fromkeys(("loading", "beta"), "ogive-hierarchical-1"),
    **dict.fromkeys(("general_slope", "alpha0"), "ogive-additive"),
}
IDENTIFICATIONS = ("unit-variance", "marker")
PRIOR_KEY = re.compile(r"(?P<name>[^\[]+)(\[(?P<index>.+)\])?")


def find_family(model: str | Family) -> tuple[Family, Form]:
    if isinstance(model, Family):
        return model, "correlated"
    if not isinstance(model, str) or model not in MODELS:
        raise unknown("model", model, list(MODELS), "model")
    return MODELS[model]


def options_for(model: Any, models: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Of the options that several ``models`` share, those that are not meant for another one."""

    def mine(table: Mapping[str, Any], owners: Mapping[str, str]) -> dict[str, Any]:
        others = {key for key, owner in owners.items() if owner != model and owner in models}
        return {key: value for key, value in table.items() if key.split("[")[0] not in others}

    own = mine(options, OWN_OPTIONS) | {"model": model}
    if isinstance(own.get("priors"), Mapping):
        own["priors"] = mine(own["priors"], OWN_PRIORS)
    return own


def check_binary(family: Family, structure: Structure) -> None:
    for item, count in zip(structure.items, structure.categories, strict=True):
        if family.binary and count != 2:
            raise InputError(
                f"The {family.name} model takes answers of 0, 1 or missing, but item {item} has "
                f"{count} categories. Score it as right or wrong, or choose another model.",
                "model",
            )


def build_model(
    structure: Structure,
    model: str | Family = "cmggum",
    priors: str | Mapping[str, Any] = "default",
    identification: str | None = None,
    fixed_slopes: float | Sequence[float] | Mapping[str, float] | None = None,
    weights: Any = None,
    general_correlations: bool = False,
) -> Model:
    """The model that these options describe, or an `InputError` that says what is wrong.

    Without an ``identification``, variances are 1 unless fixed slopes set every trait's unit.
    """
    family, form = find_family(model)
    check_binary(family, structure)
    if isinstance(model, Family):
        check_roles(family, frozenset(structure.categories))
    abilities.check_subtests(structure, form, str(model))
    if form == "single":
        structure = abilities.as_one_trait(structure)
    for key, given in (
        ("weights", weights),
        ("general_correlations", general_correlations or None),
    ):
        if given is not None and model != OWN_OPTIONS[key]:
            raise InputError(f"Only `{OWN_OPTIONS[key]}` takes `{key}`. Remove the option.", key)
    if form in WITH_GENERAL and (fixed_slopes is not None or identification == "marker"):
        key = "identification" if fixed_slopes is None else "fixed_slopes"
        raise InputError(f"`{model}` sets its abilities' units itself. Remove `{key}`.", key)
    fixed = _fixed_slopes(structure, fixed_slopes)
    members = [np.flatnonzero(structure.home == trait) for trait in range(len(structure.traits))]
    unscaled = [own[0] for own in members if not any(fixed[item] for item in own)]
    if identification is None:
        identification = "unit-variance" if unscaled else "marker"
    if identification not in IDENTIFICATIONS:
        raise unknown("identification", identification, IDENTIFICATIONS, "identification")
    marker = identification == "marker"
    if marker:
        for item in unscaled:
            fixed[item] = 1.0

    overrides = dict(priors) if isinstance(priors, Mapping) else {"base": priors}
    base = overrides.pop("base", "default")
    table = _base_priors(family, structure, base)
    loading_prior = _loading_prior(overrides) if form == "hierarchical-1" else None
    # The most specific statement wins, whatever their order in the file.
    for key in sorted(overrides, key=lambda key: ("[" in key, "," in key)):
        _override(table, family, structure, key, overrides[key])
    slope = family.parameters[0]
    for item, value in zip(structure.items, fixed, strict=True):
        for key in overrides.keys() & {f"{slope.name}[{item}]", f"{slope.group}[{item}]"}:
            if value is not None:
                raise InputError(
                    f"This slope is fixed at {value:g}, so a prior would do nothing. Remove the "
                    "prior, or fix another slope with `fixed_slopes`.",
                    f"priors.{key}",
                )
    table[0, [value is not None for value in fixed]] = None
    return Model(
        family,
        structure,
        form not in ("separate", "additive"),
        "marker" if marker else "unit-variance",
        tuple(fixed),
        tuple(map(tuple, table)),
        wishart=marker and base == "paper",
        general=form if form in WITH_GENERAL else None,
        loading_prior=loading_prior,
        weights=abilities.composite_weights(structure, weights) if form == "hierarchical-2" else (),
        general_correlations=general_correlations,
    )


def _loading_prior(overrides: dict[str, Any]) -> Distribution:
    """Take β's entry out of a priors table."""
    prior = resolve(LOADING.prior, 0, 1)
    for key in (LOADING.group, LOADING.name):
        if key in overrides:
            prior = read_distribution(
                _table(overrides.pop(key), key), LOADING, 0, 1, f"priors.{key}"
            )
    return prior


def _table(stated: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(stated, Mapping):
        raise InputError(
            'Give a table such as { distribution = "normal", sd = 2 }.', f"priors.{key}"
        )
    return stated


def _fixed_slopes(structure: Structure, given: Any) -> list[float | None]:
    items = structure.items
    if given is None:
        given = {}
    elif isinstance(given, list | tuple | np.ndarray):
        if len(given) != len(items):
            raise InputError(
                f"{len(given)} slopes are listed for {len(items)} items. Give one for each, a "
                "single number, or a table such as { 1 = 1.0, 11 = 0.4 }.",
                "fixed_slopes",
            )
        given = dict(zip(items, given, strict=True))
    elif not isinstance(given, Mapping):
        given = dict.fromkeys(items, given)
    given = {str(item): value for item, value in given.items()}
    for item, value in given.items():
        if item not in items:
            raise unknown("item", item, items, "fixed_slopes")
        if not is_number(value) or value <= 0:
            raise InputError(f"A slope must be a positive number, not {value!r}.", "fixed_slopes")
    return [float(given[item]) if item in given else None for item in items]


def _base_priors(family: Family, structure: Structure, base: Any) -> np.ndarray:
    known = ["default", "flat", *dict.fromkeys(n for p in family.parameters for n in p.presets)]
    if base not in known:
        raise unknown("priors", base, known, "priors")
    rows = family.rows(max(structure.categories))
    table = np.full((len(rows), len(structure.items)), None, object)
    for row, item in np.argwhere(family.present(structure.categories)):
        parameter, step = rows[row]
        stated = Flat() if base == "flat" else parameter.presets.get(base, parameter.prior)
        table[row, item] = resolve(stated, step, parameter.steps(structure.categories[item]))
    return table


def _override(
    table: np.ndarray, family: Family, structure: Structure, key: str, stated: Any
) -> None:
    """Apply one entry of a priors table: ``location``, ``delta[3]`` or ``tau[3,1]``."""
    place = f"priors.{key}"
    parameters = {name: p for p in family.parameters for name in (p.group, p.name)}
    parsed = PRIOR_KEY.fullmatch(key)
    if parsed and parsed["name"] in {"rho", "sigma", "correlation", "covariance"}:
        raise InputError("Only item parameters take a stated prior. Remove this one.", place)
    if parsed is None or parsed["name"] not in parameters:
        raise unknown("parameter", key, ["base", *parameters], place)
    stated = _table(stated, key)
    parameter, index = parameters[parsed["name"]], parsed["index"]
    rows, touched = family.rows(max(structure.categories)), False
    for row, item in np.argwhere(family.present(structure.categories)):
        name, step = structure.items[item], rows[row].step
        spellings = (None, name, f"{name},{step + 1}", f"{name}, {step + 1}")
        if rows[row].parameter is parameter and index in spellings:
            steps = parameter.steps(structure.categories[item])
            own = at_step(stated, step, steps, place)
            table[row, item] = read_distribution(own, parameter, step, steps, place)
            touched = True
    if not touched:
        example = parameter.label(structure.items[0], 0)
        raise InputError(f"The test has no `{key}`. Name one like `{example}`.", place)


def read_distribution(
    table: Mapping[str, Any], parameter: Parameter, step: int, steps: int, key: str
) -> Distribution:
    """A stated distribution for a parameter. An omitted mean is that of its default prior."""
    default: Prior = resolve(parameter.prior, step, steps)
    mean = default.mean if isinstance(default, Pooled) else 0.0
    if isinstance(default, Distribution):
        mean = default.named.get("mean", 0.0)
    distribution = Distribution.from_table(table, key, mean)
    if parameter.positive and distribution.bounds[0] < 0:
        raise InputError(
            f"A {parameter.group} is positive, but this {distribution.kind} distribution allows "
            "negative values. Use lognormal, half-normal, gamma, or a `low` of 0 or more.",
            key,
        )
    return distribution
