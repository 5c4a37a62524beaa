"""A model's log probabilities and priors, in JAX. Every estimator takes them from here."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy.special import betaln

from simstudy.irt.distributions import KINDS, Distribution
from simstudy.irt.model import Model
from simstudy.irt.priors.pooling import BLEND, SIDES, Pools

WISHART_SCALE = 1e-3
TRAIT_SD_PRIOR = Distribution("lognormal", (0.0, 1.0))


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


def pooled_log_prior(model: Model, items: Array, pools: Pools) -> Array:
    """Log density of each pooled value: (rows, traits, slots), and zero where there is none."""
    pooling, log_spread = model.pooling, pools.log_spread[..., None]
    df = pooling.df[..., None]

    def log_t(residual: Array, rows: Any = slice(None)) -> Array:
        squares = residual**2 * jnp.exp(-2 * log_spread[rows]) / df[rows]
        return -(df[rows] + 1) / 2 * jnp.log1p(squares)

    density = log_t(pooling.residuals(items, pools))
    if pooling.folded.any():
        # With its mirror image, each side's t is even. Weights that sum to 1 at δ and −δ then
        # keep exactly half of it (Azzalini, 1985), so their mixture is a density.
        row = pooling.location
        centre = pooling.centres(pools)[:, row, :, None]
        even = sum(jnp.exp(log_t(items[row] - sign * centre, row)) for sign in (1, -1))
        shares = jax.nn.sigmoid(SIDES * pools.lean[:, None])
        blend = sum(shares * jax.nn.sigmoid(SIDES * items[row] / BLEND) * even)
        density = jnp.where(pooling.folded[:, None, None], jnp.log(blend), density)
    constant = -betaln(df / 2, 1 / 2) - np.log(df) / 2
    return jnp.where(pooling.members, density + constant - log_spread, 0)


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
        total += pooled_log_prior(model, items, pools)
    return total.sum(0)


def pool_log_prior(model: Model, pools: Pools) -> Array:
    """Log prior density of the pools in use: (traits,)."""
    pooling = model.pooling
    density = dist.Normal(pooling.mean.flat(), pooling.sd.flat()).log_prob(pools.flat())
    return jnp.where(pooling.used.flat(), density, 0).sum(0)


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
