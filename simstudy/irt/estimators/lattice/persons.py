"""The move of each person's traits one by one, and what later moves need to know of the persons."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
lazy from scipy.interpolate import CubicSpline

from simstudy.irt.background import EFFECT, Background
from simstudy.irt.estimators.grid import Curves, Grid, along, look_up, pick
from simstudy.irt.linear_algebra import invert_lower
from simstudy.irt.populations.base import Components, Population, Values
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import apart
from simstudy.mcmc.hmc import acceptance
from simstudy.mcmc.noise import Noise

OPPOSITE_BLUR = 0.2  # how far a proposal's quantile may lie from the opposite one
COARSER = 3
LARGEST_LOG_WEIGHT = 80  # whose exponential float32 can still sum


def combine(matrix: Array, rows: Array) -> Array:
    """``matrix @ rows`` for tiny matrices (a, b, persons or 1), in a form that XLA can fuse."""
    return sum(matrix[:, k] * row for k, row in enumerate(rows))


class Membership(NamedTuple):
    """The component of the population that each person belongs to, for the time of some moves."""

    indicators: Array  # (components, persons), or a single 1 where there is one component
    covariates: Array | None = None  # (covariates, persons)

    @classmethod
    def draw(
        cls, components: Components, background: Background | None, theta: Array, noise: Noise
    ) -> Membership:
        """Their group, or else a Gibbs draw, as for any mixture (Diebolt and Robert, 1994)."""
        count = len(components.means)
        if background is not None:
            return cls(background.groups if count > 1 else jnp.ones((1, 1)), background.covariates)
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
        return sum(
            one[..., None] * row for one, row in zip(by_component, self.indicators, strict=True)
        )

    def means(self, components: Components, values: Values) -> Array:
        """(traits, persons or 1)."""
        means = self.by_person(components.means)
        if EFFECT not in values:
            return means
        return apart(means + combine(values[EFFECT].T[..., None], self.covariates))


class SampleMoments(NamedTuple):
    """Of each component's persons, after their traits are whitened by its Cholesky factor.

    Of groups, only the first counts, since the others follow any change of its scale.
    """

    persons: Array
    shares: Array  # (components,)
    mean: Array  # (components, traits)
    covariance: Array  # (components, traits, traits)


def move_each_trait(
    population: Population,
    most_directions: int,
    curves: Curves,
    background: Background | None,
    values: Values,
    theta: Array,
    key: Array,
) -> tuple[Array, SampleMoments]:
    """Redraw each trait given the others, over its whole range, so that modes are crossed.

    It leaves the persons' posterior given the items and the population invariant. The proposal is
    the conditional density as a histogram over the grid's cells, and a Metropolis–Hastings step
    removes the difference (the griddy Gibbs sampler of Ritter and Tanner, 1992). No trait has a
    part in over ``most_directions`` of the curves.
    """
    (traits, persons), components = theta.shape, population.components(values)
    noise = Noise(key, normals=0, uniforms=(2 * traits + (len(components.means) > 1)) * persons)
    membership = Membership.draw(components, background, theta, noise)
    inverse, means = invert_lower(components.cholesky), membership.means(components, values)
    precision = inverse.mT @ inverse
    linear = combine(membership.by_person(precision), means)
    # The trait whose turn it is stands first, in the tuple and in its row of the precision.
    turn = np.arange(traits)[:, None]
    order = (turn + turn.T) % traits
    precision = membership.by_person(precision[:, turn, order])
    grid, directions = curves.grid, curves.directions

    def redraw(theta: tuple[Array, ...], inputs: Any) -> tuple[tuple[Array, ...], None]:
        (old, *others), (own, (own_precision, *row), linear, uniform) = theta, inputs
        mean = (
            linear - sum(p * other for p, other in zip(row, others, strict=True))
        ) / own_precision
        if directions is None:
            line = _Line(own, partial(grid.evaluate, own))
        else:
            involved, weights = own
            line = _line_across(curves, involved, weights, others)
        return (*others, _redraw(grid, line, old, mean, own_precision, uniform)), None

    by_trait: Any = curves.coefficients
    if directions is not None:
        involved = jnp.argsort(directions.T == 0, 1)[:, :most_directions]
        by_trait = involved, directions[involved[..., None], order[:, None]]
    inputs = by_trait, precision, linear, noise.uniform(traits, 2, persons)
    theta = jnp.stack(lax.scan(redraw, tuple(theta), inputs)[0])
    if background is None:
        return theta, _moments(membership, combine(membership.by_person(inverse), theta - means))
    first = Membership(background.groups[:1])
    moments = _moments(first, combine(inverse[0, ..., None], theta - means))
    return theta, moments._replace(persons=first.indicators.sum(), shares=jnp.ones(1))


class _Line(NamedTuple):
    """Each person's log-likelihood as one trait varies."""

    rough: Array  # (nodes, persons), which shapes the proposal
    exact: Callable[[Array], Array]


def _line_across(curves: Curves, involved: Array, directions: Array, others: list[Array]) -> _Line:
    """Through the ``involved`` splines. The first column of their ``directions`` is the trait's.

    Looking up is slow, so the rough line is a spline through only some of the grid's nodes.
    """
    grid, (_, nodes, persons) = curves.grid, curves.coefficients.shape
    weights = directions[:, :1]
    rest = along(directions[:, 1:], others) if others else 0 * weights
    some = np.linspace(-1, 1, nodes // COARSER + 1)
    place = grid.position(rest[:, None] + weights[..., None] * grid.nodes[-1] * some[:, None]) + 0.5
    node = involved[:, None, None] * nodes + place.astype(jnp.int32)
    terms = look_up(curves.coefficients, apart(node * persons + jnp.arange(persons)))
    between = CubicSpline(some, np.eye(len(some)))(np.linspace(-1, 1, nodes))
    own = curves.coefficients[involved]
    return _Line(
        between @ sum(terms), lambda value: sum(grid.evaluate(own, rest + weights * value))
    )


def _redraw(
    grid: Grid, line: _Line, old: Array, mean: Array, precision: Array, uniform: Array
) -> Array:
    """One trait of every person, whose prior given the other traits is normal."""
    curve = line.rough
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
    gain = line.exact(new) - line.exact(old) + prior_gain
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
