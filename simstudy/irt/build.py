"""From a method's options to a checked `Model`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.checking import unknown
from simstudy.contracts import InputError
from simstudy.irt.catalogue import DEFAULT_MODEL, MODELS, Entry, find_model
from simstudy.irt.distributions import Distribution, is_number
from simstudy.irt.items.family import Family
from simstudy.irt.items.invariance import check_roles
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Population
from simstudy.irt.priors.population_checks import check_population
from simstudy.irt.priors.reading import read_priors
from simstudy.irt.structure import Structure

IDENTIFICATIONS = ("unit-variance", "marker")
# The options that only some populations take.
POPULATION_OPTIONS = tuple(
    dict.fromkeys(key for entry in MODELS.values() for key in entry.population.options)
)


def build_model(
    structure: Structure,
    model: str | Family = DEFAULT_MODEL,
    priors: str | Mapping[str, Any] = "default",
    identification: str | None = None,
    fixed_slopes: float | Sequence[float] | Mapping[str, float] | None = None,
    **population_options: Any,
) -> Model:
    """The model that these options describe, or an `InputError` that says what is wrong.

    Without an ``identification``, variances are 1 unless fixed slopes set every trait's unit.
    """
    family, population_type = find_model(model)
    check_binary(family, structure)
    if isinstance(model, Family):
        check_roles(family, frozenset(structure.categories))
    population_type.check_test(structure, str(model))
    structure = population_type.fitted_test(structure)
    given = {key: value for key, value in population_options.items() if value is not None}
    for key in sorted(given.keys() - set(population_type.options)):
        if given[key] is False:
            continue
        takers = [name for name, entry in MODELS.items() if key in entry.population.options]
        raise InputError(f"Only `{'`, `'.join(takers)}` takes `{key}`. Remove the option.", key)
    population = population_type.for_test(structure, given)
    check_population(population, family.unfolding)
    sets_unit = fixed_slopes is not None or identification == "marker"
    if sets_unit and not population.has_free_covariance:
        key = "identification" if fixed_slopes is None else "fixed_slopes"
        raise InputError(f"`{model}` sets its abilities' units itself. Remove `{key}`.", key)

    fixed = _fixed_slopes(structure, fixed_slopes)
    members = [np.flatnonzero(structure.home == trait) for trait in range(len(structure.traits))]
    first_of_unscaled = [items[0] for items in members if not any(fixed[item] for item in items)]
    if identification is None:
        identification = "unit-variance" if first_of_unscaled else "marker"
    if identification not in IDENTIFICATIONS:
        raise unknown("identification", identification, IDENTIFICATIONS, "identification")
    marker = identification == "marker"
    if marker:
        for item in first_of_unscaled:
            fixed[item] = 1.0

    stated = read_priors(priors, family, structure, population, fixed)
    built = Model(
        family,
        structure,
        population,
        "marker" if marker else "unit-variance",
        tuple(fixed),
        stated.items,
        stated.population,
        wishart=marker and stated.base == "paper",
    )
    if built.reflectable.any():
        _check_either_direction(population, stated.population)
    return built


def _check_either_direction(population: Population, priors: Sequence[Distribution]) -> None:
    """Such a trait is started and oriented by its items alone, so nothing else may turn it."""
    if population.correlated and not population.free_correlations:
        raise InputError(
            "An unfolding trait may run either way, so its correlations must be free. Choose "
            "another population for these items.",
            "model",
        )
    for parameter, prior in zip(population.free_parameters, priors, strict=True):
        if parameter.signed and not prior.is_symmetric:
            raise InputError(
                f"An unfolding trait may run either way, and `{parameter.name}` turns with it. "
                "Give that a prior that is symmetric about 0.",
                f"priors.{parameter.name}",
            )


def options_for(model: Any, models: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Of the options that several ``models`` share, those that are not meant for another one."""
    entry = find_model(model)
    foreign = set().union(*(_particular_keys(find_model(other)) for other in models))
    foreign -= _particular_keys(entry)

    def kept(table: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key.split("[")[0] not in foreign}

    chosen = kept(options) | {"model": model}
    if isinstance(chosen.get("priors"), Mapping):
        chosen["priors"] = kept(chosen["priors"])
    return chosen


def _particular_keys(entry: Entry) -> set[str]:
    """The options, and entries of a priors table, for what a model adds to the items it shares."""
    family, population = entry
    of_items = family.parameters[len(family.specific.parameters) :]
    added: list[Any] = [*population.parameters, *of_items]
    return {*population.options, *(key for p in added for key in (p.name, p.group))}


def check_binary(family: Family, structure: Structure) -> None:
    for item, count in zip(structure.items, structure.categories, strict=True):
        if family.binary and count != 2:
            raise InputError(
                f"The {family.name} model takes answers of 0, 1 or missing, but item {item} has "
                f"{count} categories. Score it as right or wrong, or choose another model.",
                "model",
            )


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
