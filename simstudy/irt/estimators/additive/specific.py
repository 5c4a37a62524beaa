"""The moves of the specific slopes, and of the specific abilities' correlations with the general.

Where a subtest's items share little beyond the general ability, the answers cannot tell a steep
item that nearly is the specific ability from a shallow one. Such an item's slope has a long tail,
which moves that keep the persons' abilities cross very slowly. So `draw_residuals`, `move_slopes`
and `draw_abilities` sum the specific abilities out. In that order they leave the posterior
invariant. What is left between them is a one-factor model of each subtest's residuals, whose cost
does not depend on the persons.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtri

from simstudy.irt.estimators.additive import persons
from simstudy.irt.estimators.additive.items import AdditiveItems, AdditiveTest
from simstudy.irt.estimators.additive.joint import AdditiveState
from simstudy.irt.linear_algebra import diagonal
from simstudy.mcmc.hmc import hmc_between
from simstudy.mcmc.noise import Noise

LEAPFROG_STEPS = 30
SHORTEST_STEP, STEP_RANGE = 0.25, 3  # the step size is log-uniform, up to so many times that
WIDEST_SD = 0.05  # of a slope's arc tangent. With more persons, it is about 1/√persons
STRETCHED_SDS = 3  # within so many of 0, the coordinate becomes a logarithm, so α stays positive
SMALLEST_PROBABILITY = 1e-37  # that float32 holds
DEGREE, RANGE_OF_NODES = 7, (0.276, 0.922)  # in `normal_quantile`: 1/√t, for p from 1e-37 to ½
CANDIDATES = 32  # for each correlation


def normal_quantile(p: Array) -> Array:
    """Φ⁻¹(p) to about 1e-6, several times faster than JAX's.

    Its distance from −t, where t = √(−2·log p) for p ≤ ½, is a polynomial in 1/√t.
    """
    nodes = np.interp(np.polynomial.chebyshev.chebpts1(DEGREE + 1), (-1, 1), RANGE_OF_NODES)
    coefficients = np.polyfit(nodes, nodes**-2 + ndtri(np.exp(-(nodes**-4) / 2)), DEGREE)
    t = jnp.sqrt(-2 * jnp.log(jnp.maximum(jnp.minimum(p, 1 - p), SMALLEST_PROBABILITY)))
    lower = jnp.polyval(coefficients, lax.rsqrt(persons.not_in_place(t, p)), unroll=DEGREE + 1) - t
    return persons.not_in_place(jnp.where(p < 0.5, lower, -lower), p, t)


def draw_residuals(
    members: Array, signs: Array, state: AdditiveState, key: Array
) -> tuple[Array, Array, Array]:
    """Draw the normal responses behind the answers (Albert, 1992).

    Returns
    -------
    residuals : (items, persons), those responses less α₀·θ₀ − γ, divided by √(1 + α²).
    scatter : (items, items), their sums of products.
    normal : (traits, persons), for `draw_abilities`.
    """
    specific, alpha = state.theta[:-1], state.items.alpha[:, None]
    noise = Noise(key, normals=specific.size, uniforms=signs.size)
    eta = persons.linear_predictor(members, state.items, state.theta)
    scaled, uniform = persons.scaled_probability(eta, signs)[0], noise.uniform(*signs.shape)
    probability = scaled * jnp.exp(-(jnp.minimum(signs * eta, 0) ** 2) / 2)
    p = persons.not_in_place(uniform * jnp.where(signs == 0, 1, probability), uniform, scaled, eta)
    errors = jnp.where(signs > 0, -1, 1) * normal_quantile(p)
    residuals = (alpha * (members.T @ specific) + errors) / jnp.sqrt(1 + alpha**2)
    return residuals, residuals @ residuals.T, noise.normal(*specific.shape)


def move_slopes(
    test: AdditiveTest, items: AdditiveItems, rho: Array, scatter: Array, key: Array
) -> AdditiveItems:
    """HMC for each subtest's α (Neal, 2011), invariant for their posterior given the residuals.

    γ and α₀ keep their ratios to √(1 + α²), so that no answer changes.
    """
    in_use, traits, old = test.in_use, len(rho), test.in_slots(items)
    noise = Noise(key, normals=in_use.size, uniforms=3 * traits)
    scatter = scatter[test.slots[..., None], test.slots[:, None]]
    unit = STRETCHED_SDS * jnp.minimum(test.persons**-0.5, WIDEST_SD)
    start = jnp.arctan(old.alpha) / unit
    start += jnp.log(-jnp.expm1(-start))  # the inverse of softplus

    def log_density(move: Array) -> tuple[Array, Array]:
        x = start + move.T / STRETCHED_SDS
        alpha = jnp.tan(unit * jax.nn.softplus(x))
        variance = in_use * alpha**2
        weights = in_use * alpha * jnp.sqrt(1 + variance)
        precision = 1 + variance.sum(1, keepdims=True)
        explained = weights * (scatter * weights[:, None]).sum(-1) / precision
        by_item = (
            test.log_prior(_with_slopes(old, alpha), rho)
            + (test.persons / 2 + 2) * jnp.log1p(variance)  # the Jacobians give the 2
            + (explained - diagonal(scatter) * variance) / 2
            + jnp.where(unit * x < np.pi / 2, jax.nn.log_sigmoid(x), -jnp.inf)
        )
        by_subtest = -test.persons / 2 * jnp.log(precision)
        return jnp.hstack([jnp.where(in_use, by_item, 0), by_subtest]), alpha.T

    momentum = noise.normal(*in_use.T.shape) * in_use.T
    step_size = SHORTEST_STEP * STEP_RANGE ** noise.uniform(traits)
    uniform = noise.uniform(2, traits)
    alpha, _ = hmc_between(log_density, old.alpha.T, momentum, uniform, step_size, LEAPFROG_STEPS)
    return _with_slopes(items, jnp.zeros_like(items.alpha).at[test.slots].add(in_use * alpha.T))


def _with_slopes(items: AdditiveItems, alpha: Array) -> AdditiveItems:
    ratio = jnp.sqrt((1 + alpha**2) / (1 + items.alpha**2))
    return AdditiveItems(alpha, ratio * items.gamma, ratio * items.alpha0)


def draw_abilities(
    members: Array, alpha: Array, residuals: Array, theta: Array, normal: Array
) -> Array:
    """``theta`` with specific abilities from their normal posterior given the residuals."""
    precision = 1 + members @ alpha[:, None] ** 2
    mean = (members * alpha * jnp.sqrt(1 + alpha**2)) @ residuals / precision
    return jnp.vstack([mean + normal / jnp.sqrt(precision), theta[-1]])


def move_correlations(test: AdditiveTest, state: AdditiveState, key: Array) -> Array:
    """Choose among the current correlations and draws from their uniform prior, by their weights.

    That leaves their posterior given the items invariant (Tjelmeland, 2004).
    """
    items, _, rho = state
    noise = Noise(key, normals=0, uniforms=2 * CANDIDATES * len(rho))
    candidates = jnp.vstack([rho, 2 * noise.uniform(CANDIDATES - 1, len(rho)) - 1])
    log_weights = jax.vmap(partial(test.log_prior, test.in_slots(items)))(candidates).sum(-1)
    gumbel = -jnp.log(-jnp.log(noise.uniform(*candidates.shape)))
    return jnp.take_along_axis(candidates, (log_weights + gumbel).argmax(0)[None], 0)[0]
