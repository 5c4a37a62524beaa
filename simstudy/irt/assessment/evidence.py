"""The marginal likelihood of a model: its likelihood averaged over its whole prior."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.special import logsumexp

from simstudy.irt.assessment.bridge import Bridge, Bridged, effective
from simstudy.irt.assessment.prior_density import by_draw, item_log_density
from simstudy.irt.background import rescaled
from simstudy.irt.estimators.position import StandardPrior
from simstudy.irt.model import Model
from simstudy.irt.orientation import signs_towards
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Values
from simstudy.mcmc.compilation import Program

MOST_VALUES = 2_000_000  # of the further draws that shape the proposals
FURTHEST = 30.0  # a coordinate, for a draw that rounding has put on its prior's bound


class ParameterPoints:
    """A model's free parameters as points without bounds: items, population, and any log SDs."""

    def __init__(self, model: Model) -> None:
        self.model, self.prior = model, StandardPrior.of(model)
        item = np.nonzero(model.free)[1:]
        sizes = len(item[0]), model.population_prior.size, model.traits * model.marker
        self.cuts = np.cumsum(sizes)
        # Each item's coordinates form a block, and all the others another.
        owner = np.ravel_multi_index(item, model.free.shape[1:])
        owner = np.append(owner, np.full(sum(sizes[1:]), -1))
        self.blocks = [np.flatnonzero(owner == block) for block in np.unique(owner)]

    def of(self, draws: Parameters) -> NDArray:
        """(draws, coordinates), from draws along one axis."""
        model = self.model
        items = np.moveaxis(model.structure.to_slots(draws.items, 1), 1, 0)
        items = np.moveaxis(model.roles.unconstrain(items), 0, 1)
        variances = draws.covariance.diagonal(0, 1, 2)[:, : model.traits * model.marker]
        values = dict(draws.population)
        if model.marker:
            values = rescaled(values, 0 * variances, variances**-0.5)
        x, population = self._by_draw(_coordinates, items, values)
        points = np.hstack([x[:, model.free], population, np.log(variances) / 2])
        return points.clip(-FURTHEST, FURTHEST)

    def at(self, points: NDArray) -> tuple[Parameters, NDArray, NDArray]:
        """The inverse of `of`.

        Also returns the items on their priors' scale, unconstrained and by slot, and the rest of
        the points' log prior density.
        """
        model, x = self.model, np.zeros((len(points), *self.model.free.shape))
        x[:, model.free], population, log_sd = np.split(points, self.cuts[:-1], 1)
        if not model.marker:
            log_sd = np.zeros((len(points), model.traits))
        stated, items, covariance, values, rest = self._by_draw(_values, x, population, log_sd)
        items = model.structure.from_slots(items)
        return Parameters(model.family, model.structure, items, covariance, values), stated, rest

    def _by_draw(self, function: Any, *arguments: Any) -> Any:
        with jax.enable_x64():
            double = jax.tree.map(lambda values: values.astype(float), arguments)
            return by_draw(Program.vectorised(function, self.prior), *double)


def _coordinates(prior: StandardPrior, items: Array, values: Values) -> tuple[Array, Array]:
    log_unit = jnp.log(prior.population.population.unit(values))[:, None]
    stated = prior.items.roles.rescale(items, 0, -log_unit)
    return prior.items.coordinates(stated), jnp.asarray(prior.population.coordinates(values))


def _values(prior: StandardPrior, x: Array, of_population: Array, log_sd: Array) -> tuple[Any, ...]:
    population, roles = prior.population.population, prior.items.roles
    stated, log_jacobian = prior.items.at(x)
    values, log_density = prior.population.at(of_population, log_sd)
    items = roles.constrain(roles.rescale(stated, 0, jnp.log(population.unit(values))[:, None]))
    covariance = jnp.asarray(population.covariance(values))
    if prior.population.marker:
        covariance *= jnp.exp(log_sd[:, None] + log_sd)
        values = rescaled(values, 0 * log_sd, jnp.exp(log_sd))
    return stated, items, covariance, values, log_jacobian.sum() + log_density


class Evidence:
    """A bridge for a fit. Give `estimate` the log-likelihoods at the kept draws and `proposed`.

    An unfolding trait's two directions have the same likelihood. Where the draws keep to one of
    them, the bridge covers that half of the space, and the other half enters by the ratio of its
    prior. Under a symmetric prior, that adds log 2 for each trait.
    """

    def __init__(
        self, model: Model, draws: Parameters, kept: NDArray, count: int, rng: np.random.Generator
    ) -> None:
        self.model, points = model, ParameterPoints(model)
        chains, length = draws.items.shape[:2]
        used = np.union1d(kept, np.arange(0, length, -(-draws.items.size // MOST_VALUES)))
        draws = draws.map(lambda values: np.concatenate(values[:, used]))
        self.reference, self.halved = np.zeros(0), np.zeros(model.traits, bool)
        if model.family.unfolding:
            self.reference = draws.items[:, model.roles.location_row].mean(0)
            draws = model.reflected(draws, np.where(model.reflectable, self._signs(draws.items), 1))
            self.halved = self._signs(draws.items).min(0) > 0
        drawn = points.of(draws).reshape(chains, len(used), -1)
        kept = np.searchsorted(used, kept)
        self.bridge = Bridge(drawn, kept, points.blocks, count, rng)
        _, *self._drawn = points.at(np.concatenate(drawn[:, kept]))
        self.proposed, *self._proposed = points.at(np.concatenate(self.bridge.points))

    def _signs(self, items: NDArray) -> NDArray:
        locations = items[:, self.model.roles.location_row]
        return signs_towards(self.model.structure, locations, self.reference)

    def estimate(self, at_draws: NDArray, at_proposed: NDArray) -> Bridged:
        prior, chains = self.model.item_prior, len(self.bridge.points)
        (items, rest), (proposed_items, proposed_rest) = self._drawn, self._proposed
        by_trait = item_log_density(prior, items)
        at_draws = at_draws + rest + by_trait.sum(1)
        at_proposed = at_proposed + proposed_rest + item_log_density(prior, proposed_items).sum(1)
        if self.halved.any():
            at_proposed[(self._signs(self.proposed.items) < 0)[:, self.halved].any(1)] = -np.inf
        value, mcse = self.bridge.estimate(
            at_draws.reshape(chains, -1), at_proposed.reshape(chains, -1)
        )
        value += self.model.reflectable.sum() * np.log(2)
        if (uneven := self.halved & ~self.model.reflectable).any():
            reflected = prior.roles.reflect(items.swapaxes(0, 1), -1).swapaxes(0, 1)
            log_ratios = item_log_density(prior, reflected) - by_trait
            gains = np.logaddexp(0, log_ratios)[:, uneven].sum(1)
            gain = logsumexp(gains) - np.log(len(gains))
            spread = np.exp(gains - gain).reshape(chains, -1)
            value, mcse = value + gain, np.hypot(mcse, spread.std() / np.sqrt(effective(spread)))
        return Bridged(float(value), float(mcse))
