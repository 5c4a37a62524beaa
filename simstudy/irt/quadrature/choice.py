"""Which method integrates which test."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from simstudy.irt.background import Background
from simstudy.irt.data import MISSING
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.cohorts import cohorts, standard_means
from simstudy.irt.quadrature.directions import AlongDirections
from simstudy.irt.quadrature.interface import Quadrature
from simstudy.irt.quadrature.nested import NestedGrid
from simstudy.irt.quadrature.nodes import TraitGrid
from simstudy.irt.quadrature.normal import NormalApproximation
from simstudy.irt.quadrature.product import ProductGrid, product_size
from simstudy.irt.quadrature.sequential import SequentialImportance

PERSONS = 2000  # at a time


class Accuracy(NamedTuple):
    """How much work a person's integral is worth."""

    limit: float  # of the nodes, in SDs of the trait
    max_grid: int  # the points in a joint grid
    points: int  # for importance sampling. With 0, only `moments` can be had.


FOR_DRAWS = Accuracy(limit=5.0, max_grid=300_000, points=128)
FOR_ESTIMATES = Accuracy(limit=6.0, max_grid=300_000, points=256)
FOR_SCORES = Accuracy(limit=7.0, max_grid=4_000_000, points=1024)
FOR_QUICK_SCORES = Accuracy(limit=6.0, max_grid=2_000_000, points=0)


def quadrature_for(
    parameters: Parameters,
    answers: NDArray,
    accuracy: Accuracy,
    rng: np.random.Generator | None = None,
    covariates: NDArray | None = None,
) -> Quadrature:
    """The most accurate method that is affordable, for persons of one `Cohort`.

    Parameters
    ----------
    parameters : the estimates, to which the nodes and any proposals are fitted.
    answers : (persons, items). Memory grows with the persons, so give a few thousand at most.
    accuracy : one of the constants above.
    rng : draws any importance points. By default they are always the same.
    covariates : (covariates, persons), if the traits depend on any.
    """
    rng = rng or np.random.default_rng(0)
    points = accuracy.points or FOR_ESTIMATES.points
    general = AlongDirections(parameters, accuracy.limit, answers, covariates, points, rng)
    if not parameters.structure.is_between:
        return general
    grid = TraitGrid.covering(parameters, accuracy.limit, covariates=covariates)
    if parameters.family.has_general_slope:
        return NestedGrid(grid, answers)
    if product_size(grid) <= accuracy.max_grid:
        return ProductGrid(grid, answers, covariates)
    if covariates is not None:
        return general
    if parameters.family.unfolding and accuracy.points:
        return SequentialImportance(grid, answers, accuracy.points, rng)
    # Its points move with each draw, which costs more and needs fewer of them.
    return NormalApproximation(grid, answers, accuracy.points // 2, rng)


def posterior_moments(
    parameters: Parameters,
    answers: NDArray,
    accuracy: Accuracy,
    background: Background | None = None,
) -> tuple[NDArray, NDArray]:
    """Posterior means and SDs, each (persons, abilities), for any number of persons.

    The arguments are those of `quadrature_for`. Someone without answers gets the prior exactly.
    """
    mean, variance = np.zeros((2, len(answers), len(parameters.abilities)))
    for cohort in cohorts(len(answers), background, PERSONS):
        own, theirs = cohort.centred(parameters), answers[cohort.persons]
        moments = quadrature_for(own, theirs, accuracy, None, cohort.covariates).moments()
        unanswered = (theirs == MISSING).all(1)[:, None]
        expected = standard_means(own, cohort.covariates)
        prior_mean = 0 if expected is None else expected.T * own.sd
        mean[cohort.persons] = cohort.origin(parameters) + np.where(
            unanswered, prior_mean, moments[0]
        )
        variance[cohort.persons] = np.where(unanswered, own.sd**2, moments[1])
    return mean, np.sqrt(variance)


def curve_posteriors(parameters: Parameters, grid: TraitGrid, answers: NDArray) -> list[NDArray]:
    """Posterior probabilities (nodes, persons) of each ability along which the items' curves run.

    ``grid`` is one of ``parameters.curves``. Only the answers to an ability's items inform it.
    """
    if parameters.family.has_general_slope:
        nested = replace(TraitGrid.covering(parameters, grid.limit), general=grid.nodes[0])
        return [NestedGrid(nested, answers).general_posterior()]
    by_trait = zip(grid.log_likelihoods(answers), grid.nodes, strict=True)
    return [softmax(logs - nodes[:, None] ** 2 / 2, 0) for logs, nodes in by_trait]
