"""Reading the truth that a researcher's generator states by name into arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.items.family import Family, Parameter
from simstudy.irt.naming import pair_label
from simstudy.irt.structure import Structure
from simstudy.irt.truth.estimate_arrays import in_order, stem

THETA, THETA_MEAN = "theta", "theta_mean"
OF_TRAITS = (THETA, THETA_MEAN, "rho", "sigma")


@dataclass(frozen=True)
class TruthTable:
    """A data set's ``truth``, in which a parameter is one array, or has a name for each element.

    Every reader gives NaN for what is not stated. What is stated in a form that cannot be read is
    refused if the table is ``strict``, and otherwise counts as not stated.
    """

    truth: Mapping[str, Any]
    structure: Structure
    strict: bool = True

    @cached_property
    def stems(self) -> set[str]:
        return {stem(name) for name in self.truth}

    @cached_property
    def item_stems(self) -> set[str]:
        """The names under which every item has a value."""
        items = self.structure.items
        return {
            name
            for name in self.stems - set(OF_TRAITS)
            if _length(self.truth.get(name)) == len(items)
            or all(f"{name}[{i}]" in self.truth or f"{name}[{i},1]" in self.truth for i in items)
        }

    def items(self, family: Family) -> NDArray:
        """(rows, items)."""
        return np.vstack([self._parameter(parameter) for parameter in family.parameters])

    def pairs(self, name: str) -> NDArray:
        """(traits, traits), from a matrix. Correlations may also be a number or the triangle."""
        traits = self.structure.traits
        upper = np.triu_indices(len(traits), 1)
        whole = np.full((len(traits), len(traits)), np.nan)
        if name in self.truth:
            given = _numbers(self.truth[name], traits)
            if given.shape == whole.shape and np.allclose(given, given.T, equal_nan=True):
                whole = given
            elif name == "rho" and given.shape in ((), upper[0].shape):
                whole[upper] = whole.T[upper] = given
            else:
                self._refuse(name, f"a symmetric {len(traits)} × {len(traits)} matrix")
        labels = [pair_label(name, traits, a, b) for a, b in np.ndindex(whole.shape)]
        found = self._with_elements(name, whole, labels)
        return np.where(np.isnan(found), found.T, found)

    def by_trait(self, name: str, suffix: str = "") -> NDArray:
        """(traits,), from one number, one for each trait, or the names ``name[TRAIT<suffix>]``."""
        traits = self.structure.traits
        whole = np.full(len(traits), np.nan)
        if name in self.truth and not suffix:
            given = _numbers(self.truth[name], traits)
            if given.shape in ((), whole.shape):
                whole[:] = given
            else:
                self._refuse(name, f"one number for each of the {len(traits)} traits")
        named = np.array([self.truth.get(f"{name}[{trait}{suffix}]", np.nan) for trait in traits])
        return np.where(np.isnan(named), whole, named)

    def elements(self, labels: Sequence[str]) -> NDArray:
        """Of what is only ever stated element by element."""
        return np.array([self.truth.get(label, np.nan) for label in labels], float)

    def theta(self) -> NDArray | None:
        """(persons, columns), in whatever size it was given."""
        if THETA not in self.truth:
            return None
        theta = _numbers(self.truth[THETA], ())
        if theta.ndim not in (1, 2) or not theta.size:
            return None
        return theta.reshape(len(theta), -1)

    def _parameter(self, parameter: Parameter) -> NDArray:
        """(steps, items)."""
        structure, name = self.structure, parameter.name
        counts = np.array([parameter.steps(count) for count in structure.categories])
        whole = np.full((len(counts), counts.max()), np.nan)
        if name in self.truth and whole.size:
            given = _numbers(self.truth[name], structure.items)
            if given.shape == (len(counts),) and counts.max() == 1:
                given = given[:, None]
            shared = given.shape == (counts.max(),) and counts.max() != len(counts)
            if given.shape not in ((), whole.shape) and not shared:
                shape = whole.shape if parameter.count else whole.shape[:1]
                self._refuse(name, f"an array of the shape {shape}, with a row for each item")
            elif given.shape == whole.shape and _padded_on_the_left(given, counts):
                self._refuse(name, "rows that start with each item's first value, padded after")
            else:
                whole[:] = given
        owners = parameter.owners(structure)
        labels = [parameter.label(owners[i], k) for i, k in np.ndindex(whole.shape)]
        return self._with_elements(name, whole, labels).T

    def _with_elements(self, name: str, whole: NDArray, labels: Sequence[str]) -> NDArray:
        """An array with the values that are stated one by one, under these ``labels``."""
        named = np.array([self.truth.get(label, np.nan) for label in labels], float)
        named = named.reshape(whole.shape)
        if self.strict and labels:
            only_elements = name in self.stems and name not in self.truth
            if only_elements and not self._names_some(name, labels):
                raise InputError(
                    f"The truths `{name}[…]` name nothing in this test. Write them like "
                    f"`{labels[-1]}`, or give `{name}` as one array.",
                    name,
                )
            if (np.abs(named - whole) > 0).any():
                raise InputError(
                    f"The truth gives `{name}` as an array and by element, and they differ. Keep "
                    "one of the two forms.",
                    name,
                )
        return np.where(np.isnan(named), whole, named)

    def _names_some(self, name: str, labels: Sequence[str]) -> bool:
        with_general = (f"{name}[{trait},general]" for trait in self.structure.traits)
        return any(label in self.truth for label in (*labels, *with_general))

    def _refuse(self, name: str, wanted: str) -> None:
        if self.strict:
            found = _numbers(self.truth[name], ()).shape
            raise InputError(
                f"The truth `{name}`, of the shape {found}, does not fit this test. Give {wanted}, "
                "or another name if it means something else.",
                name,
            )


def _length(value: Any) -> int | None:
    try:
        return len(value)
    except TypeError:
        return None


def _numbers(value: Any, labels: Sequence[str]) -> NDArray:
    """An array of floats, which is empty if the value is none. Short rows are padded with NaN.

    A pandas object whose index holds the ``labels`` is put in their order.
    """
    value = in_order(value, labels)
    if isinstance(value, list | tuple) and value and all(_length(row) is not None for row in value):
        width = max(map(len, value))
        value = [[*row, *[np.nan] * (width - len(row))] for row in value]
    try:
        return np.array(value, float)
    except TypeError, ValueError:
        return np.empty(0)


def _padded_on_the_left(values: NDArray, counts: NDArray) -> bool:
    """Whether a short item's row starts with padding and ends with a value, as R's GGUM has it."""
    filled = np.nan_to_num(values[counts < values.shape[1]]) != 0
    return bool((~filled[:, 0] & filled[:, -1]).any())
