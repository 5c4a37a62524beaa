"""The persons' likelihood, a normal approximation to their posterior, and their move.

``theta`` is (traits + 1, persons): independent standard normal abilities, the general one last.
``signs`` is (items, persons): 1 if right, −1 if wrong, 0 if missing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from simstudy.irt.estimators.additive.items import AdditiveItems
from simstudy.irt.items.ogive import scaled_tail
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.hmc import hmc
from simstudy.mcmc.noise import Noise

STEP_SIZE, LEAPFROG_STEPS = 0.8, 2
# A share of the moves take shorter steps, which free a chain where an approximation is too wide.
SHORT_STEP, SHORT_SHARE = 0.35, 0.1


def _total(rows: Array) -> Array:
    """The sum over the first axis as a matrix product, since XLA would not vectorise the sum."""
    return jnp.ones(len(rows)) @ rows


def _regression(members: Array, items: AdditiveItems, theta: Array) -> tuple[Array, Array]:
    """The two factors of `linear_predictor`."""
    weights = jnp.vstack([members * items.alpha, items.alpha0, -items.gamma]).T
    return weights, jnp.vstack([theta, jnp.ones_like(theta[0])])


def linear_predictor(members: Array, items: AdditiveItems, theta: Array) -> Array:
    """η = α₀·θ₀ + α·θ − γ: (items, persons)."""
    return jnp.matmul(*_regression(members, items, theta))


def scaled_probability(eta: Array, signs: Array) -> tuple[Array, Array]:
    """Φ(x)·exp(min(x, 0)²/2) for x = signs·η, which cannot underflow; and ∂ log Φ(x) / ∂η."""
    x = signs * eta
    tail, bell = scaled_tail(jnp.abs(x)), jnp.exp(-(jnp.maximum(x, 0) ** 2) / 2)
    scaled = jnp.where(x < 0, tail, 1 - tail * bell)
    return scaled, not_in_place(signs * bell / (np.sqrt(2 * np.pi) * scaled), bell, scaled)


def not_in_place(value: Array, *inputs: Array) -> Array:
    """XLA does not vectorise a ``value`` that overwrites its ``inputs``, so this keeps them."""
    return lax.optimization_barrier((value, *inputs))[0]


def _probit(weights: Array, regressors: Array, signs: Array, needs_value: Array) -> tuple:
    """Each person's log-likelihood, and what its gradient needs."""
    eta = weights @ regressors
    scaled, gradient = scaled_probability(eta, signs)

    def evaluate() -> Array:
        logs = jnp.log(scaled) - jnp.minimum(signs * eta, 0) ** 2 / 2
        return _total(not_in_place(logs, scaled, eta))

    value = lax.cond(needs_value, evaluate, lambda: jnp.zeros_like(eta[0]))
    return value, (weights, regressors, gradient)


def _probit_gradient(saved: tuple[Array, ...], change: Array) -> tuple[Array, ...]:
    weights, regressors, gradient = saved
    return gradient @ (regressors * change).T, weights.T @ gradient * change, None, None


_log_likelihood = jax.custom_vjp(lambda *arguments: _probit(*arguments)[0])
_log_likelihood.defvjp(_probit, _probit_gradient)


def log_posterior(
    members: Array, items: AdditiveItems, theta: Array, signs: Array, needs_value: Array = True
) -> Array:
    """By person, up to a constant. Unless it ``needs_value``, only the gradient is right."""
    weights, regressors = _regression(members, items, theta)
    return _log_likelihood(weights, regressors, signs, needs_value) - _total(theta**2) / 2


class QuadraticLikelihood(NamedTuple):
    """Each answer's log probability as linear·z − curvature·z²/2, where z = η / `latent_sd`.

    It is learnt during warm-up, and only shapes the moves.
    """

    linear: Array  # (items, persons)
    curvature: Array


def learn_likelihood(
    members: Array,
    signs: Array,
    average: QuadraticLikelihood,
    items: AdditiveItems,
    theta: Array,
    weight: Array,
) -> QuadraticLikelihood:
    """Blend the Taylor expansion at the current point into a running ``average``."""
    eta, unit = linear_predictor(members, items, theta), items.latent_sd[:, None]
    gradient = scaled_probability(eta, signs)[1]
    curvature = jnp.clip(gradient * (gradient + eta), 0, 1)
    taylor = QuadraticLikelihood((gradient + curvature * eta) * unit, curvature * unit**2)
    return jax.tree.map(lambda old, new: old + weight * (new - old), average, taylor)


