"""The prior density of item parameters with every constant in place, as Bayes factors need it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.scipy.special import logit, logsumexp, ndtri
from jax.scipy.stats import logistic, norm
from numpy.typing import NDArray
from scipy.stats import qmc

from simstudy.irt import densities
from simstudy.irt.estimators.information import restrict
from simstudy.irt.estimators.runtime import compiled
from simstudy.irt.model import Model
from simstudy.irt.priors.pooling import Pools

BATCH = 50  # draws; a fixed number, so that the density is compiled once
POINTS = 512  # of the integral over the pools
WIDTH = 0.7  # the scale of their logistic distribution around the mode, in its SDs
CLIMBS, DAMPING = 8, 0.7


def item_log_density(model: Model, items: NDArray) -> NDArray:
    """Of unconstrained items, (draws, rows, traits, slots), by trait: (draws, traits)."""
    shifts = np.random.default_rng(0).random((len(items), len(model.pooling.used.flat())))
    return _by_draw(_density, model, items, shifts)


def population_log_density(
    model: Model, inverse_root: NDArray, log_sd: NDArray, log_loadings: NDArray
) -> NDArray:
    """By draw, of hierarchical 1's log β, or else `densities.covariance_log_prior`."""
    if model.loadings:
        return _by_draw(_loading_density, model, log_loadings).sum(1)
    return _by_draw(densities.covariance_log_prior, model, inverse_root, log_sd).sum(1)


def _by_draw(function: Callable[..., Array], model: Model, *arrays: NDArray) -> NDArray:
    count = len(arrays[0])
    batches = np.resize(np.arange(count), (-(-count // BATCH), BATCH))
    parts = [
        _batch(function, model, [a[some].astype(np.float32) for a in arrays]) for some in batches
    ]
    return np.vstack(parts, dtype=float)[:count]


@partial(compiled, static=2)
def _batch(function: Callable[..., Array], model: Model, arrays: list[Array]) -> Array:
    return jax.vmap(partial(function, model))(*arrays)


def _loading_density(model: Model, log_loadings: Array) -> Array:
    prior, loadings = densities.loading_prior(model), jnp.exp(log_loadings)
    return jnp.where(prior.support(loadings), prior.log_prob(loadings) + log_loadings, -jnp.inf)


def _density(model: Model, items: Array, shift: Array) -> Array:
    """Draws do not include the pools, so those are integrated out, each row's by itself.

    The integral is by importance sampling, at evenly spread points. Half lie around the mode, and
    half follow the prior, which finds what a few items leave open. Each draw has its own ``shift``
    of the points, so that the errors cancel over draws.
    """
    pooling = model.pooling
    pools = pooling.typical(items)
    total = densities.item_log_prior(model, items, pools).sum(-1)
    if not model.pooled.any():
        return total
    of_rows, of_pools = _groups(model)
    used, mean, sd = (own.flat() for own in (pooling.used, pooling.mean, pooling.sd))

    def log_joint(flat: Array) -> Array:
        """(groups, traits)."""
        members = densities.pooled_log_prior(model, items, Pools.from_flat(flat)).sum(-1)
        return of_rows @ members + of_pools @ (used * norm.logpdf(flat, mean, sd))

    mode, root = _mode(model, items, pools.flat(), log_joint)  # root: of the precision
    root /= WIDTH
    even = (qmc.Sobol(len(used), seed=0).random(POINTS) + shift) % 1
    first, second = jnp.split(jnp.clip(even, 1e-6, 1 - 1e-6), 2)
    near = jnp.einsum("tba,pb->pat", jnp.linalg.inv(root), logit(first))
    points = jnp.vstack([mode + near, mean + sd * ndtri(second[..., None])])
    whitened = jnp.einsum("tab,pat->pbt", root, points - mode)
    of_mode = logistic.logpdf(whitened) + jnp.log(root.diagonal(0, 1, 2)).T
    proposals = (of_pools @ (used * each) for each in (of_mode, norm.logpdf(points, mean, sd)))
    weights = jax.vmap(log_joint)(points) - jnp.logaddexp(*proposals) + np.log(2)
    integral = logsumexp(weights, 0, b=1 / POINTS).sum(0)
    return total + integral - densities.pooled_log_prior(model, items, pools).sum((0, 2))


def _groups(model: Model) -> tuple[NDArray, NDArray]:
    """Which rows, and which flat pools, each separate integral involves: (groups, ...)."""
    pooling, rows = model.pooling, np.arange(len(model.rows))
    level = pooling.level.argmax()  # all levels share the trend
    group = np.where(pooling.level, level, rows)
    of_pools = np.r_[level, pooling.location, group, group, group]
    membership = np.eye(len(rows), dtype=np.float32)
    return membership[:, group], membership[:, of_pools]


def _mode(
    model: Model, items: Array, start: Array, log_joint: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The flat pools' mode by Fisher scoring, and a root of their precision by trait."""
    pooling, used = model.pooling, model.pooling.used.flat()

    def precision(flat: Array) -> Array:
        def residuals(move: Array) -> Array:
            return pooling.residuals(items, Pools.from_flat(flat + move[:, None]))

        slopes = jax.jacfwd(residuals)(jnp.zeros(len(flat)))
        weighted = pooling.precision(Pools.from_flat(flat))[..., None] * slopes
        own = pooling.own_precision(items).flat().T[..., None] * np.eye(len(flat))
        return restrict(jnp.einsum("rtsa,rtsb->tab", weighted, slopes) + own, used.T)

    def climb(flat: Array, _: None) -> tuple[Array, Array]:
        root = jnp.linalg.cholesky(precision(flat))
        gradient = jax.grad(lambda at: log_joint(at).sum())(flat)
        step = cho_solve((root, True), gradient.T[..., None])[..., 0].T
        return flat + jnp.clip(DAMPING * step, -0.5, 0.5), root

    mode, roots = lax.scan(climb, start, length=CLIMBS)
    return mode, roots[-1]
