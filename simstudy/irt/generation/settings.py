"""The built-in generator's settings, checked without drawing anything."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, create_model

from simstudy.checking import OneOrMore, Whole
from simstudy.contracts import InputError
from simstudy.irt.build import check_binary, check_shared
from simstudy.irt.catalogue import DEFAULT_MODEL, MODELS, Entry, find_model, related_models
from simstudy.irt.data import MAX_CATEGORIES, MAX_CELLS, MAX_ITEMS, MAX_PERSONS, MAX_TRAITS
from simstudy.irt.generation.correlations import correlation_matrix, positive_definite, read_matrix
from simstudy.irt.generation.groups import GroupSettings
from simstudy.irt.generation.item_rules import is_rule
from simstudy.irt.generation.shapes import Shape
from simstudy.irt.generation.violations import Violations
from simstudy.irt.io.item_files import ItemBank, read_item_bank
from simstudy.irt.items.family import Family
from simstudy.irt.populations.base import Population
from simstudy.irt.populations.regression import LatentRegression
from simstudy.irt.structure import Structure, numbered


def keys_of(entry: Entry) -> set[str]:
    """A model's own settings: one for each group of item parameters, and its population's."""
    free = entry.family.parameters[1:] if entry.family.fixed_slope else entry.family.parameters
    return {f"{p.group}s" for p in free} | entry.population.settings()


MODEL_KEYS = sorted({key for entry in MODELS.values() for key in keys_of(entry)})
_fields: dict[str, Any] = dict.fromkeys(MODEL_KEYS, (Any, None))
_ModelSettings: Any = create_model("ModelSettings", __base__=(GroupSettings, Violations), **_fields)


class Settings(_ModelSettings):
    """The manual's pages on the CMGGUM and the ogive models describe each setting."""

    persons: Annotated[Whole, Field(ge=10, le=MAX_PERSONS)]
    model: Any = DEFAULT_MODEL
    traits: Annotated[Whole, Field(ge=1, le=MAX_TRAITS)] | None = None
    items_per_trait: Annotated[list[Annotated[Whole, Field(ge=1, le=MAX_ITEMS)]], OneOrMore] = [15]
    categories: Annotated[list[Annotated[Whole, Field(ge=2, le=MAX_CATEGORIES)]], OneOrMore] = [4]
    design_vectors: list[list[float]] | None = None
    correlation: Any = None
    covariance: list[list[float]] | None = None
    items: str | None = None
    threshold_trend: Annotated[float, Field(strict=True)] | None = None
    first_slope: Any = None
    item_set: Annotated[Whole, Field(ge=1)] = 1
    redraw_items: Annotated[bool, Field(strict=True)] = False
    population: Literal["normal", "skewed", "heavy-tailed", "bimodal"] = "normal"  # its shape
    skewness: Annotated[float, Field(ge=-5, le=5, strict=True)] | None = None
    kurtosis: Annotated[float, Field(le=40, strict=True)] | None = None

    @property
    def shape(self) -> Shape:
        return Shape(self.population, self.skewness, self.kurtosis)

    @cached_property
    def entry(self) -> Entry:
        return find_model(self.model)

    @property
    def family(self) -> Family:
        return self.entry.family

    @cached_property
    def related_keys(self) -> set[str]:
        """Models of the same items pass over each other's, so that the model can be a factor."""
        related = [entry for _, entry in related_models(self.family)]
        return {key for entry in (self.entry, *related) for key in keys_of(entry)}

    @cached_property
    def bank(self) -> ItemBank | None:
        if self.items is None:
            return None
        of_populations = {key for entry in MODELS.values() for key in entry.population.settings()}
        self._refuse_beside("items", *(set(MODEL_KEYS) - of_populations))
        self._refuse_beside("items", "items_per_trait", "categories", "design_vectors")
        self._refuse_beside("items", "first_slope", "item_set", "redraw_items", "threshold_trend")
        bank = read_item_bank(self.items, self.family)
        self._check_saved_model(bank)
        return bank

    @cached_property
    def structure(self) -> Structure:
        structure = self.bank.parameters.structure if self.bank else self._described_structure()
        check_binary(self.family, structure)
        check_shared(self.family, structure)
        population = self.entry.population
        population.check_test(structure, str(self.model))
        self.shape.check()
        if self.shape != Shape() and not self.entry.is_normal:
            raise InputError(
                f"`{self.model}` states its traits' distribution itself. Remove `population`, "
                "`skewness` and `kurtosis`.",
                "population",
            )
        structure = self.with_groups(structure, self.persons)
        is_free = population.has_correlation_matrix or len(structure.traits) == 1
        if structure.has_background and not (population.has_free_covariance and is_free):
            raise InputError(
                f"`{self.model}` has no groups or covariates. Choose a model of freely correlated "
                "traits.",
                "groups" if structure.groups else "covariates",
            )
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
        self.check_violations(structure)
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
            vectors = read_matrix(self.design_vectors, "design_vectors")
            if not (vectors.any(1).all() and vectors.any(0).all()):
                raise InputError(
                    "Give every item and every trait a weight that is not 0.",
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
        if self.covariance is not None:
            self._refuse_beside("covariance", "correlation")
            return positive_definite(
                read_matrix(self.covariance, "covariance"), traits, "covariance"
            )
        if self.correlation is None and self.bank:
            return self.bank.parameters.covariance[:traits, :traits]
        if self.correlation is None:
            return np.eye(traits)
        if isinstance(self.correlation, str) and self.correlation == "uniform":
            return None
        sd = self.trait_sd
        return correlation_matrix(self.correlation, traits) * np.outer(sd, sd)

    @property
    def trait_sd(self) -> NDArray[np.float64]:
        """What goes with a stated `correlation`: 1, or the SDs on which saved items were fitted."""
        traits = len(self.structure.traits)
        return self.bank.parameters.sd[:traits] if self.bank else np.ones(traits)

    @cached_property
    def latent_structure(self) -> Population:
        return self.entry.population.for_generator(self.structure, self.given)

    @property
    def true_population(self) -> Population:
        """The `latent_structure`, with any groups and covariates."""
        if not self.structure.has_background:
            return self.latent_structure
        return LatentRegression.of_test(self.structure)

    @cached_property
    def given(self) -> dict[str, Any]:
        """The settings that are not None, with a saved fit's values for the population's."""
        given = {key: value for key, value in self if value is not None}
        bank, population = self.bank, self.entry.population
        if bank is None or bank.record is None or bank.record.get("model") != self.model:
            return given
        options = bank.record.get("options", {})
        of_generator = {parameter.setting for parameter in population.parameters}
        saved = {key: options.get(key) for key in population.settings() - of_generator}
        stated = given.keys() & {"correlation", "covariance"}
        if population.has_general and (self.family.has_general_slope or not stated):
            # A general ability's covariances with the traits are its population's parameters.
            saved |= dict.fromkeys(of_generator, bank.parameters.covariance[:-1, -1].tolist())
        return {key: value for key, value in saved.items() if value is not None} | given

    @property
    def passed_over(self) -> list[str]:
        """The settings of related models that this one has no use for."""
        used = keys_of(self.entry) | self.latent_structure.covariance_settings
        return sorted({"correlation", "covariance", *self.related_keys} - used)

    @property
    def draws_slopes(self) -> bool:
        stated = self.slopes
        is_drawn = stated is None or (isinstance(stated, Mapping) and not is_rule(stated))
        return is_drawn and not self.family.fixed_slope

    def refuse_unused(self) -> None:
        """For a model that is no factor, and so has no reason to pass over a setting."""
        for key in self.passed_over:
            if getattr(self, key) is not None:
                raise InputError(
                    f"`{self.model}` does not use `{key}`. Remove it, or choose another model.", key
                )

    def _check_saved_model(self, bank: ItemBank) -> None:
        """A saved fit's slopes go with its abilities' covariance, which the model must keep.

        Models of freely correlated subtests keep any.
        """
        traits = len(bank.parameters.structure.traits)
        if bank.record is None or self.entry.population.has_correlation_matrix or traits == 1:
            return
        if (saved := bank.record.get("model")) != self.model:
            raise InputError(
                f"The saved fit is of `{saved}`, and its items would mean something else in "
                f"`{self.model}`. Choose the fit's model, or a fit of this one.",
                "items",
            )

    def _refuse_beside(self, key: str, *others: str) -> None:
        for other in self.model_fields_set.intersection(others):
            if getattr(self, other) is not None:
                raise InputError(f"`{key}` already settles `{other}`. Remove one of them.", other)
