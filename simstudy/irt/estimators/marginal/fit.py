"""Fitting by marginal MAP: start, climb, refine the quadrature if need be, and report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.distributions import Flat
from simstudy.irt.estimators.marginal.coordinates import Coordinates, coordinates_of, is_flat
from simstudy.irt.estimators.marginal.correlations import Correlations, correlate
from simstudy.irt.estimators.marginal.newton import Climb, climb
from simstudy.irt.estimators.marginal.posterior import Posterior
from simstudy.irt.estimators.marginal.ridge import outer_widening
from simstudy.irt.estimators.marginal.scores import person_moments
from simstudy.irt.estimators.options import MapOptions
from simstudy.irt.estimators.progress import announce
from simstudy.irt.estimators.results import Fitted
from simstudy.irt.estimators.start import Mode, find_modes
from simstudy.irt.model import Model
from simstudy.irt.naming import columns_of
from simstudy.irt.orientation import default_signs

LADDER = (61, 121, 241, 481)  # numbers of nodes
REACH = 6.0
QUADRATURE_TOLERANCE = 1e-3
RIVAL_HEIGHT = 20.0  # a start this close to the best one may overtake it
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
    space = coordinates_of(replace(model, correlated=False))
    modes = find_modes(space.model, [data], options.anchors)[0]
    announce("maximising the posterior")
    x, indicators = space.start(modes.items[0]), data.indicators()
    climbs: list[Climb] = []
    for size in LADDER:
        posterior = Posterior(space, indicators, np.linspace(-REACH, REACH, size))
        if size != LADDER[-1] and posterior.error(x) > QUADRATURE_TOLERANCE:
            continue
        first_attempt = not climbs
        climbs = list(climb(posterior, x, list(range(model.traits))).values())
        if first_attempt:
            _try_rivals(posterior, modes, climbs)
        x = np.array([own.point.x for own in climbs])
        correlations = Correlations.none(model.traits)
        if model.has_correlations:
            correlations = correlate(posterior, climbs, is_flat(model))
        # The nodes must also resolve how one trait varies given another.
        narrowest = np.sqrt(1 - np.triu(correlations.matrix**2, 1).max())
        error = posterior.error(x)
        accurate = error <= QUADRATURE_TOLERANCE and 2 * REACH / (size - 1) < 1.25 * narrowest
        if accurate:
            break

    details = {
        "log_likelihood": float(sum(own.point.log_likelihood for own in climbs)),
        "iterations": max(own.steps for own in climbs),
        "information_min": float(min(own.curvatures[0] for own in climbs)),
        "nodes": size,
        "grid_error": error,
    }
    if model.has_correlations:
        details["correlation_repair"] = correlations.repair
    converged = bool(accurate) and correlations.converged and all(c.converged for c in climbs)

    critical, errors = NormalDist().inv_cdf((1 + options.level) / 2), np.zeros_like(x)
    errors[space.free] = np.concatenate([np.sqrt(own.covariance.diagonal()) for own in climbs])
    reach = critical * np.stack([errors, errors], 1)  # (traits, lower and upper, size)
    if model.family.unfolding and not model.has_prior(Flat).any():
        for trait in np.flatnonzero([own.converged for own in climbs]).tolist():
            reach[trait] *= outer_widening(space, trait, x, climbs[trait].point, reach[trait, 0])
    limits = np.stack([x - reach[:, 0], x + reach[:, 1]])

    signs = _orientation(space, x, options.anchors)
    turn = space.join(
        model.roles.reflect(np.ones(model.free.shape), signs[:, None]),
        *space.split(np.ones_like(x))[1:],
    )
    x, limits = x * turn, np.sort(limits * turn, 0)
    weights = [own.point.weights for own in climbs]
    scores, score_sd = person_moments(posterior.nodes, weights, correlations.matrix)
    correlations = correlations._replace(matrix=correlations.matrix * np.outer(signs, signs))

    unit = np.exp(x[:, space.log_sd])
    items = model.structure.from_slots(space.values(x))
    estimate, sd, lower, upper = _summarise(model, space, x, errors, limits, correlations, critical)
    return Fitted(
        model,
        items,
        correlations.matrix * np.outer(unit, unit),
        estimate,
        sd,
        lower,
        upper,
        scores * signs * unit,
        score_sd * unit,
        converged,
        details,
    )


def _try_rivals(posterior: Posterior, modes: Mode, climbs: list[Climb]) -> None:
    """Climb from the other starts where they promise another peak, and keep the higher one."""
    model = posterior.space.model
    for items, height in zip(modes.items[1:], modes.height[1:], strict=True):
        apart = np.abs(items - modes.items[0])[model.roles.location].max((0, 2), initial=0)
        rivals = (apart > RIVAL_DISTANCE) & (height > modes.height[0] - RIVAL_HEIGHT)
        if rivals.any():
            start = posterior.space.start(items)
            for t, rival in climb(posterior, start, np.flatnonzero(rivals).tolist()).items():
                if rival.point.height > climbs[t].point.height + 1e-6:
                    climbs[t] = rival


def _orientation(space: Coordinates, x: NDArray, anchors: Sequence[str]) -> NDArray:
    """±1 by trait. A location near zero may have changed sides since the start was oriented."""
    model = space.model
    locations = model.structure.from_slots(space.values(x)[model.roles.location.argmax()])
    return np.where(model.reflectable, default_signs(model.structure, locations, anchors), 1)


def _summarise(
    model: Model,
    space: Coordinates,
    x: NDArray,
    errors: NDArray,
    limits: NDArray,
    correlations: Correlations,
    critical: float,
) -> NDArray:
    """Estimates, standard errors, and lower and upper limits: (4, columns).

    ``limits`` are the items'. The others are normal in the coordinates and in Fisher's z. Standard
    errors follow by the delta method.
    """
    columns, sides = columns_of(model), (-critical, critical)
    items = [space.values(x), space.value_slopes(x) * space.split(errors)[0]]
    items += [space.values(limit) for limit in limits]

    unit, log_error = np.exp(x[:, space.log_sd]), np.diag(2 * errors[:, space.log_sd])
    rho, z_sd, covariance_sd = correlations[:3]
    sigma = [rho, covariance_sd + log_error]
    sigma += [rho * np.exp(side * log_error) + side * covariance_sd for side in sides]

    rho, z_sd = rho[*columns.correlation_cells], z_sd[*columns.correlation_cells]
    return np.c_[
        model.structure.from_slots(np.array(items))[:, *columns.item_cells],
        (np.array(sigma) * np.outer(unit, unit))[:, *columns.covariance_cells],
        [rho, (1 - rho**2) * z_sd, *(np.tanh(np.arctanh(rho) + side * z_sd) for side in sides)],
    ]
