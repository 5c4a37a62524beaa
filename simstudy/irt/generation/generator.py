"""Simulating tests: items from the fixed stream, persons and their answers from the fresh one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Dataset, InputError, Streams
from simstudy.irt.abilities import WITH_GENERAL, factor_root, with_composite
from simstudy.irt.build import read_distribution
from simstudy.irt.data import MISSING, Responses, Structure
from simstudy.irt.distributions import Distribution, Pooled, at_step, is_number
from simstudy.irt.generation.item_rules import is_rule, read_rule, with_threshold_trend
from simstudy.irt.generation.settings import LINKS, Settings
from simstudy.irt.items.family import Family, Parameter, resolve
from simstudy.irt.items.ggum import GGUM
from simstudy.irt.items.ogive import ADDITIVE
from simstudy.irt.truth.alignment import Truth
from simstudy.irt.truth.ogive_truth import OgiveTruth

OF_OGIVES = {"intercepts", "general_slopes", *LINKS.values()}
HEAVY_TAIL_DF = 5
SKEW_SHAPE = 4.0  # of a gamma distribution, whose skewness is then 1
MODE_DISTANCE = 0.85  # from the mean, in SDs


def generate(streams: Streams, settings: Settings) -> Dataset:
    responses, truth = draw_responses(streams, settings)
    return Dataset(responses, truth.named(), truth.align)


def draw_responses(
    streams: Streams, settings: Settings, theta: NDArray | None = None
) -> tuple[Responses, Truth | OgiveTruth]:
    """One test's answers and their truth. Abilities (persons, abilities) are drawn unless given."""
    source = streams.fresh if settings.redraw_items else streams.fixed
    entropy = [*source.integers(2**63, size=2), settings.item_set]
    items, sigma = draw_test(settings, np.random.SeedSequence(entropy))
    structure, rng = settings.structure, streams.fresh
    if settings.form == "single":  # one ability stands for every trait
        sigma = np.full_like(sigma, sigma.item() if len(sigma) == 1 else 1)
    if theta is None:
        theta = draw_abilities(rng, settings, sigma)
    values = draw_answers(rng, settings.family, structure, items, theta)

    # Both are drawn at any share, so common random numbers give nested sets of affected cells.
    guesses = rng.integers(structure.categories, size=values.shape)
    careless = rng.permutation(len(values))[: round(settings.careless * len(values))]
    values[careless] = guesses[careless]
    values[rng.random(values.shape) < settings.missing] = MISSING
    if booklets := settings.booklets:
        place = (structure.slot - np.arange(len(values))[:, None]) % booklets.blocks
        values[place >= booklets.answered] = MISSING

    truth: Truth | OgiveTruth = Truth(settings.family, structure, items, sigma, theta)
    if settings.is_ogive:
        truth = OgiveTruth(settings.form, structure, items, sigma, theta)
    return Responses(values, structure), truth


def check_passed_over(settings: Settings) -> None:
    """A mistake in another ability model's setting is a mistake all the same."""
    structure = settings.structure
    for key in LINKS.values():
        if (given := getattr(settings, key)) is not None:
            settings.read_links(key, given)
    if is_rule(settings.general_slopes):
        read_rule(settings.general_slopes, ADDITIVE, ADDITIVE.parameters[-1])
    elif settings.general_slopes is not None:
        for item in range(len(structure.items)):
            _source(settings.general_slopes, ADDITIVE.parameters[-1], structure, item, 0)


