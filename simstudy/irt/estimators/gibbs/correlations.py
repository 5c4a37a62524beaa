"""The move of the correlations that carries the persons along."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from simstudy.irt.densities import (
    covariance_log_prior,
    loading_prior,
    log_density_within,
)
from simstudy.irt.estimators.gibbs.persons import Sketch, combine
from simstudy.irt.estimators.grid import Grid
from simstudy.irt.estimators.information import covariance_root
from simstudy.irt.estimators.position import Parameters, diagonal, invert
from simstudy.irt.model import Model
from simstudy.mcmc.hmc import hmc

PATIENCE = 1000  # sweeps


class Metric(NamedTuple):
    """The move's tuning.

    ``effort`` is the number of moves in a sweep. It is 1/4 where the persons say little more about
    the correlations than their answers do, and up to 1 where they say far more. It rises to 6 where
    the data cannot tell the matrix from a singular one: the posterior then has long tails, so the
    move is longer too.
    """

    precision: Array
    spread: Array  # a root of its inverse
    effort: Array

    @classmethod
    def blank(cls, model: Model) -> Metric:
        zeros = jnp.zeros((model.loadings or model.traits * (model.traits + 1) // 2,) * 2)
        return cls(zeros, zeros, jnp.ones(()))

    def at(self, sweep: Array) -> Metric:
        """A long run of correlated traits gets more effort: it may have met such a tail since."""
        more = (sweep > PATIENCE) & (self.effort > 0.35)
        return self._replace(effort=jnp.where(more, jnp.minimum(5 * self.effort, 6), self.effort))

    @property
    def repeats(self) -> Array:
        return jnp.maximum(self.effort.round().astype(int), 1)

    def turns(self, sweep: Array) -> Array:
        """How many moves this sweep has."""
        period = jnp.select([self.effort < 0.35, self.effort < 0.75], [4, 2], 1)
        return self.repeats * (sweep % period == 0)


class Place(NamedTuple):
    """A population of persons, at some coordinates of its chart."""

    root: Array  # of the correlations
    log_sd: Array
    spare: Array  # standard normal coordinates that mean nothing
    log_density: Array  # of the coordinates, as (traits,) terms


class Unstructured(NamedTuple):
    """The chart of all correlation matrices."""

    model: Model
    parameters: Parameters
    persons: int

    def locate(self, root: Array, normal: Array) -> Array:
        return _pack(root, _slack(self.persons) * normal)

    def place(self, free: Array) -> Place:
        traits, log_sd = self.model.traits, self.parameters.log_sd
        root, spare = _unpack(free, traits)
        log_density = (
            covariance_log_prior(self.model, invert(root), log_sd)
            - (spare / _slack(self.persons)) ** 2 / 2
            + np.arange(2 * traits, 0, -2) * (jnp.log(diagonal(root)) + spare)  # (U, log D) to Σ
            - (traits + 1) * spare  # Σ to (log SDs, correlations)
        )
        return Place(root, log_sd, spare / _slack(self.persons), log_density)


class OneFactor(NamedTuple):
    """The chart of hierarchical 1, whose covariance is β·βᵀ + I. Its coordinates are log β.

    The slopes stand still on the standard scale, where their priors are stated.
    """

    model: Model
    parameters: Parameters

    def locate(self, root: Array, normal: Array) -> Array:
        return jnp.log(self.parameters.loadings[: self.model.loadings])

    def place(self, free: Array) -> Place:
        model, loadings = self.model, jnp.exp(free) * np.ones(self.model.traits)
        log_sd, prior = jnp.log1p(loadings**2) / 2, loading_prior(model)
        root = jnp.linalg.cholesky(jnp.outer(loadings, loadings) + np.eye(model.traits))
        own = log_density_within(prior, jnp.exp(free)) + free
        log_density = own * np.full(model.traits, len(free) / model.traits)
        return Place(root * jnp.exp(-log_sd)[:, None], log_sd, 0 * free, log_density)


def _chart(model: Model, parameters: Parameters, persons: int) -> Unstructured | OneFactor:
    if model.loadings:
        return OneFactor(model, parameters)
    return Unstructured(model, parameters, persons)


def _unpack(free: Array, traits: int) -> tuple[Array, Array]:
    """The correlations' Cholesky factor and the log SDs of the matrix U·D²·Uᵀ.

    ``free`` holds U, which is unit lower triangular, with log D in place of its diagonal. These
    coordinates keep a similar scale from zero correlations to a singular matrix. The SDs are
    spare: they get a narrow normal distribution, and are drawn afresh for each move.
    """
    matrix = _lower_triangle(traits) @ free
    rows = (matrix * np.tri(traits, k=-1) + np.eye(traits)) * jnp.exp(diagonal(matrix))
    log_sd = jnp.log((rows**2).sum(1)) / 2
    return rows * jnp.exp(-log_sd)[:, None], log_sd


def _pack(root: Array, log_sd: Array) -> Array:
    rows = root * jnp.exp(log_sd)[:, None]
    matrix = jnp.where(np.eye(len(root)), jnp.log(diagonal(rows)), rows / diagonal(rows))
    return matrix[np.tril_indices(len(root))]


def _lower_triangle(traits: int) -> np.ndarray:
    """(traits, traits, entries): multiplying a vector by it fills a lower triangle."""
    return np.eye(traits**2).reshape(traits, traits, -1)[..., np.tri(traits, dtype=bool).ravel()]


def _slack(persons: int) -> float:
    return 2 / persons**0.5


def move_correlations(
    model: Model,
    grid: Grid,
    curves: Array,
    theta: Array,
    root: Array,
    parameters: Parameters,
    sketch: Sketch,
    metric: Metric,
    step: Array,
    normal: Array,
    uniform: Array,
) -> tuple[Array, Array, Array, Array]:
    """Returns the traits, the correlations' Cholesky factor, the log SDs and the acceptance.

    Each person keeps their standardised place within their sketched posterior. Were the sketch
    exact, this would equal summing the traits out. So correlations mix well even where they are
    near 1 or subscales are short, and the persons' traits would otherwise pin them down.
    """
    traits, persons = theta.shape
    chart = _chart(model, parameters, persons)
    start = chart.locate(root, normal[:traits])
    factor = sketch.precision_root(root)
    centre = combine(invert(factor) @ root.T, sketch.pull)
    inputs = jnp.concatenate([combine(factor.T @ invert(root), theta) - centre, sketch.pull])

    def place(move: Array) -> tuple[Place, Array, Array]:
        """Also returns the matrix that takes ``inputs`` to whitened traits."""
        new = chart.place(start + metric.spread @ move)
        inverse = invert(sketch.precision_root(new.root))
        return new, inverse, inverse.T @ jnp.hstack([jnp.eye(traits), inverse @ new.root.T])

    def log_density(move: Array) -> Array:
        new, inverse, whiten = place(move)
        z, theta = jnp.split(jnp.vstack([whiten, new.root @ whiten]) @ inputs, 2)
        by_person = (grid.evaluate(curves, theta) - z**2 / 2).sum(0)
        to_whitened = persons * jnp.log(diagonal(inverse) * diagonal(factor))
        return jnp.append(by_person, new.log_density + to_whitened)

    move, rate = hmc(log_density, normal[traits:], uniform, step, 1 + metric.repeats)
    new, _, whiten = place(move)
    return combine(new.root @ whiten, inputs), new.root, new.log_sd, rate


def retune(
    model: Model, metric: Metric, root: Array, parameters: Parameters, sketch: Sketch, weight: Array
) -> Metric:
    """Blend in the sketched posterior's precision at the current correlations."""
    traits, persons = sketch.pull.shape
    chart = _chart(model, parameters, persons)

    def moments(free: Array) -> tuple[Array, Array]:
        place = chart.place(free)
        return place.root @ place.root.T, place.spare

    covariance, spare = jax.jacfwd(moments)(chart.locate(root, jnp.zeros(traits)))
    total = root @ root.T + jnp.diag(1 / sketch.information)
    change = jnp.einsum("ab,bcp->acp", jnp.linalg.inv(total), covariance)
    from_data = persons / 2 * jnp.einsum("abp,baq->pq", change, change)
    current = from_data + spare.T @ spare + 3 * np.eye(len(from_data))
    precision = metric.precision + weight * (current - metric.precision)
    signal = (diagonal(root) ** 2 * sketch.information).min()  # of the least distinct trait
    needed = jnp.clip(6 / signal / persons**0.5, jnp.clip(0.7 / signal, 0.25, 1), 6)
    effort = metric.effort + weight * (needed - metric.effort)
    return Metric(precision, covariance_root(precision), effort)
