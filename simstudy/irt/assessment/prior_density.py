"""The prior density of item parameters with every constant in place, as Bayes factors need it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logit, logsumexp, ndtri
from jax.scipy.stats import logistic
from numpy.typing import NDArray
from scipy.stats import qmc

from simstudy.irt.linear_algebra import covariance_factor, diagonal, invert_lower, restrict
from simstudy.irt.priors.item_prior import ItemPrior
from simstudy.irt.priors.pooling import Pooling, Pools
from simstudy.mcmc.compilation import Program, on_device
from simstudy.mcmc.trees import concatenate, select

BATCH = 50  # draws; a fixed number, so that a program is compiled once
POINTS = 512  # of the integral over the pools
WIDTH = 0.7  # the scale of their logistic distribution around the mode, in its SDs
SCORING_STEPS, DAMPING, LONGEST_STEP = 8, 0.7, 0.5


def by_draw(program: Program, *arguments: Any) -> Any:
    """A vectorised program's results for any number of draws."""
    count = len(jax.tree.leaves(arguments)[0])
    batches = np.resize(np.arange(count), (-(-count // BATCH), BATCH))
    with on_device("cpu"):
        results = [program(*select(arguments, some)) for some in batches]
    return select(concatenate(results), slice(count))


def item_log_density(prior: ItemPrior, items: NDArray) -> NDArray:
    """Of unconstrained items, (draws, rows, traits, slots), by trait: (draws, traits)."""
    pooling, rows = prior.pooling, np.arange(len(prior.free))
    level = pooling.level.argmax()  # all levels share the trend
    group = np.where(pooling.level, level, rows)
    of_pools = np.r_[level, pooling.location, group, group, group]
    integral = _Integral(
        np.eye(len(rows))[:, group],
        np.eye(len(rows))[:, of_pools],
        qmc.Sobol(len(of_pools), seed=0).random(POINTS),
    )
    shifts = np.random.default_rng(0).random((len(items), len(of_pools)), np.float32)
    program = Program.vectorised(_density, prior, integral)
    return by_draw(program, items.astype(np.float32), shifts).astype(float)


class _Integral(NamedTuple):
    """The pools fall into groups that can be integrated out separately."""

    rows: NDArray  # (groups, rows): which each involves
    pools: NDArray  # (groups, flat pools)
    points: NDArray  # (`POINTS`, flat pools), evenly spread over the unit cube


def _density(prior: ItemPrior, integral: _Integral, items: Array, shift: Array) -> Array:
    """Draws do not include the pools, so those are integrated out.

    The integral is by importance sampling. Half the points lie around modes, and half follow the
    prior, which finds what a few items leave open. Each draw has its own ``shift`` of the points,
    so that the errors cancel over draws.
    """
    pooling = prior.pooling
    without_pools = prior._replace(pooling=pooling._replace(in_use=False))
    of_stated = without_pools.log_density(items, pooling.mean).sum(-1)
    if not pooling.in_use:
        return of_stated

    def log_hyperprior(flat: Array) -> Array:
        return integral.pools @ pooling.log_hyperprior(Pools.from_flat(flat))

    def log_joint(flat: Array) -> Array:
        """(groups, traits)."""
        members = pooling.log_density(items, Pools.from_flat(flat)).sum(-1)
        return integral.rows @ members + log_hyperprior(flat)

    modes, spreads = jax.vmap(partial(_pools_mode, pooling, items, log_joint))(
        _starts(pooling, items)
    )
    spreads *= WIDTH
    first, second = jnp.split(jnp.clip((integral.points + shift) % 1, 1e-6, 1 - 1e-6), 2)
    standard = logit(first).reshape(len(modes), -1, first.shape[1])
    near = modes[:, None] + jnp.einsum("mtab,mpb->mpat", spreads, standard)
    points = jnp.vstack([*near, pooling.mean.flat() + pooling.sd.flat() * ndtri(second[..., None])])

    def log_near(mode: Array, spread: Array) -> Array:
        whitened = jnp.einsum("tab,pat->pbt", invert_lower(spread.mT), points - mode)
        by_pool = logistic.logpdf(whitened) - jnp.log(diagonal(spread)).T
        return integral.pools @ (pooling.used.flat() * by_pool)

    of_near = logsumexp(jax.vmap(log_near)(modes, spreads), 0, b=1 / len(modes))
    proposal = jnp.logaddexp(of_near, jax.vmap(log_hyperprior)(points))
    log_weights = jax.vmap(log_joint)(points) - proposal + np.log(2)
    return of_stated + logsumexp(log_weights, 0, b=1 / POINTS).sum(0)


def _starts(pooling: Pooling, items: Array) -> Array:
    """Flat pools from which to seek modes. Items near zero may belong to either side's pool."""
    typical, row = pooling.typical(items), pooling.location
    outermost = jnp.stack([items[row].max(-1), items[row].min(-1)])
    divided = typical._replace(
        centre=jnp.where(pooling.folded[:, None], outermost[:, None], typical.centre),
        log_spread=jnp.where(pooling.folded[:, None], pooling.mean.log_spread, typical.log_spread),
    )
    return jnp.stack([typical.flat(), divided.flat()])


def _pools_mode(
    pooling: Pooling, items: Array, log_joint: Callable[[Array], Array], start: Array
) -> tuple[Array, Array]:
    """The flat pools' mode by Fisher scoring, and a factor of their covariance by trait."""
    rows = len(items)
    from_prior = pooling.pool_precision(items).flat().T[..., None] * np.eye(2 + 3 * rows)

    # A location belongs to one side's pool or the other's, so their centres do not trade off.
    coupled = np.ones((2 + 3 * rows,) * 2)
    if pooling.folds:
        sides = 2 + pooling.location + np.array([0, rows])
        coupled[sides, sides[::-1]] = 0

    def step(flat: Array, _: None) -> tuple[Array, Array]:
        from_items = pooling.information(items, Pools.from_flat(flat))[..., rows:, rows:].sum(1)
        spread = covariance_factor(
            restrict(coupled * from_items + from_prior, pooling.used.flat().T)
        )
        gradient = jax.grad(lambda at: log_joint(at).sum())(flat)
        newton = (spread @ (spread.mT @ gradient.T[..., None]))[..., 0].T
        return flat + jnp.clip(DAMPING * newton, -LONGEST_STEP, LONGEST_STEP), spread

    mode, spreads = lax.scan(step, start, length=SCORING_STEPS)
    return mode, spreads[-1]
