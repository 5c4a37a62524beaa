"""The response function tabulated at many draws of the parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import cholesky, correlations_of, pieces
from simstudy.irt.quadrature.nodes import SPACING, TraitGrid, posterior_sds

MAX_BATCH = 32  # draws that are tabulated together
MAX_BATCH_VALUES = 500_000
SPACING_RATIO = 1.15  # spacings are rounded to powers of this, so that many draws share a grid
# A trait's variance given the earlier ones is kept above this share of its error variance. The
# answers hardly see the change, and a singular matrix would need infinitely many nodes.
MIN_VARIANCE_SHARE = 0.005
MIN_INFORMATION = 5  # the error variance counts as at most the inverse of this


class DrawTables(NamedTuple):
    """One draw of the parameters, ready to be integrated."""

    draw: int
    grid: TraitGrid
    tables: list[NDArray]  # by trait, log probabilities in float32: (categories × items, points)
    correlation: NDArray  # (traits, traits)

    def log_probabilities(self, points: NDArray) -> NDArray:
        """(categories, items, persons), at each person's point numbers, (traits, persons)."""
        parameters = self.grid.parameters
        shape = (self.grid.categories, parameters.items.shape[1], points.shape[1])
        result = np.empty(shape, np.float32)
        for members, table, point in zip(parameters.members, self.tables, points, strict=True):
            result[:, members] = table.take(point, 1).reshape(len(result), len(members), -1)
        return result


def tabulate(
    grid: TraitGrid, items: NDArray, covariance: NDArray, *, adapt_spacing: bool
) -> Iterator[DrawTables]:
    """The tables of each draw, from (draws, rows, items) and (draws, abilities, abilities).

    With ``adapt_spacing``, each draw has nodes that suit it. Those of the average draw are too
    coarse for one with a very steep item, or with a nearly singular correlation matrix.
    """
    traits = len(grid.nodes)
    items = items.astype(np.float32)
    covariance = covariance.astype(float)
    if grid.general is None:
        covariance = _regularised(covariance[:, :traits, :traits], grid.parameters)
    correlations = correlations_of(covariance[:, :traits, :traits])
    groups = [(grid, np.arange(len(items)))]
    if adapt_spacing:
        groups = _group_by_spacing(grid, items, covariance)
    for shared_grid, draws in groups:
        values = items.shape[-1] * grid.categories * shared_grid.most_points
        for batch in pieces(len(draws), min(MAX_BATCH_VALUES // values, MAX_BATCH)):
            by_trait = shared_grid.tables_at(items[draws[batch]], covariance[draws[batch]])
            for draw, *tables in zip(draws[batch], *by_trait, strict=True):
                yield DrawTables(draw, shared_grid, tables, correlations[draw])


def _group_by_spacing(
    grid: TraitGrid, items: NDArray, covariance: NDArray
) -> list[tuple[TraitGrid, NDArray]]:
    """Grids, each with the draws that it serves."""
    sds = posterior_sds(grid.parameters, items, covariance)
    powers = np.rint(np.log(sds) / np.log(SPACING_RATIO))
    distinct, group = np.unique(powers, axis=0, return_inverse=True)
    return [
        (TraitGrid.spaced(grid.parameters, grid.limit, spacings), np.flatnonzero(group == number))
        for number, spacings in enumerate(SPACING * SPACING_RATIO**distinct)
    ]


def _regularised(covariance: NDArray, parameters: Parameters) -> NDArray:
    """Covariances with the same SDs, whose conditional variances respect `MIN_VARIANCE_SHARE`."""
    min_sd = np.sqrt(MIN_VARIANCE_SHARE / np.maximum(parameters.peak_information, MIN_INFORMATION))
    factor = cholesky(correlations_of(covariance))
    diagonal = range(len(min_sd))
    factor[:, diagonal, diagonal] = np.maximum(factor[:, diagonal, diagonal], min_sd)
    factor *= np.sqrt(covariance.diagonal(0, 1, 2) / (factor**2).sum(2))[..., None]
    return factor @ factor.mT
