"""The limits that the answers alone put on unfolding items' locations.

For an item beyond most persons the likelihood has a ridge: moving the location outward, and
lowering the thresholds as much, hardly changes the answers. They then bound the location only from
inside, and those to a nearly flat item do not bound it at all. A posterior interval hides this,
since the prior closes it. A profile likelihood interval stays open.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from simstudy.irt.assessment.item_likelihood import FAR, TOLERANCE, Evaluation, ItemLikelihood
from simstudy.irt.assessment.rest_posteriors import RestPosteriors, rest_posteriors
from simstudy.irt.data import MISSING
from simstudy.irt.items.family import Roles
from simstudy.irt.parameters import Parameters

# Rounds in which each item moves to its likelihood's maximum before any is profiled. They remove
# the prior's influence along the ridge from the items that a profile holds.
ROUNDS = 2
# The profile is followed until it lies this far below the interval's cut, in case it rises again.
VALLEY_DEPTH = 10.0
MAX_CENTRAL_STEP = 0.5  # along the profile among the persons, in SDs of the trait
STEP_GROWTH = 2.5
Z_TOLERANCE = 0.1  # a point whose z is this close to the critical one is near enough to interpolate
MAX_REFINEMENTS = 8


def location_limits(
    parameters: Parameters,
    answers: NDArray,
    level: float,
    free: NDArray | None = None,
    rounds: int = ROUNDS,
) -> NDArray:
    """Profile likelihood intervals for the locations, each with the other items held.

    An interval spans the locations δ at which 2·[max ℓ − ℓ(δ)] is below the ``level`` quantile of
    χ² with 1 df. ℓ(δ) is the marginal log-likelihood, maximised over the item's other parameters.

    Parameters
    ----------
    parameters : the estimates, of an unfolding family.
    answers : (persons, items)
    level : such as 0.95.
    free : (items,), whether each slope may vary. By default all may.
    rounds : with 0, the other items are held at the estimates themselves.

    Returns
    -------
    limits : (items, 2), lower and upper, and infinite where the answers set none.
    """
    family = parameters.family
    structure = parameters.structure
    roles = Roles(family.rows(max(structure.categories)))
    present = family.present(structure.categories)
    sd = parameters.sd[structure.home]
    values = np.where(present, parameters.items, 1.0)
    standard = roles.constrain(roles.rescale(roles.unconstrain(values), 0, -np.log(sd)))
    critical = float(ndtri((1 + level) / 2))
    limits = np.tile([-np.inf, np.inf], (len(sd), 1))
    free = np.ones(len(sd), bool) if free is None else free
    answered = (answers != MISSING).any(0)

    def maximise(posteriors: RestPosteriors, item: int) -> tuple[ItemLikelihood, Evaluation]:
        given, weights = posteriors.without(item)
        likelihood = ItemLikelihood(family, structure.categories[item], given, weights, free[item])
        start = likelihood.at_parameters(standard[present[:, item], item])
        return likelihood, likelihood.maximum(start)

    by_trait = zip(parameters.members, rest_posteriors(parameters, answers), strict=True)
    for members, posteriors in by_trait:
        items = members[answered[members]]
        for item in np.tile(items, rounds):
            likelihood, peak = maximise(posteriors, item)
            standard[present[:, item], item] = likelihood.parameters(peak)
            posteriors.replace(item, likelihood.log_probabilities(peak))
        for item in items:
            limits[item] = _interval(*maximise(posteriors, item), critical)
    return limits * sd[:, None]


def _interval(likelihood: ItemLikelihood, start: Evaluation, critical: float) -> list[float]:
    points = [start]
    for side in (-1, 1):
        _follow(likelihood, points, side, critical)
    best = max(points, key=lambda point: point.log_likelihood)
    if best.log_likelihood > start.log_likelihood + TOLERANCE:
        best = likelihood.maximum(best)
        points.append(best)
    return [_limit(likelihood, points, best.log_likelihood, side, critical) for side in (-1, 1)]


def _follow(
    likelihood: ItemLikelihood, points: list[Evaluation], side: int, critical: float
) -> None:
    """Add points on one side of the first, until the profile has clearly fallen or is `FAR` out."""
    point = points[0]
    row = likelihood.location_row
    step = critical * np.sqrt(abs(np.linalg.inv(point.information)[row, row]))  # to Wald's limit
    while (position := side * likelihood.location(point)) < FAR - MAX_CENTRAL_STEP:
        # Beyond the persons the profile changes ever more slowly, so steps grow with the distance.
        longest = position - 2 if position > 0 else -position / 3
        step = min(step, max(MAX_CENTRAL_STEP, longest), FAR - position)
        point = likelihood.profile(point, side * (position + step))
        points.append(point)
        peak = max(visited.log_likelihood for visited in points)
        if point.log_likelihood < peak - critical**2 / 2 - VALLEY_DEPTH:
            break
        step *= STEP_GROWTH


def _limit(
    likelihood: ItemLikelihood, points: list[Evaluation], peak: float, side: int, critical: float
) -> float:
    """Where the profile last falls through the cut on one side.

    The likelihood root z = √(2·[max ℓ − ℓ]) is nearly linear in the location, so the crossing is
    interpolated in z.
    """

    def z(point: Evaluation) -> float:
        return float(np.sqrt(2 * np.clip(peak - point.log_likelihood, 0, 1e6)))

    inward = sorted(points, key=lambda point: -side * likelihood.location(point))
    if z(inward[0]) <= critical:
        return side * np.inf
    outside, inside = next(pair for pair in pairwise(inward) if z(pair[1]) <= critical)
    for _ in range(MAX_REFINEMENTS):
        near = likelihood.location(inside)
        far = likelihood.location(outside)
        share = (critical - z(inside)) / (z(outside) - z(inside))
        if min(critical - z(inside), z(outside) - critical) < Z_TOLERANCE:
            break
        # Keeping away from the ends makes the bracket shrink even where z is far from linear.
        point = likelihood.profile(inside, near + np.clip(share, 0.1, 0.9) * (far - near))
        if z(point) <= critical:
            inside = point
        else:
            outside = point
    return near + share * (far - near)
