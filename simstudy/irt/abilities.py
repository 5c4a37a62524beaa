"""How a general ability relates to the subtests' specific ones.

A model that has one lists it after the specific abilities, in covariance matrices and in scores.
The functions here take NumPy or JAX arrays. A *root* times its transpose is that covariance.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from simstudy.contracts import InputError
from simstudy.irt.checking import unknown
from simstudy.irt.distributions import is_number
from simstudy.irt.items.family import Array
from simstudy.irt.structure import Structure

GENERAL = "general"
Form = Literal["correlated", "separate", "single", "hierarchical-1", "hierarchical-2", "additive"]
WITH_GENERAL = ("hierarchical-1", "hierarchical-2", "additive")


def as_one_trait(structure: Structure) -> Structure:
    """The same items, all measuring the general ability."""
    if len(structure.traits) == 1:
        return structure
    return replace(structure, traits=(GENERAL,), vectors=((1.0,),) * len(structure.items))


def check_subtests(structure: Structure, form: Form, model: str) -> None:
    if form not in (*WITH_GENERAL, "single"):
        return
    if not structure.is_between:
        raise InputError(
            f"`{model}` needs every item to belong to one subtest. Remove the design vectors.",
            "model",
        )
    if form != "single" and len(structure.traits) < 2:
        raise InputError(
            f"`{model}` needs two or more subtests. Name them as traits, or use "
            "`ogive-unidimensional`.",
            "model",
        )
    if form != "single" and GENERAL in structure.traits:
        raise InputError(f"`{model}` calls its general ability `{GENERAL}`. Rename that subtest.")


def by_subtest(structure: Structure, given: Any, key: str) -> tuple[float, ...]:
    """One number for each subtest, from a number, a list, or a table by name."""
    traits = structure.traits
    if isinstance(given, Mapping):
        given = {str(trait): value for trait, value in given.items()}
        for trait in sorted(given.keys() - set(traits)):
            raise unknown("subtest", trait, traits, key)
        values = [given.get(trait) for trait in traits]
    else:
        values = list(given) if isinstance(given, list | tuple) else [given] * len(traits)
    if len(values) != len(traits) or not all(map(is_number, values)):
        raise InputError(
            f"`{key}` is {given!r}. Give a number for each of the {len(traits)} subtests.", key
        )
    return tuple(map(float, values))


def composite_weights(structure: Structure, given: Any) -> tuple[float, ...]:
    """Hierarchical 2's λ. By default the composite is the mean of the specific abilities."""
    weights = by_subtest(
        structure, 1 / len(structure.traits) if given is None else given, "weights"
    )
    if min(weights) < 0 or max(weights) == 0:
        raise InputError("Give weights of 0 or more, and at least one above 0.", "weights")
    return weights


def factor_root(loadings: Array, residuals: Array) -> Array:
    """For θᵥ = loadingᵥ·θ₀ + residualᵥ·εᵥ, where θ₀ and the εᵥ are independent and standard."""
    xp, eye = loadings.__array_namespace__(), np.eye(len(loadings) + 1)
    return eye * xp.append(residuals * xp.ones_like(loadings), 1) + xp.outer(
        xp.append(loadings, 0), eye[-1]
    )


def general_given(loadings: Array, theta: Array, normal: Array) -> Array:
    """A draw of hierarchical 1's general ability, given the specific ones (traits, persons)."""
    precision = 1 + loadings @ loadings
    return loadings @ theta / precision + normal / precision**0.5


def with_composite(weights: tuple[float, ...], rows: Array) -> Array:
    """Specific abilities (traits, ...) or a root of their covariance, with Σλᵥθᵥ added last."""
    return np.vstack([np.eye(len(weights)), weights]) @ rows


def independent_slopes(structure: Structure, items: Array, correlations: Array) -> Array:
    """Additive items (..., rows, items) that answer alike when all abilities are uncorrelated.

    The part of a specific ability that goes with the general one moves to the general slope,
    which may then be negative. ``correlations`` is (..., traits).
    """
    xp, r = items.__array_namespace__(), correlations[..., structure.home]
    alpha, gamma, alpha0 = xp.moveaxis(items, -2, 0)
    return xp.stack([alpha * xp.sqrt(1 - r**2), gamma, alpha0 + alpha * r], -2)
