"""The second stage: each correlation from its two traits' answers, with the items held fixed."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from simstudy.irt.estimators.marginal.optimisation import MIN_INFORMATION, Expansion
from simstudy.irt.estimators.marginal.persons import Standardised
from simstudy.irt.estimators.marginal.posterior import LOG_TINY, MarginalPosterior

MAX_Z = 4.5  # Fisher's z of a correlation of 0.99975
MIN_EIGENVALUE = 1e-4
STEP = 1e-4  # in z, for second derivatives


class Correlations(NamedTuple):
    """(traits, traits) arrays."""

    matrix: NDArray
    z_sd: NDArray  # of Fisher's z
    covariance_sd: NDArray  # of the covariance, in units of the two traits' SDs
    repair: float  # the largest change made to a correlation for a positive definite matrix
    converged: bool


class TraitPair:
    """Two traits' joint log posterior as a function of their correlation's Fisher z."""

    def __init__(self, nodes: NDArray, likelihoods: Sequence[NDArray], flat: bool) -> None:
        self.nodes = nodes
        self.flat = flat
        self.likelihoods = likelihoods

    def _population(self, z: float) -> tuple[NDArray, NDArray]:
        """The bivariate normal's weights on the grid, and their derivatives."""
        a, b = self.nodes[:, None], self.nodes
        across = (a - b) ** 2 * np.exp(2 * z)
        along = (a + b) ** 2 * np.exp(-2 * z)
        weights = np.exp(np.maximum(-(a**2 + b**2) / 4 - (across + along) / 8, LOG_TINY))
        weights /= weights.sum()
        score = (along - across) / 4
        return weights, weights * (score - (weights * score).sum())

    def gradient(self, z: float) -> float:
        """The prior is uniform on the correlation, so its density in z is 1 − tanh²z."""
        first, second = self.likelihoods
        value, change = (np.einsum("pn,pn->p", first @ w, second) for w in self._population(z))
        return float((change / value).sum() - (0 if self.flat else 2 * np.tanh(z)))

    def mode(self) -> float:
        """The first maximum on the way out from zero, or ±`MAX_Z` if there is none."""
        stops = np.copysign(np.linspace(0, MAX_Z, 7), self.gradient(0))
        for near, far in pairwise(stops):
            if self.gradient(far) * far < 0:
                return float(brentq(self.gradient, near, far, xtol=1e-8))
        return float(stops[-1])

    def weight_derivatives(self, z: float, trait: int) -> NDArray:
        """Of the persons' posterior weights on the pair's first or second trait."""
        this, other = self.likelihoods[trait], self.likelihoods[1 - trait]
        value, change = (this * (other @ weights) for weights in self._population(z))
        total = value.sum(1, keepdims=True)
        return (change - value * change.sum(1, keepdims=True) / total) / total


class TraitPersons:
    """One trait's persons, with their likelihoods at standard nodes."""

    def __init__(self, posterior: MarginalPosterior, mode: Expansion) -> None:
        self.posterior, self.mode, self.standardised = posterior, mode, None
        if posterior.background:
            self.standardised = Standardised(
                posterior.person_prior(mode.x, posterior.nodes), mode.weights
            )
            self.likelihoods = self.standardised.likelihoods
        else:
            self.likelihoods = mode.weights * np.exp(posterior.nodes**2 / 2)

    def gradient(self, members: NDArray | slice, of_members: NDArray) -> NDArray:
        """Of the sum of some persons' log-likelihoods at the nodes, with these weights."""
        weights, of_groups = np.zeros_like(self.likelihoods), np.zeros(0)
        weights[members] = of_members
        if self.standardised:
            weights, of_groups = self.standardised.pull_back(weights)
        gradient = self.posterior.score_sum(
            self.posterior.answers.T @ weights, self.mode.cell_scores
        )
        gradient[len(gradient) - len(of_groups) :] = of_groups
        return gradient


def correlate(
    posteriors: Sequence[MarginalPosterior], modes: Sequence[Expansion], free: bool, flat: bool
) -> list[Correlations]:
    """Each group's, if they are ``free``."""
    if not free:
        zeros = np.zeros((len(modes), len(modes)))
        return [Correlations(np.eye(len(modes)), zeros, zeros, 0.0, converged=True)]
    traits, background = (
        list(map(TraitPersons, posteriors, modes, strict=True)),
        posteriors[0].background,
    )
    groups = background.groups > 0 if background else [slice(None)]
    return [_of_group(traits, members, flat) for members in groups]


def _of_group(traits: Sequence[TraitPersons], members: NDArray | slice, flat: bool) -> Correlations:
    """Pairwise estimates, with standard errors that allow for the items'.

    To first order, ẑ moves with the first stage's estimates by the pair's cross derivatives over
    its information. Its score is uncorrelated with either trait's, so the variances add.
    """
    matrix = np.eye(len(traits))
    z_sd, covariance_sd = np.zeros((2, *matrix.shape))
    for a, b in combinations(range(len(traits)), 2):
        both = traits[a].mode, traits[b].mode
        likelihoods = traits[a].likelihoods[members], traits[b].likelihoods[members]
        pair = TraitPair(traits[a].posterior.nodes, likelihoods, flat)
        z = pair.mode()
        rho = matrix[a, b] = matrix[b, a] = np.tanh(z)
        information = (pair.gradient(z - STEP) - pair.gradient(z + STEP)) / (2 * STEP)
        variance = 1 / information if abs(z) < MAX_Z and information > MIN_INFORMATION else np.nan
        of_z, of_covariance = [], []  # gradients by each trait's coordinates
        for place, trait in enumerate((traits[a], traits[b])):
            cross, space = (
                trait.gradient(members, pair.weight_derivatives(z, place)),
                trait.posterior.space,
            )
            is_log_sd = np.flatnonzero(space.free) == space.log_sd_index
            of_z.append(variance * cross)
            of_covariance.append((1 - rho**2) * variance * cross + rho * is_log_sd)
        z_sd[a, b] = z_sd[b, a] = np.sqrt(variance + _inherited(both, of_z))
        variance = (1 - rho**2) ** 2 * variance + _inherited(both, of_covariance)
        covariance_sd[a, b] = covariance_sd[b, a] = np.sqrt(variance)

    repaired = positive_definite(matrix)
    change = np.abs(repaired - matrix)
    converged = bool((change <= z_sd * (1 - matrix**2)).all())
    return Correlations(repaired, z_sd, covariance_sd, float(change.max()), converged)


def _inherited(modes: Sequence[Expansion], gradients: Sequence[NDArray]) -> float:
    """The variance of a weighted sum of two traits' estimates, which share their persons."""
    variances, influences = [], []
    for mode, gradient in zip(modes, gradients, strict=True):
        variances.append(gradient @ mode.covariance @ gradient)
        influence = mode.person_scores @ (mode.covariance @ gradient)
        influence -= influence.mean()
        influences.append(influence * np.sqrt(variances[-1] / (influence @ influence + 1e-300)))
    return float(sum(variances) + 2 * influences[0] @ influences[1])


def positive_definite(matrix: NDArray) -> NDArray:
    """A correlation matrix with any eigenvalues that are too small raised."""
    values, axes = np.linalg.eigh(matrix)
    if values[0] >= MIN_EIGENVALUE:
        return matrix
    raised = axes * np.maximum(values, MIN_EIGENVALUE) @ axes.T
    return (raised + raised.T) / (2 * np.sqrt(np.outer(raised.diagonal(), raised.diagonal())))
