"""One trait's log posterior, with its persons integrated out, and its exact derivatives.

JAX differentiates the prior and the small table of log probabilities. NumPy does the sums over
persons, so that no compiled program depends on their number.
"""

from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from simstudy.irt.background import GROUP_SD, Background
from simstudy.irt.distributions import Density
from simstudy.irt.estimators.likelihood import ResponseFunction, Table, response_function
from simstudy.irt.estimators.marginal.coordinates import TraitCoordinates, split
from simstudy.irt.estimators.marginal.optimisation import Expansion
from simstudy.irt.estimators.marginal.persons import PersonPrior
from simstudy.irt.estimators.marginal.volume import PoolVolume
from simstudy.irt.items.dif import by_group
from simstudy.irt.priors.item_prior import ItemPrior
from simstudy.irt.priors.population_prior import PopulationPrior
from simstudy.irt.unconstraining import Array
from simstudy.mcmc.compilation import Program

NODES_PER_CALL = 61  # every grid has a multiple of this, so that one program serves them all
REUSE_DISTANCE = 0.5  # how far an item may move before a rough Hessian is measured again
LOG_TINY = -200.0  # weights stop here, since subnormal numbers are slow


class MarginalPosterior:
    """Integrates by the trapezoid rule, whose error on bell-shaped curves falls very fast.

    A *cell* is one category of one item. An item's *inputs* are the coordinates that its
    probabilities depend on: its rows, and any free log SD.

    Parameters
    ----------
    space : the trait's coordinates.
    indicators : (categories, slots, persons), the trait's one-hot answers.
    nodes : evenly spaced, in units of the trait's SD.
    flat : whether the log SD, the groups and the effects have no prior.
    background : the persons' groups and covariates, if any.
    """

    def __init__(
        self,
        space: TraitCoordinates,
        indicators: NDArray,
        nodes: NDArray,
        flat: bool,
        background: Background | None = None,
    ) -> None:
        model = space.model
        self.space = space
        self.nodes = nodes
        self.background = background
        by_cell = indicators[: model.categories.max()].reshape(-1, indicators.shape[-1])
        self.chosen = by_cell.T.astype(bool, "C")  # (persons, cells)
        self.answers = self.chosen.astype(float)
        self.choosers = [np.flatnonzero(chosen) for chosen in by_cell]
        self.inputs = space.item_index  # (inputs, 1, slots)
        if model.marker:
            self.inputs = np.insert(self.inputs, len(self.inputs), space.log_sd_index, 0)
        # From derivatives by every item's inputs to those by the free coordinates.
        self.to_free = (self.inputs.T.reshape(-1, 1) == np.flatnonzero(space.free)).astype(float)
        self.measured_at = np.full(len(space.free), np.inf)
        self.volume: PoolVolume | None = None
        self._prior, self._table = _programs(space, flat)

    def at(self, x: NDArray, exact: bool = True) -> Expansion:
        """Unless ``exact``, the likelihood's Hessian and the persons' scores may be earlier ones.

        The first call also fixes where the volume of any pooled priors is measured.
        """
        free = self.space.free
        log_likelihoods, weights = self._integrate(x, self.nodes)
        counts = (self.answers.T @ weights).reshape(
            self.space.model.categories.max(), 1, -1, len(self.nodes)
        )
        with jax.enable_x64():
            log_prior, gradient, hessian = map(np.asarray, self._prior(x))
            parts = [
                self._table(x[self.inputs], self.nodes[some], list(counts[..., some]))
                for some in np.arange(len(self.nodes)).reshape(-1, NODES_PER_CALL)
            ]
        scores = np.concatenate([np.concatenate(part[1]) for part in parts], -1)

        if exact or np.abs(x - self.measured_at)[self.inputs].max() > REUSE_DISTANCE:
            # Louis's (1982) identity: the Hessian given θ, plus the scores' posterior covariance.
            means, squares = self._score_moments(weights, scores)
            slots = np.arange(len(squares))
            squares[slots, :, slots] += np.sum([part[0] for part in parts], 0)
            of_inputs = squares.reshape(len(self.to_free), -1) - means.T @ means
            self.measured_at = x
            self.measured = self.to_free.T @ of_inputs @ self.to_free, means @ self.to_free
            if self.background:
                self._add_groups(self.person_prior(x, self.nodes), weights, scores)
        likelihood_hessian, person_scores = self.measured
        score = self.score_sum(counts, scores)
        if self.background:
            of_groups = self.person_prior(x, self.nodes).person_scores(weights).sum(0)
            score[-len(of_groups) :] = of_groups
        terms: list[tuple[Array, Array, Array]] = [
            (log_likelihoods.sum(), score, likelihood_hessian),
            (log_prior, gradient[free], hessian[np.ix_(free, free)]),
        ]
        if self.space.prior.pooling.in_use:
            self.volume = self.volume or PoolVolume(self.space, x, person_scores)
            terms.append(self.volume.at(x))
        value, gradient, hessian = (np.sum(term, 0) for term in zip(*terms, strict=True))
        return Expansion(
            x, value, gradient, -hessian, log_likelihoods.sum(), weights, scores, person_scores
        )

    def person_prior(self, x: NDArray, nodes: NDArray) -> PersonPrior:
        assert self.background is not None
        return PersonPrior.at(self.background, nodes, self.space.group_coordinates(x))

    def _add_groups(self, prior: PersonPrior, weights: NDArray, scores: NDArray) -> None:
        """Fill in the last coordinates of the measured Hessian and scores."""
        hessian, person_scores = self.measured
        own, by_mean, by_log_sd = prior.second_order(weights)
        last = slice(-len(own), None)
        for row, of_mean, of_log_sd in zip(
            hessian[last], prior.of_mean.T, prior.of_log_sd.T, strict=True
        ):
            change = of_mean[:, None] * by_mean + of_log_sd[:, None] * by_log_sd
            row[:] = self.score_sum(self.answers.T @ change, scores)
        hessian[:, last] = hessian[last].T
        hessian[last, last], person_scores[:, last] = own, prior.person_scores(weights)

    def quadrature_error(self, x: NDArray) -> float:
        """The root mean square error in a person's log-likelihood.

        Moving the nodes by half their spacing reverses the leading error, and so reveals it.
        """
        shifted = self.nodes + (self.nodes[1] - self.nodes[0]) / 2
        difference = self._integrate(x, self.nodes)[0] - self._integrate(x, shifted)[0]
        return float(np.sqrt(np.mean(difference**2)) / 2)

    def score_sum(self, counts: NDArray, scores: NDArray) -> NDArray:
        """The gradient (free,) of the log-likelihood of ``counts`` of answers by cell and node."""
        by_cell = np.einsum("cn,cin->ci", counts.reshape(len(scores), -1), scores)
        return by_cell.reshape(-1, len(self.to_free)).sum(0) @ self.to_free

    def _integrate(self, x: NDArray, nodes: NDArray) -> tuple[NDArray, NDArray]:
        """Each person's log-likelihood, and posterior weights (persons, nodes)."""
        model = self.space.model
        theta = np.exp(x[self.space.log_sd_index]) * nodes
        values, categories, roles = self.space.values(x), model.categories[..., None], model.roles
        if roles.groups > 1:
            values = roles.without_dif.constrain(by_group(roles, roles.unconstrain(values)))[
                :, :, 0
            ]
        table = model.family.specific.masked_log_weights(theta, values[..., None], categories)
        joint = self.answers @ log_softmax(table, 0).reshape(-1, len(nodes))
        joint += (
            self.person_prior(x, nodes).log_masses()
            if self.background
            else log_softmax(-(nodes**2) / 2)
        )
        peak = joint.max(1, keepdims=True)
        joint -= peak  # in place, since this is the largest array
        weights = np.exp(joint.clip(LOG_TINY, out=joint), out=joint)
        total = weights.sum(1, keepdims=True)
        weights /= total
        return (peak + np.log(total))[:, 0], weights

    def _score_moments(self, weights: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        """Each person's posterior mean score, and the sum of their posterior mean squares.

        They are (persons, slots × inputs) and (slots, inputs, slots, inputs).
        """
        inputs, _, slots = self.inputs.shape
        means = np.zeros((slots, len(weights), inputs))
        half = np.zeros((slots, inputs, len(scores) * inputs))  # each pair of cells comes once
        for cell, persons in enumerate(self.choosers):
            theirs = weights.take(persons, 0)
            means[cell % slots, persons] = theirs @ scores[cell].T
            pair_counts = self.chosen.take(persons, 0)[:, cell:].T.astype(float) @ theirs
            pair_counts[0] /= 2  # the cell with itself
            weighted = (pair_counts[:, None] * scores[cell:]).reshape(-1, len(self.nodes))
            half[cell % slots, :, cell * inputs :] += scores[cell] @ weighted.T
        half = half.reshape(slots, inputs, -1, slots, inputs).sum(2)
        return np.concatenate(means, 1), half + half.transpose(2, 3, 0, 1)


@lru_cache(64)
def _programs(space: TraitCoordinates, flat: bool) -> tuple[Program, Program]:
    population = space.model.population_prior._replace(marker=space.model.marker and not flat)
    groups = {name: (space.group_priors[name], index) for name, index in space.group_index.items()}
    # In the table, every item has the tied parameters as inputs of its own.
    tied = space.prior.tied
    untied = (
        space.prior
        if tied is None
        else space.prior._replace(free=space.prior.free | tied, tied=None)
    )
    with jax.enable_x64():
        prior = Program(_prior_derivatives, space.prior, population, {} if flat else groups)
        return prior, Program(_table_derivatives, response_function(space.model), untied)


GroupPriors = dict[str, tuple[Density, Array]]  # with where their coordinates lie


def _log_prior(
    prior: ItemPrior, population: PopulationPrior, groups: GroupPriors, x: Array
) -> Array:
    coordinates, log_sd, pools = split(prior, x)
    items, log_jacobian = prior.at(coordinates)
    total = (prior.log_density(items, pools) + log_jacobian).sum()
    for name, (density, index) in groups.items():
        own = x[index]
        total += (density.log(jnp.exp(own)) + own if name == GROUP_SD else density.log(own)).sum()
    return total + (prior.pool_log_density(pools) + population.scale_log_density({}, log_sd))[0]


def _prior_derivatives(
    prior: ItemPrior, population: PopulationPrior, groups: GroupPriors, x: Array
) -> tuple[Array, Array, Array]:
    """The log prior's value, gradient and Hessian."""
    value_and_gradient = jax.value_and_grad(partial(_log_prior, prior, population, groups))
    (value, gradient), differentiate = jax.linearize(value_and_gradient, x)
    return value, gradient, jax.vmap(differentiate)(jnp.eye(len(x)))[1]


def _table_derivatives(
    response: ResponseFunction, prior: ItemPrior, inputs: Array, nodes: Array, counts: Table
) -> tuple[Array, Table]:
    """Derivatives by each item's inputs. Items do not interact given θ, so all move at once.

    Returns
    -------
    hessians : (slots, inputs, inputs), of the log-likelihood of ``counts`` of answers at the nodes.
    scores : for each category (slots, inputs, nodes), of the log probabilities.
    """
    rows = len(prior.free)

    def log_likelihood(inputs: Array) -> tuple[Array, Table]:
        theta = nodes
        if len(inputs) > rows:
            theta = jnp.tile(jnp.exp(inputs[rows]), response.roles.groups)[..., None] * nodes
        table = response.log_probabilities(prior.at(inputs[:rows])[0], theta)
        total: Array = sum(count * logs for count, logs in zip(counts, table, strict=True))
        return total.sum(), table

    def along(direction: Array) -> tuple[Array, Table]:
        return jax.jvp(jax.grad(log_likelihood, has_aux=True), (inputs,), (direction,))[1]

    directions = np.eye(len(inputs))[..., None, None] + jnp.zeros_like(inputs)
    hessians, scores = jax.vmap(along)(directions)
    return hessians[:, :, 0].T, [score[:, 0].swapaxes(0, 1) for score in scores]
