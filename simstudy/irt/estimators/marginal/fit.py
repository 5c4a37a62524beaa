"""Fitting by marginal MAP: start, optimise, refine the quadrature if need be, and report."""

from collections.abc import Sequence
from functools import partial
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.distributions import Flat
from simstudy.irt.estimators.answers import indicators_of
from simstudy.irt.estimators.em import Mode
from simstudy.irt.estimators.grid import reach_for, reach_of
from simstudy.irt.estimators.marginal.common_location import limits_over_slices
from simstudy.irt.estimators.marginal.coordinates import coordinates_of
from simstudy.irt.estimators.marginal.correlations import correlate
from simstudy.irt.estimators.marginal.joint import MAX_JOINT_TRAITS, maximise_jointly
from simstudy.irt.estimators.marginal.optimisation import Expansion, maximise
from simstudy.irt.estimators.marginal.posterior import NODES_PER_CALL, MarginalPosterior
from simstudy.irt.estimators.marginal.ridge import outer_widening
from simstudy.irt.estimators.marginal.summary import summarise
from simstudy.irt.estimators.options import QUADRATURE_TOLERANCE, MapOptions
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.start import find_modes
from simstudy.irt.model import Model
from simstudy.irt.quadrature.choice import FOR_QUICK_SCORES, posterior_moments

GRIDS = [np.linspace(-6, 6, NODES_PER_CALL * multiple) for multiple in (1, 2, 4, 8)]
MAX_SPACING = 1.25  # of the nodes, in SDs of one trait given another
ROUGH_DECREMENT = 1e-3  # from here, two exact Newton steps reach the mode
STRETCH = 0.25  # of the grids, for each SD by which groups and covariates extend the persons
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
    flat = bool(model.has_prior(Flat)[model.free].all())  # then covariances have no prior
    spaces = coordinates_of(model)
    starts = [list(map(s.start, _distinct_starts(model, found, s.trait))) for s in spaces]
    indicators, background = indicators_of(data, model.roles.groups), data.background
    persons = len(data.values)
    beyond = reach_of(persons, background, found.select(0).population) - reach_for(persons)
    grids = [(1 + STRETCH * beyond) * nodes for nodes in GRIDS]
    critical = NormalDist().inv_cdf((1 + options.level) / 2)
    for nodes in grids:
        posteriors = [
            MarginalPosterior(s, indicators[s.trait], nodes, flat, background) for s in spaces
        ]
        if nodes is not grids[-1] and _quadrature_error(posteriors, starts) > QUADRATURE_TOLERANCE:
            continue
        results = map(partial(_plausible_modes, critical), posteriors, starts, strict=True)
        plausible, iterations = zip(*results, strict=True)
        modes = [of_trait[0] for of_trait in plausible]
        starts = [[mode.x for mode in of_trait] for of_trait in plausible]
        correlations = correlate(posteriors, modes, model.population.correlated, flat)
        conditional_sd = np.sqrt(1 - max(np.triu(each.matrix**2, 1).max() for each in correlations))
        error = _quadrature_error(posteriors, starts)
        resolved = nodes[1] - nodes[0] < MAX_SPACING * conditional_sd
        if accurate := bool(resolved and error <= QUADRATURE_TOLERANCE):
            break

    if (
        flat
        and model.population.correlated
        and model.traits <= MAX_JOINT_TRAITS
        and all(each.converged for each in (*modes, *correlations))
    ):
        modes, correlations = maximise_jointly(posteriors, modes, correlations)
        plausible = tuple(
            [mode, *rivals] for mode, (_, *rivals) in zip(modes, plausible, strict=True)
        )

    details = {
        "log_likelihood": float(sum(mode.log_likelihood for mode in modes)),
        "iterations": max(iterations),
        "information_min": min(mode.least_information for mode in modes),
        "nodes": len(nodes),
        "grid_error": error,
    }
    if model.population.correlated:
        details["correlation_repair"] = max(each.repair for each in correlations)
    converged = accurate and all(each.converged for each in (*modes, *correlations))
    limits = list(map(partial(_limits, critical), posteriors, plausible, strict=True))
    parameters, summaries = summarise(model, modes, limits, correlations, critical, options.anchors)
    scores = posterior_moments(parameters, data.values, FOR_QUICK_SCORES, background)
    estimate, sd, lower, upper = summaries
    return Fitted(model, parameters, estimate, sd, lower, upper, *scores, converged, details)


def _distinct_starts(model: Model, found: Mode, trait: int) -> list[Mode]:
    """The best start, and the others that promise another peak."""
    locations = found.items[:, model.roles.location, trait]
    apart = np.abs(locations - locations[0]).max((1, 2), initial=0) > RIVAL_DISTANCE
    close = found.log_posterior[:, trait] > found.log_posterior[0, trait] - RIVAL_GAP
    return [found.select(rank) for rank in [0, *np.flatnonzero(apart & close).tolist()]]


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
        widening = (
            outer_widening(space, mode, half_width) if has_ridge and space.prior.tied is None else 1
        )
        limits.append(np.tile(mode.x, (2, 1)))
        limits[-1][:, space.free] += np.outer([-1, 1], half_width) * widening
    if has_ridge and model.pooled[model.roles.location_row].any():
        limits.append(limits_over_slices(posterior, modes[0], critical))
    return np.array([np.min(limits, (0, 1)), np.max(limits, (0, 1))])


def _quadrature_error(posteriors: list[MarginalPosterior], starts: list[list[NDArray]]) -> float:
    """The worst trait's, at its first start."""
    return max(p.quadrature_error(x[0]) for p, x in zip(posteriors, starts, strict=True))
