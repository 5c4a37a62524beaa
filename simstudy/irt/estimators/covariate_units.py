"""Fitting covariates in units near their SDs, so that one prior suits years and dollars alike."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import EFFECT
from simstudy.irt.data import Responses
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.naming import columns_of
from simstudy.irt.parameters import Parameters


def _units(covariates: NDArray) -> NDArray:
    """The power of 2 that is nearest to each SD. So a standard covariate stays as it is."""
    return 2 ** np.log2(covariates.std(0)).round()


def in_units(data: Responses) -> Responses:
    if data.covariates is None:
        return data
    return replace(data, covariates=data.covariates / _units(data.covariates))


def from_units(fit: Fitted, data: Responses) -> Fitted:
    """A fit of `in_units`, with its effects for each unit of the covariates as they were given."""
    if data.covariates is None:
        return fit
    units = _units(data.covariates)

    def converted(parameters: Parameters) -> Parameters:
        effects = parameters.population[EFFECT] / units[:, None]
        return replace(parameters, population={**parameters.population, EFFECT: effects})

    divisor = np.ones_like(fit.estimate)
    divisor[np.array(columns_of(fit.model).groups) == EFFECT] = units.repeat(fit.model.traits)
    return replace(
        fit,
        parameters=converted(fit.parameters),
        draws=fit.draws and converted(fit.draws),
        estimate=fit.estimate / divisor,
        sd=fit.sd / divisor,
        lower=fit.lower / divisor,
        upper=fit.upper / divisor,
    )
