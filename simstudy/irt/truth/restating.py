"""The truth as a method sees it, when that leaves out groups or covariates, or merges traits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import EFFECT, GROUP_MEAN, GROUP_RHO, GROUP_SD, Background
from simstudy.irt.model import Model
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import Truth
from simstudy.irt.populations.regression import LatentRegression
from simstudy.irt.structure import Structure
from simstudy.irt.truth.moments import CONTRADICTION


def with_structure(truth: Truth, structure: Structure) -> Truth:
    """Of the same persons and items, in the traits, groups and covariates of another structure."""
    true = truth.parameters.structure
    if (true.groups, true.covariates) != (structure.groups, structure.covariates):
        truth = _regressed(truth, structure)
    if len(true.traits) != len(structure.traits):
        truth = _merged(truth, structure)
    population = LatentRegression.of_test(structure)
    parameters = replace(truth.parameters, structure=structure)
    if parameters.family.without_dif and not structure.groups:
        parameters = replace(parameters.of_group(0), population=parameters.population)
    return truth._replace(parameters=parameters, population=population)


def with_family(parameters: Parameters, model: Model, reversed_items: Sequence[str]) -> Parameters:
    """In the rows of a model of the same kind of items. NaN marks what it cannot recover."""
    structure, plain = parameters.structure, len(model.roles.without_dif.names)
    items = parameters.items[: plain if model.roles.groups == 1 else None].copy()
    for row, (parameter, _) in zip(items, model.rows, strict=True):
        for members in parameters.members if parameter.shared else ():
            row[members] = np.nan if np.ptp(row[members]) else row[members]
    items[:, np.isin(structure.items, reversed_items)] = np.nan
    return replace(parameters, family=model.family, items=items)


def _group_covariances(parameters: Parameters) -> NDArray:
    groups = range(parameters.structure.group_count)
    return np.array([parameters.of_group(group).covariance for group in groups])


def _with_moments(
    parameters: Parameters, means: NDArray, effects: NDArray, covariances: NDArray
) -> Parameters:
    """``means`` has a row for each group but the first, and ``covariances`` one for all."""
    sd = np.sqrt(covariances.diagonal(0, 1, 2))[1:]
    values = {GROUP_MEAN: means, GROUP_SD: sd, EFFECT: effects}
    if sd.shape[1] > 1:
        values[GROUP_RHO] = covariances[1:] / sd[:, None] / sd[..., None]
    population = {name: rows for name, rows in values.items() if len(rows)}
    return replace(parameters, covariance=covariances[0], population=population)


def _regressed(truth: Truth, structure: Structure) -> Truth:
    """What the method leaves out adds to the traits' covariance, and may move their origin."""
    assert truth.background is not None
    parameters, true = truth.parameters, truth.parameters.structure
    persons, weights = _population_of(truth.background)
    kept = [(true.covariates or ()).index(name) for name in structure.covariates or ()]
    groups = persons.groups if structure.groups else np.ones((1, len(weights)))
    predictors = np.vstack([groups, persons.covariates[kept]])
    expected = persons.means(parameters.population).T
    weighted = predictors * weights
    coefficients = np.linalg.inv(weighted @ predictors.T) @ weighted @ expected
    left = expected - predictors.T @ coefficients

    shares = groups * weights / (groups @ weights)[:, None]
    within = np.tensordot(shares @ persons.groups.T, _group_covariances(parameters), 1)
    covariances = within + shares[:, None] * left.T @ left
    means, effects = np.split(coefficients, [len(groups)])
    parameters = _with_moments(
        parameters.shifted(means[0]), means[1:] - means[0], effects, covariances
    )
    return truth._replace(parameters=parameters, theta=truth.theta - means[0])


def _population_of(sample: Background) -> tuple[Background, NDArray]:
    """Weighted persons whose moments are the population's.

    Covariates count as standard and independent, unless the sample rules that out.
    """
    persons, count = sample.groups.shape[1], len(sample.covariates)
    sizes = sample.groups.sum(1)
    means = sample.groups @ sample.covariates.T / sizes[:, None]
    excess = sample.covariates @ sample.covariates.T / persons - np.eye(count)
    z = np.append(means * np.sqrt(sizes)[:, None], excess * np.sqrt(persons / 2))
    if not count or np.abs(z).max() > CONTRADICTION:
        return sample, np.full(persons, 1 / persons)
    points = np.sqrt(count) * np.hstack([np.eye(count), -np.eye(count)])
    standard = Background(np.eye(len(sizes)).repeat(2 * count, 1), np.tile(points, len(sizes)))
    return standard, (sizes / persons / (2 * count)).repeat(2 * count)


def _merged(truth: Truth, structure: Structure) -> Truth:
    """A fitted trait stands for the standardised sum of those that its items truly measure.

    Items keep their values on their own true traits. Further traits have no truth.
    """
    if truth.parameters.structure.is_between:
        truth = truth.rescaled(1 / truth.parameters.sd)
    parameters, values = truth.parameters, truth.parameters.population
    weights = np.linalg.lstsq(structure.vectors, parameters.structure.vectors)[0]
    if len(structure.traits) > len(parameters.covariance):
        weights = np.full_like(weights, np.nan)
    weights /= np.sqrt((weights @ parameters.covariance * weights).sum(1))[:, None]
    nothing = np.zeros((0, weights.shape[1]))
    means, effects = (values.get(name, nothing) @ weights.T for name in (GROUP_MEAN, EFFECT))
    seen = replace(parameters, structure=replace(parameters.structure, groups=structure.groups))
    covariances = weights @ _group_covariances(seen) @ weights.T
    parameters = _with_moments(parameters, means, effects, covariances)
    return truth._replace(parameters=parameters, theta=truth.theta @ weights.T)
