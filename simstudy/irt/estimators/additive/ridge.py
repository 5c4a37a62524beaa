"""The ridge that two subtests leave in the posterior, and the move from one end to the other.

An item's angle divides its slope between the general and the specific ability. Where each
subtest's items have much the same angle, φ₁ and φ₂, the answers fix only the subtests' correlation,
cos φ₁·cos φ₂. The posterior then lies along a curved ridge. At either end one subtest stands for
the general ability, and its items' angles are several times freer than elsewhere, so each end is a
mode.

The coordinates here straighten the ridge and give it an even width. They only shape the moves.
Arrays are (3, items), as in `items.coordinates`, and only their first row, the angles, changes.
"""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import erfc
from numpy.typing import NDArray

from simstudy.irt.model import Model
from simstudy.mcmc.hmc import acceptance

# These describe the posteriors of simulated tests with 600 to 4,000 persons.
CURVATURE = 0.17  # the mean angle falls by this times the square of the place along the ridge
COSINE_ERROR = 3.0  # the relative SD of the cosine of an item's angle, times √persons
WIDEST = 0.45  # the SD of an item's angle coordinate where its cosine says nothing
# A jump must be slow enough for the other parameters to keep up.
TIME_PER_DISTANCE, MAX_STEPS = 12.0, 200
LOG_STRETCH = 0.35  # the ends are not exact mirror images, so a jump's target varies by this much


def has_ridge(model: Model) -> bool:
    return model.traits == 2 and not model.general_correlations


def straightened(model: Model, x: Array, persons: int) -> Array:
    """From `items.coordinates`. Without a ridge, they stay as they are."""
    if not has_ridge(model):
        return x
    means, home = _averaging(model) @ x[0], model.structure.home
    deviations = (x[0] - means[home]) / _widths(means, persons)[home]
    return x.at[0].set(means[home] + _bend(means) + deviations)


def restored(model: Model, straight: Array, persons: int) -> tuple[Array, Array]:
    """The inverse of `straightened`, and its log Jacobian."""
    if not has_ridge(model):
        return straight, jnp.zeros(())
    shifted, home = _averaging(model) @ straight[0], model.structure.home
    means = shifted - _bend(shifted)
    widths = _widths(means, persons)
    angles = means[home] + (straight[0] - shifted[home]) * widths[home]
    return straight.at[0].set(angles), jnp.dot(np.bincount(home) - 1, jnp.log(widths))


def jump(
    model: Model,
    log_density: Callable[[Array, Array], Array],
    start: Array,
    places: Array,
    spread: Array,
    step: Array,
    normal: Array,
    uniform: Array,
) -> tuple[Array, Array]:
    """A Metropolis move to about the opposite place on the ridge. Returns its items and places.

    The place t is the difference between the subtests' mean angles. It is driven at an even pace
    to t′ = −t·exp(u), with u symmetric about 0, while all else follows by Hamiltonian dynamics.
    So the valley between the modes does not hold the move back. The leapfrog steps keep volume,
    and retrace their path from t′ with −u and the momenta reversed. The proposal is therefore
    accepted with probability min(1, exp(u − ΔH)), in which exp(u) is the Jacobian of t′.

    Parameters
    ----------
    log_density : from straightened items and the persons' places to the log posterior's terms.
    start : (3, items), straightened.
    places : (3, persons), the persons' standardised abilities.
    spread : a root of the items' approximate posterior covariance.
    step : the leapfrog's angle, as in `hmc`.
    normal : (start.size + places.size,), the momenta.
    uniform : (2,), to choose u and to accept.
    """
    contrast = np.array([1, -1]) @ _averaging(model)
    along = jnp.zeros_like(start).at[0].set(np.sign(contrast) / 2)  # adds 1 to the place
    log_stretch = LOG_STRETCH * (2 * uniform[0] - 1)
    distance = -(contrast @ start[0]) * (1 + jnp.exp(log_stretch))
    steps = jnp.clip(TIME_PER_DISTANCE * jnp.abs(distance) / step, 1, MAX_STEPS).astype(int)

    # The dynamics must leave the place alone, so they lose the one direction that would change it.
    driven = contrast @ spread[: len(contrast)]
    driven = jnp.pad(driven / jnp.linalg.norm(driven), (0, places.size))

    def undriven(vector: Array) -> Array:
        return vector - driven * (driven @ vector)

    def point(move: Array, progress: Array | float) -> tuple[Array, Array]:
        straight, new_places = displaced(start, places, spread, move)
        return straight + progress * distance * along, new_places

    def leapfrog(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        move, velocity, first, _ = carry
        move = move + jnp.where(i == 0, 0, jnp.sin(step)) * velocity
        terms, pull_back = jax.vjp(lambda move: log_density(*point(move, i / steps)), move)
        kick = jnp.where((i == 0) | (i == steps), 1, 2) * jnp.tan(step / 2)
        velocity = velocity + kick * undriven(pull_back(jnp.ones_like(terms))[0])
        return move, velocity, jnp.where(i == 0, terms, first), terms

    momentum = undriven(normal)
    blank = jnp.zeros_like(jax.eval_shape(log_density, start, places))
    move, velocity, first, last = lax.fori_loop(
        0, steps + 1, leapfrog, (jnp.zeros_like(momentum), momentum, blank, blank)
    )
    energy_change = (velocity**2 - momentum**2).sum() / 2 - (last - first).sum()
    accepted = uniform[1] < acceptance(log_stretch - energy_change)
    return point(jnp.where(accepted, move, 0), jnp.where(accepted, 1.0, 0.0))


def displaced(start: Array, places: Array, spread: Array, move: Array) -> tuple[Array, Array]:
    """The items and the persons' places after a whitened move of the items, or of both."""
    of_items, of_places = jnp.split(move, [start.size])
    if of_places.size:
        places = places + of_places.reshape(places.shape)
    return start + (spread @ of_items).reshape(start.shape), places


def _averaging(model: Model) -> NDArray:
    """(2, items): takes each subtest's mean."""
    members = np.array(model.structure.vectors, np.float32).T
    return members / members.sum(1, keepdims=True)


def _bend(means: Array) -> Array:
    return CURVATURE * (means[0] - means[1]) ** 2


def _widths(means: Array, persons: int) -> Array:
    """The rough posterior SD of an item's angle coordinate about its subtest's mean: (2,)."""
    angle = np.pi / 4 * erfc(-means / np.sqrt(2))
    log_cosine_slope = jnp.tan(angle) * np.sqrt(np.pi / 8) * jnp.exp(-(means**2) / 2)
    return (persons * (log_cosine_slope / COSINE_ERROR) ** 2 + WIDEST**-2) ** -0.5
