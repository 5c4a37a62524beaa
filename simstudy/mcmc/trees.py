"""Records of arrays that have a first axis of chains or of data sets."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np


def stack[Tree](records: Sequence[Tree]) -> Tree:
    """Several records as one, with a new first axis."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *records)


def concatenate[Tree](records: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *records)


def select[Tree](record: Tree, index: Any) -> Tree:
    """A NumPy copy of part of the first axis."""
    return jax.tree.map(lambda array: np.asarray(array)[index].copy(), record)


def assign[Tree](record: Tree, index: Any, part: Any) -> Tree:
    """A NumPy copy of a record, in which ``part`` replaces some of the first axis."""

    def assigned(array: Any, values: Any) -> Any:
        array = np.array(array)
        array[index] = values
        return array

    return jax.tree.map(assigned, record, part)


def overwrite[Tree](record: Tree, part: Tree, start: Any) -> Tree:
    """As `assign`, from ``start`` onwards and within a compiled program."""
    return jax.tree.map(
        lambda whole, new: jax.lax.dynamic_update_slice_in_dim(whole, new, start, 0), record, part
    )
