"""The data as a method sees them, which may leave something out or recode it."""

import warnings
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from simstudy.checking import Checked, Names, OneOrMore, Whole, unknown
from simstudy.contracts import InputError
from simstudy.irt.data import Responses
from simstudy.irt.items.family import Family
from simstudy.irt.keying import CLEARLY_NEGATIVE, falling_items
from simstudy.irt.structure import Structure, numbered
from simstudy.text import listed

Flag = Annotated[bool, Field(strict=True)]


def flags_meaning(true: Any, false: Any) -> BeforeValidator:
    """For an option that takes names, and so would read `true` as one."""
    return BeforeValidator(
        lambda given: (true if given else false) if isinstance(given, bool) else given
    )


class View(Checked):
    """The options that decide it. The manual's page on estimators describes each."""

    groups: Flag = True
    covariates: Any = True
    traits: Annotated[list[Annotated[Whole, Field(ge=1)]], OneOrMore] | None = None
    cross_loadings: Flag = True
    design_vectors: list[list[float]] | None = None
    reverse: Annotated[Literal["auto", False] | Names | None, flags_meaning("auto", False)] = None

    def structure_for(self, structure: Structure) -> Structure:
        """The test that the method takes the answers to be of."""
        traits, vectors = self._traits(structure)
        groups, forms = (structure.groups, structure.forms) if self.groups else (None, None)
        if isinstance(self.reverse, list):
            structure.positions(self.reverse, "reverse")
        parts = structure.items, traits, structure.categories, vectors
        return Structure(*parts, groups, self._covariates(structure), forms)

    def seen(self, data: Responses) -> Responses:
        """The answers with that structure, before any are reversed."""
        structure, covariates = self.structure_for(data.structure), None
        if structure.covariates and data.structure.covariates and data.covariates is not None:
            columns = map(data.structure.covariates.index, structure.covariates)
            covariates = data.covariates[:, list(columns)]
        group = data.group if structure.groups else None
        return replace(data, structure=structure, group=group, covariates=covariates)

    def to_reverse(self, data: Responses, family: Family) -> list[str]:
        """The items to score in reverse. A dominance model is warned of any that it should."""
        if self.reverse == "auto":
            return falling_items(data)
        if self.reverse is None and not family.unfolding and falling_items(data, CLEARLY_NEGATIVE):
            warnings.warn(
                f"Some items fall as the rest rise, which the {family.name} model cannot "
                'describe. Give the method reverse = "auto", or `false` if that is intended.',
                stacklevel=2,
            )
        return list(self.reverse or ())

    def _covariates(self, structure: Structure) -> tuple[str, ...] | None:
        if isinstance(self.covariates, bool):
            return structure.covariates if self.covariates else None
        names = self.covariates if isinstance(self.covariates, list | tuple) else [self.covariates]
        for name in names:
            if name not in (structure.covariates or ()):
                raise unknown("covariate", name, structure.covariates or (), "covariates")
        return tuple(dict.fromkeys(names))

    def _traits(self, structure: Structure) -> tuple[tuple[str, ...], Any]:
        """Their names, and the design vectors."""
        names, vectors = structure.traits, np.array(structure.vectors)
        if self.design_vectors is not None:
            if self.traits or not self.cross_loadings:
                raise InputError(
                    "`design_vectors` already settles `traits` and `cross_loadings`. Remove those.",
                    "design_vectors",
                )
            return self._stated_traits(structure, self.design_vectors)
        if not self.cross_loadings:
            vectors = np.eye(len(names))[np.abs(vectors).argmax(1)]
        if self.traits is None:
            return names, vectors
        into = np.array(self.traits * len(names) if self.traits == [1] else self.traits) - 1
        if len(into) != len(names) or set(into) != set(range(into.max() + 1)):
            raise InputError(
                f"The data have the traits {listed(names)}. Give 1 to merge them all, or say for "
                "each which fitted trait it joins, counting from 1, as in [1, 1, 2].",
                "traits",
            )
        merged = vectors @ np.eye(into.max() + 1)[into]
        merged[np.count_nonzero(merged, 1) == 1] = np.sign(merged[np.count_nonzero(merged, 1) == 1])
        return numbered(into.max() + 1), merged

    @staticmethod
    def _stated_traits(
        structure: Structure, rows: list[list[float]]
    ) -> tuple[tuple[str, ...], Any]:
        widths = set(map(len, rows))
        if len(rows) != len(structure.items) or len(widths) > 1 or not np.any(rows, 1).all():
            raise InputError(
                f"Give each of the {len(structure.items)} items a row of weights, all of one "
                "length, and none all zeros.",
                "design_vectors",
            )
        (width,) = widths
        return structure.traits if width == len(structure.traits) else numbered(width), rows
