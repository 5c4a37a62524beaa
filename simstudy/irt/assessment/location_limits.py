"""The limits that the answers alone put on unfolding items' locations.

For an item beyond most persons the likelihood has a ridge: moving the location outward, and
lowering the thresholds as much, hardly changes the answers. They then bound the location only from
inside, and those to a nearly flat item do not bound it at all. A posterior interval hides this,
since the prior closes it. A profile likelihood interval stays open.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from simstudy.irt.assessment.item_likelihood import FAR, TOLERANCE, ItemLikelihood, Point
from simstudy.irt.assessment.rest_posteriors import RestPosteriors, rest_posteriors
from simstudy.irt.data import MISSING
from simstudy.irt.items.family import Roles
from simstudy.irt.model import Model
from simstudy.irt.parameters import Parameters

# Rounds in which each item moves to its own likelihood's peak before any is profiled. They take
# the prior's pull along the ridge out of the items that a profile holds.
SWEEPS = 2
# The profile is followed until it lies this far below the interval's cut, in case it rises again.
VALLEY = 10.0
STRIDE = 0.5  # the longest step along the profile among the persons, in SDs of the trait
PRECISION = 0.1  # a point whose z is this close to the critical one is near enough to interpolate
MOST_REFINEMENTS = 8


def free_slopes(model: Model) -> NDArray[np.bool_]:
    """By item. A trait's only marker counts as free: it sets the unit, and restricts nothing."""
    home = model.structure.home
    fixed = np.array([slope is not None for slope in model.fixed_slopes])
    only_one = np.bincount(home, fixed)[home] == 1
    return ~fixed | (only_one & model.marker)


def location_limits(
    calibration: Parameters,
    answers: NDArray,
    level: float,
    free: NDArray | None = None,
    sweeps: int = SWEEPS,
) -> NDArray:
    """Profile likelihood intervals for the locations, each with the other items held.

    An interval spans the locations δ at which 2·[max ℓ − ℓ(δ)] is below the ``level`` quantile of
    χ² with 1 df. ℓ(δ) is the marginal log-likelihood, maximised over the item's other parameters.

    Parameters
    ----------
    calibration : the estimates, of an unfolding family.
    answers : (persons, items)
    level : such as 0.95.
    free : (items,), whether each slope may vary. By default all may.
    sweeps : with 0, the other items are held at the estimates themselves.

    Returns
    -------
    limits : (items, 2), lower and upper, and infinite where the answers set none.
    """
    family, structure = calibration.family, calibration.structure
    roles = Roles(family.rows(max(structure.categories)))
    present, sd = family.present(structure.categories), calibration.sd[structure.home]
    values = np.where(present, calibration.items, 1.0)
    standard = roles.constrain(roles.rescale(roles.unconstrain(values), 0, -np.log(sd)))
    critical = float(ndtri((1 + level) / 2))
    limits = np.tile([-np.inf, np.inf], (len(sd), 1))
    free = np.ones(len(sd), bool) if free is None else free
    answered = (answers != MISSING).any(0)

    def climb(posteriors: RestPosteriors, item: int) -> tuple[ItemLikelihood, Point]:
        given, weights = posteriors.without(item)
        likelihood = ItemLikelihood(family, structure.categories[item], given, weights, free[item])
        start = likelihood.at_parameters(standard[present[:, item], item])
        return likelihood, likelihood.maximum(start)

    by_trait = zip(calibration.members, rest_posteriors(calibration, answers), strict=True)
    for members, posteriors in by_trait:
        items = members[answered[members]]
        for item in np.tile(items, sweeps):
            likelihood, peak = climb(posteriors, item)
            standard[present[:, item], item] = likelihood.parameters(peak)
            posteriors.replace(item, likelihood.log_probabilities(peak))
        for item in items:
            limits[item] = _interval(*climb(posteriors, item), critical)
    return limits * sd[:, None]


def _interval(likelihood: ItemLikelihood, start: Point, critical: float) -> list[float]:
    points = [start]
    for side in (-1, 1):
        _follow(likelihood, points, side, critical)
    best = max(points, key=lambda point: point.log_likelihood)
    if best.log_likelihood > start.log_likelihood + TOLERANCE:
        best = likelihood.maximum(best)
        points.append(best)
    return [_limit(likelihood, points, best.log_likelihood, side, critical) for side in (-1, 1)]


def _follow(likelihood: ItemLikelihood, points: list[Point], side: int, critical: float) -> None:
    """Add points on one side of the first, until the profile has clearly fallen or is `FAR` out."""
    point, row = points[0], likelihood.location_row
    step = critical * np.sqrt(abs(np.linalg.inv(point.information)[row, row]))  # to Wald's limit
    while (position := side * likelihood.location(point)) < FAR - STRIDE:
        # Beyond the persons the profile changes ever more slowly.
        longest = position - 2 if position > 0 else -position / 3
        step = min(step, max(STRIDE, longest), FAR - position)
        point = likelihood.profile(point, side * (position + step))
        points.append(point)
        peak = max(own.log_likelihood for own in points)
        if point.log_likelihood < peak - critical**2 / 2 - VALLEY:
            break
        step *= 2.5


def _limit(
    likelihood: ItemLikelihood, points: list[Point], peak: float, side: int, critical: float
) -> float:
    """Where the profile last falls through the cut on one side.

    Its root z = √(2·fall) is nearly linear in the location, so the crossing is interpolated in z.
    """

    def z(point: Point) -> float:
        return float(np.sqrt(2 * np.clip(peak - point.log_likelihood, 0, 1e6)))

    inward = sorted(points, key=lambda point: -side * likelihood.location(point))
    if z(inward[0]) <= critical:
        return side * np.inf
    outside, inside = next(pair for pair in pairwise(inward) if z(pair[1]) <= critical)
    for _ in range(MOST_REFINEMENTS):
        near, far = likelihood.location(inside), likelihood.location(outside)
        share = (critical - z(inside)) / (z(outside) - z(inside))
        if min(critical - z(inside), z(outside) - critical) < PRECISION:
            break
        # Keeping away from the ends makes the bracket shrink even where z bends sharply.
        point = likelihood.profile(inside, near + np.clip(share, 0.1, 0.9) * (far - near))
        if z(point) <= critical:
            inside = point
        else:
            outside = point
    return near + share * (far - near)