class PersonApproximation(NamedTuple):
    """Each person's normal posterior under a `QuadraticLikelihood`.

    Given the general ability, the specific ones are independent.
    """

    general_mean: Array  # (persons,)
    general_sd: Array
    intercept: Array  # (traits, persons): of a specific ability's regression on the general one
    slope: Array
    sd: Array

    @classmethod
    def given(
        cls, members: Array, items: AdditiveItems, likelihood: QuadraticLikelihood
    ) -> PersonApproximation:
        traits = len(members)
        alpha, gamma, alpha0 = (values / items.latent_sd for values in items)
        specific = members * alpha
        products = [
            specific * alpha,
            specific * alpha0,
            alpha0**2,
            specific * gamma,
            alpha0 * gamma,
        ]
        sums = jnp.vstack(products) @ likelihood.curvature
        # The barrier lets XLA vectorise the parts' gradients before it joins them.
        parts = lax.optimization_barrier(jnp.split(sums, np.cumsum([traits, traits, 1])))
        information, shared, (general_information,), offset = parts
        sums = jnp.vstack([specific, alpha0]) @ likelihood.linear + offset
        linear, (general_linear,) = jnp.split(sums, [traits])
        variance = 1 / (1 + information)
        slope, intercept = lax.optimization_barrier((-shared * variance, linear * variance))
        general_variance = 1 / (1 + general_information + _total(slope * shared))
        general_mean = (general_linear + _total(slope * linear)) * general_variance
        return cls(general_mean, jnp.sqrt(general_variance), intercept, slope, jnp.sqrt(variance))

    def abilities(self, standardised: Array) -> Array:
        general = self.general_mean + self.general_sd * standardised[-1]
        specific = self.intercept + self.slope * general + self.sd * standardised[:-1]
        return jnp.vstack([specific, general])

    def standardised(self, theta: Array) -> Array:
        """The inverse of `abilities`."""
        specific = (theta[:-1] - self.intercept - self.slope * theta[-1]) / self.sd
        return jnp.vstack([specific, (theta[-1] - self.general_mean) / self.general_sd])

    def log_jacobian(self) -> Array:
        """Of `abilities`: (persons,)."""
        return jnp.log(self.general_sd) + _total(jnp.log(self.sd))


def move_persons(
    members: Array,
    signs: Array,
    likelihood: QuadraticLikelihood,
    items: AdditiveItems,
    theta: Array,
    key: Array,
) -> tuple[Array, Array, PersonApproximation]:
    """HMC for each person (Neal, 2011), which leaves their posterior given the items invariant.

    Returns the abilities, their standardised values, and the approximation behind those.
    """
    persons = theta.shape[1]
    noise = Noise(key, normals=theta.size, uniforms=3 * persons)
    approximation = PersonApproximation.given(members, items, likelihood)
    start = approximation.standardised(theta)

    def log_density(move: Array) -> Array:
        return log_posterior(members, items, approximation.abilities(start + move), signs)[:, None]

    step_size = STEP_SIZE * jnp.where(noise.uniform(persons) < SHORT_SHARE, SHORT_STEP, 1)
    momentum, uniform = noise.normal(*theta.shape), noise.uniform(2, persons)
    move, _ = hmc(log_density, momentum, uniform, step_size, LEAPFROG_STEPS)
    return approximation.abilities(start + move), start + move, approximation


def item_information(
    home: NDArray,
    items: AdditiveItems,
    likelihood: QuadraticLikelihood,
    normal: PersonApproximation,
) -> NDArray:
    """About α, γ and α₀, with the abilities summed out: (3·items, 3·items), in NumPy.

    It is the scatter of the persons' scores. By Fisher's identity, each is the posterior mean of
    the score given the abilities.
    """
    alpha, gamma, alpha0, unit = np.stack([*items, items.latent_sd])[..., None]
    general, slope = normal.general_mean, normal.slope[home]
    specific = normal.intercept[home] + slope * general
    curvature = likelihood.curvature / unit**2
    residual = likelihood.linear / unit - curvature * (alpha * specific + alpha0 * general - gamma)
    # The posterior covariances of η with the general and the specific ability.
    with_general = (alpha0 + alpha * slope) * normal.general_sd**2
    with_specific = with_general * slope + alpha * normal.sd[home] ** 2
    of_alpha = residual * specific - curvature * with_specific
    of_alpha0 = residual * general - curvature * with_general
    scores = np.vstack([of_alpha, -residual, of_alpha0])
    scores -= scores.mean(1, keepdims=True)
    return scores @ scores.T
