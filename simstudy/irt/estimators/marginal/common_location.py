"""Intervals for a trait whose unfolding items all lie close together.

The answers then say little about where that is. Further out they say less about each item too, so
the posterior widens, and most of it may lie far from the peak. The posterior is therefore cut into
overlapping slices along the items' mean location, and each slice gets a normal approximation of its
own, as in nested Laplace approximations (Rue, Martino and Chopin, 2009).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, softmax

from simstudy.irt.estimators.marginal.optimisation import Expansion, maximise
from simstudy.irt.estimators.marginal.posterior import MarginalPosterior

CLOSE = 0.6  # the largest SD of locations that lie close together, in SDs of the trait
SPACING, WIDTH = 0.5, 0.3  # of the slices, whose normal weights then sum to a constant
BEYOND_PERSONS, FURTHEST = 2.5, 6.0  # slices go outward at least and at most so far
NEGLIGIBLE, HOPELESS = 5.0, 20.0  # by how much a slice's log probability lies below the largest
NO_PEAK = -1e300  # a log probability, finite so that slices can be compared even if all have it
ROUGH_DECREMENT = 0.05


class Slice(NamedTuple):
    x: NDArray
    covariance: NDArray  # of the free coordinates
    log_probability: float


def limits_over_slices(posterior: MarginalPosterior, mode: Expansion, critical: float) -> NDArray:
    """The lower and upper limits of the coordinates, (2, size), from the slices' mixture.

    For items that span their trait, both are the mode.
    """
    space, limits = posterior.space, np.tile(mode.x, (2, 1))
    row = space.model.roles.location_row
    index = space.item_index[row][space.model.free[row]]
    unit = np.exp(mode.x[space.log_sd_index[0]])
    if mode.x[index].std() > CLOSE * unit:
        return limits
    # Its product with the coordinates is the mean location, counted away from zero.
    outward = np.zeros(len(mode.x))
    outward[index] = np.copysign(1 / len(index) / unit, mode.x[index].mean())

    here = outward @ mode.x
    first = _slice(posterior, outward, here, Slice(mode.x, mode.covariance, 0))
    slices = [first]
    for places in (np.arange(here, FURTHEST, SPACING), np.arange(here, -SPACING / 2, -SPACING)):
        last = first
        for place in places[1:]:
            slices.append(last := _slice(posterior, outward, place, last))
            deficit = max(each.log_probability for each in slices) - last.log_probability
            if deficit > (HOPELESS if here < place < BEYOND_PERSONS else NEGLIGIBLE):
                break
    limits[:, space.free] = [_quantile(slices, space.free, ndtr(z)) for z in (-critical, critical)]
    return limits


def _slice(posterior: MarginalPosterior, outward: NDArray, place: float, near: Slice) -> Slice:
    """Laplace's approximation to the posterior times a normal weight around a mean location."""
    free = posterior.space.free
    direction = outward[free]

    def weighted(x: NDArray, exact: bool = False) -> Expansion:
        plain, excess = posterior.at(x, exact), outward @ x - place
        return replace(
            plain,
            log_posterior=plain.log_posterior - (excess / WIDTH) ** 2 / 2,
            gradient=plain.gradient - direction * excess / WIDTH**2,
            information=plain.information + np.outer(direction, direction) / WIDTH**2,
        )

    start, regression = near.x.copy(), near.covariance @ direction
    start[free] += regression / (direction @ regression) * (place - outward @ start)
    posterior.volume = None  # so that it is measured here
    peak = weighted(maximise(weighted, start, free, ROUGH_DECREMENT)[0].x, exact=True)
    if not peak.least_information > 0:
        return near._replace(log_probability=NO_PEAK)
    log_density = peak.log_posterior - (posterior.volume.at(peak.x)[0] if posterior.volume else 0)
    log_volume = -np.linalg.slogdet(peak.information)[1] / 2
    return Slice(peak.x, np.linalg.inv(peak.information), log_density + log_volume)


def _quantile(slices: list[Slice], free: NDArray, probability: float) -> NDArray:
    """Of each free coordinate in the mixture."""
    weights = softmax([each.log_probability for each in slices])
    means = np.array([each.x[free] for each in slices]).T
    sds = np.sqrt([each.covariance.diagonal() for each in slices]).T

    def excess(value: NDArray, coordinate: NDArray) -> NDArray:
        rows = coordinate.astype(int)  # which the root finder has made floats
        return ndtr((value[:, None] - means[rows]) / sds[rows]) @ weights - probability

    bracket = (means - 10 * sds).min(1), (means + 10 * sds).max(1)
    return find_root(excess, bracket, args=(np.arange(len(means)),)).x
