"""The move of each person's traits one by one, and what later moves need to know of the persons."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from simstudy.irt.estimators.grid import Grid, pick
from simstudy.irt.linear_algebra import invert_lower
from simstudy.irt.populations.base import Components, Population, Values
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import apart
from simstudy.mcmc.hmc import acceptance
from simstudy.mcmc.noise import Noise

OPPOSITE_BLUR = 0.2  # how far a proposal's quantile may lie from the opposite one
LARGEST_LOG_WEIGHT = 80  # whose exponential float32 can still sum


def combine(matrix: Array, rows: Array) -> Array:
    """``matrix @ rows`` for tiny matrices (a, b, persons or 1), in a form that XLA can fuse."""
    return sum(matrix[:, k] * row for k, row in enumerate(rows))


class Membership(NamedTuple):
    """The component of the population that each person belongs to, for the time of some moves."""

    indicators: Array  # (components, persons), or a single 1 where there is one component

    @classmethod
    def draw(cls, components: Components, theta: Array, noise: Noise) -> Membership:
        """A Gibbs draw given the traits, as for any finite mixture (Diebolt and Robert, 1994)."""
        count = len(components.means)
        if count == 1:
            return cls(jnp.ones((1, 1)))
        shares = jax.nn.softmax(components.log_terms(theta), 0)
        chosen = (shares.cumsum(0)[:-1] < noise.uniform(theta.shape[1])).sum(0)
        return cls((chosen == np.arange(count)[:, None]).astype(theta.dtype))

    @property
    def shares(self) -> Array:
        return self.indicators.mean(1)

    def by_person(self, by_component: Array) -> Array:
        """From (components, ...) to (..., persons or 1)."""
        if len(by_component) == 1:
            return by_component[0][..., None]
        return jnp.moveaxis(by_component, 0, -1) @ self.indicators


class SampleMoments(NamedTuple):
    """Of each component's persons, after their traits are whitened by its Cholesky factor."""

    persons: Array
    shares: Array  # (components,)
    mean: Array  # (components, traits)
    covariance: Array  # (components, traits, traits)


def move_each_trait(
    population: Population, grid: Grid, curves: Array, values: Values, theta: Array, key: Array
) -> tuple[Array, SampleMoments]:
    """Redraw each trait given the others, over its whole range, so that modes are crossed.

    It leaves the persons' posterior given the items and the population invariant. The proposal is
    the conditional density as a histogram over the grid's cells, and a Metropolis–Hastings step
    removes the difference (the griddy Gibbs sampler of Ritter and Tanner, 1992).
    """
    (traits, persons), components = theta.shape, population.components(values)
    noise = Noise(key, normals=0, uniforms=(2 * traits + (len(components.means) > 1)) * persons)
    membership = Membership.draw(components, theta, noise)
    inverse = invert_lower(components.cholesky)
    precision = inverse.mT @ inverse
    linear = membership.by_person((precision * components.means[:, None]).sum(-1))
    # The trait whose turn it is stands first, in the tuple and in its row of the precision.
    turn = np.arange(traits)[:, None]
    precision = membership.by_person(precision[:, turn, (turn + turn.T) % traits])

    def redraw(theta: tuple[Array, ...], inputs: Any) -> tuple[tuple[Array, ...], None]:
        (old, *others), (curve, (own_precision, *row), linear, uniform) = theta, inputs
        mean = (
            linear - sum(p * other for p, other in zip(row, others, strict=True))
        ) / own_precision
        return (*others, _redraw(grid, curve, old, mean, own_precision, uniform)), None

    inputs = curves, precision, linear, noise.uniform(traits, 2, persons)
    theta = jnp.stack(lax.scan(redraw, tuple(theta), inputs)[0])
    centred = theta - membership.by_person(components.means)
    return theta, _moments(membership, combine(membership.by_person(inverse), centred))


def _redraw(
    grid: Grid, curve: Array, old: Array, mean: Array, precision: Array, uniform: Array
) -> Array:
    """One trait of every person, whose prior given the other traits is normal."""
    edge = grid.nodes[0] - grid.spacing / 2
    blurred = 1 / (1 / precision + grid.spacing**2 / 12)  # as an average over a cell is

    def place(value: Array) -> Array:
        return (value - edge) * (1 / grid.spacing)

    def log_proposal(value: Array) -> Array:
        cell = jnp.clip(place(value).astype(jnp.int32), 0, grid.size - 1)
        return (
            pick(curve, cell, [0])[0]
            - blurred / 2 * (grid.nodes[0] + cell * grid.spacing - mean) ** 2
        )

    # Weights are relative to the current cell's, which saves a pass to find the largest.
    level = log_proposal(old)
    log_weight = curve - blurred / 2 * (grid.nodes[:, None] - mean) ** 2 - level
    weights = jnp.exp(jnp.minimum(log_weight, LARGEST_LOG_WEIGHT))
    new = edge + grid.spacing * _opposite(weights, place(old), uniform[0])
    new = apart(new)
    prior_gain = precision / 2 * ((old - mean) ** 2 - (new - mean) ** 2)
    gain = grid.evaluate(curve, new) - grid.evaluate(curve, old) + prior_gain
    rate = acceptance(gain + level - log_proposal(new))
    return jnp.where((jnp.abs(old) < -edge) & (uniform[1] < rate), new, old)


def _opposite(weights: Array, place: Array, uniform: Array) -> Array:
    """A place in a histogram (cells, persons) near the quantile opposite to the current one's.

    Such over-relaxation (Neal, 1998) is reversible for the histogram, and cancels part of the
    influence that the old item parameters would have on the next. Places are counted in cells.
    Unrolled, the sums are one vectorised pass, and several times faster than a cumulative sum.
    """
    masses = jnp.unstack(weights)
    total = sum(masses)
    below = sum(mass * lax.clamp(0.0, place - cell, 1.0) for cell, mass in enumerate(masses))
    share = 1 - below / total + OPPOSITE_BLUR * (2 * uniform - 1)
    left = total * (1 - jnp.abs(1 - jnp.abs(share)))  # reflected into [0, 1]
    cell, rest, mass = jnp.zeros_like(left), left, masses[0]
    for previous, following in pairwise(masses):
        left -= previous
        beyond = left > 0
        cell += beyond
        rest, mass = jnp.where(beyond, left, rest), jnp.where(beyond, following, mass)
    return (cell * mass + rest) / mass


def _moments(membership: Membership, whitened: Array) -> SampleMoments:
    persons, shares = whitened.shape[1], membership.shares
    weights = (membership.indicators / jnp.maximum(shares[:, None], 1e-12))[:, None]
    mean = (weights * whitened).mean(-1)
    centred = whitened - mean[..., None]
    # XLA's matrix product is slow for so few rows.
    covariance = ((weights * centred)[:, :, None] * centred[:, None]).mean(-1)
    return SampleMoments(jnp.float32(persons), shares, mean, covariance)
