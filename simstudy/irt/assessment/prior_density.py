"""The prior density of item parameters with every constant in place, as Bayes factors need it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp
from numpy.typing import NDArray

from simstudy.irt.estimators.runtime import compiled
from simstudy.irt.models import densities
from simstudy.irt.models.densities import Pools
from simstudy.irt.models.model import Model

BATCH = 50  # draws; a fixed number, so that the density is compiled once
NODES = np.arange(-6.0, 7.0)  # in SDs of a pool's centre, or of its log spread
CLIMBS = 15


def item_log_density(model: Model, items: NDArray) -> NDArray:
    """Of unconstrained items, (draws, rows, traits, slots), by trait: (draws, traits)."""
    return _by_draw(_density, model, items)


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


def _density(model: Model, items: Array) -> Array:
    """Draws do not include the pools, so each pool's centre and spread are integrated out.

    The sum runs over a grid around their mode. A smaller spread pins the centre down more, so the
    centre's nodes close up with it.
    """
    pools = Pools(*[jnp.zeros(items.shape[:2])] * 2)
    total = densities.item_log_prior(model, items, pools).sum(-1)
    if not model.pooled.any():
        return total
    centre_prior, spread_prior, _ = densities.pool_priors(model)

    def members(pools: Pools) -> Array:
        each = densities.pooled_prior(model, pools).log_prob(items)
        return jnp.where(model.pooled, each, 0).sum(-1)

    mode, spread_sd, information = _mode(model, items)
    log_spread = mode.log_spread + NODES[:, None, None, None] * spread_sd
    centre_sd = lax.rsqrt(information * jnp.exp(-2 * log_spread) + centre_prior.scale**-2)
    grid = Pools(mode.centre + NODES[:, None, None] * centre_sd, log_spread)
    joint = members(grid) + centre_prior.log_prob(grid.centre) + spread_prior.log_prob(log_spread)
    integral = logsumexp(joint + jnp.log(centre_sd * spread_sd), (0, 1))
    return total + jnp.where(model.pooled.any(-1), integral - members(pools), 0).sum(0)


def _mode(model: Model, items: Array) -> tuple[Pools, Array, Array]:
    """The pools' mode by reweighting, the log spread's SD there, and the centre's information."""
    centre_prior, spread_prior, _ = densities.pool_priors(model)

    def climb(_: int, state: tuple[Pools, Array, Array]) -> tuple[Pools, Array, Array]:
        centre, log_spread = state[0]
        t = densities.pooled_prior(model, state[0])
        z = jnp.where(model.pooled, (items - t.loc) / t.scale, 0)
        weights, spread = model.pooled * (t.df + 1) / (t.df + z**2), jnp.exp(log_spread)
        pull = (weights * z).sum(-1) / spread + (centre_prior.loc - centre) / centre_prior.variance
        centre += pull / (weights.sum(-1) / spread**2 + 1 / centre_prior.variance)
        slope = (weights * z**2 - model.pooled).sum(-1)
        slope += (spread_prior.loc - log_spread) / spread_prior.variance
        bend = 2 * (weights * z**2 * t.df / (t.df + z**2)).sum(-1) + 1 / spread_prior.variance
        log_spread += jnp.clip(slope / bend, -0.5, 0.5)
        information = (model.pooled * (t.df + 1) / (t.df + 3)).sum(-1)
        return Pools(centre, log_spread), lax.rsqrt(bend), information

    mean = (items * model.pooled).sum(-1) / np.maximum(model.pooled.sum(-1), 1)
    start = Pools(mean, spread_prior.loc + 0 * mean)
    return lax.fori_loop(0, CLIMBS, climb, (start, mean, mean))
