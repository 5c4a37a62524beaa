"""The move of all items at once, which carries the persons along.

The answers say little about how an item's slope divides between the two abilities, but given the
persons they would say a lot, and a chain that took turns would creep. So as the items move, each
person keeps their standardised abilities under a normal approximation that follows the items. Were
it exact, this would equal summing the abilities out. The acceptance uses the exact likelihood, so
the approximation biases nothing, and no grid is needed.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from simstudy.irt.estimators.additive import persons
from simstudy.irt.estimators.additive.items import AdditiveItems, AdditiveTest
from simstudy.irt.estimators.additive.ridge import Jump
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.hmc import hmc_between


class AdditiveState(NamedTuple):
    items: AdditiveItems
    theta: Array  # (traits + 1, persons): uncorrelated abilities
    rho: Array  # (traits,): the general–specific correlations


class Trajectory(NamedTuple):
    start: Array  # the items' coordinates
    factor: Array  # times its transpose, their approximate posterior covariance
    step_size: Array
    leapfrog_steps: Array
    jump: Jump
    momentum: Array  # standard normal, for the coordinates and then any other variables
    uniform: Array  # to accept

    def follow[Point](
        self, log_density: Callable[[Array, Array, Array], tuple[Array, Point]], point: Point
    ) -> tuple[Point, Array]:
        """HMC (Neal, 2011), during which any jump is made at an even pace.

        All else follows the jump by Hamiltonian dynamics, so a valley does not hold it back. The
        steps keep volume, and retrace their path when the jump and the momenta are reversed. So
        accepting with probability min(1, Jacobian·exp(−ΔH)) leaves ``log_density`` invariant.

        Parameters
        ----------
        log_density : from the items' coordinates, a move of any other variables, and whether more
            than a gradient is needed; to the terms of the log density, and the point reached.
        point : the one at the start.
        """
        jump = self.jump

        # The first coordinate feels no force, so it is a clock that runs from 0 to 1.
        def along(move: Array) -> tuple[Array, Point]:
            clock, of_items, of_others = jnp.split(move, [1, 1 + len(self.start)])
            clock = lax.stop_gradient(clock)
            of_items -= jump.held * (jump.held @ of_items)
            x = self.start + self.factor @ of_items + clock * jump.shift
            at_an_end = jnp.abs(2 * clock[0] - 1) > 1 - 1 / self.leapfrog_steps
            terms, point = log_density(x, of_others, at_an_end)
            return jnp.append(terms, clock * jump.log_jacobian), point

        pace = 1 / (self.leapfrog_steps * jnp.sin(self.step_size))
        uniforms = jnp.append(0.5, self.uniform)  # with 0.5, the step size is not varied
        momentum = jnp.append(pace, self.momentum)
        return hmc_between(along, point, momentum, uniforms, self.step_size, self.leapfrog_steps)


def move_items(
    test: AdditiveTest,
    signs: Array,
    likelihood: persons.QuadraticLikelihood,
    state: AdditiveState,
    standardised: Array,
    trajectory: Trajectory,
) -> tuple[AdditiveState, Array]:
    """Leaves the posterior given the correlations invariant. Also returns the acceptance rate.

    Travelling along a ridge turns the abilities' axes, so there the standardised ones move too.
    """

    def log_density(x: Array, of_persons: Array, needs_value: Array) -> tuple[Array, AdditiveState]:
        items, log_jacobian = test.items_at(x)
        approximation = persons.PersonApproximation.given(test.members, items, likelihood)
        move = of_persons.reshape(standardised.shape) if test.has_ridge else 0
        theta = approximation.abilities(standardised + move)
        by_person = persons.log_posterior(test.members, items, theta, signs, needs_value)
        by_person += approximation.log_jacobian()
        log_prior = test.log_prior(test.in_slots(items), state.rho)
        terms = jnp.hstack([by_person, log_prior.ravel(), log_jacobian])
        return terms, AdditiveState(items, theta, state.rho)

    return trajectory.follow(log_density, state)
