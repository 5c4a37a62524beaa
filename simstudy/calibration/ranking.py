"""The workers' side of calibration: from a fit's draws to the ranks of its truths."""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.contracts import Estimate, Estimation
from simstudy.design.program import Outcome
from simstudy.execution.recorder import rows_of
from simstudy.execution.replication import UnsuitableMethod
from simstudy.store.rows import TRUTH


def thinned(draws: np.ndarray, count: int) -> np.ndarray:
    """``count`` draws, evenly spaced through all chains, from (chains, draws, ...)."""
    pooled = draws.reshape(-1, *draws.shape[2:])
    return pooled[(2 * np.arange(count) + 1) * len(pooled) // (2 * count)]


def ranks_among(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How many of (draws, parameters) lie below each truth, with ties broken at random."""
    return (draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1)


@dataclass(frozen=True)
class Ranking:
    """A `Transform` that stores each parameter's rank among ``draws`` draws as its estimate.

    Only continuous parameters keep their truth. A discrete or fixed one may well have the same
    truth in several replications, which for the others is a mistake in the generator.
    """

    draws: int
    seed: int
    method_names: list[str]

    def __call__(self, outcome: Outcome, replication: int, method: int) -> Outcome:
        estimation, truth = outcome
        method_name = self.method_names[method]
        if not estimation.draws:
            raise UnsuitableMethod(
                f"The method {method_name} returns no posterior draws. Remove it from this design, "
                "or return Estimation(estimates, draws={name: array of (chains, draws)})."
            )
        columns = []
        means = {}
        for name, given in estimation.draws.items():
            values = np.asarray(given, float)
            if values.ndim < 2 or values.shape[0] * values.shape[1] < self.draws:
                raise UnsuitableMethod(
                    f"The method {method_name} gives draws of {name} in the shape {values.shape}. "
                    f"They must be (chains, draws), with at least {self.draws} in all. "
                    "Draw more, or lower --draws."
                )
            columns.append(thinned(values, self.draws).reshape(self.draws, -1))
            group = getattr(estimation.estimates.get(name), "group", None)
            means[name] = Estimate(values.mean(axis=(0, 1)), group=group)

        # Recording the means names the elements of arrays and finds their truths, as in a run.
        rows = rows_of((Estimation(means), truth))
        has_truth = ~np.isnan(rows.numbers[:, TRUTH])
        if not has_truth.any():
            raise UnsuitableMethod(
                f"None of the draws of {method_name} has a truth. Give the generator's truths."
            )
        draws = np.hstack(columns)[:, has_truth]
        truths = rows.numbers[has_truth, TRUTH]
        ranks = ranks_among(draws, truths, np.random.default_rng([self.seed, replication]))
        is_continuous = (draws != draws.round()).any(axis=0) & (draws != truths).all(axis=0)

        estimates = {}
        continuous_truths = {}
        for position, label in enumerate(rows.labels[has_truth]):
            name, group = rows.names[label]
            estimates[name] = Estimate(float(ranks[position]), group=group)
            if is_continuous[position]:
                continuous_truths[name] = truths[position]
        return replace(estimation, estimates=estimates), continuous_truths
