"""The `gibbs` estimator."""

from collections.abc import Iterator, Sequence

import numpy as np

from simstudy.irt.data import Responses
from simstudy.irt.estimators.additive.fit import fit_additive
from simstudy.irt.estimators.lattice.fit import fit_lattice
from simstudy.irt.estimators.options import GibbsOptions
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.model import Model
from simstudy.mcmc.compilation import on_device


def fit_gibbs(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: GibbsOptions,
    slots: int,
) -> Iterator[tuple[int, Fitted]]:
    """Fit data sets of one shape, ``slots`` at a time. Yields each fit with its index when it ends.

    Each stops when it has converged, or at the cap on draws. The lattice needs each item to be a
    curve of one trait, which one with a general slope is not.
    """
    with on_device("cpu"):  # a search is many small steps, for each of which a GPU would be awaited
        modes = [find_modes(model, [data], options.anchors)[0] for data in datasets]
    if not model.family.has_general_slope:
        yield from fit_lattice(model, datasets, modes, rngs, options, slots)
        return
    for start in range(0, len(datasets), slots):
        some = slice(start, start + slots)
        yield from enumerate(
            fit_additive(model, datasets[some], modes[some], rngs[some], options), start
        )
