"""Response data, and the limits on their size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd

from simstudy.checking import unknown
from simstudy.contracts import Dataset, Estimation, InputError
from simstudy.irt.background import Background
from simstudy.irt.identification import check_counts, check_covariates, check_group_sizes
from simstudy.irt.structure import Structure, numbered
from simstudy.irt.truth.alignment import Aligned
from simstudy.irt.truth.outline import Outline
from simstudy.irt.truth.stated_truth import align_dataset, outline_dataset

MISSING = -1
MAX_PERSONS = 1_000_000
MAX_ITEMS = 2_000
MAX_TRAITS = 12
MAX_CATEGORIES = 11
# Persons × items × categories. The estimators hold two float32 arrays of this size.
MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class Responses:
    """Answers as (persons, items) codes from 0, with `MISSING` for no answer.

    `Responses.from_array` builds them from a plain array or a DataFrame.

    Attributes
    ----------
    group : (persons,), each one's position among the structure's ``groups``, if it has any.
    covariates : (persons, covariates), in the order in which the structure names them.
    """

    values: NDArray[np.int8]
    structure: Structure
    group: NDArray[np.intp] | None = None
    covariates: NDArray[np.float64] | None = None

    @classmethod
    def from_array(
        cls,
        values: ArrayLike,
        *,
        categories: int | Sequence[int],
        traits: ArrayLike | None = None,
        items: Sequence[str] | None = None,
        lowest: int = 0,
        groups: ArrayLike | None = None,
        reference: Any = None,
        covariates: Mapping[str, ArrayLike] | None = None,
    ) -> Responses:
        """Responses from a table of answers.

        Parameters
        ----------
        values : (persons, items)
            Whole numbers or Booleans. NaN, a masked cell and `MISSING` stand for no answer.
        categories : how many all items have, or each. It is never guessed, since a sample may
            leave a category unused.
        traits : (items,) or (items, traits), optional
            Each item's trait, or its design vector. Named traits keep the order in which they
            first appear; numbered ones are sorted, and count from 1. By default there is one.
        items : the items' names. By default a DataFrame's, or else their positions from 1.
        lowest : the code of the lowest category, such as 1 for answers from 1 to 5.
        groups : (persons,), optional
            Each person's group.
        reference : the group that sets the scale. By default it is one called "reference", or else
            the first in sorted order or among a Categorical's categories.
        covariates : each one's values (persons,) by name, as in a DataFrame. 0 must lie among them.

        Examples
        --------
        >>> Responses.from_array(answers, categories=4, traits=["calm"] * 6 + ["order"] * 6)
        """
        table = _as_table(values)
        count = table.shape[1]
        if items is None:
            columns = list(getattr(values, "columns", ()))
            named = columns and all(isinstance(column, str) for column in columns)
            items = columns if named else numbered(count)
        counts = np.full(count, categories) if np.ndim(categories) == 0 else np.array(categories)
        if counts.shape != (count,) or not np.isin(counts, range(2, MAX_CATEGORIES + 1)).all():
            raise InputError(
                f"`categories` is {categories!r}. Give a number from 2 to {MAX_CATEGORIES}, or one "
                f"for each of the {count} items.",
                "categories",
            )
        if len(items) != count:
            raise InputError(f"{len(items)} names are listed for {count} items.", "items")
        names, vectors = _read_traits(traits, count)
        group_names, group = _read_groups(groups, reference)
        covariate_names = None if covariates is None else tuple(covariates)
        test = tuple(items), names, tuple(counts), tuple(map(tuple, vectors))
        structure = Structure(*test, group_names, covariate_names)

        unanswered = np.isnan(table)
        if lowest > MISSING:  # else that code is an answer
            unanswered |= table == MISSING
        _check_range(table, ~unanswered, structure, lowest)
        codes: NDArray = np.where(unanswered, MISSING, table - lowest)
        if covariates is None or not structure.covariates:
            return cls(codes, structure, group).checked()
        columns = [_as_table([covariates[name]], "covariates")[0] for name in covariates]
        if {len(column) for column in columns} != {len(codes)}:
            raise InputError(f"Give each covariate {len(codes):,} values.", "covariates")
        return cls(codes, structure, group, np.column_stack(columns)).checked()

    @property
    def background(self) -> Background | None:
        """None if the persons have neither groups nor covariates."""
        if not self.structure.has_background:
            return None
        group = np.zeros(len(self.values)) if self.group is None else self.group
        indicators = np.arange(self.structure.group_count)[:, None] == group
        covariates = np.zeros((len(group), 0)) if self.covariates is None else self.covariates
        return Background(indicators.astype(float), covariates.T)

    def of(self, persons: Any) -> Responses:
        """Of the persons that an index selects."""
        group, covariates = (
            None if x is None else x[persons] for x in (self.group, self.covariates)
        )
        return Responses(self.values[persons], self.structure, group, covariates)

    def checked(self) -> Responses:
        """The same answers as the estimators hold them, or an `InputError`."""
        values = self.values
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), MISSING)
        values = np.asarray(values)
        Responses(values, self.structure).check_codes()
        for kind, names in (("item", self.structure.items), ("trait", self.structure.traits)):
            if repeated := [name for name, times in Counter(names).items() if times > 1]:
                raise InputError(f"Two {kind}s are called `{repeated[0]}`. Give each its own name.")
        return replace(self, values=values.astype(np.int8, copy=False))._with_forms()

    def _with_forms(self) -> Responses:
        """With the items that each group has answered, once groups and covariates are in order."""
        structure, persons = self.structure, len(self.values)
        shapes = {
            "group": (persons,) if structure.groups else (),
            "covariates": (persons, len(structure.covariates)) if structure.covariates else (),
        }
        for name, shape in shapes.items():
            if np.shape(getattr(self, name)) != shape:
                raise InputError(
                    f"`{name}` has the shape {np.shape(getattr(self, name))}, but these answers "
                    f"and their structure need {shape or None}. Drop persons with `Responses.of`."
                )
        if (background := self.background) is None or not structure.groups:
            return self
        if not background.groups.any(0).all():
            raise InputError(f"Number the groups from 0 to {len(structure.groups) - 1}.", "groups")
        forms = background.groups.astype(bool) @ (self.values != MISSING)
        return replace(self, structure=replace(structure, forms=forms))

    def check_background(self) -> None:
        """Refuse groups or covariates whose parameters these persons could not show."""
        check_counts(self.structure)
        if (background := self.background) is not None:
            answering = background.of((self.values != MISSING).any(1))
            check_group_sizes(self.structure, answering.groups.sum(1))
            check_covariates(self.structure, background)

    def check_codes(self) -> None:
        """Refuse an answer that is none of its item's categories: it would count as missing."""
        values, items = self.values, len(self.structure.items)
        if values.ndim != 2 or values.shape[1] != items:
            raise InputError(
                f"The answers have the shape {values.shape}, but the test has {items} items. Give "
                "a row for each person, and a column for each item."
            )
        _check_range(values, values != MISSING, self.structure, lowest=0)

    def align_fit(self, dataset: Dataset, estimation: Estimation) -> Aligned:
        """For a study: a finished fit of ``dataset``, and its truth on the same scale."""
        return align_dataset(dataset, estimation)

    def outline_dataset(self, dataset: Dataset) -> Outline:
        """For a study: what estimators may check about ``dataset`` before any fit."""
        checked = self.checked()
        return replace(outline_dataset(dataset), forms=checked.structure.forms, example=checked)

    def indicators(self) -> NDArray[np.float32]:
        """One-hot answers: (traits, categories, slots, persons). No answer is all zeros."""
        codes = self.structure.to_slots(self.values, MISSING).transpose(1, 2, 0)
        categories = np.arange(max(self.structure.categories), dtype=np.int8)
        return (codes[:, None] == categories[:, None, None]).astype(np.float32, order="C")


