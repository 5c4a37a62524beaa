"""Simulating tests: items from the fixed stream, persons and their answers from the fresh one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import Dataset, InputError, Streams
from simstudy.irt.models.build import read_distribution
from simstudy.irt.models.data import MISSING, Responses, Structure
from simstudy.irt.models.distributions import Distribution, Pooled, at_step, is_number
from simstudy.irt.models.family import Family, Parameter, resolve
from simstudy.irt.models.settings import Settings
from simstudy.irt.models.truth import Truth

HEAVY_TAIL_DF = 5
SKEW_SHAPE = 4.0  # of a gamma distribution, whose skewness is then 1
MODE_DISTANCE = 0.85  # from the mean, in SDs


def generate(streams: Streams, settings: Settings) -> Dataset:
    source = streams.fresh if settings.redraw_items else streams.fixed
    entropy = [*source.integers(2**63, size=2), settings.item_set]
    items, sigma = draw_test(settings, np.random.SeedSequence(entropy))
    structure, rng = settings.structure, streams.fresh
    theta = draw_persons(rng, settings.persons, sigma, settings.population)
    values = draw_answers(rng, settings.family, structure, items, theta)

    # Both are drawn at any share, so common random numbers give nested sets of affected cells.
    guesses = rng.integers(structure.categories, size=values.shape)
    careless = rng.permutation(len(values))[: round(settings.careless * len(values))]
    values[careless] = guesses[careless]
    values[rng.random(values.shape) < settings.missing] = MISSING
    if booklets := settings.booklets:
        place = (structure.slot - np.arange(len(values))[:, None]) % booklets.blocks
        values[place >= booklets.answered] = MISSING

    truth = Truth(settings.family, structure, items, sigma, theta)
    return Dataset(Responses(values, structure), truth.named(), truth.align)


def draw_test(settings: Settings, seed: np.random.SeedSequence) -> tuple[NDArray, NDArray]:
    """Item parameters (rows, items) and the traits' covariance.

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
    if settings.bank:
        return settings.bank.values, sigma

    for key in {"slopes", "locations", "thresholds"} - {f"{p.group}s" for p in family.parameters}:
        if getattr(settings, key) is not None:
            raise InputError(f"The {family.name} model has no {key}. Remove this key.", key)
    items = np.ones((len(rows), len(structure.items)))
    for row, item in np.argwhere(family.present(structure.categories)):
        parameter, step = rows[row]
        stated = getattr(settings, f"{parameter.group}s", None)
        value = _source(stated, parameter, structure, item, step)
        items[row, item] = value.draw(rngs[row], 1)[0] if isinstance(value, Distribution) else value

    first = settings.first_slope
    if first != "drawn" and not (is_number(first) and first > 0):
        raise InputError(f'Give a positive number or "drawn", not {first!r}.', "first_slope")
    drawn = settings.slopes is None or isinstance(settings.slopes, Mapping)
    if drawn and first != "drawn":
        items[0, structure.slot == 0] = first
    return items, sigma


def _source(
    stated: Any, parameter: Parameter, structure: Structure, item: int, step: int
) -> Distribution | float:
    """The distribution or the value that a setting gives to one parameter of one item."""
    key, steps = f"{parameter.group}s", parameter.steps(structure.categories[item])
    if stated is None:
        default = resolve(parameter.truth or parameter.prior, step, steps)
        if isinstance(default, Pooled):
            kind = "lognormal" if parameter.role in {"slope", "gap"} else "normal"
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
    if not is_number(value) or (parameter.role in {"slope", "gap"} and value <= 0):
        raise InputError(
            f"{value!r} cannot be a {parameter.group}. Give a valid number, a list, or a table "
            'such as { distribution = "uniform", low = 0.5, high = 2 }.',
            key,
        )
    return float(value)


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
    """Answers (persons, items) by persons with traits ``theta``."""
    vectors, categories = np.array(structure.vectors), np.array(structure.categories)
    answers = []
    for some in np.array_split(theta, 1 + len(theta) * len(vectors) // 200_000):
        cumulative = family.probabilities(some @ vectors.T, items, categories).cumsum(0)
        passed = (cumulative[:-1] < rng.random(cumulative.shape[1:])).sum(0, dtype=np.int8)
        answers.append(np.minimum(passed, categories - 1, dtype=np.int8))
    return np.concatenate(answers)
