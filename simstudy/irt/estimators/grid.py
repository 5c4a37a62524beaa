"""Log-likelihoods as cubic splines on a grid of trait values.

Tabulating the response function at a few dozen nodes makes persons cheap: one matrix product
gives every person's log-likelihood curve, and another reduces all answers to weighted counts by
item, category and node. The traits themselves stay continuous, so the only approximation is
the spline's, and `interpolation_error` measures it.
"""

import math
from collections.abc import Sequence
from functools import cache, partial
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import GROUP_SD, Background
from simstudy.irt.estimators.answers import Answers
from simstudy.irt.model import Model
from simstudy.irt.populations.base import Values
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import apart

LADDER = (32, 48, 80, 128)  # a short one, since each size is compiled anew
STEEPEST = 1.8  # the largest slope × spacing that a sampler may visit
HEADROOM = 1.5  # how much steeper than the start's steepest item a grid must allow
WIDEST_CELL = 2.0  # in a person's posterior SDs; wider cells make poor proposals


class Grid(NamedTuple):
    """Evenly spaced nodes that cover ±``reach`` SDs, with one more at each end.

    Beyond the reach, a log-likelihood keeps its last value.
    """

    nodes: Array
    spacing: float
    reach: float

    @classmethod
    def of(cls, size: int, reach: float) -> Grid:
        spacing = 2 * reach / (size - 3)
        return cls(spacing * (np.arange(size) - (size - 1) / 2), spacing, float(reach))

    @property
    def size(self) -> int:
        return len(self.nodes)

    def position(self, theta: Array) -> Array:
        """θ in units of nodes."""
        inside = theta.__array_namespace__().clip(theta, -self.reach, self.reach)
        return inside * (1 / self.spacing) + (self.size - 1) / 2

    def evaluate(self, curves: Array, theta: Array) -> Array:
        """Spline coefficients (..., nodes, persons) at each person's θ (..., persons)."""
        position = self.position(theta)
        left = position.astype(np.int32).clip(1, self.size - 3)
        t = position - left
        a, b, c, d = jnp.unstack(pick(curves, left, range(-1, 3)))
        cubic = (d - a) / 6 + (b - c) / 2
        return (a + 4 * b + c) / 6 + t * ((c - a) / 2 + t * ((a + c) / 2 - b + t * cubic))


class Curves(NamedTuple):
    """Each person's log-likelihood: a sum of splines, each along one trait or design vector.

    ``directions`` is (splines, traits), scaled so that the grid covers each. None stands for the
    traits themselves.
    """

    grid: Grid
    directions: Array | None
    coefficients: Array  # (splines, nodes, persons)

    def at(self, theta: Array) -> Array:
        """The terms of the log-likelihood, (splines, persons)."""
        return self.grid.evaluate(self.coefficients, along(self.directions, theta))

    def value_and_gradient(self, theta: Array) -> tuple[Array, Array]:
        """(persons,) and (traits, persons)."""
        value, slope = self.value_and_slope(along(self.directions, theta))
        return sum(value), slope if self.directions is None else along(self.directions.T, slope)

    def value_and_slope(self, places: Array) -> tuple[Array, Array]:
        """Of each spline, at a place along it."""
        evaluate = partial(self.grid.evaluate, self.coefficients)
        return jax.jvp(evaluate, (places,), (jnp.ones_like(places),))


def along(directions: Array | None, theta: Array) -> Array:
    """The persons' places along some directions, in a form that XLA can fuse."""
    if directions is None:
        return theta
    return sum(directions[:, trait, None] * row for trait, row in enumerate(theta))


def person_curves(grid: Grid, answers: Answers, table: list[Array]) -> Array:
    """Spline coefficients of each person's log-likelihood: (traits, nodes, persons)."""
    return answers.by_person([logs @ to_coefficients(grid.size).T for logs in table])


def answer_counts(grid: Grid, slots: int, answers: Answers, theta: Array) -> list[Array]:
    """Weights, shaped like a table, whose product with it sums to the log-likelihood."""
    xp = theta.__array_namespace__()
    apart = xp.abs(grid.position(theta)[..., None] - np.arange(grid.size, dtype=np.float32))
    basis = xp.maximum(2 - apart, 0) ** 3 - 4 * xp.maximum(1 - apart, 0) ** 3
    return [sums @ (to_coefficients(grid.size) / 6) for sums in answers.by_item(basis, slots)]


