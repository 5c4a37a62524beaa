"""Log-likelihoods as cubic splines on a grid of trait values.

Tabulating the response function at a few dozen nodes makes persons cheap: one matrix product
gives every person's log-likelihood curve, and another reduces all answers to weighted counts by
item, category and node. The traits themselves stay continuous, so the only approximation is
the spline's, and `interpolation_error` measures it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.estimators.answers import Answers
from simstudy.irt.model import Model

LADDER = (32, 48, 80, 128)  # a short one, since each size is compiled anew
STEEPEST = 1.8  # the largest slope × spacing that a sampler may visit


@dataclass(frozen=True)
class Grid:
    """Evenly spaced nodes that cover ±``reach`` SDs, with one more at each end.

    Beyond the reach, a log-likelihood keeps its last value.
    """

    size: int
    reach: float

    @staticmethod
    def reach_for(persons: int) -> float:
        """So far out that only one sample in fifty has anyone beyond it."""
        return max(4.0, round(-NormalDist().inv_cdf(0.01 / persons), 1))

    @property
    def spacing(self) -> float:
        return 2 * self.reach / (self.size - 3)

    @cached_property
    def nodes(self) -> NDArray[np.float64]:
        return self.spacing * (np.arange(self.size) - (self.size - 1) / 2)

    @cached_property
    def to_coefficients(self) -> NDArray[np.float64]:
        """The matrix from values at the nodes to B-spline coefficients (a natural spline)."""
        values = sum(w / 6 * np.eye(self.size, k=k) for k, w in ((-1, 1), (0, 4), (1, 1)))
        values[[0, -1]] = np.eye(self.size)[[0, -1]]  # type: ignore[index]
        inverse = np.linalg.inv(values)
        return np.where(np.abs(inverse) < 1e-12, 0, inverse)  # keeps subnormals out of products

    def position(self, theta: Array) -> Array:
        """θ in units of nodes."""
        return (jnp.clip(theta, -self.reach, self.reach) - self.nodes[0]) / self.spacing

    def curves(self, table: Array, answers: Answers) -> Array:
        """Spline coefficients of each person's log-likelihood: (traits, nodes, persons).

        ``table`` is (categories, traits, slots, nodes).
        """
        return answers.by_person(table @ self.to_coefficients.T)

    def evaluate(self, curves: Array, theta: Array) -> Array:
        """Curves (..., nodes, persons) at each person's θ (..., persons)."""
        position = self.position(theta)
        left = jnp.clip(position.astype(jnp.int32), 1, self.size - 3)
        t = position - left
        a, b, c, d = (pick(curves, left + offset) for offset in range(-1, 3))
        cubic = (d - a) / 6 + (b - c) / 2
        return (a + 4 * b + c) / 6 + t * ((c - a) / 2 + t * ((a + c) / 2 - b + t * cubic))

    def counts(self, answers: Answers, theta: Array, slots: int) -> Array:
        """Weights, shaped like a table, whose product with it sums to the log-likelihood."""
        apart = jnp.abs(self.position(theta)[..., None] - np.arange(self.size))
        basis = (jnp.maximum(2 - apart, 0) ** 3 - 4 * jnp.maximum(1 - apart, 0) ** 3) / 6
        return answers.by_item(basis, slots) @ self.to_coefficients


def pick(by_node: Array, node: Array) -> Array:
    """(..., nodes, persons) at each person's node (..., persons)."""
    index = node[..., None, :]
    return jnp.take_along_axis(by_node, index, -2, mode="promise_in_bounds")[..., 0, :]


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
    c = np.log(at_nodes + 1e-300) @ grid.to_coefficients.T
    spline = (c[..., :-3] + c[..., 3:] + 23 * (c[..., 1:-2] + c[..., 2:-1])) / 48
    squared = (exact * (spline - np.log(exact + 1e-300)) ** 2).sum(0)
    average = np.average(squared, -1, np.exp(-(middles**2) / 2))
    return float(np.sqrt(model.structure.from_slots(average).max()))


def tolerance(persons: int) -> float:
    """The `interpolation_error` at which estimates move by up to about 0.04 posterior SDs."""
    return min(0.02, 0.6 / persons**0.5)


def choose_grid(model: Model, items: NDArray, person_sd: NDArray, reach: float) -> Grid:
    """The coarsest grid on the ladder that is accurate, and whose cells make good proposals.

    ``person_sd`` is the persons' posterior SDs, (traits, persons).
    """
    widest, allowed = 2 * np.median(person_sd, 1).min(), tolerance(person_sd.shape[1])
    widest = min(widest, STEEPEST / 1.5 / np.exp(items[0].max()))
    for size in LADDER:
        grid = Grid(size, reach)
        if grid.spacing < widest and interpolation_error(model, items, grid) < allowed:
            break
    return grid
