"""Maximum likelihood for two or three correlated traits at once, from the two-stage estimates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import softmax

from simstudy.irt.estimators.marginal.correlations import Correlations, TraitPersons
from simstudy.irt.estimators.marginal.optimisation import Expansion
from simstudy.irt.estimators.marginal.posterior import LOG_TINY, MarginalPosterior
from simstudy.irt.linear_algebra import covariance_factor
from simstudy.irt.quadrature.arrays import pieces

MAX_JOINT_TRAITS = 3
TOLERANCE = 1e-3  # of the gradient, in standard errors
STEP = 0.005  # of the differences that give the curvature, in standard errors
VALUES_AT_A_TIME = 2_000_000
IMPOSSIBLE = 1e10  # the loss where correlations form no valid matrix


def maximise_jointly(
    posteriors: Sequence[MarginalPosterior],
    modes: Sequence[Expansion],
    correlations: Sequence[Correlations],
) -> tuple[list[Expansion], list[Correlations]]:
    """The same, moved to the joint likelihood's maximum, with its standard errors.

    The search is in units of the earlier errors, where the likelihood is nearly a sphere.
    """
    traits, background = len(modes), posteriors[0].background
    pairs = np.triu_indices(traits, 1)
    groups = background.groups > 0 if background else [slice(None)]
    factors = [np.linalg.cholesky(mode.covariance) for mode in modes]
    z = np.arctanh([each.matrix[pairs] for each in correlations])
    z_sd = np.array([each.z_sd[pairs] for each in correlations])
    cuts = np.cumsum([len(factor) for factor in factors])

    def moved(step: NDArray) -> tuple[list[NDArray], NDArray]:
        *of_traits, of_correlations = np.split(step, cuts)
        points = [mode.x.copy() for mode in modes]
        for x, posterior, factor, own in zip(points, posteriors, factors, of_traits, strict=True):
            x[posterior.space.free] += factor @ own
        upper = np.zeros((len(z), traits, traits))
        upper[:, *pairs] = np.tanh(z + z_sd * of_correlations.reshape(z.shape))
        return points, upper + upper.mT + np.eye(traits)

    def loss(step: NDArray) -> tuple[float, NDArray]:
        points, matrices = moved(step)
        if np.linalg.eigvalsh(matrices).min() <= 0:
            return IMPOSSIBLE, step
        separate = [
            TraitPersons(p, p.at(x, exact=False)) for p, x in zip(posteriors, points, strict=True)
        ]
        value = sum(trait.mode.log_likelihood for trait in separate)
        gradients, by_correlation = [trait.mode.gradient for trait in separate], []
        for members, matrix in zip(groups, matrices, strict=True):
            likelihoods = [trait.likelihoods[members] for trait in separate]
            gain, changes, by_cell = _dependence(posteriors[0].nodes, likelihoods, matrix)
            value += gain
            for t, trait in enumerate(separate):
                gradients[t] = gradients[t] + trait.gradient(members, changes[t])
            by_correlation.append((by_cell * (1 - matrix**2))[pairs])
        gradient = [
            *map(np.matmul, gradients, factors, strict=True),
            (z_sd * by_correlation).ravel(),
        ]
        return -value, -np.concatenate(gradient)

    start = np.zeros(cuts[-1] + z.size)
    found = minimize(
        loss, start, jac=True, method="L-BFGS-B", options={"gtol": TOLERANCE, "ftol": 0}
    )
    points, matrices = moved(found.x)
    curvature = np.array(
        [loss(found.x + STEP * unit)[1] - found.jac for unit in np.eye(len(start))]
    )
    curvature = (curvature + curvature.T) / 2 / STEP
    is_level = np.abs(found.jac).max() < 10 * TOLERANCE
    is_peak = bool(is_level and np.linalg.eigvalsh(curvature)[0] > 0)
    modes = [
        replace(mode, x=x, log_likelihood=p.at(x, exact=False).log_likelihood)
        for mode, p, x in zip(modes, posteriors, points, strict=True)
    ]
    correlations = [
        each._replace(matrix=matrix, converged=is_peak)
        for each, matrix in zip(correlations, matrices, strict=True)
    ]
    if not is_peak:
        return modes, correlations
    errors = block_diag(*factors, np.diag(z_sd.ravel())) @ covariance_factor(curvature)
    return _with_joint_errors(posteriors, modes, correlations, np.split(errors, cuts))


def _with_joint_errors(
    posteriors: Sequence[MarginalPosterior],
    modes: Sequence[Expansion],
    correlations: Sequence[Correlations],
    errors: Sequence[NDArray],
) -> tuple[list[Expansion], list[Correlations]]:
    """``errors`` has a block for each trait, and then one for all Fisher z's.

    Each row is a coordinate's error, as a sum of independent standard normals.
    """
    *of_traits, of_z = errors
    of_log_sd = np.array(
        [
            (np.flatnonzero(p.space.free) == p.space.log_sd_index) @ own
            for p, own in zip(posteriors, of_traits, strict=True)
        ]
    )
    return (
        [
            replace(mode, information=np.linalg.inv(own @ own.T))
            for mode, own in zip(modes, of_traits, strict=True)
        ],
        [
            _with_errors(each, own, of_log_sd)
            for each, own in zip(correlations, np.split(of_z, len(correlations)), strict=True)
        ],
    )


def _with_errors(correlations: Correlations, of_z: NDArray, of_log_sd: NDArray) -> Correlations:
    """From the errors of each pair's Fisher z and each trait's log SD, a row for each."""
    a, b = np.triu_indices(len(of_log_sd), 1)
    rho = correlations.matrix[a, b, None]
    of_covariance = (1 - rho**2) * of_z + rho * (of_log_sd[a] + of_log_sd[b])
    z_sd, covariance_sd = correlations.z_sd.copy(), correlations.covariance_sd.copy()
    z_sd[a, b] = z_sd[b, a] = np.linalg.norm(of_z, axis=1)
    covariance_sd[a, b] = covariance_sd[b, a] = np.linalg.norm(of_covariance, axis=1)
    return correlations._replace(z_sd=z_sd, covariance_sd=covariance_sd)


def _dependence(
    nodes: NDArray, likelihoods: Sequence[NDArray], correlation: NDArray
) -> tuple[float, list[NDArray], NDArray]:
    """What a correlation matrix changes, for likelihoods (persons, nodes) of standard traits.

    Returns
    -------
    gain : in the log-likelihood, over that of independent traits.
    changes : by trait, in the persons' posterior weights.
    gradient : of the gain, by each correlation: (traits, traits).
    """
    precision, traits = np.linalg.inv(correlation), len(correlation)
    points = np.stack(np.meshgrid(*[nodes] * traits, indexing="ij"), -1).reshape(-1, traits)
    prior = softmax(np.maximum(-(points @ precision * points).sum(1) / 2, LOG_TINY))
    by_last = prior.reshape(-1, len(nodes))
    gain, counts, joint = 0.0, -len(likelihoods[0]) * by_last, []
    for some in pieces(len(likelihoods[0]), VALUES_AT_A_TIME // len(by_last)):
        *earlier, last = (each[some] for each in likelihoods)
        of_earlier = earlier[0]
        if traits == 3:
            of_earlier = (earlier[0][:, :, None] * earlier[1][:, None]).reshape(len(last), -1)
        weights = of_earlier * (last @ by_last.T)
        total = weights.sum(1, keepdims=True)
        gain += np.log(total).sum()
        counts += by_last * (of_earlier.T @ (last / total))
        cube = weights.reshape(len(last), len(nodes), -1)
        margins = [cube.sum(2), cube.sum(1)][: traits - 1]
        joint.append(np.array([*margins, last * (of_earlier @ by_last)]) / total)

    separate = np.array(likelihoods) * softmax(-(nodes**2) / 2)
    totals = separate.sum(-1, keepdims=True)
    changes = np.concatenate(joint, 1) - separate / totals
    excess = points.T * counts.ravel() @ points  # of the posterior's squares over the prior's
    return gain - np.log(totals).sum(), list(changes), precision @ excess @ precision
