"""The reported parameters of a model: their names, groups and order."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import GROUP_RHO
from simstudy.irt.items.dif import as_differences, from_differences
from simstudy.irt.model import Model
from simstudy.irt.parameters import Parameters
from simstudy.irt.populations.base import CHOLESKY, Population
from simstudy.irt.structure import Structure


class ReportedColumns:
    """Lays a model's `Parameters` out as one named vector.

    Parameters that identification fixes are left out. Attributes run along that vector.
    """

    def __init__(self, model: Model) -> None:
        structure, self._population = model.structure, model.population
        order = [list(model.family.parameters).index(row.parameter) for row in model.rows]
        cells = np.argwhere(model.layout.from_slots(model.free))
        self.item_cells = np.array(sorted(cells, key=lambda cell: (order[cell[0]], cell[1]))).T
        pairs = np.eye(model.traits, dtype=bool) | model.population.correlated
        self.covariance_cells = np.argwhere(np.triu(pairs) & model.marker).T
        self.correlation_cells = np.argwhere(np.triu(pairs, 1)).T

        self.group_of: dict[str, str] = {}
        for row, item in self.item_cells.T:
            kind, step = model.rows[row]
            self.group_of[kind.label(kind.owners(structure)[item], step)] = kind.group
        for a, b in self.covariance_cells.T:
            self.group_of[pair_label("sigma", structure.traits, a, b)] = "covariance"
        for a, b in self.correlation_cells.T:
            self.group_of[pair_label("rho", structure.traits, a, b)] = "correlation"
        for parameter in model.population.free_parameters:
            self.group_of |= dict.fromkeys(parameter.labels(structure), parameter.group)
        if model.population.other_correlations:
            self.group_of |= dict.fromkeys(group_pair_labels(structure), "group_correlation")
        self.names, self.groups = tuple(self.group_of), tuple(self.group_of.values())

    def gather(self, parameters: Parameters) -> NDArray:
        """(columns, ...), from parameters with any leading axes."""
        items = as_differences(parameters.roles, np.moveaxis(parameters.items, (-2, -1), (0, 1)))
        covariance = np.moveaxis(parameters.covariance, (-2, -1), (0, 1))
        a, b = self.correlation_cells
        parts = [
            items[*self.item_cells],
            covariance[*self.covariance_cells],
            covariance[a, b] / np.sqrt(covariance[a, a] * covariance[b, b]),
        ]
        for parameter in self._population.free_parameters:
            values = parameters.population[parameter.name].reshape(*items.shape[2:], -1)
            parts.append(np.moveaxis(values, -1, 0))
        if self._population.other_correlations:
            values = parameters.population[GROUP_RHO][..., a, b].reshape(*items.shape[2:], -1)
            parts.append(np.moveaxis(values, -1, 0))
        return np.concatenate(parts)


@lru_cache(64)
def columns_of(model: Model) -> ReportedColumns:
    return ReportedColumns(model)


def pair_label(
    name: str, traits: tuple[str, ...], first: SupportsIndex, second: SupportsIndex
) -> str:
    return f"{name}[{traits[first]},{traits[second]}]"


def group_pair_labels(structure: Structure) -> list[str]:
    """Of the correlations in each group but the first."""
    others, pairs = (structure.groups or ())[1:], list(combinations(structure.traits, 2))
    return [f"{GROUP_RHO}[{group},{a},{b}]" for group in others for a, b in pairs]


def correlations_from_pairs(by_pair: NDArray, groups: int, traits: int) -> NDArray:
    """(..., groups, traits, traits), from values in the order of `group_pair_labels`."""
    upper = np.zeros((*by_pair.shape[:-1], groups, traits, traits))
    upper[..., *np.triu_indices(traits, 1)] = by_pair.reshape(*upper.shape[:-2], -1)
    return upper + upper.mT + np.eye(traits)


def item_labels(parameters: Parameters) -> list[tuple[str, tuple[int, int]]]:
    """Each item parameter's name, with its row and item. Items that share one share its name."""
    family, structure = parameters.family, parameters.structure
    rows = family.rows(max(structure.categories))
    owners = [row.parameter.owners(structure) for row in rows]
    return [
        (rows[row].parameter.label(owners[row][item], rows[row].step), (row, item))
        for row, item in np.argwhere(family.present(structure.categories)).tolist()
    ]


def by_name(parameters: Parameters, population: Population) -> dict[str, float]:
    """Every parameter that has a value, whether or not a method would estimate it."""
    structure, covariance, sd = parameters.structure, parameters.covariance, parameters.sd
    traits, items = structure.traits, as_differences(parameters.roles, parameters.items)
    named = {name: items[cell] for name, cell in item_labels(parameters)}
    for a, b in zip(*np.triu_indices(len(traits)), strict=True):
        named[pair_label("sigma", traits, a, b)] = covariance[a, b]
        if a != b:
            named[pair_label("rho", traits, a, b)] = covariance[a, b] / (sd[a] * sd[b])
    for parameter in population.free_parameters:
        values = np.ravel(parameters.population[parameter.name])
        named.update(zip(parameter.labels(structure), values, strict=True))
    if GROUP_RHO in parameters.population:
        values = parameters.population[GROUP_RHO][:, *np.triu_indices(len(traits), 1)].ravel()
        named.update(zip(group_pair_labels(structure), values, strict=True))
    return {name: float(value) for name, value in named.items() if np.isfinite(value)}


def draws_from_columns(
    columns: Mapping[str, Any], estimates: Parameters, population: Population
) -> Parameters:
    """Draws as one chain, from their ``columns`` by name. The others stay at the ``estimates``."""
    count, traits = len(columns[next(iter(columns))]), estimates.structure.traits
    structure, roles = estimates.structure, estimates.roles
    items = as_differences(roles, estimates.items)[:, None].repeat(count, 1)
    for name, (row, item) in item_labels(estimates):
        if name in columns:
            items[row, :, item] = columns[name]
    items = from_differences(roles, items).swapaxes(0, 1)

    sigma = np.tile(np.eye(len(traits)), (count, 1, 1))
    for a, b in zip(*np.triu_indices(len(traits)), strict=True):
        for name in ("rho", "sigma"):  # without `sigma`, variances are 1
            if (label := pair_label(name, traits, a, b)) in columns:
                sigma[:, a, b] = sigma[:, b, a] = columns[label]
    values: dict[str, NDArray] = {}
    for parameter in population.free_parameters:
        by_trait = np.column_stack([columns[label] for label in parameter.labels(structure)])
        values[parameter.name] = by_trait.reshape(count, *parameter.shape(len(traits)))
    if others := population.other_correlations:
        by_pair = np.column_stack([columns[label] for label in group_pair_labels(structure)])
        values[GROUP_RHO] = correlations_from_pairs(by_pair, others, len(traits))
    if population.has_free_covariance:
        covariance = sigma
    else:
        # Any square root gives the covariance, and rounding can leave a draw without Cholesky's.
        variances, axes = np.linalg.eigh(sigma)
        free = values | {CHOLESKY: axes * np.sqrt(variances.clip(0))[:, None]}
        draws = ({name: free[name][draw] for name in free} for draw in range(count))
        covariance = np.array([population.covariance(draw) for draw in draws])
    chain = replace(estimates, items=items, covariance=covariance, population=values)
    return chain.map(lambda array: array[None])
