"""Simulating tests: items from the fixed stream, persons and their answers from the fresh one."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Dataset, InputError, Streams
from simstudy.irt.catalogue import DEFAULT_FAMILY, related_models
from simstudy.irt.data import MISSING, Responses, Structure
from simstudy.irt.distributions import Distribution, Pooled, at_step, is_number
from simstudy.irt.generation.answers import draw_answers
from simstudy.irt.generation.correlations import uniform_correlations
from simstudy.irt.generation.item_rules import is_rule, read_rule, with_threshold_trend
from simstudy.irt.generation.settings import MODEL_KEYS, Settings
from simstudy.irt.generation.shapes import draw_persons
from simstudy.irt.items.family import Parameter, resolve
from simstudy.irt.naming import by_name
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Truth
from simstudy.irt.priors.population_checks import check_population
from simstudy.irt.priors.reading import read_distribution
from simstudy.irt.truth.alignment import GeneratedTruth


def generate(streams: Streams, settings: Settings) -> Dataset:
    responses, truth = draw_responses(streams, settings)
    return Dataset(
        responses, by_name(truth.parameters, truth.population), GeneratedTruth(truth).align
    )


def draw_responses(
    streams: Streams, settings: Settings, theta: NDArray | None = None
) -> tuple[Responses, Truth]:
    """One test's answers and their truth. Abilities (persons, abilities) are drawn unless given."""
    source = streams.fresh if settings.redraw_items else streams.fixed
    entropy = [*source.integers(2**63, size=2), settings.item_set]
    parameters = draw_test(settings, np.random.SeedSequence(entropy))
    structure, population, rng = settings.structure, settings.true_population, streams.fresh
    draw, background = partial(draw_persons, rng, settings.persons, shape=settings.shape), None
    if structure.has_background:
        theta, background = settings.draw_with_background(rng, draw, parameters)
    elif theta is None:
        theta = population.sample(rng, draw, parameters)
    truth = Truth(parameters, population, theta, background)
    values = draw_answers(rng, parameters, theta, background)
    truth = truth._replace(styles=settings.violate(rng, values, truth))
    if background is None:
        return Responses(values, structure), truth
    group = background.groups.argmax(0)
    values[~structure.given[group]] = MISSING
    covariates = background.covariates.T if structure.covariates else None
    return Responses(values, structure, group if structure.groups else None, covariates), truth


def check_passed_over(settings: Settings) -> None:
    """A mistake in a related model's setting is a mistake all the same."""
    structure = settings.structure
    given = {key: settings.given[key] for key in settings.passed_over if key in settings.given}
    for _, (family, population) in related_models(settings.family):
        population.for_generator(structure, given)
        for shared in population.parameters:
            shared.read(structure, given.get(shared.setting, shared.truth))
        for parameter in family.parameters:
            stated: Any = given.get(f"{parameter.group}s")
            if is_rule(stated):
                read_rule(stated, family, parameter)
            elif stated is not None:
                for item in range(len(structure.items)):
                    source_of(stated, parameter, structure, item, 0)


def draw_test(settings: Settings, seed: np.random.SeedSequence) -> Parameters:
    """The items and the population.

    Each row has its own stream, so changing one kind of parameter leaves the others as they were.
    """
    structure, family = settings.structure, settings.family
    rows = family.rows(max(structure.categories))
    correlation_rng, *rngs = map(np.random.default_rng, seed.spawn(1 + len(rows)))
    sigma = settings.sigma
    if sigma is None:
        sigma = uniform_correlations(correlation_rng, settings.trait_sd)
    for key in MODEL_KEYS:
        if key not in settings.related_keys and getattr(settings, key) is not None:
            raise InputError(f"The {family.name} model has no {key}. Remove this key.", key)
    population = settings.latent_structure
    check_population(population, unfolding=False)
    values = population.true_values(structure, settings.given, sigma)
    items = settings.bank.parameters.items if settings.bank else _draw_items(settings, rngs)
    plain = Parameters(family, structure, items, population.true_covariance(values, sigma), values)
    return settings.with_group_parameters(plain, seed) if structure.has_background else plain


