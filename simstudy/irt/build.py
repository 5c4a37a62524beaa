"""From a method's options to a checked `Model`."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.checking import unknown
from simstudy.contracts import InputError
from simstudy.irt.catalogue import DEFAULT_MODEL, MODELS, Entry, find_model
from simstudy.irt.distributions import Distribution, is_number
from simstudy.irt.identification import (
    check_correlations_identified,
    check_counts,
    check_design_vectors,
    check_forms,
    is_bifactor,
)
from simstudy.irt.items.dif import ANCHORED, SPARSE, with_dif
from simstudy.irt.items.family import Family
from simstudy.irt.items.invariance import check_roles
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Population
from simstudy.irt.populations.correlated import Uncorrelated
from simstudy.irt.populations.regression import LatentRegression
from simstudy.irt.priors.population_checks import check_population
from simstudy.irt.priors.reading import read_priors
from simstudy.irt.structure import Structure
from simstudy.text import listed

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
    dif: str | Sequence[str] = (),
    correlations: bool | None = None,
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
    population = _fitted_population(population, structure, str(model), correlations)
    check_shared(family, structure)
    if family.fixed_slope:
        if fixed_slopes is not None:
            raise InputError(
                f"`{model}` fixes its slopes itself. Remove the option.", "fixed_slopes"
            )
        fixed_slopes = family.fixed_slope
    sets_unit = fixed_slopes is not None or identification == "marker"
    if sets_unit and not population.has_free_covariance:
        key = "identification" if fixed_slopes is None else "fixed_slopes"
        raise InputError(f"`{model}` sets its abilities' units itself. Remove `{key}`.", key)

    fixed = _fixed_slopes(structure, fixed_slopes)
    members = [np.flatnonzero(structure.home == trait) for trait in range(len(structure.traits))]
    if not all(map(len, members)):  # as in a bifactor pattern
        if identification == "marker" or fixed_slopes is not None:
            raise InputError(
                "Fixed slopes can only set the unit of a trait that is the first which some item "
                "measures. Let the variances be 1, with free slopes.",
                "identification",
            )
        members = [items for items in members if len(items)]
    first_of_unscaled = [items[0] for items in members if not any(fixed[item] for item in items)]
    if identification is None:
        identification = "unit-variance" if first_of_unscaled else "marker"
    if identification not in IDENTIFICATIONS:
        raise unknown("identification", identification, IDENTIFICATIONS, "identification")
    marker = identification == "marker"
    if marker:
        for item in first_of_unscaled:
            fixed[item] = 1.0

    dif_priors = _dif_priors(structure, dif, all(fixed), priors) if dif else None
    if dif and structure.groups:
        family = with_dif(family, structure.groups)
    stated = read_priors(priors, family, structure, population, fixed, dif_priors)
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


def _fitted_population(
    population: Population, structure: Structure, model: str, correlations: bool | None
) -> Population:
    """Without correlations that design vectors cannot show, and with any groups or covariates."""
    if not structure.is_between:
        check_design_vectors(structure)
        if correlations is None and is_bifactor(structure):
            correlations = False
    if correlations is False and population.free_correlations:
        if not population.has_free_covariance:
            raise InputError(
                f"`{model}` needs its correlations. Remove the option.", "correlations"
            )
        population = Uncorrelated(population.traits)
    if population.free_correlations and not structure.is_between:
        check_correlations_identified(structure)

    check_counts(structure)
    if structure.groups:
        check_forms(structure)
    if structure.has_background and not population.has_free_covariance:
        key = "groups" if structure.groups else "covariates"
        raise InputError(
            f"`{model}` cannot use the data's {key}. Choose a model of freely correlated traits, "
            f"or give the method `{key} = false`.",
            key,
        )
    return LatentRegression.around(population, structure)


def _dif_priors(
    structure: Structure, dif: str | Sequence[str], slopes_are_fixed: bool, priors: Any
) -> NDArray[np.object_]:
    """Of the log slope ratios and then the shifts: (2 × other groups, items). None marks no DIF."""
    if not structure.groups:
        raise InputError(
            "DIF is a difference between groups, and this method sees none. Remove `dif`, or give "
            "the data groups.",
            "dif",
        )
    studied = np.full(len(structure.items), dif == "all")
    if dif != "all":
        studied[structure.positions(dif, "dif")] = True
    common = structure.given[1:] & structure.given[0]
    if dif != "all" and (alone := list(compress(structure.items, studied & ~common.any(0)))):
        raise InputError(
            f"No other group shares these items with {structure.groups[0]}: {listed(alone)}. Take "
            "them out of `dif`.",
            "dif",
        )
    measures = np.array(structure.vectors) != 0
    has_anchor = (common & ~studied) @ measures  # (other groups, traits)
    is_anchored = ~(~has_anchor @ measures.T)
    base = priors.get("base") if isinstance(priors, Mapping) else priors
    if base == "flat" and (common & ~is_anchored).any():
        raise InputError(
            "With flat priors, DIF can be told from a difference between the groups only by "
            "anchors. List the items to study, and leave out a common one on every trait.",
            "dif",
        )
    table = np.full((2, *common.shape), None, object)
    for row, anchored, sparse in zip(table, ANCHORED, SPARSE, strict=True):
        row[common & studied] = sparse
        row[common & studied & is_anchored] = anchored
    if slopes_are_fixed:
        table[0] = None
    return np.concatenate(table)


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


def check_shared(family: Family, structure: Structure) -> None:
    """Items can share thresholds only if they have as many, along the same trait."""
    if not any(parameter.shared for parameter in family.parameters):
        return
    scales = set(zip(structure.home, structure.categories, strict=True))
    if not structure.is_between or len(scales) > len(structure.traits):
        raise InputError(
            f"In the {family.name} model a trait's items share their thresholds, so they must "
            "measure that trait alone, with the same number of categories. Choose another model.",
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
