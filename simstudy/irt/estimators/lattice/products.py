"""The two products with the answers, for all chains. Nothing else needs both persons and items.

Chains run along a first axis, `CHAINS` for each data set, and answers have one of data sets.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.grid import Curves, Grid, along, answer_counts, person_curves
from simstudy.irt.estimators.likelihood import Table
from simstudy.mcmc.compilation import each_in_turn
from simstudy.mcmc.stopping import CHAINS


def curves_of_chains(grid: Grid, answers: Answers, table: Table) -> Array:
    """(data sets, traits, chains, nodes, persons), in which order one product makes them."""
    of_data_set = jax.vmap(partial(person_curves, grid), in_axes=(None, 0), out_axes=1)
    return jax.vmap(of_data_set)(answers, [_by_data_set(logs) for logs in table])


def counts_of_chains(
    grid: Grid, slots: int, directions: Array | None, answers: Answers, theta: Array
) -> Table:
    def of_data_set(answers: Answers, theta: Array) -> Table:
        return each_in_turn(
            lambda t: answer_counts(grid, slots, answers, along(directions, t)), theta
        )

    counts = jax.vmap(of_data_set)(answers, _by_data_set(theta))
    return [category.reshape(-1, *category.shape[2:]) for category in counts]


def with_curves(
    function: Callable[..., Any],
    constants: tuple[Any, ...],
    grid: Grid,
    directions: Array | None,
    coefficients: Array,
    *arguments: Any,
) -> Any:
    """``function(*constants, curves, *arguments)`` for each chain, with its own of both."""

    def one(chain: Array, *arguments: Any) -> Any:
        curves = Curves(grid, directions, coefficients[chain // CHAINS, :, chain % CHAINS])
        return function(*constants, curves, *arguments)

    return each_in_turn(one, jnp.arange(len(coefficients) * CHAINS), *arguments)


def _by_data_set(values: Array) -> Array:
    return values.reshape(-1, CHAINS, *values.shape[1:])
