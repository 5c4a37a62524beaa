"""Each trait's own log posterior, with its persons integrated out, and its exact derivatives.

JAX differentiates the small table of log probabilities. NumPy does the sums over persons.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.marginal.coordinates import Coordinates, differentiate, tabulate
from simstudy.irt.estimators.marginal.volume import Volume

NEGLIGIBLE = 1e-10  # a posterior weight that the information can do without
LOG_TINY = -200.0  # weights stop here, since subnormal numbers are slow


class Point(NamedTuple):
    """One trait's posterior around ``x``. Derivatives cover the free coordinates only."""

    x: NDArray
    height: float
    gradient: NDArray
    information: NDArray  # minus the Hessian
    log_likelihood: float
    weights: NDArray  # (persons, nodes): each person's posterior
    table_scores: NDArray  # (nodes, slots × categories, moving directions)
    person_scores: NDArray  # (persons, free): gradients of the persons' log-likelihoods


class Posterior:
    """Integrates by the trapezoid rule, whose error on bell-shaped curves falls very fast."""

    def __init__(self, space: Coordinates, indicators: NDArray, nodes: NDArray) -> None:
        self.space, self.nodes = space, nodes
        traits, self.categories, slots, persons = indicators.shape
        # (traits, persons, slots × categories), and where each answer lies along that last axis
        self.answers = indicators.transpose(0, 3, 2, 1).astype(float, "C")
        cells = self.answers.argmax(-1) + self.categories * np.arange(slots)
        self.cells = np.where(self.answers.any(-1), cells, -1)
        self.answers = self.answers.reshape(traits, persons, -1)
        self.volumes: dict[int, Volume] = {}

    def at(self, x: NDArray, traits: list[int]) -> dict[int, Point]:
        """Evaluate some of the traits."""
        space = self.space
        with jax.enable_x64():
            table, log_prior = jax.device_get(tabulate(space, x, self.nodes))
            margins = {t: self._integrate(t, table[t], self.nodes) for t in traits}
            counts = np.zeros_like(table)
            for t, (_, weights) in margins.items():
                counts[t] = (weights.T @ self.answers[t]).reshape(table.shape[1:])
            gradient, bends, scores = jax.device_get(differentiate(space, x, self.nodes, counts))

        points = {}
        for t, (by_person, weights) in margins.items():
            free, own = space.free[t], scores[t].reshape(len(self.nodes), -1, space.moving)
            person_scores, missing = self._score_moments(t, weights, own)
            information = -self._hessian(bends[t])[np.ix_(free, free)] - missing
            total = by_person.sum()
            point = Point(
                x[t].copy(),
                total + log_prior[t],
                gradient[t, free],
                information,
                total,
                weights,
                own,
                person_scores,
            )
            points[t] = self._with_volume(t, x, point) if space.model.pooled[:, t].any() else point
        return points

    def error(self, x: NDArray) -> float:
        """The worst trait's root mean square error in a person's log-likelihood.

        Moving the nodes by half their spacing reverses the leading error, and so reveals it.
        """
        both = []
        for nodes in (self.nodes, self.nodes + (self.nodes[1] - self.nodes[0]) / 2):
            with jax.enable_x64():
                tables = np.asarray(tabulate(self.space, x, nodes)[0])
            both.append([self._integrate(t, table, nodes)[0] for t, table in enumerate(tables)])
        return float(np.sqrt((np.subtract(both[0], both[1]) ** 2).mean(1).max()) / 2)

    def score_sum(self, trait: int, point: Point, weights: NDArray) -> NDArray:
        """The sum of persons' scores at the nodes under other (persons, nodes) weights: (free,)."""
        by_cell = np.einsum("nk,nkd->kd", weights.T @ self.answers[trait], point.table_scores)
        by_item = by_cell.reshape(self.space.slots, self.categories, -1).sum(1)
        return (by_item.ravel() @ self.space.fold)[self.space.free[trait]]

    def _integrate(self, trait: int, table: NDArray, nodes: NDArray) -> tuple[NDArray, NDArray]:
        """Each person's log-likelihood, and posterior weights."""
        log_normal = -(nodes**2) / 2 - np.log(np.exp(-(nodes**2) / 2).sum())
        joint = table.reshape(len(nodes), -1) @ self.answers[trait].T + log_normal[:, None]
        peak = joint.max(0)
        weights = np.exp(np.maximum(joint - peak, LOG_TINY))
        total = weights.sum(0)
        return peak + np.log(total), (weights / total).T

    def _score_moments(
        self, trait: int, weights: NDArray, scores: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Each person's posterior mean score, and the sum of their posterior covariances.

        That sum is the information lost by not observing θ (Louis's identity).
        """
        fold = self.space.fold[:, self.space.free[trait]]
        scores = np.pad(scores, ((0, 0), (0, 1), (0, 0)))  # no answer, no score
        means, squares = np.zeros((len(weights), len(fold))), np.zeros((len(fold),) * 2)
        for at_node, weight in zip(scores, weights.T, strict=True):
            near = np.flatnonzero(weight > NEGLIGIBLE)
            root = np.sqrt(weight[near, None])
            own = at_node.take(self.cells[trait, near], 0).reshape(len(near), len(fold))
            own *= root
            squares += own.T @ own
            own *= root
            means[near] += own
        return means @ fold, fold.T @ (squares - means.T @ means) @ fold

    def _hessian(self, bends: NDArray) -> NDArray:
        """Unpack derivatives along the directions: a block for each item, and shared borders."""
        space, items = self.space, self.space.log_sd
        hessian, slot = bends[space.direction], np.arange(items) // space.rows
        hessian[:items, :items] *= slot[:, None] == slot
        hessian[:items, items:] = hessian[items:, :items].T
        return hessian

    def _with_volume(self, trait: int, x: NDArray, point: Point) -> Point:
        if trait not in self.volumes:
            self.volumes[trait] = Volume(self.space, trait, x, point.person_scores)
        height, gradient, hessian = self.volumes[trait].at(point.x)
        return point._replace(
            height=point.height + height,
            gradient=point.gradient + gradient,
            information=point.information - hessian,
        )
