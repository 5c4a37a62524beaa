"""The log-likelihood of all persons, with their traits integrated out."""

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import Background
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.choice import FOR_ESTIMATES, quadrature_for
from simstudy.irt.quadrature.cohorts import cohorts
from simstudy.irt.quadrature.interface import Quadrature

PERSONS = 1500  # at a time


def log_likelihood_by_draw(quadrature: Quadrature, draws: Parameters) -> NDArray:
    """The sum over the quadrature's persons, at draws as `Quadrature.integrate` takes them."""
    totals = np.empty(len(draws.items))
    for integral in quadrature.integrate(draws):
        totals[integral.draw] = integral.log_likelihood.sum()
    return totals


def log_likelihood(
    parameters: Parameters,
    answers: NDArray,
    rng: np.random.Generator,
    background: Background | None = None,
) -> tuple[float, float]:
    """The marginal log-likelihood at one value of the parameters, and its sampling variance.

    Parameters
    ----------
    parameters : that value.
    answers : (persons, items)
    rng : draws any importance points.
    background : the persons' groups and covariates, if the parameters have any.
    """
    total = variance = 0.0
    for cohort in cohorts(len(answers), background, PERSONS):
        own, theirs = cohort.centred(parameters), answers[cohort.persons]
        quadrature = quadrature_for(own, theirs, FOR_ESTIMATES, rng, cohort.covariates)
        (integral,) = quadrature.integrate(own.map(lambda values: values[None]))
        total += float(integral.log_likelihood.sum())
        variance += float((integral.noise**2).sum())
    return total + variance / 2, variance  # the logarithm of a mean is biased downward
