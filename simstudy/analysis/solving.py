"""The level of a factor at which a measure reaches a target, from noisy values at some levels.

An isotonic regression finds roughly where the curve crosses the target. A quadratic is fitted to
the levels near there, in a window that is halved while it fits badly. The solution is that
quadratic's root, and its 95% interval holds the levels at which the quadratic does not differ
significantly from the target (Fieller's method).

The next replications go mostly to the solution itself, where they tell most about it, and a few to
either side, for the slope. Levels are on a log scale if all are positive.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
lazy from scipy import optimize, special

from simstudy.analysis.measures import MEASURES
from simstudy.analysis.moments import Array

#: The others depend on the number of replications, or on a second method.
SOLVABLE = tuple(
    name
    for name in MEASURES
    if not name.startswith(("corrected", "bias_noise", "mean_absolute_bias", "precision_gain"))
)

#: The side levels lie this many tolerances from the solution, and get this share of its number.
REACH, SIDE_SHARE = 10, 0.07
#: A round adds this share of the replications near the solution, at least and at most.
MIN_GROWTH, MAX_GROWTH = 0.05, 1.0
WINDOW = 1.5  # times the distance of the side levels
FEWEST_LEVELS = 4  # in a window
LACK_OF_FIT = 0.002  # the p-value below which a window is halved
FEWEST_ADDED = 10  # replications of a level in one round
FEWEST_IN_ALL = 60  # near the solution, or at each end if there is none
#: A solution stands only if this share of its window's replications lies right beside it.
CENTRAL_SHARE = 0.3
CLEARLY = 4  # SEs between the target and an end of the range
GRID = 2001  # points at which a quadratic is compared with the target


@dataclass(frozen=True)
class Curve:
    """A measure's value and Monte Carlo SE from ``n`` replications, at rising levels."""

    level: Array
    value: Array
    mcse: Array
    n: Array


