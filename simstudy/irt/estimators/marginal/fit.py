"""Fitting by marginal MAP: start, optimise, refine the quadrature if need be, and report."""

from collections.abc import Sequence
from functools import partial
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.distributions import Flat
from simstudy.irt.estimators.marginal.common_location import limits_over_slices
from simstudy.irt.estimators.marginal.coordinates import coordinates_of
from simstudy.irt.estimators.marginal.correlations import Correlations, correlate
from simstudy.irt.estimators.marginal.optimisation import Expansion, maximise
from simstudy.irt.estimators.marginal.posterior import NODES_PER_CALL, MarginalPosterior
from simstudy.irt.estimators.marginal.ridge import outer_widening
from simstudy.irt.estimators.options import QUADRATURE_TOLERANCE, MapOptions
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.start import Mode, find_modes
from simstudy.irt.model import Model
from simstudy.irt.naming import columns_of
from simstudy.irt.orientation import default_signs
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.choice import FOR_QUICK_SCORES, posterior_moments

GRIDS = [np.linspace(-6, 6, NODES_PER_CALL * multiple) for multiple in (1, 2, 4, 8)]
MAX_SPACING = 1.25  # of the nodes, in SDs of one trait given another
ROUGH_DECREMENT = 1e-3  # from here, two exact Newton steps reach the mode
RIVAL_GAP = 20.0  # a start whose log posterior is this close to the best one's may overtake it
RIVAL_DISTANCE = 0.5  # if one of its locations lies this far from the best one's


def fit_map(
    model: Model,
    datasets: Sequence[Responses],
    rngs: Sequence[np.random.Generator],
    options: MapOptions,
) -> list[Fitted]:
    """Fit data sets one by one. No random number is used."""
    return [_fit(model, data, options) for data in datasets]


def _fit(model: Model, data: Responses, options: MapOptions) -> Fitted:
    found = find_modes(model, [data], options.anchors)[0]
    announce("maximising the posterior")
    flat = bool((model.has_prior(Flat) == model.free).all())  # then covariances have no prior
    spaces = coordinates_of(model)
    starts = [list(map(s.start, _distinct_starts(model, found, s.trait))) for s in spaces]
    indicators = data.indicators()
    critical = NormalDist().inv_cdf((1 + options.level) / 2)
    for nodes in GRIDS:
        posteriors = [MarginalPosterior(s, indicators[s.trait], nodes, flat) for s in spaces]
        if nodes is not GRIDS[-1] and _quadrature_error(posteriors, starts) > QUADRATURE_TOLERANCE:
            continue
        results = map(partial(_plausible_modes, critical), posteriors, starts, strict=True)
        plausible, iterations = zip(*results, strict=True)
        modes = [of_trait[0] for of_trait in plausible]
        starts = [[mode.x for mode in of_trait] for of_trait in plausible]
        correlations = correlate(posteriors, modes, model.population.correlated, flat)
        conditional_sd = np.sqrt(1 - np.triu(correlations.matrix**2, 1).max())
        error = _quadrature_error(posteriors, starts)
        resolved = nodes[1] - nodes[0] < MAX_SPACING * conditional_sd
        if accurate := bool(resolved and error <= QUADRATURE_TOLERANCE):
            break

    details = {
        "log_likelihood": float(sum(mode.log_likelihood for mode in modes)),
        "iterations": max(iterations),
        "information_min": min(mode.least_information for mode in modes),
        "nodes": len(nodes),
        "grid_error": error,
    }
    if model.population.correlated:
        details["correlation_repair"] = correlations.repair
    converged = accurate and correlations.converged and all(mode.converged for mode in modes)
    limits = list(map(partial(_limits, critical), posteriors, plausible, strict=True))
    parameters, summaries = _summarise(
        model, modes, limits, correlations, critical, options.anchors
    )
    scores = posterior_moments(parameters, data.values, FOR_QUICK_SCORES)
    return Fitted(model, parameters, *summaries, *scores, converged, details)


def _distinct_starts(model: Model, found: Mode, trait: int) -> list[NDArray]:
    """The best start's items, and those of the others that promise another peak."""
    locations = found.items[:, model.roles.location, trait]
    apart = np.abs(locations - locations[0]).max((1, 2), initial=0) > RIVAL_DISTANCE
    close = found.log_posterior[:, trait] > found.log_posterior[0, trait] - RIVAL_GAP
    return [found.items[0], *found.items[apart & close]]