def pick(by_node: Array, node: Array, offsets: Sequence[int]) -> Array:
    """(..., nodes, persons) at some ``offsets`` from each person's node (..., persons).

    Returns (offsets, ..., persons). Looking up is not vectorised, so it is kept apart.
    """
    *leading, nodes, persons = by_node.shape
    first = np.arange(math.prod(leading)).reshape(*leading, 1) * nodes * persons
    index = apart(node * persons + first + jnp.arange(persons))
    shifts = persons * np.reshape(offsets, (-1, *[1] * node.ndim))
    return look_up(by_node, index + shifts)


def look_up(values: Array, index: Array) -> Array:
    """By flat index, which is known to be in range."""
    return apart(
        values.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


@cache
def to_coefficients(size: int) -> NDArray[np.float64]:
    """The matrix from values at the nodes to B-spline coefficients (a natural spline)."""
    values = (np.eye(size, k=-1) + 4 * np.eye(size) + np.eye(size, k=1)) / 6
    values[[0, -1]] = np.eye(size)[[0, -1]]
    inverse = np.linalg.inv(values)
    return np.where(np.abs(inverse) < 1e-12, 0, inverse)  # keeps subnormals out of products


def reach_for(persons: int) -> float:
    """So far out that only one sample in fifty has anyone beyond it."""
    return max(4.0, round(-NormalDist().inv_cdf(0.01 / persons), 1))


def reach_of(persons: int, background: Background | None, values: Values) -> float:
    """`reach_for` the group that extends furthest, given a standard population's ``values``."""
    if background is None:
        return reach_for(persons)
    means, furthest = background.means(values), reach_for(persons)
    for group, members in enumerate(background.groups > 0):
        residual = values[GROUP_SD][group - 1] if group else 1
        sd = np.sqrt(residual**2 + means[:, members].var(1))
        extent = np.abs(means[:, members].mean(1)) + reach_for(int(members.sum())) * sd
        furthest = max(furthest, extent.max(), np.abs(means).max() + 2 * np.max(residual))
    return round(float(furthest), 1)


def interpolation_error(model: Model, items: NDArray, grid: Grid) -> float:
    """The worst item's root mean square error in the log probability of an answer.

    It is taken midway between nodes, where it is largest, and averaged over persons and their
    answers. ``items`` is unconstrained and on the standard scale.
    """
    values = model.roles.constrain(items)[..., None]
    middles = grid.nodes[1:-2] + grid.spacing / 2
    at_nodes, exact = (
        model.family.probabilities(points, values, model.categories[..., None])
        for points in (grid.nodes, middles)
    )
    c = np.log(at_nodes + 1e-300) @ to_coefficients(grid.size).T
    spline = (c[..., :-3] + c[..., 3:] + 23 * (c[..., 1:-2] + c[..., 2:-1])) / 48
    squared = (exact * (spline - np.log(exact + 1e-300)) ** 2).sum(0)
    average = np.average(squared, -1, np.exp(-(middles**2) / 2))
    return float(np.sqrt(model.layout.from_slots(average).max()))


def tolerance(persons: int) -> float:
    """The `interpolation_error` at which estimates move by up to about 0.04 posterior SDs."""
    return min(0.02, 0.6 / persons**0.5)


def choose_grid(model: Model, items: NDArray, person_sd: NDArray, reach: float) -> Grid:
    """The coarsest grid on the ladder that is accurate, and whose cells make good proposals.

    ``person_sd`` is the persons' posterior SDs, (traits, persons).
    """
    allowed = tolerance(person_sd.shape[1])
    widest = WIDEST_CELL * np.median(person_sd, 1).min()
    widest = min(widest, STEEPEST / HEADROOM / np.exp(items[0].max()))
    for size in LADDER:
        grid = Grid.of(size, reach)
        if grid.spacing < widest and interpolation_error(model, items, grid) < allowed:
            break
    return grid
