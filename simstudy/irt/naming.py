"""The reported parameters of a model: their names, groups and order."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import SupportsIndex

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.items.family import Family, Row
from simstudy.irt.items.ogive import LOADING
from simstudy.irt.model import Model


class Columns:
    """Lays item parameters and a covariance matrix out as one named vector.

    Parameters that identification fixes are left out. Attributes run along that vector.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        structure, family = model.structure, model.family
        free = structure.from_slots(model.free)
        self.item_cells = np.array(
            sorted(np.argwhere(free), key=lambda c: (_position(family, model.rows[c[0]]), c[1]))
        ).T
        upper = np.triu(np.ones((model.traits,) * 2, bool))
        if not model.correlated:
            upper = np.eye(model.traits, dtype=bool)
        self.covariance_cells = np.argwhere(upper & model.marker).T
        self.correlation_cells = np.argwhere(np.triu(upper, 1)).T
        with_general = np.array([range(model.traits), [model.traits] * model.traits])
        if model.general_correlations:
            self.correlation_cells = with_general
        # The general ability has unit variance, so its covariances are the loadings.
        self.loading_cells = with_general[:, : model.traits * bool(model.loadings)]

        entries = [
            (model.rows[r].parameter.label(structure.items[i], model.rows[r].step), group)
            for r, i in self.item_cells.T
            for group in [model.rows[r].parameter.group]
        ]
        for name, group, cells in (
            ("sigma", "covariance", self.covariance_cells),
            ("rho", "correlation", self.correlation_cells),
        ):
            entries += [(pair_label(name, model.abilities, a, b), group) for a, b in cells.T]
        entries += [
            (LOADING.label(structure.traits[t], 0), LOADING.group) for t in self.loading_cells[0]
        ]
        self.names, self.groups = (tuple(column) for column in zip(*entries, strict=True))

    def gather(self, items: NDArray, covariance: NDArray) -> NDArray:
        """From (..., rows, items) and (..., abilities, abilities) to (columns, ...)."""
        items, covariance = (np.moveaxis(a, (-2, -1), (0, 1)) for a in (items, covariance))
        a, b = self.correlation_cells
        return np.concatenate(
            [
                items[*self.item_cells],
                covariance[*self.covariance_cells],
                covariance[a, b] / np.sqrt(covariance[a, a] * covariance[b, b]),
                covariance[*self.loading_cells],
            ]
        )

    @cached_property
    def group_of(self) -> dict[str, str]:
        return dict(zip(self.names, self.groups, strict=True))


@lru_cache(64)
def columns_of(model: Model) -> Columns:
    return Columns(model)


def pair_label(
    name: str, traits: tuple[str, ...], first: SupportsIndex, second: SupportsIndex
) -> str:
    return f"{name}[{traits[first]},{traits[second]}]"


def _position(family: Family, row: Row) -> int:
    return list(family.parameters).index(row.parameter)
