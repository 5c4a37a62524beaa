"""A test's log probabilities in JAX, and their derivatives, for every estimator."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from simstudy.irt.items.dif import by_group
from simstudy.irt.items.family import Family, Roles
from simstudy.irt.model import Model
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import apart

# For each category, (traits, slots, nodes). Where items differ between groups, each group has a
# copy of all slots, one group after another.
Table = list[Array]


@dataclass(frozen=True)
class ResponseFunction:
    """A family for a test's numbers of categories, as part of a compiled program.

    ``categories`` is by trait and slot, or a single number where all items have as many.
    """

    family: Family
    categories: tuple[tuple[int, ...], ...]

    def __repr__(self) -> str:
        return f"ResponseFunction({self._digest}, {self.categories})"

    @property
    def is_uniform(self) -> bool:
        """Whether it serves any selection of the slots."""
        return np.size(self.categories) == 1

    @cached_property
    def roles(self) -> Roles:
        return Roles(self.family.rows(int(np.max(self.categories))))

    def log_probabilities(
        self, items: Array, theta: Array, general: Array | None = None
    ) -> list[Array]:
        """log P(category | θ), as a `Table`.

        ``items`` is unconstrained, (rows, traits, slots). ``theta``, and any ``general`` ability,
        broadcast against (traits, slots, points). Categories stay apart, because XLA vectorises
        neither stacking them nor a reduction over so short an axis.
        """
        categories = np.array(self.categories, np.int32)[..., None]
        if self.roles.groups > 1:
            items = jnp.concatenate(jnp.unstack(by_group(self.roles, items), axis=1), -1)
            if not self.is_uniform:
                categories = np.tile(categories, (1, self.roles.groups, 1))
        values = self.roles.without_dif.constrain(items)
        rows = [_at_every_point(row, theta.shape[-1]) for row in jnp.unstack(values)]
        family = self.family.without_dif or self.family
        weights = family.category_weights(theta, rows, categories, None, general)
        largest = lax.stop_gradient(reduce(jnp.maximum, weights))
        log_total = jnp.log(sum(jnp.exp(weight - largest) for weight in weights))
        return [weight - largest - log_total for weight in weights]

    def by_item(self, values: Array) -> Array:
        """(traits, slots, ...): the sum over each item's copies in a table."""
        if self.roles.groups == 1:
            return values
        return sum(jnp.split(values, self.roles.groups, 1))

    def log_likelihood(self, table: Table, counts: Table) -> Array:
        """By item: (traits, slots)."""
        terms = sum(count * logs for count, logs in zip(counts, table, strict=True))
        return self.by_item(sum_over_points(terms))

    @cached_property
    def _digest(self) -> str:
        """Of all that the function computes, since a researcher may edit it and keep its name."""
        items = np.zeros((len(self.roles.names), *np.shape(self.categories)), np.float32)

        def value_and_derivative(*arguments: Array) -> tuple[Table, Table]:
            return jax.jvp(self.log_probabilities, arguments, arguments)

        with jax.enable_x64(False):
            theta = np.zeros(1, np.float32)
            text = jax.jit(value_and_derivative).lower(items, theta, theta).as_text()
        return hashlib.sha256(text.encode()).hexdigest()


def sum_over_points(values: Array) -> Array:
    """Over the last axis, as a matrix product, since XLA would not vectorise the sum."""
    return values @ np.ones(values.shape[-1], values.dtype)


def _at_every_point(values: Array, points: int) -> Array:
    """A broadcast along a new last axis, written so that its gradient is `sum_over_points`."""
    return lax.dot_general(values, np.ones(points, values.dtype), (((), ()), ((), ())))


def response_function(model: Model) -> ResponseFunction:
    categories = model.categories
    if categories.min() == categories.max():
        categories = categories[:1, :1]
    return _response_function(model.family, tuple(map(tuple, categories.tolist())))


_response_function = lru_cache(64)(ResponseFunction)


def tabulate(response: ResponseFunction, nodes: Array, items: Array) -> Table:
    """Log probabilities at the nodes."""
    return response.log_probabilities(items, nodes)


def derivatives(
    response: ResponseFunction, nodes: Array, items: Array, counts: Table
) -> tuple[Array, Array, Array]:
    """Of each item's log-likelihood, given ``counts`` of answers that are shaped like a table.

    Returns
    -------
    value : (traits, slots)
    gradient : (traits, slots, rows)
    information : (traits, slots, rows, rows), Fisher's.
    """
    table, differentiate = jax.linearize(lambda at: tabulate(response, nodes, at), items)
    directions = np.eye(len(items))[..., None, None] + jnp.zeros_like(items)
    scores = jax.vmap(differentiate, out_axes=2)(directions)  # (traits, slots, rows, nodes)
    persons = jnp.maximum(sum(counts), 0)
    value = response.log_likelihood(table, counts)
    gradient = sum(count[:, :, None] * score for count, score in zip(counts, scores, strict=True))
    information: Array = 0
    for logs, score in zip(table, scores, strict=True):
        weighted = apart(score * jnp.sqrt(persons * jnp.exp(logs))[:, :, None])
        information += jnp.einsum("tsan,tsbn->tsab", weighted, weighted)
    return value, response.by_item(sum_over_points(gradient)), response.by_item(information)
