"""The modes of the persons' posteriors, with variances from the Hessian there."""

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray
from scipy.special import log_ndtr

from simstudy.irt.background import Background
from simstudy.irt.data import MISSING
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.choice import FOR_SCORES
from simstudy.irt.quadrature.cohorts import cohorts
from simstudy.irt.quadrature.interface import ability_moments
from simstudy.irt.quadrature.nodes import TraitGrid

PERSONS = 1000  # at a time
SPACING = 0.3  # of the nodes, in posterior SDs
SEARCH_ROUNDS = 3
NEWTON_STEPS = 6
MAX_STEP = 0.2  # in SDs of a trait, so that Newton's method keeps to the mode that was found
MIN_EIGENVALUE = 1e-3  # a lower information is repaired before it is inverted
STENCIL = np.arange(-2, 3)  # the nodes through which a quartic is laid
TO_QUARTIC = np.linalg.inv(np.vander(STENCIL, increasing=True))
MAX_PROBIT_STEPS = 50
PROBIT_TOLERANCE = 1e-7


def find_modes(parameters: Parameters, answers: NDArray, background: Background | None) -> NDArray:
    """The abilities' joint mode and its variances: (2, persons, abilities)."""
    found = np.zeros((2, len(answers), len(parameters.abilities)))
    for cohort in cohorts(len(answers), background, PERSONS):
        own, theirs = cohort.centred(parameters), answers[cohort.persons]
        if own.family.has_general_slope:
            found[:, cohort.persons] = _probit_modes(own, theirs)
            continue
        grid = TraitGrid.covering(own, FOR_SCORES.limit, SPACING, cohort.covariates)
        mode, variance = _highest_modes(grid, theirs, cohort.covariates)
        found[:, cohort.persons] = mode + cohort.origin(parameters), variance
    return found


def _highest_modes(
    grid: TraitGrid, answers: NDArray, covariates: NDArray | None
) -> tuple[NDArray, NDArray]:
    """An unfolding posterior can have a mode at each end of a trait, so there are three starts.

    They are the traits' separate modes, their mirror image, and zero.
    """
    traits = len(grid.nodes)
    log_likelihoods = [logs.T.copy() for logs in grid.tilted_log_likelihoods(answers, covariates)]
    zero = np.zeros((len(answers), traits))
    separate = _best_nodes(grid, log_likelihoods, np.eye(traits), zero)
    starts = [separate, -separate, zero] if traits > 1 else [separate]
    optima = [_optimise(grid, log_likelihoods, start) for start in starts]
    theta, covariance, log_posterior = map(np.array, zip(*optima, strict=True))
    best = (log_posterior.argmax(0), np.arange(len(answers)))
    return ability_moments(grid.parameters, theta[best], covariance[best])


def _best_nodes(
    grid: TraitGrid, log_likelihoods: list[NDArray], precision: NDArray, theta: NDArray
) -> NDArray:
    """Move each trait in turn to its best node, given the others."""
    theta = theta.copy()
    for t, nodes in enumerate(grid.nodes):
        theta[:, t] = 0
        penalty = np.outer(theta @ precision[t], nodes) + precision[t, t] / 2 * nodes**2
        theta[:, t] = nodes[(log_likelihoods[t] - penalty).argmax(1)]
    return theta


def _optimise(
    grid: TraitGrid, log_likelihoods: list[NDArray], theta: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """A local mode, the inverse of the information there, and its log posterior.

    A search over the nodes comes first, and Newton's method refines the result.
    """
    precision = np.linalg.inv(grid.parameters.correlation)
    identity = np.eye(len(precision))
    for _ in range(SEARCH_ROUNDS):
        theta = _best_nodes(grid, log_likelihoods, precision, theta)
    for _ in range(NEWTON_STEPS):
        by_trait = list(map(_interpolate, grid.nodes, log_likelihoods, theta.T, strict=True))
        value, gradient, hessian_diagonal = np.transpose(by_trait, (1, 2, 0))
        log_posterior = (value - theta @ precision * theta / 2).sum(1)
        information = precision - hessian_diagonal[..., None] * identity
        flat = np.linalg.eigvalsh(information)[:, 0] < MIN_EIGENVALUE
        information[flat] = precision - np.minimum(hessian_diagonal[flat, :, None], 0) * identity
        covariance = np.linalg.inv(information)
        step = (covariance @ (gradient - theta @ precision)[..., None])[..., 0]
        step *= MAX_STEP / np.maximum(np.abs(step).max(1, keepdims=True), MAX_STEP)
        theta = np.clip(theta + step, -grid.limit, grid.limit)
    return theta, covariance, log_posterior


def _interpolate(nodes: NDArray, log_likelihood: NDArray, theta: NDArray) -> list[NDArray]:
    """Each person's log-likelihood and its first two derivatives, from (persons, nodes)."""
    spacing = nodes[1] - nodes[0]
    nearest = np.rint((theta - nodes[0]) / spacing).astype(int)
    centre = np.clip(nearest, -STENCIL[0], len(nodes) - 1 - STENCIL[-1])
    quartic = TO_QUARTIC @ np.take_along_axis(log_likelihood, centre[:, None] + STENCIL, 1).T
    offset = (theta - nodes[centre]) / spacing
    return [
        polynomial.polyval(offset, polynomial.polyder(quartic, order, 1 / spacing), tensor=False)
        for order in range(3)
    ]


def _probit_modes(parameters: Parameters, answers: NDArray) -> tuple[NDArray, NDArray]:
    """For items with a general slope, whose likelihood is no product over the abilities.

    Their probit posterior is log-concave, so Newton's method needs no search.
    """
    alpha, gamma, alpha0 = parameters.items
    slopes = np.column_stack([alpha[:, None] * np.array(parameters.structure.vectors), alpha0])
    slope_products = np.einsum("ia,ib->iab", slopes, slopes)
    sign = np.where(answers == MISSING, 0, 2 * answers - 1)
    precision = np.linalg.inv(parameters.covariance)
    theta = np.zeros((len(answers), len(precision)))
    for _ in range(MAX_PROBIT_STEPS):
        eta = sign * (theta @ slopes.T - gamma)
        inverse_mills = np.exp(-(eta**2) / 2 - log_ndtr(eta)) / np.sqrt(2 * np.pi) * np.abs(sign)
        gradient = sign * inverse_mills @ slopes - theta @ precision
        information = np.tensordot(inverse_mills * (inverse_mills + eta), slope_products, 1)
        covariance = np.linalg.inv(precision + information)
        step = np.einsum("pab,pb->pa", covariance, gradient)
        theta += step
        if np.abs(step).max() < PROBIT_TOLERANCE:
            break
    return theta, covariance.diagonal(0, 1, 2)
