"""The log-likelihood of all persons, with their traits integrated out."""

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import pieces
from simstudy.irt.quadrature.choice import FOR_ESTIMATES, quadrature_for
from simstudy.irt.quadrature.interface import Quadrature

PERSONS = 1500  # at a time


def log_likelihood_by_draw(quadrature: Quadrature, items: NDArray, covariance: NDArray) -> NDArray:
    """The sum over the quadrature's persons, at draws as `Quadrature.integrate` takes them."""
    totals = np.empty(len(items))
    for integral in quadrature.integrate(items, covariance):
        totals[integral.draw] = integral.log_likelihood.sum()
    return totals


def log_likelihood(
    parameters: Parameters, answers: NDArray, rng: np.random.Generator
) -> tuple[float, float]:
    """The marginal log-likelihood at one value of the parameters, and its sampling variance.

    Parameters
    ----------
    parameters : that value.
    answers : (persons, items)
    rng : draws any importance points.
    """
    total = variance = 0.0
    for some in pieces(len(answers), PERSONS):
        quadrature = quadrature_for(parameters, answers[some], FOR_ESTIMATES, rng)
        (integral,) = quadrature.integrate(parameters.items[None], parameters.covariance[None])
        total += float(integral.log_likelihood.sum())
        variance += float((integral.noise**2).sum())
    return total + variance / 2, variance  # the logarithm of a mean is biased downward
