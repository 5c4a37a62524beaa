"""The structure of a test: its items, traits and categories, and who answers it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.checking import unknown
from simstudy.contracts import InputError
from simstudy.irt.distributions import is_number

GENERAL = "general"  # the name of an ability that all items measure


def numbered(count: int) -> tuple[str, ...]:
    """The names of items or traits that have no others: their positions, from 1."""
    return tuple(str(position + 1) for position in range(count))


@dataclass(frozen=True)
class Structure:
    """Which item measures which trait, and with how many categories.

    ``vectors`` has one design vector per item: the weight of each trait in what the item
    measures. In a between-item test each vector is a single 1 among zeros.

    ``groups`` and ``covariates`` name those that the persons have, if any. ``forms`` has a row for
    each group, which marks the items that it is given. Without it, all groups get all items.

    Estimators hold items as a (traits, slots) block. Shorter subscales leave slots empty.
    """

    items: tuple[str, ...]
    traits: tuple[str, ...]
    categories: tuple[int, ...]
    vectors: tuple[tuple[float, ...], ...]
    groups: tuple[str, ...] | None = None
    covariates: tuple[str, ...] | None = None
    forms: tuple[tuple[bool, ...], ...] | None = None

    def __post_init__(self) -> None:
        """Lists and arrays serve as tuples, and numbers as names."""
        items, traits = tuple(map(str, self.items)), tuple(map(str, self.traits))
        vectors = tuple(tuple(map(float, vector)) for vector in self.vectors)
        categories = tuple(map(int, self.categories))
        widths = {len(vector) for vector in vectors}
        if not len(items) == len(categories) == len(vectors) or widths - {len(traits)}:
            raise InputError(
                f"A test of {len(items)} items and {len(traits)} traits needs {len(items)} counts "
                f"of categories, and {len(items)} design vectors of {len(traits)} weights each."
            )
        partial_forms = self.forms is not None and not np.all(self.forms)
        parts = {
            "items": items,
            "traits": traits,
            "categories": categories,
            "vectors": vectors,
            "groups": tuple(map(str, self.groups or ())) or None,
            "covariates": tuple(map(str, self.covariates or ())) or None,
            "forms": tuple(map(tuple, np.array(self.forms, bool).tolist()))
            if partial_forms
            else None,
        }
        for name, value in parts.items():
            object.__setattr__(self, name, value)

    @classmethod
    def between_items(
        cls, subscales: dict[str, list[str]], categories: dict[str, int]
    ) -> Structure:
        """A test in which each item measures one trait. Items follow the subscales' order."""
        items = tuple(item for members in subscales.values() for item in members)
        vectors = tuple(
            tuple(float(trait == home) for trait in subscales)
            for home, members in subscales.items()
            for _ in members
        )
        return cls(items, tuple(subscales), tuple(categories[item] for item in items), vectors)

    @cached_property
    def home(self) -> NDArray[np.intp]:
        """The first trait that each item measures: (items,)."""
        return (np.array(self.vectors) != 0).argmax(1)

    @cached_property
    def is_between(self) -> bool:
        return np.array_equal(self.vectors, np.eye(len(self.traits))[self.home])

    @cached_property
    def slot(self) -> NDArray[np.intp]:
        """Each item's position within its trait: (items,)."""
        earlier = np.cumsum(np.eye(len(self.traits), dtype=np.intp)[self.home], 0) - 1
        return earlier[np.arange(len(self.items)), self.home]

    @cached_property
    def directions(self) -> NDArray[np.float64]:
        """The distinct design vectors, (directions, traits). Between items, the traits' own."""
        if self.is_between:
            return np.eye(len(self.traits))
        return np.array(list(dict.fromkeys(self.vectors)))

    @cached_property
    def by_direction(self) -> Structure:
        """The same items as a between-item test, whose traits are the `directions`."""
        if self.is_between:
            return self
        same = (np.array(self.vectors)[:, None] == self.directions).all(-1)
        return replace(self, traits=numbered(len(self.directions)), vectors=same)

    @property
    def has_background(self) -> bool:
        return bool(self.groups or self.covariates)

    @property
    def group_count(self) -> int:
        return len(self.groups) if self.groups else 1

    @cached_property
    def given(self) -> NDArray[np.bool_]:
        """Which items each group is given: (groups, items)."""
        return np.array(self.forms or np.ones((self.group_count, len(self.items))), bool)

    def without_background(self) -> Structure:
        return replace(self, groups=None, covariates=None, forms=None)

    def positions(self, items: Sequence[Any], key: str) -> list[int]:
        """Of the items that a setting names."""
        for item in items:
            if str(item) not in self.items:
                raise unknown("item", item, self.items, key)
        return [self.items.index(str(item)) for item in items]

    def as_one_trait(self) -> Structure:
        """The same items, all measuring the general ability."""
        if len(self.traits) == 1:
            return self
        return replace(self, traits=(GENERAL,), vectors=((1.0,),) * len(self.items))

    def by_trait(self, given: Any, key: str) -> NDArray[np.float64]:
        """One number for each trait, from a setting that is a number, a list or a table by name."""
        if isinstance(given, Mapping):
            given = {str(trait): value for trait, value in given.items()}
            for trait in sorted(given.keys() - set(self.traits)):
                raise unknown("subtest", trait, self.traits, key)
            values = [given.get(trait) for trait in self.traits]
        else:
            values = list(given) if isinstance(given, list | tuple) else [given] * len(self.traits)
        if len(values) != len(self.traits) or not all(map(is_number, values)):
            raise InputError(
                f"`{key}` is {given!r}. Give one number for all, or one for each of the "
                f"{len(self.traits)} traits.",
                key,
            )
        return np.array(values, float)

    def to_slots(self, values: NDArray, fill: object = 0) -> NDArray:
        """Rearrange (..., items) as (..., traits, slots)."""
        shape = (*values.shape[:-1], len(self.traits), self.slot.max() + 1)
        block = np.full(shape, fill, values.dtype)
        block[..., self.home, self.slot] = values
        return block

    def from_slots(self, block: Any) -> Any:
        """Rearrange (..., traits, slots) as (..., items)."""
        return block[..., self.home, self.slot]
