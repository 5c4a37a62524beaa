"""Moves of all of a person's traits at once, and of the population with its persons.

When traits are nearly collinear, none can move far while the others stand still, and the persons'
traits pin their correlations down.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from simstudy.irt.background import EFFECT, Background
from simstudy.irt.estimators.grid import Curves, along
from simstudy.irt.estimators.lattice.persons import Membership, combine
from simstudy.irt.linear_algebra import diagonal, invert_lower
from simstudy.irt.populations.base import Components, Values
from simstudy.irt.priors.population_prior import PopulationPrior
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import apart
from simstudy.mcmc.hmc import acceptance, hmc_between
from simstudy.mcmc.noise import Noise

LEAST_INFORMATION = 0.05
# A mirror lies at zero in this share of proposals, and otherwise near the items' centre.
MIRROR_AT_ZERO = 0.2
CLOSEST_LEFT_OUT = 0.8  # a trait that correlates more with a mirrored one always goes with it
SHARING = 0.5  # in a within-item test, traits count as correlating at least so much
RIDGE = 0.01  # makes a least-squares solution unique


class NormalLikelihoods(NamedTuple):
    """Each person's log-likelihood approximated by linear′θ − θ′·information·θ/2.

    It is learnt during warm-up and only shapes proposals.
    """

    linear: Array  # (traits, persons)
    information: Array  # (groups, traits, traits), since groups may answer different items

    def inverse_factor(self, cholesky: Array) -> Array:
        """The inverse Cholesky factor of the posterior precision of z, where θ = cholesky @ z."""
        precision = np.eye(len(self.linear)) + cholesky.mT @ self.information @ cholesky
        return invert_lower(jnp.linalg.cholesky(precision, symmetrize_input=False))


def learn_likelihoods(
    curves: Curves,
    background: Background | None,
    theta: Array,
    old: NormalLikelihoods,
    weight: Array,
) -> NormalLikelihoods:
    """Blend in the parabolas that touch the curves at the current traits."""
    places = along(curves.directions, theta)
    (_, slope), (_, curvature) = jax.jvp(
        curves.value_and_slope, (places,), (jnp.ones_like(places),)
    )
    members = jnp.ones((1, theta.shape[1])) if background is None else background.groups
    mean_curvature = members @ curvature.T / members.sum(1, keepdims=True)
    information = jnp.maximum(-mean_curvature, LEAST_INFORMATION)
    to_traits = np.eye(len(theta)) if curves.directions is None else curves.directions.T
    new = NormalLikelihoods(
        along(to_traits, slope + information.T @ members * places),
        to_traits * information[:, None] @ to_traits.T,
    )
    return jax.tree.map(lambda before, now: (1 - weight) * before + weight * now, old, new)


class JointInputs(NamedTuple):
    """What stands still during a chain's joint moves."""

    log_sd: Array
    item_centre: Array  # (traits,), or by direction
    likelihoods: NormalLikelihoods
    metric: Array  # from whitened moves to the population's coordinates
    leapfrog_steps: Array
    due: Array  # whether this chain takes its turn


class Persons(NamedTuple):
    values: Values  # of the population's parameters
    theta: Array


class _Given(NamedTuple):
    prior: PopulationPrior
    curves: Curves
    inputs: JointInputs
    membership: Membership
    # Of the population before its own moves, which come last.
    components: Components
    means: Array  # (traits, persons or 1)
    whitening: Array  # the inverse of their Cholesky factors
    inverse_factor: Array

    def whitened(self, theta: Array) -> Array:
        return combine(self.membership.by_person(self.whitening), theta - self.means)


JointMove = Callable[[_Given, Persons, Array, Noise], tuple[Persons, Array | None]]