def _plausible_modes(
    critical: float, posterior: MarginalPosterior, starts: list[NDArray]
) -> tuple[list[Expansion], int]:
    """The highest mode, then others that a likelihood-ratio test would keep; and its iterations."""
    results, free = [], posterior.space.free
    for start in starts:
        rough_steps = 0
        if posterior.space.prior.pooling.in_use:  # pools take many steps while items barely move
            rough = partial(posterior.at, exact=False)
            near, rough_steps = maximise(rough, start, free, ROUGH_DECREMENT)
            start = near.x
        mode, steps = maximise(posterior.at, start, free)
        results.append((mode, rough_steps + steps))
    best, iterations = max(results, key=lambda result: result[0].log_posterior)
    lowest = best.log_posterior - critical**2 / 2
    index = posterior.space.item_index[posterior.space.model.roles.location]
    modes = [best]
    for mode, _ in results:
        # A mirror image of the highest mode is no rival.
        apart = np.abs(mode.x[index] - best.x[index]).max(initial=0) > RIVAL_DISTANCE
        aligned = np.vdot(mode.x[index], best.x[index]) > 0
        if apart and aligned and mode.converged and mode.log_posterior > lowest:
            modes.append(mode)
    return modes, iterations


def _limits(critical: float, posterior: MarginalPosterior, modes: list[Expansion]) -> NDArray:
    """The lower and upper limits of a trait's coordinates, (2, size), which span all its modes."""
    space, model = posterior.space, posterior.space.model
    has_ridge = modes[0].converged and model.family.unfolding and not model.has_prior(Flat).any()
    limits = []
    for mode in modes:
        half_width = critical * np.sqrt(mode.covariance.diagonal())
        widening = outer_widening(space, mode, half_width) if has_ridge else 1
        limits.append(np.tile(mode.x, (2, 1)))
        limits[-1][:, space.free] += np.outer([-1, 1], half_width) * widening
    if has_ridge and model.pooled[model.roles.location_row].any():
        limits.append(limits_over_slices(posterior, modes[0], critical))
    return np.array([np.min(limits, (0, 1)), np.max(limits, (0, 1))])


def _quadrature_error(posteriors: list[MarginalPosterior], starts: list[list[NDArray]]) -> float:
    """The worst trait's, at its first start."""
    return max(p.quadrature_error(x[0]) for p, x in zip(posteriors, starts, strict=True))


def _summarise(
    model: Model,
    modes: Sequence[Expansion],
    limits_by_trait: Sequence[NDArray],
    correlations: Correlations,
    critical: float,
    anchors: Sequence[str],
) -> tuple[Parameters, tuple[NDArray, NDArray, NDArray, NDArray]]:
    """The parameters; and each column's estimate, standard error, and lower and upper limit.

    Correlations' limits are normal in Fisher's z. Standard errors follow by the delta method.
    """
    sides = np.array([[-critical], [critical]])
    items = np.ones((4, *model.free.shape))
    sd, log_sd_error = np.zeros((2, model.traits))
    for space, mode, limits in zip(coordinates_of(model), modes, limits_by_trait, strict=True):
        errors = np.zeros_like(mode.x)
        errors[space.free] = np.sqrt(mode.covariance.diagonal())
        standard_errors = space.jacobian(mode.x) * errors[space.item_index]
        summaries = [space.values(mode.x), standard_errors, *map(space.values, limits)]
        items[:, space.rows, space.trait] = np.squeeze(summaries, 2)
        sd[space.trait] = np.exp(mode.x[space.log_sd_index[0]])
        log_sd_error[space.trait] = errors[space.log_sd_index[0]]

    # A location near zero may have changed sides since the start was oriented.
    structure = model.structure
    locations = structure.from_slots(items[0, model.roles.location_row])
    signs = np.where(model.reflectable, default_signs(structure, locations, anchors), 1)
    items[[0, 2, 3]] *= model.roles.reflect(np.ones(model.free.shape), signs[:, None])
    items[2:] = np.sort(items[2:], 0)
    items = structure.from_slots(items)
    rho = correlations.matrix * np.outer(signs, signs)
    parameters = Parameters(model.family, structure, items[0], rho * np.outer(sd, sd))

    columns = columns_of(model)
    a, b = columns.covariance_cells
    log_error = 2 * log_sd_error[a] * (a == b)
    error = correlations.covariance_sd[a, b]
    limits = rho[a, b] * np.exp(sides * log_error) + sides * error
    of_covariances = np.array([rho[a, b], error + log_error, *limits]) * sd[a] * sd[b]
    a, b = columns.correlation_cells
    error = correlations.z_sd[a, b]
    limits = np.tanh(np.arctanh(rho[a, b]) + sides * error)
    of_correlations = [rho[a, b], (1 - rho[a, b] ** 2) * error, *limits]
    of_items = items[:, *columns.item_cells]
    return parameters, tuple(np.hstack([of_items, of_covariances, of_correlations]))
