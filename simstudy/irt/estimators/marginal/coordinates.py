"""One trait's parameters as a vector without bounds, in which its posterior mode is sought.

The vector has the coordinates of the items, the trait's log SD and the flat `Pools`, all on the
reporting scale, and last those of a `PersonPrior`, if there are groups or covariates.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import EFFECT, GROUP_MEAN, GROUP_SD
from simstudy.irt.estimators.em import Mode
from simstudy.irt.model import Model
from simstudy.irt.priors.item_prior import ItemPrior
from simstudy.irt.priors.pooling import Pools
from simstudy.irt.structure import Structure, numbered
from simstudy.irt.unconstraining import Array, Bounds

START_MARGIN = 0.1  # how far inside its prior's bounds a parameter starts, in the prior's SDs


def split(prior: ItemPrior, x: Array) -> tuple[Array, Array, Pools]:
    """A vector's item coordinates (rows, 1, slots), log SD (1,) and pools."""
    size, pools = prior.free.size, prior.pooling.used.flat().size
    flat = x[size + 1 : size + 1 + pools, None]
    return x[:size].reshape(prior.free.shape), x[size, None], Pools.from_flat(flat)


def join(items: NDArray, log_sd: NDArray, pools: Pools, of_groups: NDArray) -> NDArray:
    """The inverse of `split`."""
    return np.concatenate([items, log_sd, pools.flat(), of_groups], axis=None)


class TraitCoordinates:
    """The layout of one trait's vector.

    Attributes
    ----------
    model : of this trait alone. It keeps any empty slots, so that traits share compiled programs.
    rows : which of the whole test's rows it has.
    free : which entries of the vector are estimated.
    item_index, log_sd_index, pool_index : where each parameter lies in the vector.
    group_index : the same for the groups' means and log SDs and for the effects, by name.
    group_priors : their densities.
    """

    def __init__(self, test: Model, trait: int) -> None:
        categories = test.categories[trait].tolist()
        items = numbered(len(categories))
        slopes = test.structure.to_slots(np.array(test.fixed_slopes, object), None)
        self.trait = trait
        self.rows = [test.rows.index(row) for row in test.family.rows(max(categories))]
        self.model = model = replace(
            test.trait_by_trait,
            family=test.family,
            structure=Structure(items, ("trait",), categories, ((1.0,),) * len(items)),
            population=replace(test.trait_by_trait.population, traits=1),
            fixed_slopes=tuple(slopes[trait]),
            priors=tuple(map(tuple, test.prior_table[self.rows, trait])),
        )
        self.prior = model.item_prior
        rows = {parameter.name: parameter.rows for parameter in test.population.free_parameters}
        rows = {name: rows[name] for name in (GROUP_MEAN, EFFECT, GROUP_SD) if name in rows}
        self.of_groups = np.ones(sum(rows.values()), bool)
        self.free = join(
            model.free, np.array([model.marker]), self.prior.pooling.used, self.of_groups
        )
        indices = np.arange(len(self.free))
        self.item_index, self.log_sd_index, self.pool_index = split(self.prior, indices)
        if self.prior.tied is not None:
            self.item_index = np.where(self.prior.tied, self.item_index[..., :1], self.item_index)
        ends = len(indices) - len(self.of_groups) + np.cumsum([0, *rows.values()])
        self.group_index = {
            name: indices[a:b] for name, (a, b) in zip(rows, pairwise(ends), strict=True)
        }
        self.group_priors = test.population_prior.stated
        of_roles = Bounds(np.where(model.roles.positive, 0, -np.inf)[:, None, None], np.inf)
        self.bounds = self.prior.bounds or of_roles

    def start(self, mode: Mode) -> NDArray:
        """A vector near a mode of the whole test."""
        model = self.model
        items = mode.items[self.rows, self.trait, None].astype(float)
        log_sd = model.marker_log_sd(items[0])
        items = model.roles.rescale(items, 0, log_sd)
        items = model.rough_prior.within_bounds(items, START_MARGIN)
        items = self.prior.completed(np.where(model.free, items, self.prior.fixed_values))
        x = join(
            self.prior.coordinates(items), log_sd, self.prior.pooling.typical(items), self.of_groups
        )
        for name, index in self.group_index.items():
            values, bounds = mode.population[name][:, self.trait], self.group_priors[name].bounds
            is_possible = (bounds.low < values) & (values < bounds.high)
            values = np.where(is_possible, values, bounds.constrain(np.zeros(len(values))))
            x[index] = np.log(values) if name == GROUP_SD else values
        return x

    def group_coordinates(self, x: NDArray) -> NDArray:
        return x[len(x) - len(self.of_groups) :]

    def values(self, x: NDArray) -> NDArray:
        """The item parameters as they are reported: (rows, 1, slots)."""
        return self.model.roles.constrain(self.prior.at(x[self.item_index])[0])

    def jacobian(self, x: NDArray) -> NDArray:
        """The derivative of each of the `values` by its coordinate."""
        return np.exp(self.bounds.log_jacobian(x[self.item_index]))

    def residual_gradients(self, x: NDArray) -> NDArray:
        """Of each residual that the pooled priors have: (residuals, size of the vector)."""
        coordinates, _, pools = split(self.prior, x)
        pooling = self.prior.pooling
        by_item = pooling.residual_gradients(self.prior.at(coordinates)[0], pools)[pooling.members]
        slots = np.nonzero(pooling.members)[2]
        rows = len(self.rows)
        by_item[:, :rows] *= np.where(self.model.pooled, 1, self.jacobian(x))[:, 0, slots].T
        gradients = np.zeros((len(slots), len(x)))
        np.put_along_axis(gradients, self.item_index[:, 0, slots].T, by_item[:, :rows], 1)
        gradients[:, self.pool_index.flat()[:, 0]] = by_item[:, rows:]
        return gradients

    def prior_precision(self, x: NDArray) -> tuple[NDArray, NDArray]:
        """The prior's typical precision of each pooled residual, and of each coordinate itself."""
        coordinates, _, pools = split(self.prior, x)
        pooling = self.prior.pooling
        stated = ~self.model.pooled / self.model.rough_prior.sd**2
        of_pools = pooling.pool_precision(self.prior.at(coordinates)[0])
        return pooling.precision(pools)[pooling.members], join(
            stated, np.ones(1), of_pools, self.of_groups
        )


@lru_cache(64)
def coordinates_of(model: Model) -> list[TraitCoordinates]:
    return [TraitCoordinates(model, trait) for trait in range(model.traits)]