def move_jointly(
    moves: tuple[JointMove, ...],
    prior: PopulationPrior,
    curves: Curves,
    background: Background | None,
    inputs: JointInputs,
    start: Persons,
    step_sizes: list[Array],
    key: Array,
) -> tuple[Persons, list[Array | None]]:
    """One chain's turn of the ``moves``. Also returns their acceptance rates."""
    traits, persons = start.theta.shape
    noise = Noise(key, normals=traits * persons + prior.size, uniforms=7 * persons + 3)
    components = prior.population.components(start.values)
    membership = Membership.draw(components, background, start.theta, noise)
    given = _Given(
        prior,
        curves,
        inputs,
        membership,
        components,
        membership.means(components, start.values),
        invert_lower(components.cholesky),
        inputs.likelihoods.inverse_factor(components.cholesky),
    )
    now, rates = start, []
    for move, step_size in zip(moves, step_sizes, strict=True):
        now, rate = move(given, now, step_size, noise)
        rates.append(rate)
    return jax.tree.map(lambda new, old: jnp.where(inputs.due, new, old), now, start), rates


def mirror(given: _Given, now: Persons, _: Array, noise: Noise) -> tuple[Persons, None]:
    """Propose the mirror image of several traits at once, about zero or the items' centre.

    Answers to unfolding items can fit a person on either side of them, and correlated traits
    cannot cross over one at a time. Each person mirrors the traits that correlate most with one
    picked at random. A reflection is its own inverse, so Metropolis's rule keeps the persons'
    posterior given the items and the population.
    """
    theta, (traits, persons) = now.theta, now.theta.shape
    trait, mirror, closeness, accept = noise.uniform(4, persons)

    def log_density(theta: Array) -> Array:
        return sum(apart(given.curves.at(theta))) - sum(given.whitened(theta) ** 2) / 2

    picked = (trait * traits).astype(jnp.int32) == np.arange(traits)[:, None]
    covariance = given.components.covariance
    sd = jnp.sqrt(diagonal(covariance))
    together = jnp.abs(covariance) / jnp.outer(sd, sd)
    if given.curves.directions is not None:  # traits that share items must often turn together
        together = jnp.maximum(together, SHARING)
    correlations = combine(together[..., None], picked)
    twice_centre = jnp.where(mirror < MIRROR_AT_ZERO, 0, 2 + (mirror - 0.6) / 2)
    centre = given.inputs.item_centre
    if (directions := given.curves.directions) is not None:  # the point nearest to all centres
        centre = jnp.linalg.solve(
            directions.T @ directions + RIDGE * np.eye(traits), centre @ directions
        )
    image = centre[:, None] * twice_centre - theta
    new = apart(jnp.where(correlations > CLOSEST_LEFT_OUT * closeness, image, theta))
    accepted = accept < acceptance(log_density(new) - log_density(theta))
    return now._replace(theta=jnp.where(accepted, new, theta)), None


def move_all_traits(
    given: _Given, now: Persons, step_size: Array, noise: Noise
) -> tuple[Persons, Array]:
    """A Langevin step for all of a person's traits, shaped like their posterior.

    With its Metropolis correction (Roberts and Tweedie, 1996), it keeps the persons' posterior
    given the items and the population.
    """
    by_person, theta = given.membership.by_person, now.theta
    spread = by_person(given.components.cholesky @ given.inverse_factor.mT)
    inverse_factor = by_person(given.inverse_factor)
    momentum, (jitter, accept) = noise.normal(*theta.shape), noise.uniform(2, theta.shape[1])

    def value_and_gradient(theta: Array) -> tuple[Array, Array]:
        z = apart(given.whitened(theta))
        value, slope = given.curves.value_and_gradient(theta)
        gradient = combine(spread.swapaxes(0, 1), apart(slope)) - combine(inverse_factor, z)
        return apart(value - sum(z**2) / 2), apart(gradient)

    step = step_size * (0.5 + jitter)
    before, gradient = value_and_gradient(theta)
    velocity = momentum + step / 2 * gradient
    new = apart(theta + step * combine(spread, velocity))
    after, gradient = value_and_gradient(new)
    kinetic_gain = sum((velocity + step / 2 * gradient) ** 2 - momentum**2) / 2
    rate = acceptance(after - before - kinetic_gain)
    return now._replace(theta=jnp.where(accept < rate, new, theta)), rate.mean()


