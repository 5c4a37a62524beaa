"""Moves of the persons' traits, given everything else."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from simstudy.irt.estimators.grid import Grid, pick
from simstudy.irt.estimators.position import invert
from simstudy.mcmc.hmc import acceptance

OPPOSITE_BLUR = 0.2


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
    Metropolis step removes the difference. ``uniform`` is (traits, 2, persons).
    """
    inverse, edge = invert(root), grid.nodes[0] - grid.spacing / 2
    # The trait whose turn it is stands first, in the tuple and in its row of the precision.
    precision = jnp.stack([jnp.roll(row, -d) for d, row in enumerate(inverse.T @ inverse)])

    def redraw(theta: tuple[Array, ...], inputs: Any) -> tuple[tuple[Array, ...], None]:
        (old, *others), (curve, (own, *row), uniform) = theta, inputs
        mean = -sum(p * other for p, other in zip(row, others, strict=True)) / own
        blurred = 1 / (1 / own + grid.spacing**2 / 12)

        def log_proposal(value: Array) -> Array:
            cell = jnp.clip(((value - edge) / grid.spacing).astype(jnp.int32), 0, grid.size - 1)
            return (
                pick(curve, cell) - blurred / 2 * (grid.nodes[0] + cell * grid.spacing - mean) ** 2
            )

        # Weights are relative to the current cell's, which saves a pass to find the largest.
        level = log_proposal(old)
        log_weight = curve - blurred / 2 * (grid.nodes[:, None] - mean) ** 2 - level
        weights = jnp.exp(jnp.minimum(log_weight, 80))
        new = edge + grid.spacing * _opposite(weights, (old - edge) / grid.spacing, uniform[0])
        prior = own / 2 * ((old - mean) ** 2 - (new - mean) ** 2)
        target = grid.evaluate(curve, new) - grid.evaluate(curve, old) + prior
        rate = acceptance(target + level - log_proposal(new))
        return (*others, jnp.where((jnp.abs(old) < -edge) & (uniform[1] < rate), new, old)), None

    return jnp.stack(lax.scan(redraw, tuple(theta), (curves, precision, uniform))[0])


def _opposite(weights: Array, place: Array, uniform: Array) -> Array:
    """A place in a histogram (cells, persons) near the quantile opposite to the current one's.

    Such over-relaxation is reversible for the histogram, and cancels part of the pull that the
    old item parameters would have on the next. Places are counted in cells. Unrolled, the sums
    are one vectorised pass, and several times faster than a cumulative sum.
    """
    total = sum(weights)
    below = sum(mass * jnp.clip(place - cell, 0, 1) for cell, mass in enumerate(weights))
    share = 1 - below / total + OPPOSITE_BLUR * (2 * uniform - 1)
    left = total * (1 - jnp.abs(1 - jnp.abs(share)))  # reflected into [0, 1]
    cell, rest, mass = 0.0, left, weights[0]
    for previous, following in pairwise(weights):
        left -= previous
        beyond = left > 0
        cell += beyond
        rest, mass = jnp.where(beyond, left, rest), jnp.where(beyond, following, mass)
    return (cell * mass + rest) / mass


def mirror(
    grid: Grid, curves: Array, theta: Array, root: Array, fold: Array, uniform: Array
) -> Array:
    """Propose the mirror image of several traits at once, about zero or the items' centre.

    Answers to unfolding items can fit a person on either side of them, and correlated traits
    cannot cross over one at a time. Each person mirrors the traits that correlate most with one
    picked at random. ``uniform`` is (4, persons).
    """
    inverse, closeness, traits = invert(root), jnp.abs(root @ root.T), len(root)

    def log_density(theta: Array) -> Array:
        return (grid.evaluate(curves, theta) - combine(inverse, theta) ** 2 / 2).sum(0)

    picked = (uniform[0] * traits).astype(jnp.int32) == jnp.arange(traits)[:, None]
    image = fold[:, None] * jnp.where(uniform[1] < 0.2, 0, 1.7 + uniform[1] / 2) - theta
    new = jnp.where(combine(closeness, picked) > 0.8 * uniform[2], image, theta)
    return jnp.where(uniform[3] < acceptance(log_density(new) - log_density(theta)), new, theta)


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