def draw_test(settings: Settings, seed: np.random.SeedSequence) -> tuple[NDArray, NDArray]:
    """Item parameters (rows, items) and the abilities' covariance.

    Each row has its own stream, so changing one kind of parameter leaves the others as they were.
    """
    structure, family = settings.structure, settings.family
    rows = family.rows(max(structure.categories))
    correlation_rng, *rngs = map(np.random.default_rng, seed.spawn(1 + len(rows)))
    sigma = settings.sigma
    if sigma is None:  # a Wishart with one spare degree of freedom has uniform correlations
        vectors = correlation_rng.normal(size=(len(structure.traits), len(structure.traits) + 1))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors *= settings.trait_sd[:, None]
        sigma = vectors @ vectors.T
    taken = {f"{p.group}s" for p in family.parameters} | (OF_OGIVES if settings.is_ogive else set())
    for key in sorted({"slopes", "locations", "thresholds", *OF_OGIVES} - taken):
        if getattr(settings, key) is not None:
            raise InputError(f"The {family.name} model has no {key}. Remove this key.", key)
    if settings.form in ("hierarchical-1", "additive"):
        links = settings.links
        root = factor_root(links, np.sqrt(1 - links**2) if settings.form == "additive" else 1)
        sigma = root @ root.T
    elif settings.form == "hierarchical-2":
        root = with_composite(tuple(settings.links), np.linalg.cholesky(sigma))
        sigma = root @ root.T
    if settings.bank:
        return settings.bank.values, sigma
    return _draw_items(settings, rngs), sigma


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
        for step, item in np.argwhere(present[places]):
            value = _source(stated, parameter, structure, item, step)
            if isinstance(value, Distribution):
                value = value.draw(rngs[places[step]], 1)[0]
            items[places[step], item] = value
    items[~present] = 1

    first = _first_slope(settings)
    if first is not None:
        items[0, structure.slot == 0] = first
    if settings.threshold_trend is not None:
        items = with_threshold_trend(items, family, structure, settings.threshold_trend)
    return items


def _first_slope(settings: Settings) -> float | None:
    """What replaces each trait's first drawn slope, if anything.

    Wang and Wu's 1 is the default only where nobody has said what slopes are drawn from.
    """
    first, family = settings.first_slope, settings.family
    if first is None:
        stated_by_family = family is not GGUM and family.parameters[0].truth is not None
        return None if settings.slopes is not None or stated_by_family else 1.0
    if first != "drawn" and not (is_number(first) and first > 0):
        raise InputError(f'Give a positive number or "drawn", not {first!r}.', "first_slope")
    return first if settings.draws_slopes and first != "drawn" else None


def _source(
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
    if not is_number(value) or (parameter.positive and value <= 0):
        raise InputError(
            f"{value!r} cannot be a {parameter.group}. Give a valid number, a list, or a table "
            'such as { distribution = "uniform", low = 0.5, high = 2 }.',
            key,
        )
    return float(value)


def draw_abilities(rng: np.random.Generator, settings: Settings, sigma: NDArray) -> NDArray:
    """Abilities (persons, abilities) with the covariance ``sigma``."""

    def draw(covariance: NDArray) -> NDArray:
        return draw_persons(rng, settings.persons, covariance, settings.population)

    if settings.form == "single":
        return draw(sigma[:1, :1]).repeat(len(sigma), 1)
    if settings.form == "hierarchical-2":
        return with_composite(tuple(settings.links), draw(sigma[:-1, :-1]).T).T
    if settings.form in WITH_GENERAL:  # drawn first, it has the population's own shape
        return draw(sigma[::-1, ::-1])[:, ::-1]
    return draw(sigma)


def draw_persons(rng: np.random.Generator, persons: int, sigma: NDArray, shape: str) -> NDArray:
    """Traits (persons, traits) with mean zero and exactly the covariance ``sigma``.

    A Cholesky factor mixes the components, since it alone is the same on every machine.
    """
    root = np.linalg.cholesky(sigma)
    z = rng.normal(size=(persons, len(sigma)))
    if shape == "heavy-tailed":
        z *= np.sqrt((HEAVY_TAIL_DF - 2) / rng.chisquare(HEAVY_TAIL_DF, (persons, 1)))
    elif shape != "normal":
        if shape == "skewed":
            z = (rng.gamma(SKEW_SHAPE, size=z.shape) - SKEW_SHAPE) / np.sqrt(SKEW_SHAPE)
        else:
            z = np.sqrt(1 - MODE_DISTANCE**2) * z + MODE_DISTANCE * rng.choice([-1, 1], z.shape)
    return z @ root.T


def draw_answers(
    rng: np.random.Generator, family: Family, structure: Structure, items: NDArray, theta: NDArray
) -> NDArray[np.int8]:
    """Answers (persons, items) by persons with abilities ``theta``."""
    vectors, categories = np.array(structure.vectors), np.array(structure.categories)
    answers = []
    for some in np.array_split(theta, 1 + len(theta) * len(vectors) // 200_000):
        measured = some[:, : vectors.shape[1]] @ vectors.T
        cumulative = family.probabilities(measured, items, categories, some[:, -1:]).cumsum(0)
        passed = (cumulative[:-1] < rng.random(cumulative.shape[1:])).sum(0, dtype=np.int8)
        answers.append(np.minimum(passed, categories - 1, dtype=np.int8))
    return np.concatenate(answers)
