"""The `gibbs` estimator."""

from collections.abc import Sequence

import numpy as np

from simstudy.irt.data import Responses
from simstudy.irt.estimators.additive.fit import fit_additive
from simstudy.irt.estimators.lattice.fit import fit_lattice
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.model import Model


def fit_gibbs(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
) -> list[Fitted]:
    """Fit data sets of one shape. Each stops when it has converged, or at the cap on draws.

    The lattice needs each item to be a curve of one trait, which one with a general slope is not.
    """
    modes = find_modes(model, datasets, options.anchors)
    fit = fit_additive if model.family.has_general_slope else fit_lattice
    return fit(model, datasets, modes, rngs, options)