def _draw_items(settings: Settings, rngs: Sequence[np.random.Generator]) -> NDArray:
    """Item parameters (rows, items), from one stream for each row."""
    structure, family = settings.structure, settings.family
    rows, present = family.rows(max(structure.categories)), family.present(structure.categories)
    items = np.ones(present.shape)
    for parameter in family.parameters:
        stated: Any = getattr(settings, f"{parameter.group}s", None)
        places = [place for place, row in enumerate(rows) if row.parameter is parameter]
        if is_rule(stated):
            rule = read_rule(stated, family, parameter)
            items[places] = rule.values(structure, [rngs[place] for place in places])
            continue
        for step, item in np.argwhere(present[places]).tolist():
            value = source_of(stated, parameter, structure, item, step)
            if isinstance(value, Distribution):
                value = value.draw(rngs[places[step]], 1)[0]
            items[places[step], item] = value
        if family.has_items_of(DEFAULT_FAMILY) and parameter.role == "distance":
            _check_threshold_signs(stated)
    items[~present] = 1
    if family.fixed_slope:
        items[0] = family.fixed_slope

    first = first_slope_of(settings)
    if first is not None:
        items[0, structure.slot == 0] = first
    if settings.threshold_trend is not None:
        items = with_threshold_trend(items, family, structure, settings.threshold_trend)
    shared = np.array([row.parameter.shared for row in rows])
    if shared.any() and (
        settings.threshold_trend or np.ndim(np.array(settings.thresholds, object)) > 1
    ):
        raise InputError(
            f"In the {family.name} model a trait's items share their thresholds. Give one list or "
            "distribution for all, without a `threshold_trend`.",
            "thresholds",
        )
    items[shared] = structure.to_slots(items[shared])[:, structure.home, 0]
    return items


def _check_threshold_signs(stated: Any) -> None:
    """Item files have a check of their own, since they can say which signs they use."""
    listed = stated if isinstance(stated, list | tuple | np.ndarray) else [stated]
    numbers = [value for entry in listed for value in np.ravel(np.array(entry, object))]
    if all(is_number(value) and value > 0 for value in numbers):
        raise InputError(
            "All are positive, as with mirt's signs: even a person at an item's location would "
            "tend to disagree. Negate them, or give the items as a file with a `signs` column.",
            "thresholds",
        )


def first_slope_of(settings: Settings) -> float | None:
    """What replaces each trait's first drawn slope, if anything.

    Wang and Wu's 1 is the default only where nobody has said what slopes are drawn from.
    """
    first, family = settings.first_slope, settings.family
    if first is None:
        stated_by_family = family is not DEFAULT_FAMILY and family.parameters[0].truth is not None
        return None if settings.slopes is not None or stated_by_family else 1.0
    if first != "drawn" and not (is_number(first) and first > 0):
        raise InputError(f'Give a positive number or "drawn", not {first!r}.', "first_slope")
    return first if settings.draws_slopes and first != "drawn" else None


def source_of(
    stated: Any, parameter: Parameter, structure: Structure, item: int, step: int
) -> Distribution | float:
    """The distribution or the value that a setting gives to one parameter of one item."""
    key, steps = f"{parameter.group}s", parameter.steps(structure.categories[item])
    if stated is None:
        default = resolve(parameter.truth or parameter.prior, step, steps)
        if isinstance(default, Pooled):
            kind = "lognormal" if parameter.positive else "normal"
            return Distribution(kind, (default.mean, default.spread))
        return default
    if isinstance(stated, Mapping):
        return read_distribution(at_step(stated, step, steps, key), parameter, step, steps, key)
    lists = list | tuple
    if isinstance(stated, lists) and (parameter.count is None or not all(map(is_number, stated))):
        if len(stated) != len(structure.items):
            raise InputError(
                f"{len(stated)} entries are listed for {len(structure.items)} items. "
                "Give one for each item.",
                key,
            )
        stated = stated[item]
    value = at_step({key: stated}, step, steps, key)[key]
    low, high = parameter.bounds
    if not is_number(value) or (parameter.positive and value <= 0) or not low <= value < high:
        raise InputError(
            f"{value!r} cannot be a {parameter.group}. Give a valid number, a list, or a table "
            'such as { distribution = "uniform", low = 0.5, high = 2 }.',
            key,
        )
    return float(value)
