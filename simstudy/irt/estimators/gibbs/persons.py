"""Moves of the persons' traits, given everything else."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from simstudy.irt.estimators.gibbs.hmc import acceptance
from simstudy.irt.estimators.grid import Grid, pick
from simstudy.irt.estimators.position import invert


class Sketch(NamedTuple):
    """Each person's log-likelihood as a parabola: pull·θ − information·θ²/2.

    It is learnt during warm-up and only shapes proposals.
    """

    pull: Array  # (traits, persons)
    information: Array  # (traits,)

    def precision_root(self, root: Array) -> Array:
        """Cholesky factor of the posterior precision of z, where θ = root @ z."""
        return jnp.linalg.cholesky(jnp.eye(len(root)) + root.T * self.information @ root)


def combine(matrix: Array, rows: Array) -> Array:
    """``matrix @ rows`` for a tiny matrix, in a form that fuses with its neighbours."""
    return sum(matrix[:, k, None] * row for k, row in enumerate(rows))  # type: ignore[return-value]


def draw_each_trait(grid: Grid, curves: Array, theta: Array, root: Array, uniform: Array) -> Array:
    """Redraw each trait given the others, over its whole range, so that modes are crossed.

    The proposal is the conditional density as a histogram over the grid's cells, and a
    Metropolis step removes the difference. ``uniform`` is (traits, 3, persons).
    """
    inverse = invert(root)
    precision, nodes = inverse.T @ inverse, jnp.asarray(grid.nodes)

    def redraw(theta: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        trait, row, uniform = inputs
        curve, old, own = curves[trait], theta[trait], row[trait]
        mean = old - combine(row[None], theta)[0] / own
        blurred = 1 / (1 / own + grid.spacing**2 / 12)

        def excess(value: Array, cell: Array) -> Array:
            """Log of the conditional density over the proposal's."""
            prior = own * (value - mean) ** 2 - blurred * (nodes[cell] - mean) ** 2
            return grid.evaluate(curve, value) - pick(curve, cell) - prior / 2

        log_weight = curve - blurred / 2 * (nodes[:, None] - mean) ** 2
        weight = list(jnp.exp(log_weight - log_weight.max(0)))
        left, cell = uniform[0] * sum(weight), jnp.zeros(old.shape, jnp.int32)
        for mass in weight[:-1]:  # unrolled, this is twice as fast as a cumulative sum
            left -= mass
            cell += left > 0
        new = nodes[cell] + grid.spacing * (uniform[1] - 0.5)
        home = jnp.round((old - nodes[0]) / grid.spacing).astype(jnp.int32)
        log_ratio = excess(new, cell) - excess(old, jnp.clip(home, 0, grid.size - 1))
        accept = (home >= 0) & (home < grid.size) & (uniform[2] < acceptance(log_ratio))
        return theta.at[trait].set(jnp.where(accept, new, old)), None

    return lax.scan(redraw, theta, (np.arange(len(theta)), precision, uniform))[0]


def mirror(grid: Grid, curves: Array, theta: Array, uniform: Array) -> Array:
    """Propose θ → −θ. Whoever disagrees with everything may be at either end of all traits."""
    log_ratio = (grid.evaluate(curves, -theta) - grid.evaluate(curves, theta)).sum(0)
    return jnp.where(uniform < acceptance(log_ratio), -theta, theta)


def value_and_slope(grid: Grid, curves: Array, theta: Array) -> tuple[Array, Array]:
    return jax.jvp(lambda at: grid.evaluate(curves, at), (theta,), (jnp.ones_like(theta),))


def move_all_traits(
    grid: Grid,
    curves: Array,
    theta: Array,
    root: Array,
    sketch: Sketch,
    step: Array,
    normal: Array,
    uniform: Array,
) -> tuple[Array, Array]:
    """One Langevin step for all of a person's traits, shaped like their posterior.

    When traits are nearly collinear, none can move far while the others stand still.
    """
    spread, inverse = invert(sketch.precision_root(root)).T, invert(root)

    def density_and_force(theta: Array) -> tuple[Array, Array]:
        z = combine(inverse, theta)
        value, slope = value_and_slope(grid, curves, theta)
        force = combine((root @ spread).T, slope) - combine(spread.T, z)
        return (value - z**2 / 2).sum(0), force

    step = step * (0.5 + uniform[0])
    before, force = density_and_force(theta)
    velocity = normal + step / 2 * force
    new = theta + step * combine(root @ spread, velocity)
    after, force = density_and_force(new)
    rate = acceptance(after - before - ((velocity + step / 2 * force) ** 2 - normal**2).sum(0) / 2)
    return jnp.where(uniform[1] < rate, new, theta), rate.mean()


def learn_sketch(grid: Grid, curves: Array, theta: Array, old: Sketch, weight: Array) -> Sketch:
    """Blend in the parabolas that touch the curves at the current traits."""
    (_, slope), (_, bend) = jax.jvp(
        lambda at: value_and_slope(grid, curves, at), (theta,), (jnp.ones_like(theta),)
    )
    information = jnp.maximum(-bend.mean(1), 0.05)
    new = Sketch(slope + information[:, None] * theta, information)
    return jax.tree.map(lambda a, b: a + weight * (b - a), old, new)
