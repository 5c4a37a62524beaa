"""What the lattice sampler's warm-up learns, outside compiled code. It is frozen afterwards."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import EFFECT, Background
from simstudy.irt.populations.base import NormalPopulation, Values
from simstudy.irt.priors.population_prior import PopulationPrior

DIFFERENCE = 1e-5  # for derivatives
PRIOR_PRECISION = 3.0  # roughly, of each of a population's coordinates
# The effort is the number of joint turns in a sweep. It is least where the persons' traits say
# little more about the population than their answers do, and 1 where they say far more. It is most
# where the data cannot tell the correlation matrix from a singular one, and the tails are long.
LEAST_EFFORT, MOST_EFFORT = 0.125, 6.0
SOLE_MOVE_EFFORT = 0.5  # the least, where no other move changes the population's parameters
STRONGLY_CORRELATED = 0.35  # an effort
# A long run of correlated traits gets more effort, since it may have met such a tail after all.
LONG_RUN, LONG_RUN_FACTOR = 1000, 5


class Schedule(NamedTuple):
    """Of the joint moves in one sweep, by chain."""

    turns: NDArray
    leapfrog_steps: NDArray

    @classmethod
    def of(cls, effort: NDArray, sweeps: NDArray) -> Schedule:
        more = (sweeps > LONG_RUN) & (effort > STRONGLY_CORRELATED)
        effort = np.where(more, np.minimum(LONG_RUN_FACTOR * effort, MOST_EFFORT), effort)
        repeats = np.maximum(effort.round(), 1).astype(np.int32)
        period = 2 ** np.maximum(-np.log2(effort), 0).round()  # sweeps from one turn to the next
        return cls(repeats * (sweeps % period == 0), 1 + repeats)


def population_precision(
    prior: PopulationPrior,
    values: Values,
    information: NDArray,
    persons: int,
    background: Background | None,
) -> NDArray:
    """Of a population's coordinates, were the traits measured with this ``information``."""
    population, traits = prior.population, information.shape[-1]

    def moments(x: NDArray) -> tuple[NDArray, ...]:
        """A component's mean has a column for the constant, and one for each covariate."""
        values = prior.at(x, np.zeros(traits))[0]
        log_weights, means, cholesky = population.components(values)
        effects = values.get(EFFECT, np.zeros((0, traits))).T + 0 * means[..., None]
        return log_weights, np.dstack([means, effects]), cholesky @ cholesky.mT

    x = prior.coordinates({name: value.astype(float) for name, value in values.items()})
    here = moments(x)
    nearby = zip(*(moments(x + step) for step in DIFFERENCE * np.eye(len(x))), strict=True)
    of_weights, of_means, of_covariances = (
        (np.array(moved) - value) / DIFFERENCE for moved, value in zip(nearby, here, strict=True)
    )
    weights = np.exp(here[0])
    squares = weights[:, None, None]  # of the constant and the covariates, within each component
    if background is not None:
        predictors = np.vstack([np.ones(persons), background.covariates])
        squares = background.groups[:, None] * predictors @ predictors.T / persons
        weights = squares[:, 0, 0]
    inverse = np.linalg.solve(np.eye(traits) + information @ here[2], information)
    relative = inverse @ of_covariances
    fisher = (
        np.einsum("k,pk,qk->pq", weights, of_weights, of_weights)
        + np.einsum("pkac,qkac->pq", inverse @ of_means @ squares, of_means)
        + np.einsum("k,pkab,qkba->pq", weights, relative, relative) / 2
    )
    return persons * fisher + PRIOR_PRECISION * np.eye(len(x))


def needed_effort(
    prior: PopulationPrior, values: Values, information: NDArray, persons: int, is_sole_move: bool
) -> float:
    """It grows as the answers say less about the least distinct trait, given the others."""
    population = prior.population
    cholesky = population.components(values).cholesky
    signal = (cholesky.diagonal(0, 1, 2) ** 2 * information.diagonal(0, 1, 2)).min()
    least = SOLE_MOVE_EFFORT if is_sole_move else LEAST_EFFORT
    if not isinstance(population, NormalPopulation) and len(cholesky) > 1:
        least = 1  # the move holds a mixture's memberships still
    for_mixing = np.clip(0.7 / signal, least, 1)
    for_singularity = MOST_EFFORT / (signal * np.sqrt(persons))
    return float(np.clip(for_singularity, for_mixing, MOST_EFFORT))
