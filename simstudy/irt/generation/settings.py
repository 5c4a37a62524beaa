"""The built-in generator's settings, checked without drawing anything."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from simstudy.contracts import InputError
from simstudy.irt import abilities
from simstudy.irt.build import check_binary, find_family
from simstudy.irt.checking import Checked, OneOrMore, Share, Whole
from simstudy.irt.data import (
    MAX_CATEGORIES,
    MAX_CELLS,
    MAX_ITEMS,
    MAX_PERSONS,
    MAX_TRAITS,
)
from simstudy.irt.distributions import is_number
from simstudy.irt.generation.item_rules import is_rule
from simstudy.irt.io.item_files import ItemBank, read_item_bank
from simstudy.irt.items.family import Family
from simstudy.irt.items.ogive import ADDITIVE, OGIVE
from simstudy.irt.structure import Structure, numbered

# The setting that ties the subtests to the general ability, in each model that has one.
LINKS = {
    "hierarchical-1": "loadings",
    "hierarchical-2": "weights",
    "additive": "general_correlations",
}


class Booklets(Checked):
    """Each trait's items are dealt into ``blocks``; a person gets ``answered`` consecutive ones."""

    blocks: Annotated[Whole, Field(ge=2)]
    answered: Annotated[Whole, Field(ge=2)]


