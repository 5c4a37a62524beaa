"""A model's log probabilities and priors, in JAX. Every estimator takes them from here."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from simstudy.irt.models.distributions import KINDS, Distribution, Pooled
from simstudy.irt.models.model import Model

# A pool has heavy tails, so that an unusual item is not pulled to the others, and a vague spread.
POOLED_DF, LOG_SPREAD_SD = 4.0, 0.7
# On a log scale those would allow absurd slopes, which nearly error-free data cannot rule out.
POSITIVE_DF, POSITIVE_LOG_SPREAD_SD = 100.0, 0.25
WISHART_SCALE = 1e-3
TRAIT_SD_PRIOR = Distribution("lognormal", (0.0, 1.0))


class Pools(NamedTuple):
    """The centre and log scale of `Pooled` parameters, each (rows, traits)."""

    centre: Array
    log_spread: Array


def log_probabilities(
    model: Model, items: Array, theta: Array, general: Array | None = None
) -> Array:
    """log P(category | θ): (categories, traits, slots, points).

    ``items`` is unconstrained, (rows, traits, slots), and may stop after any slot.
    ``theta``, and the additive model's ``general``, broadcast against (traits, slots, points).
    """
    values = model.roles.constrain(items)[..., None]
    categories = model.categories[:, : items.shape[-1], None]
    most = model.categories.max()
    weights = model.family.masked_log_weights(theta, values, categories, most, general)
    # Category by category, because XLA does not vectorise a reduction over a short first axis.
    shifted = weights - lax.stop_gradient(reduce(jnp.maximum, weights))
    return shifted - jnp.log(sum(jnp.exp(shifted)))


def stated_priors(model: Model) -> Iterator[tuple[str, NDArray[np.bool_], list[NDArray]]]:
    """Each kind of stated prior, where it applies, and its arguments by parameter.

    Where it does not apply, the arguments repeat some valid ones.
    """
    kinds = np.vectorize(lambda prior: getattr(prior, "kind", ""), otypes="O")(model.prior_table)
    for kind in KINDS:
        if (mask := kinds == kind).any():
            table = np.where(mask, model.prior_table, model.prior_table[mask][0])
            arguments = np.array([prior.arguments for prior in table.flat])
            yield kind, mask, list(arguments.T.reshape(-1, *mask.shape))


def pool_priors(model: Model) -> tuple[dist.Normal, dist.Normal, NDArray[np.float64]]:
    """The priors of both fields of `Pools`, and each item's offset from its pool's centre.

    Offsets are zero unless items with different numbers of categories share a pool.
    """
    table = np.where(model.pooled, model.prior_table, Pooled(0.0, 1.0, 1.0))  # type: ignore[call-overload]
    fields = np.array(np.vectorize(lambda prior: (prior.mean, prior.sd, prior.spread))(table))
    members = model.pooled | ~model.pooled.any(-1, keepdims=True)
    mean, sd, spread = fields.mean(-1, where=members)
    offset = fields[0] - mean[..., None]
    vagueness = np.where(model.roles.positive, POSITIVE_LOG_SPREAD_SD, LOG_SPREAD_SD)[:, None]
    return dist.Normal(mean, sd), dist.Normal(np.log(spread), vagueness), offset


def pooled_prior(model: Model, pools: Pools) -> dist.StudentT:
    """The distribution of unconstrained pooled parameters: (rows, traits, slots)."""
    centre = pools.centre[..., None] + pool_priors(model)[2]
    df = np.where(model.roles.positive, POSITIVE_DF, POOLED_DF)[:, None, None]
    return dist.StudentT(df, centre, jnp.exp(pools.log_spread)[..., None])


def log_density_within(prior: dist.Distribution, values: Array, mask: ArrayLike = True) -> Array:
    """−∞ outside the prior's support. Values beyond that or the ``mask`` spoil no gradient."""
    inside = prior.support(values)
    safe = jnp.where(mask & inside, values, prior.support.feasible_like(values))
    return jnp.where(inside, prior.log_prob(safe), -jnp.inf)


def item_log_prior(model: Model, items: Array, pools: Pools) -> Array:
    """Log prior density of unconstrained items on the reporting scale: (traits, slots)."""
    values = model.roles.constrain(items)
    jacobian = jnp.where(model.roles.positive[:, None, None], items, 0)
    total = jnp.zeros_like(items)
    for kind, mask, arguments in stated_priors(model):
        density = log_density_within(KINDS[kind].build(dist, *arguments), values, mask)
        total = jnp.where(mask, density + jacobian, total)
    if model.pooled.any():
        total = jnp.where(model.pooled, pooled_prior(model, pools).log_prob(items), total)
    return total.sum(0)


def pool_log_prior(model: Model, pools: Pools) -> Array:
    """Log prior density of the pools in use: (traits,)."""
    centre, log_spread, _ = pool_priors(model)
    density = centre.log_prob(pools.centre) + log_spread.log_prob(pools.log_spread)
    return jnp.where(model.pooled.any(-1), density, 0).sum(0)


def loading_prior(model: Model) -> dist.Distribution:
    """Of each of hierarchical 1's free β."""
    prior = cast(Distribution, model.loading_prior)
    return KINDS[prior.kind].build(dist, *prior.arguments).expand([model.loadings])


def wishart_df(model: Model) -> int:
    """As many degrees of freedom as there are traits in one covariance matrix."""
    return model.traits if model.correlated else 1


def covariance_log_prior(model: Model, inverse_root: Array, log_sd: Array) -> Array:
    """Log prior density of the correlations and log SDs, up to a constant: (traits,) terms.

    ``inverse_root`` is the inverse of the correlation matrix's Cholesky factor. Each term
    involves one SD only. For the inverse Wishart, Σ = diag(sd)·R·diag(sd) has the Jacobian
    ∏ sd^(traits + 1), which leaves |R|^−(df + traits + 1)/2 · ∏ sd^−df · exp(−½ tr ΨΣ⁻¹).
    """
    if not model.marker:
        return jnp.zeros_like(log_sd)
    if not model.wishart:
        return dist.Normal(*TRAIT_SD_PRIOR.arguments).log_prob(log_sd)
    df = wishart_df(model)
    precision = (inverse_root**2).sum(0) * jnp.exp(-2 * log_sd)
    determinant = (df + model.traits + 1) * jnp.log((inverse_root * np.eye(model.traits)).sum(0))
    return determinant - df * log_sd - WISHART_SCALE / 2 * precision
