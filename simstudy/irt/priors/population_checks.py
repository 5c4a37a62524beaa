"""Whether a population keeps its contract. One that does not would give a wrong posterior."""

from functools import lru_cache

import numpy as np
from scipy.special import logsumexp

from simstudy.contracts import InputError
from simstudy.irt.distributions import Density
from simstudy.irt.populations.base import Components, Population
from simstudy.irt.priors.population_prior import PopulationPrior

TRIALS = 3  # sets of values


@lru_cache(64)
def check_population(population: Population, unfolding: bool) -> None:
    """Try its `components` at some values. An ``unfolding`` trait must also be reversible."""
    population, rng = population.sampled_as, np.random.default_rng(0)
    stated = {each.name: Density.of(each.prior) for each in population.free_parameters}
    prior = PopulationPrior(population, stated, marker=False, wishart=False)
    for _ in range(TRIALS):
        values, _ = prior.at(rng.uniform(-1, 1, prior.size), np.zeros(population.traits))
        components = population.components(values)
        fault = _misshapen(components, population) or _not_standard(components)
        if unfolding and not fault and (population.free_correlations or not population.correlated):
            signs = np.where(np.arange(population.traits), 1, -1)
            turned = population.components(population.reflected(values, signs))
            theta = rng.standard_normal((population.traits, 10))
            before, after = components.log_terms(theta), turned.log_terms(signs[:, None] * theta)
            if not np.allclose(logsumexp(before, 0), logsumexp(after, 0)):
                fault = (
                    "does not turn with its traits, as those of unfolding items may. Give "
                    "`signed=True` to each parameter that changes sign with its trait, and no other"
                )
        if fault:
            kind = type(population)
            raise InputError(f"The population {kind.__module__}.{kind.__name__} {fault}.", "model")


def _misshapen(components: Components, population: Population) -> str | None:
    count, traits = np.size(components.log_weights), population.traits
    size = traits + population.has_general * (np.shape(components.means)[-1] > traits)
    expected = (count,), (count, size), (count, size, size)
    for name, array, shape in zip(Components._fields, components, expected, strict=True):
        if np.shape(array) != shape:
            return (
                f"gives `{name}` the shape {np.shape(array)}. With {count} component(s) and "
                f"{traits} trait(s), make it {shape}"
            )
    return None


def _not_standard(components: Components) -> str | None:
    weights = np.exp(components.log_weights)
    mean, variance = weights @ components.means, components.covariance.diagonal()
    if not np.isclose(weights.sum(), 1):
        return f"has shares that sum to {weights.sum():.3g}. Make them sum to 1"
    if np.triu(components.cholesky, 1).any() or (components.cholesky.diagonal(0, 1, 2) <= 0).any():
        return "needs a `cholesky` that is lower triangular, with a positive diagonal"
    if not np.allclose(mean, 0):
        return f"gives its traits the means {mean.round(2)}. Subtract those from every component's"
    if not np.allclose(variance, 1):
        return (
            f"gives its traits the variances {variance.round(2)}. Divide `means` and the rows of "
            "`cholesky` by the SDs, so that each is 1"
        )
    return None
