"""Starting the chains apart, so that R-hat can show when they have not mixed."""

import jax
import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import GROUP_RHO, GROUP_SD
from simstudy.irt.estimators.em import Mode
from simstudy.irt.estimators.position import ItemState, Position
from simstudy.irt.model import Model
from simstudy.irt.populations.base import CHOLESKY
from simstudy.mcmc.stopping import CHAINS
from simstudy.mcmc.trees import stack

DISPERSION = 2.5  # starts lie this many times further from the mode than posterior draws do
FURTHEST = 0.5  # but no parameter further than this
RIVAL_MARGIN = 20.0  # another mode within this many log units gets a chain of its own
GROUP_DISPERSION = 0.07  # of a group's mean and log SD, and of an effect
PRIOR_DRAWS = 9  # a population's parameter starts at the median of so many
GENERAL_ANGLES = 0.35, 0.95  # between a subtest's trait and the general ability, in radians


def disperse(model: Model, modes: Mode, rng: np.random.Generator) -> Position:
    """Starts scattered around the best mode or, for the last chains, around its close rivals."""
    close = modes.log_posterior > modes.log_posterior[0] - RIVAL_MARGIN
    rivals = [rank * close[rank] for rank in range(1, min(len(close), CHAINS))]
    centres = [modes.select(rank) for rank in [0] * (CHAINS - len(rivals)) + rivals]
    return stack([_scatter(model, mode, rng) for mode in centres])


def scatter_population(
    model: Model, theta: NDArray, rng: np.random.Generator
) -> dict[str, NDArray]:
    """Values of the population's parameters. Free correlations are near those of ``theta``."""
    population, values = model.population, {}
    if population.free_correlations:
        values[CHOLESKY] = np.linalg.cholesky(0.9 * np.corrcoef(theta) + 0.1 * np.eye(model.traits))
    if population.other_correlations:
        correlation = values[CHOLESKY] @ values[CHOLESKY].T
        values[GROUP_RHO] = np.tile(correlation, (population.other_correlations, 1, 1))
    for parameter, prior in zip(population.free_parameters, model.population_priors, strict=True):
        draws = prior.draw(rng, PRIOR_DRAWS * parameter.free_values(model.traits))
        free = np.median(draws.reshape(PRIOR_DRAWS, -1), 0)
        values[parameter.name] = np.resize(free, parameter.shape(model.traits))
    return values


def _scatter(model: Model, mode: Mode, rng: np.random.Generator) -> Position:
    noise = np.einsum("tsab,bts->ats", mode.spread, rng.normal(size=mode.items.shape))
    items = mode.items + np.clip(DISPERSION * noise, -FURTHEST, FURTHEST)
    theta = mode.mean + mode.sd * rng.normal(size=mode.mean.shape)
    population = scatter_population(model, theta, rng)
    names = [parameter.name for parameter in model.population.free_parameters]
    priors = dict(zip(names, model.population_priors, strict=True))
    for name, values in mode.population.items():
        change = GROUP_DISPERSION * rng.normal(size=values.shape)
        values = values * np.exp(change) if name == GROUP_SD else values + change
        if name in priors:  # a value that its prior rules out keeps the draw from that prior
            low, high = priors[name].bounds
            values = np.where((low < values) & (values < high), values, population[name])
        population[name] = values
    if model.family.has_general_slope:
        items, theta = _split_off_general(model, items, theta, rng)

    log_sd = model.marker_log_sd(items[0])
    log_unit = model.by_direction(log_sd)[:, None]
    stated = model.rough_prior.within_bounds(model.roles.rescale(items, 0, log_unit), 0.05)
    stated = np.where(model.free, stated, model.item_prior.fixed_values)
    items = model.item_prior.completed(model.roles.rescale(stated, 0, -log_unit))
    state = ItemState(items, model.item_prior.pooling.typical(items), log_sd)
    return jax.tree.map(
        lambda values: values.astype(np.float32), Position(state, population, theta)
    )


def _split_off_general(
    model: Model, items: NDArray, theta: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """Items with a general slope, and abilities. Each chain divides a subtest in its own way."""
    angle = rng.uniform(*GENERAL_ANGLES, (model.traits, 1))
    general = theta.mean(0) / theta.mean(0).std()
    specific = (theta - np.cos(angle) * general) / np.sin(angle)
    slopes = items[0] + np.log([np.sin(angle), np.cos(angle)])
    return np.stack([slopes[0], *items[1:], slopes[1]]), np.vstack([specific, general])
