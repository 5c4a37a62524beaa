"""The move that lets one item take over a weak specific ability, or give it up.

Where a subtest's items share little beyond the general ability, the answers cannot tell a steep
item that nearly is the specific ability from a shallow one. Such an item's slope has a long tail,
which moves that keep the persons' abilities cross very slowly. So this move draws the normal
responses behind the answers (Albert, 1992), and sums the specific abilities out exactly. What is
left is a one-factor model of each subtest's residuals, whose cost does not depend on the persons.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc, ndtri

from simstudy.irt.estimators.additive import items, persons
from simstudy.irt.model import Model
from simstudy.mcmc.hmc import hmc
from simstudy.mcmc.noise import deal

LEAPS = 30


def effort_for(model: Model, now: Array, people: int) -> Array:
    """How often a sweep needs this move: more, the less the other items say about any one."""
    shares = items.in_slots(model, now[0] ** 2 / (1 + now[0] ** 2)) * model.free[0]
    clarity = people * (shares.sum(1) - shares.max(1)).min()
    return jnp.clip(500 / clarity, 0.125, 2)


def move_slopes(
    model: Model,
    now: Array,
    theta: Array,
    correlations: Array,
    signs: Array,
    key: Array,
) -> tuple[Array, Array]:
    """Returns the items and the abilities. γ and α₀ keep their ratios to √(1 + α²)."""
    structure, real, people = model.structure, model.free[0], theta.shape[1]
    normal, uniform = deal(
        key,
        {"specific": real.T.shape, "redraw": (model.traits, people)},
        {"latent": signs.shape, "specific": (3, model.traits)},
    )
    unit = jnp.sqrt(1 + now[0] ** 2)
    errors = _errors(persons.linear(model, now, theta), signs, uniform["latent"])
    residuals = (now[0, :, None] * theta[structure.home] + errors) / unit[:, None]
    slots = structure.to_slots(np.arange(len(unit)))
    scatter = (residuals @ residuals.T)[slots[..., None], slots[:, None]]
    squares, kept = (scatter * np.eye(real.shape[1])).sum(-1), items.in_slots(model, now / unit)

    # The coordinates are arc tangents of the slopes, stretched near zero to keep them positive.
    scale = min(people**-0.5, 0.05)
    start = items.in_slots(model, jnp.arctan(now[0])) / (3 * scale)
    start += jnp.log(-jnp.expm1(-start))

    def moved(move: Array) -> tuple[Array, Array]:
        place = start + move.T / 3
        angle = 3 * scale * jax.nn.softplus(place)
        return place, jnp.stack([jnp.sin(angle), kept[1], kept[2]]) / jnp.cos(angle)

    def log_density(move: Array) -> Array:
        place, new = moved(move)
        variance = real * new[0] ** 2
        weights, precision = (
            real * new[0] * jnp.sqrt(1 + variance),
            1 + variance.sum(1, keepdims=True),
        )
        explained = weights * (scatter * weights[:, None]).sum(-1) / precision
        by_item = (
            items.log_prior(model, new, correlations)
            + (people / 2 + 2) * jnp.log1p(variance)  # the Jacobians give the 2
            + (explained - squares * variance) / 2
            + jax.nn.log_sigmoid(place)
        )
        inside = 3 * scale * place < np.pi / 2
        by_item = jnp.where(real, jnp.where(inside, by_item, -jnp.inf), 0)
        return jnp.hstack([by_item, -people / 2 * jnp.log(precision)])

    step = 0.25 * 3 ** uniform["specific"][2]
    move, _ = hmc(log_density, normal["specific"] * real.T, uniform["specific"], step, LEAPS)
    new = structure.from_slots(moved(move)[1])
    members = np.array(structure.vectors).T * new[0]
    precision = 1 + members @ new[0, :, None]
    mean = members * jnp.sqrt(1 + new[0] ** 2) @ residuals / precision
    return new, jnp.vstack([mean + normal["redraw"] / jnp.sqrt(precision), theta[-1]])


def _errors(eta: Array, signs: Array, uniform: Array) -> Array:
    """Standard normal numbers that, added to η, have the answers' signs: (items, persons)."""
    room = jnp.where(signs == 0, 1, erfc(-signs * eta / np.sqrt(2)) / 2)
    return jnp.where(signs > 0, -1, 1) * ndtri(jnp.maximum(uniform * room, 1e-37))