class Settings(Checked):
    """The manual's pages on the CMGGUM and the ogive models describe each setting."""

    persons: Annotated[Whole, Field(ge=10, le=MAX_PERSONS)]
    model: Any = "cmggum"
    traits: Annotated[Whole, Field(ge=1, le=MAX_TRAITS)] | None = None
    items_per_trait: Annotated[list[Annotated[Whole, Field(ge=1, le=MAX_ITEMS)]], OneOrMore] = [15]
    categories: Annotated[list[Annotated[Whole, Field(ge=2, le=MAX_CATEGORIES)]], OneOrMore] = [4]
    design_vectors: list[list[float]] | None = None
    correlation: Any = None
    covariance: list[list[float]] | None = None
    items: str | None = None
    slopes: Any = None
    locations: Any = None
    thresholds: Any = None
    threshold_trend: Annotated[float, Field(strict=True)] | None = None
    intercepts: Any = None
    general_slopes: Any = None
    loadings: Any = None
    weights: Any = None
    general_correlations: Any = None
    first_slope: Any = None
    item_set: Annotated[Whole, Field(ge=1)] = 1
    redraw_items: Annotated[bool, Field(strict=True)] = False
    population: Literal["normal", "skewed", "heavy-tailed", "bimodal"] = "normal"
    missing: Share = 0.0
    booklets: Booklets | None = None
    careless: Share = 0.0

    @cached_property
    def family(self) -> Family:
        return find_family(self.model)[0]

    @cached_property
    def form(self) -> abilities.Form:
        return find_family(self.model)[1]

    @property
    def is_ogive(self) -> bool:
        """These models pass over each other's settings, so that the model can be a factor."""
        return self.family in (OGIVE, ADDITIVE)

    @cached_property
    def bank(self) -> ItemBank | None:
        if self.items is None:
            return None
        self._refuse_beside("items", "items_per_trait", "categories", "design_vectors", "slopes")
        self._refuse_beside("items", "locations", "thresholds", "first_slope", "item_set")
        self._refuse_beside("items", "redraw_items", "intercepts", "general_slopes")
        self._refuse_beside("items", "threshold_trend")
        bank = read_item_bank(self.items, self.family)
        self._check_saved_model(bank)
        return bank

    @cached_property
    def structure(self) -> Structure:
        structure = self.bank.structure if self.bank else self._described_structure()
        check_binary(self.family, structure)
        abilities.check_subtests(structure, self.form, str(self.model))
        found, items = len(structure.traits), len(structure.items)
        if self.traits not in (None, found):
            raise InputError(f"The items measure {found} traits. Set that, or omit it.", "traits")
        if found > MAX_TRAITS or items > MAX_ITEMS:
            limits = f"{MAX_TRAITS} traits and {MAX_ITEMS:,} items"
            raise InputError(f"The test exceeds the limits of {limits}. Shorten it.", "traits")
        if self.persons * items * max(structure.categories) > MAX_CELLS:
            raise InputError(
                f"Persons × items × categories exceeds {MAX_CELLS:,}. Use fewer.", "persons"
            )
        if self.booklets:
            shortest = np.bincount(structure.home).min()
            if not self.booklets.answered <= self.booklets.blocks <= shortest:
                raise InputError(
                    f"Make `answered` at most `blocks`, and `blocks` at most {shortest}, the "
                    "length of the shortest subscale.",
                    "booklets",
                )
        return structure

    def _described_structure(self) -> Structure:
        if self.design_vectors is None:
            lengths = self.items_per_trait
            lengths = lengths * (self.traits or 1) if len(lengths) == 1 else lengths
            if len(lengths) != (self.traits or len(lengths)) or not 0 < len(lengths) <= MAX_TRAITS:
                raise InputError(
                    f"{len(lengths)} lengths are listed. Give one number, or one for each trait.",
                    "items_per_trait",
                )
            vectors = np.repeat(np.eye(len(lengths)), lengths, 0)
        else:
            self._refuse_beside("design_vectors", "items_per_trait")
            vectors = _matrix(self.design_vectors, "design_vectors")
            leads = set((vectors != 0).argmax(1))
            if not vectors.any(1).all() or len(leads) < vectors.shape[1]:
                raise InputError(
                    "Give every item a weight that is not 0, and make every trait the first one "
                    "that some item measures.",
                    "design_vectors",
                )
        if not self.categories or len(vectors) % len(self.categories):
            raise InputError(
                f"{len(self.categories)} counts are listed for {len(vectors)} items. Give one "
                "for each, or a pattern that repeats a whole number of times.",
                "categories",
            )
        items, traits = map(numbered, vectors.shape)
        unstated = self.family.binary and "categories" not in self.model_fields_set
        categories = np.resize(2 if unstated else self.categories, len(items)).tolist()
        return Structure(items, traits, tuple(categories), tuple(map(tuple, vectors.tolist())))

    @cached_property
    def sigma(self) -> NDArray[np.float64] | None:
        """The traits' covariance matrix, or None if it is drawn with the items."""
        traits = len(self.structure.traits)
        saved = self._saved
        if self.covariance is not None:
            self._refuse_beside("covariance", "correlation")
            return _positive_definite(_matrix(self.covariance, "covariance"), traits, "covariance")
        if self.correlation is None:
            return np.eye(traits) if saved is None else saved
        if isinstance(self.correlation, str) and self.correlation == "uniform":
            return None
        sd = self.trait_sd
        return _correlation_matrix(self.correlation, traits) * np.outer(sd, sd)

    @cached_property
    def trait_sd(self) -> NDArray[np.float64]:
        """What goes with a stated `correlation`: 1, or the SDs on which saved items were fitted."""
        saved = self._saved
        return np.ones(len(self.structure.traits)) if saved is None else np.sqrt(saved.diagonal())

    @property
    def _saved(self) -> NDArray[np.float64] | None:
        """The traits' covariance in a saved fit."""
        if self.bank is None or self.bank.covariance is None:
            return None
        traits = len(self.structure.traits)
        return self.bank.covariance[:traits, :traits]

    @cached_property
    def links(self) -> NDArray[np.float64]:
        """What ties each subtest to the general ability: its loading, weight or correlation."""
        key, bank = LINKS[self.form], self.bank
        if getattr(self, key) is not None:
            return self.read_links(key, getattr(self, key))
        if key == "weights":
            return self.read_links(key, bank.weights if bank else None)
        if key == "loadings" and (self.correlation is not None or self.covariance is not None):
            return self.read_links(key, self._loading_for_correlation())
        if bank and bank.covariance is not None:
            return bank.covariance[:-1, -1]
        return self.read_links(key, 1 if key == "loadings" else 0)

    def read_links(self, key: str, given: Any) -> NDArray[np.float64]:
        if key == "weights":
            return np.array(abilities.composite_weights(self.structure, given))
        links = np.array(abilities.by_subtest(self.structure, given, key))
        if key == "general_correlations" and np.abs(links).max() >= 1:
            raise InputError(f"{given} is out of range. Stay between −1 and 1.", key)
        if key == "loadings" and links.min() < 0:
            raise InputError(f"{given} is out of range. Give loadings of 0 or more.", key)
        return links

    def _loading_for_correlation(self) -> float:
        """Hierarchical 1's subtests, if all have the loading β, correlate at β² / (1 + β²)."""
        if self.covariance is None and self.sigma is not None:
            traits = len(self.structure.traits)
            rho = _correlation_matrix(self.correlation, traits)[np.triu_indices(traits, 1)]
            if rho.min() == rho.max() >= 0:
                return float(np.sqrt(rho[0] / (1 - rho[0])))
        key = "correlation" if self.covariance is None else "covariance"
        raise InputError(
            f"`{self.model}` cannot have this {key}. Give one `correlation` of 0 or more for all "
            "subtests, or set `loadings`.",
            key,
        )

    @property
    def passed_over(self) -> list[str]:
        """The settings for relating traits that this model has no use for."""
        used = {LINKS.get(self.form)}
        if self.form == "additive":
            used.add("general_slopes")
        elif self.form == "hierarchical-1":
            used.add("correlation")
        elif self.form != "single":
            used |= {"correlation", "covariance"}
        elif len(self.structure.traits) == 1:
            used.add("covariance")
        keys = ("correlation", "covariance", "general_slopes", *LINKS.values())
        return [key for key in keys if key not in used]

    @property
    def draws_slopes(self) -> bool:
        stated = self.slopes
        return stated is None or (isinstance(stated, Mapping) and not is_rule(stated))

    def refuse_unused(self) -> None:
        """For an ability model that is no factor, and so has no reason to pass over a setting."""
        for key in self.passed_over:
            if getattr(self, key) is not None:
                raise InputError(
                    f"`{self.model}` does not use `{key}`. Remove it, or choose another model.", key
                )

    def _check_saved_model(self, bank: ItemBank) -> None:
        """A saved fit's slopes go with its abilities' covariance, which the model must keep.

        Models of freely correlated subtests keep any.
        """
        merged = self.form == "single" and len(bank.structure.traits) > 1
        rescaled = self.form == "hierarchical-1" and bank.model != self.model
        if bank.covariance is not None and (merged or rescaled):
            raise InputError(
                f"The saved fit is of `{bank.model}`, and its items would mean something else in "
                f"`{self.model}`. Choose the fit's model, or a fit of this one.",
                "items",
            )

    def _refuse_beside(self, key: str, *others: str) -> None:
        for other in self.model_fields_set.intersection(others):
            if getattr(self, other) is not None:
                raise InputError(f"`{key}` already settles `{other}`. Remove one of them.", other)


