"""One item's marginal likelihood with the rest of the test known, and its maximum.

The likelihood is Π Σ w(θ)·P(answer | θ), over persons and nodes, where w is the person's posterior
without this item. It is maximised by Fisher scoring, on a trait of SD 1.

The *coordinates* are the item's parameters, with lengths such as thresholds multiplied by the
slope. The log odds of a GGUM item beyond everybody are linear in those, and a flat item is an
ordinary point among them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.assessment.rest_posteriors import NODES
from simstudy.irt.items.family import Family, Roles

FAR = 50.0  # a location this far out stands for infinity
MIN_SLOPE = 1e-3
MAX_SLOPE = 15.0  # the nodes resolve no steeper one
TOLERANCE = 0.02  # scoring stops when it promises to gain less log-likelihood than this
MAX_STEPS = 30
MAX_HALVINGS = 6
SHRINKAGE = 4  # one step divides a positive parameter by at most this
LOCATION_STEP = 0.5  # and moves a free location by at most this
# A move of the location that is this long, and loses this much log-likelihood, may have left a
# curved ridge. It is made again in two halves.
LONG_MOVE = 1.0
LARGE_LOSS = 1.0
DIFFERENCE = 1e-7  # the step of the numerical derivatives
JITTER = 1e-6  # added to the information, which is singular along the likelihood's ridge
MIN_PROBABILITY = 1e-100  # added to every probability, so that no answer is impossible
INFORMATION_PERSONS = 200  # the information only sets the steps, so a sample of this many serves


class Evaluation(NamedTuple):
    """The likelihood at some coordinates."""

    coordinates: NDArray  # (rows,)
    log_likelihood: float
    gradient: NDArray
    information: NDArray  # Fisher's: (rows, rows)


class ItemLikelihood:
    """The likelihood of the answers ``given`` by persons with these ``posteriors``.

    Parameters
    ----------
    family, categories : the item's.
    given : (persons,), without missing answers.
    posteriors : (persons, nodes), from `RestPosteriors.without`.
    free_slope : False keeps the slope where it starts.
    """

    def __init__(
        self, family: Family, categories: int, given: NDArray, posteriors: NDArray, free_slope: bool
    ) -> None:
        self.family = family
        self.categories = np.array([categories])
        self.free_slope = free_slope
        self.roles = Roles(family.rows(categories))
        self.location_row = int(self.roles.location.argmax())
        self.lengths = self.roles.distance | (self.roles.power > 0)
        self.by_answer = [posteriors[given == category] for category in range(categories)]
        self.persons = len(given)
        self.sample = posteriors[:: max(1, len(given) // INFORMATION_PERSONS)].copy()

    def location(self, point: Evaluation) -> float:
        return float(point.coordinates[self.location_row])

    def at_parameters(self, values: NDArray) -> Evaluation:
        return self._evaluate(np.where(self.lengths, values * values[0], values))

    def parameters(self, point: Evaluation) -> NDArray:
        return np.where(self.lengths, point.coordinates / point.coordinates[0], point.coordinates)

    def log_probabilities(self, point: Evaluation) -> NDArray:
        """(categories, nodes)."""
        values = self.parameters(point)[:, None]
        return np.log(self.family.probabilities(NODES, values, self.categories) + MIN_PROBABILITY)

    def maximum(self, start: Evaluation) -> Evaluation:
        """The nearest maximum over all parameters."""
        return self._maximise(start, LOCATION_STEP)

    def profile(self, start: Evaluation, location: float) -> Evaluation:
        """The maximum over the other parameters at this location, reached along the ridge."""
        move = location - self.location(start)
        point = self._evaluate(start.coordinates + self._step(start, move, move))
        if not np.isfinite(point.log_likelihood):  # the ridge led out of the family's range
            coordinates = start.coordinates.copy()
            coordinates[self.location_row] = location
            point = self._evaluate(coordinates)
        point = self._maximise(point, 0.0)
        if abs(move) > LONG_MOVE and point.log_likelihood < start.log_likelihood - LARGE_LOSS:
            halfway = self.profile(start, location - move / 2)
            return self.profile(halfway, location)
        return point

    def _maximise(self, point: Evaluation, location_step: float) -> Evaluation:
        for _ in range(MAX_STEPS):
            location = self.location(point)
            down, up = np.clip([-FAR - location, FAR - location], -location_step, location_step)
            step = self._step(point, down, up)
            predicted_gain = step @ point.gradient - step @ point.information @ step / 2
            if predicted_gain < TOLERANCE:
                break
            for halvings in range(MAX_HALVINGS):
                trial = self._evaluate(point.coordinates + step / 2**halvings)
                if trial.log_likelihood > point.log_likelihood:
                    point = trial
                    break
            else:
                break
        return point

    def _step(self, point: Evaluation, down: float, up: float) -> NDArray:
        """A scoring step that moves the location by between ``down`` and ``up``.

        A coordinate that would pass its bound stops there, and the others are solved for again.
        """
        coordinates = point.coordinates
        slope = coordinates[0]
        low = np.where(self.roles.positive, coordinates / SHRINKAGE - coordinates, -np.inf)
        high = np.full(len(low), np.inf)
        low[self.location_row] = down
        high[self.location_row] = up
        if self.free_slope:
            low[0] = max(low[0], min(MIN_SLOPE - slope, 0))
            high[0] = np.clip(MAX_SLOPE - slope, 0, max(slope, 1))
        else:
            low[0] = high[0] = 0

        free = low < high
        step = np.where(free, 0, low)
        while free.any():
            rows = point.information[free]
            rest = point.gradient[free] - rows @ np.where(free, 0, step)
            step[free] = np.linalg.solve(rows[:, free], rest)
            outside = (step < low) | (step > high)
            if not outside.any():
                break
            # The location goes first: on the ridge, its long step causes the others' long steps.
            row = self.location_row if outside[self.location_row] else outside.argmax()
            step[row] = np.clip(step[row], low[row], high[row])
            free[row] = False
        return step

    def _evaluate(self, coordinates: NDArray) -> Evaluation:
        rows = len(coordinates)
        identity = np.eye(rows)
        nearby = coordinates[:, None] + DIFFERENCE * np.eye(rows, rows + 1, 1)
        values = np.where(self.lengths[:, None], nearby / nearby[0], nearby)
        with np.errstate(all="ignore"):
            table = self.family.probabilities(NODES, values[..., None], self.categories)
        if not np.isfinite(table).all():
            return Evaluation(coordinates, -np.inf, np.zeros(rows), identity)
        # (categories, 1 + rows, nodes): the probabilities, and then their derivatives
        table[:, 1:] = (table[:, 1:] - table[:, :1]) / DIFFERENCE
        table[:, 0] += MIN_PROBABILITY

        # The same for each person's answer, averaged over their posterior: (1 + rows, persons)
        pairs = zip(table, self.by_answer, strict=True)
        observed = np.hstack([curves @ posteriors.T for curves, posteriors in pairs])
        gradient = observed[1:] @ (1 / observed[0])

        # Fisher's information averages over all the answers that a person could have given.
        possible = table @ self.sample.T
        scores = np.hstack(possible[:, 1:] / np.sqrt(possible[:, :1]))
        information = scores @ scores.T * (self.persons / len(self.sample)) + JITTER * identity
        return Evaluation(coordinates, float(np.log(observed[0]).sum()), gradient, information)
