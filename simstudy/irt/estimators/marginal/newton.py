"""Newton's method in a trust region, for all traits side by side."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from simstudy.irt.estimators.marginal.posterior import Point, Posterior

MAX_STEPS = 200
TOLERANCE = 1e-11  # on the squared distance to the mode, in standard errors
RIDGE_TOLERANCE = 1e-5  # the same, where the posterior has turned out to be level
MIN_INFORMATION = 4e-4  # in any direction: a standard error of 50
ROUNDING = 1e-13  # the relative error of a height


class Climb:
    """One trait's ascent, and the quadratic approximation where it stands."""

    def __init__(self, point: Point) -> None:
        self.radius, self.steps = 2.0, 0
        self._stand_at(point)

    def _stand_at(self, point: Point) -> None:
        self.point = point
        self.curvatures, self.axes = np.linalg.eigh(point.information)
        self.slopes = point.gradient @ self.axes
        self.distance = (self.slopes**2 / (np.abs(self.curvatures) + 1e-9)).sum()

    @property
    def converged(self) -> bool:
        """At a peak that falls away in every direction.

        Along a ridge the gradient vanishes too, but the curvature vanishes with it.
        """
        return bool(self.distance < TOLERANCE and self.curvatures[0] > MIN_INFORMATION)

    @property
    def finished(self) -> bool:
        level = abs(self.curvatures[0]) <= MIN_INFORMATION
        arrived = self.distance < (RIDGE_TOLERANCE if level else TOLERANCE)
        return bool(arrived or self.steps >= MAX_STEPS or self.radius < 1e-9)

    @property
    def covariance(self) -> NDArray:
        """The inverse of the information. It means nothing away from a peak, so is NaN there."""
        return self.axes / (self.curvatures if self.converged else np.nan) @ self.axes.T

    def propose(self) -> NDArray:
        """Newton's step, turned uphill along every axis and damped to fit within the radius."""

        def step(damping: float) -> NDArray:
            return self.slopes / (np.abs(self.curvatures) + 1e-9 + damping)

        def excess(damping: float) -> float:
            return float(np.linalg.norm(step(damping))) - self.radius

        most = 2 * np.linalg.norm(self.slopes) / self.radius
        return self.axes @ step(brentq(excess, 0, most) if excess(0) > 0 else 0)

    def consider(self, step: NDArray, trial: Point) -> None:
        """Move if the step gained height, and resize the region by how well that was foreseen."""
        here, length = self.point, float(np.linalg.norm(step))
        foreseen = step @ (here.gradient - here.information @ step / 2)
        sound = np.isfinite(trial.height + trial.information.sum())
        gain = trial.height - here.height + ROUNDING * abs(here.height) if sound else -np.inf
        self.steps += 1
        if gain < foreseen / 4:
            self.radius = length / 3
        elif gain > foreseen * 3 / 4:
            self.radius = max(self.radius, 2 * length)
        if gain > 0:
            self._stand_at(trial)


def climb(posterior: Posterior, start: NDArray, traits: list[int]) -> dict[int, Climb]:
    """Take some of the traits from ``start`` as high as they will go."""
    climbs = {t: Climb(point) for t, point in posterior.at(start, traits).items()}
    while steps := {t: own.propose() for t, own in climbs.items() if not own.finished}:
        x = start.copy()
        for t, step in steps.items():
            x[t] = climbs[t].point.x
            x[t, posterior.space.free[t]] += step
        for t, trial in posterior.at(x, list(steps)).items():
            climbs[t].consider(steps[t], trial)
    return climbs