@dataclass(frozen=True)
class Solution:
    """``more`` has the replications to add at each level, and is empty when the search is over."""

    level: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    note: str = ""
    more: dict[float, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _Quadratic:
    """Fitted to the distance from the target, which rises. Places are on the search's scale."""

    root: float
    lower: float
    upper: float
    fits_well: bool


@dataclass(frozen=True)
class Search:
    """What is sought, and the ``ladder`` of levels that can be run."""

    ladder: Sequence[float]
    target: float
    tolerance: float

    @property
    def is_logarithmic(self) -> bool:
        return self.ladder[0] > 0

    def _place(self, level: Array) -> Array:
        return np.log(level) if self.is_logarithmic else np.asarray(level, float)

    def _level(self, place: float) -> float:
        return math.exp(place) if self.is_logarithmic else float(place)

    def solve(self, curve: Curve) -> Solution:
        """The solution as far as the curve shows it, and what would make it precise enough."""
        if len(curve.level) < 3:
            return Solution(note="the measure has a value at fewer than three levels")
        place, rungs = self._place(curve.level), self._place(np.array(self.ladder))
        is_rising = np.cov(place, curve.value, aweights=curve.n)[0, 1] >= 0
        gap = (curve.value - self.target) * (1 if is_rising else -1)
        monotone = optimize.isotonic_regression(gap, weights=curve.n).x
        if not monotone[0] < 0 < monotone[-1]:
            return self._out_of_range(curve)
        crossing = float(np.interp(0, monotone, place))

        unit = self.tolerance * (1 if self.is_logarithmic else abs(crossing))
        step = np.diff(rungs)[np.searchsorted(rungs[1:-1], crossing)]
        reach = max(min(REACH * unit, np.ptp(rungs) / 3), 2 * step)
        distance = abs(place - crossing)
        least = np.sort(distance)[:FEWEST_LEVELS][-1]
        while True:
            near = distance <= max(WINDOW * reach, least)
            fit = _quadratic(place[near], gap[near], curve.mcse[near], curve.n[near], crossing)
            if fit.fits_well or WINDOW * reach <= least:
                break
            reach /= 2
        reach = max(reach, step)

        level, lower, upper = map(self._level, (fit.root, fit.lower, fit.upper))
        done = int(curve.n[near].sum())
        central = curve.n[abs(place - fit.root) <= max(min(2 * unit, reach / 3), step)].sum()
        excess = (upper - lower) / 2 / (self.tolerance * abs(level)) if level else math.inf
        if excess <= 1 and central >= max(CENTRAL_SHARE * done, FEWEST_IN_ALL):
            return Solution(level, lower, upper)
        added = done * np.clip(np.nan_to_num(excess**2 - 1, nan=MAX_GROWTH), MIN_GROWTH, MAX_GROWTH)
        shares = defaultdict(float, {self._rung(fit.root, place, min(unit / 2, reach / 10)): 1.0})
        for offset in (-reach, reach):
            side = np.clip(fit.root + offset, rungs[0], rungs[-1])
            # A side that the range cuts short needs more to tell as much of the slope.
            shortened = reach / max(abs(side - fit.root), reach / 3)
            shares[self._rung(side, place, reach / 4)] += SIDE_SHARE * shortened**2
        more = {
            rung: max(math.ceil(added * share / sum(shares.values())), FEWEST_ADDED)
            for rung, share in shares.items()
        }
        return Solution(level, lower, upper, "less precise than the tolerance", more)

    def _rung(self, wanted: float, used: Array, slack: float) -> float:
        """The nearest level, or one in use that is near enough, since a new one may compile."""
        nearest_used = used[abs(used - wanted).argmin()]
        if abs(nearest_used - wanted) <= slack:
            wanted = nearest_used
        return self.ladder[abs(self._place(np.array(self.ladder)) - wanted).argmin()]

    def _out_of_range(self, curve: Curve) -> Solution:
        """Double the replications at each end until both are clearly on one side of the target."""
        ends = [0, -1]
        gap, n = curve.value[ends] - self.target, curve.n[ends]
        is_clear = (abs(gap) > CLEARLY * curve.mcse[ends]) & (n >= FEWEST_IN_ALL)
        span = "from {:g} to {:g}".format(*curve.level[ends])
        if is_clear.all() and gap[0] * gap[1] > 0:
            side = "above" if gap[0] > 0 else "below"
            return Solution(note=f"the measure is {side} the target at both ends, {span}")
        if is_clear.all():
            return Solution(note=f"the measure does not rise or fall steadily {span}")
        more = dict(zip(curve.level[ends][~is_clear].tolist(), n[~is_clear].tolist(), strict=True))
        return Solution(note=f"the measure does not clearly cross the target {span}", more=more)


def _quadratic(place: Array, gap: Array, mcse: Array, n: Array, crossing: float) -> _Quadratic:
    """Weights are the replications, since an SE from few of them depends on the value itself.

    Without a root, it has the ``crossing`` in its place. An end that the window lacks is NaN.
    """
    width = np.ptp(place)
    design = np.vander((place - crossing) / width, 3)
    projection = np.linalg.solve(design.T @ (n[:, None] * design), design.T * n)
    coefficients = projection @ gap
    covariance = projection * mcse**2 @ projection.T

    typical_variance = np.average(n * mcse**2, weights=n) / n
    noise = np.maximum(mcse**2, typical_variance) + np.finfo(float).tiny ** 0.5
    misfit = np.sum((gap - design @ coefficients) ** 2 / noise)
    fits_well = len(place) == 3 or special.chdtrc(len(place) - 3, misfit) > LACK_OF_FIT

    grid = np.linspace(place[0], place[-1], GRID)
    at_grid = np.vander((grid - crossing) / width, 3)
    fitted = at_grid @ coefficients
    variance = np.maximum(np.sum(at_grid @ covariance * at_grid, axis=1), 0)
    margin = special.stdtrit(n.sum() - len(n), 0.975) * np.sqrt(variance)
    root = _nearest(_upward_crossings(grid, fitted), crossing)
    lowers, uppers = (_upward_crossings(grid, fitted + side * margin) for side in (1, -1))
    lower, upper = _nearest(lowers[lowers <= root], root), _nearest(uppers[uppers >= root], root)
    return _Quadratic(crossing if math.isnan(root) else root, lower, upper, bool(fits_well))


def _upward_crossings(x: Array, y: Array) -> Array:
    before = np.flatnonzero((y[:-1] < 0) & (y[1:] >= 0))
    return x[before] - y[before] * np.diff(x)[before] / np.diff(y)[before]


def _nearest(candidates: Array, place: float) -> float:
    return float(candidates[abs(candidates - place).argmin()]) if len(candidates) else math.nan