def _matrix(rows: Any, key: str) -> NDArray[np.float64]:
    lengths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in rows}
    if len(lengths) != 1 or 0 in lengths or not all(is_number(v) for row in rows for v in row):
        raise InputError("Give rows of numbers, all of the same length.", key)
    return np.array(rows, float)


def _correlation_matrix(given: Any, traits: int) -> NDArray[np.float64]:
    upper = np.triu_indices(traits, 1)
    values = [given] * max(len(upper[0]), 1) if is_number(given) else given
    if not isinstance(values, list | tuple | np.ndarray):
        raise InputError(
            f'Give a number, a list, a matrix or "uniform", not {given!r}.', "correlation"
        )
    if all(map(is_number, values)):
        if len(values) != len(upper[0]) and not is_number(given):
            raise InputError(
                f"{len(values)} correlations are listed, but `traits` = {traits} needs "
                f"{len(upper[0])}. Change that, or list the upper triangle, row by row.",
                "correlation",
            )
        if any(abs(value) >= 1 for value in values):
            raise InputError(f"{given} is out of range. Stay between −1 and 1.", "correlation")
        matrix = np.eye(traits)
        matrix[upper] = matrix.T[upper] = values
    else:
        matrix = _matrix(values, "correlation")
    if (matrix.diagonal() != 1).any():
        raise InputError("Put 1 on the diagonal, or set `covariance` instead.", "correlation")
    return _positive_definite(matrix, traits, "correlation")


def _positive_definite(matrix: NDArray, traits: int, key: str) -> NDArray[np.float64]:
    if matrix.shape != (traits, traits) or not np.allclose(matrix, matrix.T, atol=1e-10):
        raise InputError(f"Give a symmetric {traits} × {traits} matrix, or change `traits`.", key)
    smallest = np.linalg.eigvalsh(matrix)[0]
    if smallest <= 1e-10:
        raise InputError(
            f"The {key} matrix is not positive definite (its smallest eigenvalue is "
            f"{smallest:.3g}), so no population has it. Move the correlations closer to zero, "
            "or check their signs and order.",
            key,
        )
    return matrix
