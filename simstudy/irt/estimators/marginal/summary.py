"""From each trait's mode to the reported estimates, standard errors and limits."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.background import GROUP_RHO, GROUP_SD
from simstudy.irt.estimators.marginal.coordinates import TraitCoordinates, coordinates_of
from simstudy.irt.estimators.marginal.correlations import Correlations
from simstudy.irt.estimators.marginal.optimisation import Expansion
from simstudy.irt.items.dif import as_differences
from simstudy.irt.model import Model
from simstudy.irt.naming import columns_of
from simstudy.irt.orientation import default_signs
from simstudy.irt.parameters import Parameters

DIFFERENCE = 1e-6  # for derivatives


def summarise(
    model: Model,
    modes: Sequence[Expansion],
    limits_by_trait: Sequence[NDArray],
    correlations: Sequence[Correlations],
    critical: float,
    anchors: Sequence[str],
) -> tuple[Parameters, NDArray]:
    """The parameters; and each column's estimate, standard error, and lower and upper limit.

    ``correlations`` are by group. Their limits are normal in Fisher's z. Standard errors follow
    by the delta method.
    """
    sides = np.array([[-critical], [critical]])
    values, items = np.ones(model.free.shape), np.ones((4, *model.free.shape))
    sd, log_sd_error = np.zeros((2, model.traits))
    of_groups = []
    for space, mode, limits in zip(coordinates_of(model), modes, limits_by_trait, strict=True):
        errors = np.zeros_like(mode.x)
        errors[space.free] = np.sqrt(mode.covariance.diagonal())
        values[space.rows, space.trait] = space.values(mode.x)[:, 0]
        standard_errors = space.jacobian(mode.x) * errors[space.item_index]
        summaries = np.array([space.values(mode.x), standard_errors, *map(space.values, limits)])
        if model.roles.groups > 1:
            _restate_dif(space, mode, summaries, critical)
        items[:, space.rows, space.trait] = summaries[:, :, 0]
        sd[space.trait] = np.exp(mode.x[space.log_sd_index[0]])
        log_sd_error[space.trait] = errors[space.log_sd_index[0]]
        of_groups.append(_of_groups(space, mode, critical))

    structure, columns, (first, *others) = model.structure, columns_of(model), correlations
    population = {name: np.stack([each[name] for each in of_groups], -1) for name in of_groups[0]}
    estimates = {name: summary[0] for name, summary in population.items()}
    if model.population.other_correlations:
        estimates[GROUP_RHO] = np.array([each.matrix for each in others])
    covariance = first.matrix * np.outer(sd, sd)
    parameters = Parameters(
        model.family, structure, structure.from_slots(values), covariance, estimates
    )

    a, b = columns.covariance_cells
    log_error = 2 * log_sd_error[a] * (a == b)
    rho, error = first.matrix[a, b], first.covariance_sd[a, b]
    limits = rho * np.exp(sides * log_error) + sides * error
    parts = [
        structure.from_slots(items)[:, *columns.item_cells],
        np.array([rho, error + log_error, *limits]) * sd[a] * sd[b],
        _of_correlations(first, columns.correlation_cells, sides),
        *(population[each.name].reshape(4, -1) for each in model.population.free_parameters),
        *(_of_correlations(each, columns.correlation_cells, sides) for each in others),
    ]
    return _oriented(model, parameters, np.hstack(parts), anchors)


def _of_correlations(correlations: Correlations, cells: NDArray, sides: NDArray) -> NDArray:
    rho, error = correlations.matrix[*cells], correlations.z_sd[*cells]
    return np.array([rho, (1 - rho**2) * error, *np.tanh(np.arctanh(rho) + sides * error)])


def _restate_dif(
    space: TraitCoordinates, mode: Expansion, summaries: NDArray, critical: float
) -> None:
    """Put the differences between the groups in the DIF rows of (4, rows, 1, slots)."""
    roles, x = space.model.roles, mode.x
    rows = slice(len(roles.without_dif.names), None)
    covariance = np.zeros((len(x), len(x)))
    covariance[np.ix_(space.free, space.free)] = mode.covariance
    value, gradients = as_differences(roles, space.values(x))[rows], []
    for index in space.item_index:  # items do not interact, so all move at once
        moved = x.copy()
        moved[index] += DIFFERENCE
        gradients.append((as_differences(roles, space.values(moved))[rows] - value) / DIFFERENCE)
    blocks = covariance[space.item_index[:, None], space.item_index]
    error = np.sqrt(np.einsum("arts,abts,brts->rts", gradients, blocks, gradients))
    summaries[:, rows] = value, error, value - critical * error, value + critical * error


def _of_groups(space: TraitCoordinates, mode: Expansion, critical: float) -> dict[str, NDArray]:
    """One trait's group means, group SDs and effects: (4, rows) each. SDs' limits are lognormal."""
    free, x, found = np.flatnonzero(space.free), mode.x, {}
    unit, is_log_sd = np.exp(x[space.log_sd_index]), free == space.log_sd_index
    for name, index in space.group_index.items():
        value = unit * (np.exp(x[index]) if name == GROUP_SD else x[index])
        by_own = value if name == GROUP_SD else unit
        gradients = (index[:, None] == free) * by_own[:, None] + np.outer(value, is_log_sd)
        error = np.sqrt((gradients @ mode.covariance * gradients).sum(1))
        reach = np.outer([-critical, critical], error)
        limits = value * np.exp(reach / value) if name == GROUP_SD else value + reach
        found[name] = np.array([value, error, *limits])
    return found


def _oriented(
    model: Model, parameters: Parameters, summaries: NDArray, anchors: Sequence[str]
) -> tuple[Parameters, NDArray]:
    """A location near zero may have changed sides since the start was oriented."""
    locations = parameters.items[model.roles.location_row]
    signs = np.where(model.reflectable, default_signs(model.structure, locations, anchors), 1)
    turned, gather = model.reflected(parameters, signs), columns_of(model).gather
    is_turned = gather(turned) * gather(parameters) < 0
    value, error, lower, upper = summaries
    return turned, np.where(is_turned, [-value, error, -upper, -lower], summaries)
