"""The marginal likelihood of a model: its likelihood averaged over its whole prior."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, logsumexp, multigammaln

from simstudy.irt.abilities import factor_root
from simstudy.irt.assessment.bridge import Bridge, Bridged, effective
from simstudy.irt.assessment.lattice import cholesky
from simstudy.irt.assessment.prior_density import item_log_density, population_log_density
from simstudy.irt.densities import WISHART_SCALE
from simstudy.irt.estimators.results import Draws
from simstudy.irt.model import Model
from simstudy.irt.orientation import signs_towards

MOST_VALUES = 2_000_000  # of the further draws that shape the proposals


class Coordinates:
    """A model's free parameters as points without bounds.

    Items come first, with logarithms for the positive ones. The population follows: the inverse
    hyperbolic tangents of its partial correlations and its log SDs, or else its links to the
    general ability.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.free = model, model.structure.from_slots(model.free)
        correlations = model.has_correlations and not model.loadings
        self.pairs = np.argwhere(np.tri(model.traits, k=-1) * correlations).T
        self.links = model.loadings + model.traits * model.general_correlations
        item = np.nonzero(self.free)[1]
        sizes = [len(item), self.pairs.shape[1], model.traits * model.marker, self.links]
        self.cuts = np.cumsum(sizes)
        owner = np.append(item, np.full(sum(sizes[1:]), -1))
        self.blocks = [np.flatnonzero(owner == own) for own in np.unique(owner)]

    def of(self, items: NDArray, covariance: NDArray) -> NDArray:
        """(draws, coordinates), from (draws, rows, items) and (draws, abilities, abilities)."""
        model, traits = self.model, self.model.traits
        free = model.roles.unconstrain(items.swapaxes(0, 1).astype(float)).swapaxes(0, 1)
        root = cholesky(covariance[:, :traits, :traits])
        rest = np.sqrt(np.cumsum(root[..., ::-1] ** 2, -1))[..., ::-1]  # of each row, from here on
        row, column = self.pairs
        partial = np.arcsinh(root[:, row, column] / rest[:, row, column + 1])
        links = covariance[:, : self.links, -1].astype(float)
        links = np.log(links) if model.loadings else np.arctanh(links)
        log_sd = np.log(rest[:, : traits * model.marker, 0])
        return np.hstack([free[:, self.free], partial, log_sd, links])

    def items(self, points: NDArray) -> NDArray:
        """Unconstrained, as (rows, draws, items)."""
        fixed = self.model.structure.from_slots(self.model.fixed * self.model.fixed_log_slopes)
        items = np.tile(fixed, (len(points), 1, 1))
        items[:, self.free] = points[:, : self.cuts[0]]
        return items.swapaxes(0, 1)

    def draws(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The inverse of `of`. Only an additive model's covariance includes the general ability."""
        model, traits = self.model, self.model.traits
        root, log_sd, links = self._population(points)
        root *= np.exp(log_sd)[..., None]
        if model.additive:
            links = np.tanh(links) if self.links else np.zeros((len(points), traits))
            root = np.array([factor_root(own, np.sqrt(1 - own**2)) for own in links])
        covariance = root @ root.mT
        if model.loadings:
            covariance += np.exp(links[:, None] + links[..., None])
        return model.roles.constrain(self.items(points)).swapaxes(0, 1), covariance

    def _population(self, points: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The correlations' Cholesky factor, the log SDs and the unconstrained links."""
        _, partial, log_sd, links = np.split(points, self.cuts[:-1], 1)
        shares = np.tile(np.eye(self.model.traits), (len(points), 1, 1))
        shares[:, *self.pairs] = np.tanh(partial)
        shares[..., 1:] *= np.sqrt(np.cumprod(1 - shares**2, -1))[..., :-1]
        return shares, log_sd if self.model.marker else np.zeros(shares.shape[:2]), links

    def log_prior(self, points: NDArray) -> NDArray:
        """The prior density of these coordinates, with every constant."""
        model, traits = self.model, self.model.traits
        root, log_sd, links = self._population(points)
        partial = points[:, self.cuts[0] : self.cuts[1]]
        # Under uniform correlations, the partial ones are independent betas (Lewandowski et al.).
        shape = (traits - self.pairs[1]) / 2
        items = self.items(points)
        if model.loadings:  # its slopes' priors are on the standard scale
            variance = (1 + np.exp(2 * links)) * np.ones(traits)
            items[0] += np.log(variance[:, model.structure.home]) / 2
        total = self.item_prior(items).sum(1) + _log_sech2(partial) @ shape
        if model.wishart:
            total += (
                _wishart_constant(traits) if model.correlated else traits * _wishart_constant(1)
            )
        else:
            total -= ((2 * shape - 1) * np.log(2) + betaln(shape, shape)).sum()
        if model.general_correlations:  # each is uniform
            total += (_log_sech2(links) - np.log(2)).sum(1)
        if model.marker or model.loadings:
            total += population_log_density(model, np.linalg.inv(root), log_sd, links)
        return total

    def item_prior(self, items: NDArray) -> NDArray:
        return item_log_density(self.model, self.model.structure.to_slots(items.swapaxes(0, 1)))


def _log_sech2(z: NDArray) -> NDArray:
    """log(1 − tanh²z)."""
    return 2 * (np.log(2) - np.logaddexp(z, -z))


def _wishart_constant(size: int) -> float:
    """What `covariance_log_prior` leaves out, with as many degrees of freedom as traits."""
    return size**2 / 2 * np.log(WISHART_SCALE / 2) + size * np.log(2) - multigammaln(size / 2, size)


class Evidence:
    """A bridge for a fit. Give `estimate` the log-likelihoods at the kept draws and `proposed`.

    An unfolding trait's two directions have the same likelihood. Where the draws keep to one of
    them, the bridge covers that half of the space, and the other half enters by the ratio of its
    prior. Under a symmetric prior, that adds log 2 for each trait.
    """

    def __init__(
        self, model: Model, draws: Draws, kept: NDArray, count: int, rng: np.random.Generator
    ) -> None:
        self.model, self.coordinates = model, Coordinates(model)
        chains, length = draws.items.shape[:2]
        used = np.union1d(kept, np.arange(0, length, -(-draws.items.size // MOST_VALUES)))
        items, covariance = (np.concatenate(a[:, used]) for a in (draws.items, draws.covariance))
        self.reference, self.halved = np.zeros(0), np.zeros(model.traits, bool)
        if model.family.unfolding:
            self.reference = items[:, model.roles.location.argmax()].mean(0)
            signs = np.where(model.reflectable, self._signs(items), 1)
            items = model.roles.reflect(items.swapaxes(0, 1), signs[:, model.structure.home])
            items, covariance = items.swapaxes(0, 1), covariance * signs[:, None] * signs[..., None]
            self.halved = self._signs(items).min(0) > 0
        points = self.coordinates.of(items, covariance).reshape(chains, len(used), -1)
        kept = np.searchsorted(used, kept)
        self.bridge = Bridge(points, kept, self.coordinates.blocks, count, rng)
        self.drawn = np.concatenate(points[:, kept])
        self.points = np.concatenate(self.bridge.points)
        self.proposed = self.coordinates.draws(self.points)

    def _signs(self, items: NDArray) -> NDArray:
        locations = items[:, self.model.roles.location.argmax()]
        return signs_towards(self.model.structure, locations, self.reference)

    def estimate(self, at_draws: NDArray, at_proposed: NDArray) -> Bridged:
        coordinates, chains = self.coordinates, len(self.bridge.points)
        at_draws = at_draws + coordinates.log_prior(self.drawn)
        at_proposed = at_proposed + coordinates.log_prior(self.points)
        if self.halved.any():
            at_proposed[(self._signs(self.proposed[0]) < 0)[:, self.halved].any(1)] = -np.inf
        value, mcse = self.bridge.estimate(
            *(a.reshape(chains, -1) for a in (at_draws, at_proposed))
        )
        value += self.model.reflectable.sum() * np.log(2)
        if (uneven := self.halved & ~self.model.reflectable).any():
            items = coordinates.items(self.drawn)
            ratios = coordinates.item_prior(self.model.roles.reflect(items, -1))
            gains = np.logaddexp(0, ratios - coordinates.item_prior(items))[:, uneven].sum(1)
            gain = logsumexp(gains) - np.log(len(gains))
            spread = np.exp(gains - gain).reshape(chains, -1)
            value, mcse = value + gain, np.hypot(mcse, spread.std() / np.sqrt(effective(spread)))
        return Bridged(float(value), float(mcse))
