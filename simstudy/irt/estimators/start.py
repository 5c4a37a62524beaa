"""Starting values from the data alone, for any model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import EFFECT, GROUP_MEAN, GROUP_SD, Background
from simstudy.irt.data import Responses
from simstudy.irt.estimators.em import Mode, modes_by_trait
from simstudy.irt.estimators.within_start import within_item_modes
from simstudy.irt.model import Model
from simstudy.mcmc.trees import stack

LEAST_RELIABILITY = 0.5  # of scores, in correcting their regression for shrinkage
LEAST_UNEXPLAINED = 0.2  # the share of a group's variance that covariates leave
DIF_SPREAD = 0.02


def find_modes(
    model: Model, datasets: Sequence[Responses], anchors: Sequence[str] = ()
) -> list[Mode]:
    """Each data set's modes, along a first axis, each trait's highest first.

    No random number is used. Any general ability is left out.
    """
    if model.structure.is_between:
        found = modes_by_trait(model, datasets, anchors)
    else:
        found = [within_item_modes(model, data) for data in datasets]
    for index, data in enumerate(datasets):
        if (background := data.background) is not None:
            ranked = map(found[index].select, range(len(found[index].items)))
            found[index] = stack([_regressed(model, mode, background) for mode in ranked])
    return found


def _regressed(model: Model, mode: Mode, background: Background) -> Mode:
    """A mode of all persons together, on the first group's scale and without any DIF."""
    groups, covariates = background
    error = (mode.sd**2).mean(1)
    reliability = np.maximum(1 - error / (mode.mean.var(1) + error), LEAST_RELIABILITY)
    coefficients = np.linalg.lstsq(np.vstack(background).T, mode.mean.T)[0] / reliability
    means, effects = np.split(coefficients, [len(groups)])

    def variance_by_group(values: NDArray) -> NDArray:
        return np.array([values[:, members > 0].var(1) for members in groups])

    total = variance_by_group(mode.mean) + error
    explained = variance_by_group(effects.T @ covariates)
    sd = np.sqrt(np.maximum(total - explained, LEAST_UNEXPLAINED * total))
    origin, unit = means[0], sd[0]
    if not model.structure.is_between:
        unit = np.full_like(unit, unit.mean())

    along_items = model.structure.directions @ origin, -np.log(model.by_direction(unit))
    items = model.roles.without_dif.rescale(mode.items, *(each[:, None] for each in along_items))
    added = len(model.rows) - len(items)
    spread = np.pad(mode.spread, [(0, 0), (0, 0), (0, added), (0, added)])
    spread[..., len(items) :, len(items) :] = DIF_SPREAD * np.eye(added)
    values = {GROUP_MEAN: means[1:] - origin, GROUP_SD: sd[1:], EFFECT: effects}
    return mode._replace(
        items=np.pad(items, [(0, added), (0, 0), (0, 0)]).astype(np.float32),
        spread=spread,
        mean=(mode.mean - origin[:, None]) / unit[:, None],
        sd=mode.sd / unit[:, None],
        population={name: rows / unit for name, rows in values.items() if len(rows)},
    )