def move_population(
    given: _Given, now: Persons, step_size: Array, noise: Noise
) -> tuple[Persons, Array]:
    """A Hamiltonian move of the population's parameters that carries the persons along.

    It keeps the joint posterior of both, given the items. Each person keeps their standardised
    place within their approximate posterior: a partially non-centred parameterisation
    (Papaspiliopoulos, Roberts and Sköld, 2007). Were the approximation exact, this would equal
    integrating the traits out.
    """
    prior, inputs, membership = given.prior, given.inputs, given.membership
    likelihoods, (traits, persons) = inputs.likelihoods, now.theta.shape

    def to_means(components: Components, values: Values) -> Array:
        """From the rows (1, covariates) to the mean, in each component."""
        means = components.means[..., None]
        if EFFECT not in values:
            return means
        return jnp.concatenate([means, values[EFFECT].T + 0 * means], -1)

    def to_centre(components: Components, values: Values, inverse_factor: Array) -> Array:
        """From (linear, 1, covariates) to the approximate posterior's standardised mean."""
        to_linear = inverse_factor @ components.cholesky.mT
        shift = to_linear @ likelihoods.information @ to_means(components, values)
        return jnp.concatenate([to_linear, -shift], -1)

    def apply(matrices: Array, rows: Array) -> Array:
        """Each person's rows times their own component's matrix."""
        if len(matrices) == 1:
            return matrices[0] @ rows
        return (membership.indicators[:, None] * (matrices @ rows)).sum(0)

    known = jnp.concatenate([likelihoods.linear, jnp.ones((1, persons))])
    if EFFECT in now.values:
        known = jnp.concatenate([known, membership.covariates])
    factor = membership.by_person(invert_lower(given.inverse_factor).mT)
    places = combine(factor, given.whitened(now.theta))
    places -= apply(to_centre(given.components, now.values, given.inverse_factor), known)
    rows, start = jnp.concatenate([places, known]), prior.coordinates(now.values)

    def log_density(move: Array) -> tuple[Array, Persons]:
        values, log_prior = prior.at(start + inputs.metric @ move, inputs.log_sd)
        log_weights, _, cholesky = components = prior.population.components(values)
        inverse_factor = likelihoods.inverse_factor(cholesky)
        identity = jnp.broadcast_to(np.eye(traits), cholesky.shape)
        to_standard = jnp.concatenate([identity, to_centre(components, values, inverse_factor)], -1)
        to_z = inverse_factor.mT @ to_standard
        to_theta = cholesky @ to_z + to_means(components, values) @ np.eye(len(rows))[2 * traits :]
        z, theta = jnp.split(apply(jnp.concatenate([to_z, to_theta], 1), rows), 2)
        by_person = given.curves.at(theta).sum(0) - (z**2).sum(0) / 2
        # The Jacobian and the weights are relative to the start's, which keeps float32 accurate.
        log_volume = jnp.log(diagonal(inverse_factor) / diagonal(given.inverse_factor)).sum(1)
        log_odds = log_weights - given.components.log_weights
        shared = log_prior + persons * (membership.shares * (log_volume + log_odds)).sum()
        return jnp.append(by_person, shared), Persons(values, theta)

    momentum, uniform = noise.normal(prior.size), noise.uniform(2)
    return hmc_between(log_density, now, momentum, uniform, step_size, inputs.leapfrog_steps)


def exchange_classes(given: _Given, now: Persons, _: Array, noise: Noise) -> tuple[Persons, None]:
    """Propose the opposite of all signed parameters, with the persons' classes summed out.

    Bounds that keep two classes from exchanging labels leave a false mode where they nearly have,
    and a chain could not leave it through the values between. The proposal is its own inverse, so
    Metropolis's rule keeps the population's posterior given the traits. It outdates the
    memberships, and so comes last.
    """
    prior, population = given.prior, given.prior.population
    opposite = population.reflected(now.values, -np.ones(population.traits, np.float32))

    def log_density(values: Values) -> Array:
        return jax.nn.logsumexp(population.components(values).log_terms(now.theta), 0)

    log_ratio = (log_density(opposite) - log_density(now.values)).sum()
    for parameter in population.free_parameters:
        density, name = prior.stated[parameter.name], parameter.name
        log_ratio += (density.log(opposite[name]) - density.log(now.values[name])).sum()
    accepted = noise.uniform() < acceptance(log_ratio)
    values = jax.tree.map(partial(jnp.where, accepted), opposite, now.values)
    return now._replace(values=values), None