def _as_table(values: Any, key: str = "values") -> NDArray[np.float64]:
    """(persons, items), with NaN for a cell that is masked or empty."""
    try:
        if hasattr(values, "to_numpy"):
            values = values.astype(float).to_numpy()
        table: NDArray = np.ma.filled(np.ma.asarray(values, float), np.nan)
    except TypeError, ValueError:
        what = (
            "answers as numbers, with NaN for no answer" if key == "values" else f"{key} as numbers"
        )
        raise InputError(f"Give the {what}.", key) from None
    if table.ndim != 2 or not table.size:
        raise InputError(
            f"The answers have the shape {table.shape}. Give them as persons × items.", "values"
        )
    return table


def _read_groups(groups: Any, reference: Any) -> tuple[tuple[str, ...] | None, NDArray | None]:
    """Their names, and each person's position among them."""
    if groups is None:
        return None, None
    coded = pd.Categorical(groups).remove_unused_categories()
    if absent := np.count_nonzero(coded.codes < 0):
        raise InputError(
            f"{absent:,} persons have no group. Give them one, or drop them.", "groups"
        )
    names = list(coded.categories)
    if reference is not None and reference not in names:
        raise unknown("group", reference, names, "reference")
    first = "reference" if reference is None else reference
    coded = coded.reorder_categories(sorted(names, key=lambda name: name != first))
    return tuple(map(str, coded.categories)), coded.codes.astype(np.intp)


def _read_traits(traits: ArrayLike | None, items: int) -> tuple[tuple[str, ...], NDArray]:
    """The traits' names, and the design vectors (items, traits)."""
    given = np.ones(items) if traits is None else np.asarray(traits)
    if given.ndim not in (1, 2) or len(given) != items:
        raise InputError(
            f"Give `traits` one entry for each of the {items} items: its trait's name or number, "
            "or its design vector.",
            "traits",
        )
    if given.ndim == 2:
        if not (given.any(0).all() and given.any(1).all()):
            raise InputError("Give every item and every trait a weight that is not 0.", "traits")
        return numbered(given.shape[1]), given
    if np.issubdtype(given.dtype, np.number):
        labels = np.unique(given)
        return numbered(len(labels)), given[:, None] == labels
    named = given.astype(str)
    names = tuple(dict.fromkeys(named.tolist()))
    return names, named[:, None] == np.array(names)


def _check_range(values: NDArray, answered: NDArray, structure: Structure, lowest: int) -> None:
    highest = lowest + np.array(structure.categories) - 1
    wrong = answered & ~((values >= lowest) & (values <= highest) & (values % 1 == 0))
    if wrong.any():
        person, item = np.argwhere(wrong)[0]
        raise InputError(
            f"Person {person + 1} has the answer {values[person, item]:g} to item "
            f"{structure.items[item]}. Use whole numbers from {lowest} to {highest[item]}, and "
            f"{MISSING} for no answer."
        )
