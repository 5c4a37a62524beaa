"""Moving chains out of modes that hold next to none of the posterior.

Where a whole subscale can be read in two ways, no move crosses between them. This happens between
warm-ups, whose draws are dropped, so it need not keep the posterior invariant.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from simstudy.irt.estimators.answers import Answers
from simstudy.irt.estimators.curvature import log_volume
from simstudy.irt.estimators.gibbs.kernel import LatticeGibbs
from simstudy.irt.estimators.information import fisher, table_and_scores
from simstudy.irt.estimators.position import Position, diagonal, invert, log_prior
from simstudy.irt.estimators.runtime import compiled, stack

MARGIN = 8.0  # log units, for what the estimate of a mode's mass leaves out


def leave_minor_modes(
    kernel: LatticeGibbs, answers: Answers, visited: Sequence[Position], disputed: NDArray[np.bool_]
) -> Position | None:
    """The chains' last positions, with a trait from the best chain wherever theirs is far worse.

    Returns None if it nowhere is.

    Parameters
    ----------
    visited : positions of all chains, at least as many times as there are chains.
    disputed : (traits,), where the chains disagree. Others are left alone.
    """
    masses = np.array([log_masses(kernel, answers, own) for own in visited])
    mean, variance = masses.mean(0), masses.var(0, ddof=1) / len(masses)  # (chains, traits)
    positions = stack([jax.tree.map(lambda v, c=c: v[c], visited[-1]) for c in range(len(mean))])
    moved = False
    for trait in np.flatnonzero(disputed):
        best = mean[:, trait].argmax()
        error = np.sqrt(variance[:, trait] + variance[best, trait])
        worse = np.flatnonzero(mean[:, trait] < mean[best, trait] - MARGIN - 3 * error)
        for chain, earlier in zip(worse, visited[-2::-1], strict=False):  # so they start apart
            moved = True
            for own, other in zip(_by_trait(positions), _by_trait(earlier), strict=True):
                own[chain, ..., trait] = other[best, ..., trait]
            if kernel.model.has_correlations:
                correlation = 0.95 * np.corrcoef(positions.theta[chain])
                np.fill_diagonal(correlation, 1)
                positions.root[chain] = np.linalg.cholesky(correlation)
    return positions if moved else None


def _by_trait(positions: Position) -> list[Any]:
    """Views of all that belongs to one trait or another, with the traits last."""
    items, pools, log_sd = positions.parameters
    return [items.swapaxes(-1, -2), positions.theta.swapaxes(-1, -2), *pools, log_sd]


@compiled
def log_masses(kernel: LatticeGibbs, answers: Answers, positions: Position) -> Array:
    """Laplace's approximation to the mass around each chain's position: (chains, traits).

    It is that of a trait's items given the other traits, with its own persons summed out.
    """
    model, grid = kernel.model, kernel.grid

    def one(position: Position) -> Array:
        parameters, theta, root = position
        inverse, nodes = invert(root), grid.nodes[:, None]
        precision = inverse.T @ inverse
        own = diagonal(precision)[:, None]
        expected = (theta - precision @ theta / own)[:, None]
        variance = jnp.maximum(1 / own, grid.spacing**2)[:, None]
        population = jax.nn.log_softmax(-((nodes - expected) ** 2) / variance / 2, 1)
        table, scores = table_and_scores(model, parameters.items, grid.nodes)
        by_person = jax.nn.logsumexp(answers.by_person(table) + population, 1)
        by_item, by_trait = log_prior(model, grid, parameters, inverse)
        information = fisher(table, scores, grid.counts(answers, theta, table.shape[2]))
        volume = log_volume(model, information, parameters)
        return by_person.sum(1) + by_item.sum(1) + by_trait + volume

    return jax.lax.map(one, positions)
