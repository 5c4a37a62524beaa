"""Tests whose outcome depends on random draws, without false alarms.

A seed does not settle a sampler's draws: CPUs round differently, and chains soon part ways. So a
check at the 1% level fails on one kind of CPU in a hundred. A `confirmed` test fails only if it
also fails two independent trials that are four times as long. Bad luck does not come back. A fault
does, with twice the z score, so the test keeps nearly all the power of its first trial.

The suite's budget is one false alarm in 10,000 runs:

    trial       length    nominal level    allowed chance that right code fails
    first         1            1%                1 in 20
    second        4           0.01%              1 in 250
    third         4           0.01%              1 in 250
    all three                                    0.8 in a million

The allowance is far above the nominal level, because z scores with estimated Monte Carlo SEs have
heavier tails than a normal, and because a fit may miss its convergence gate. A hundred confirmed
cases use 80 in a million. The other 20 are for checks on a sampler's output that are not confirmed.
Each of those must pass by six or more SDs of its variation between seeds.

NumPy's generators give the same draws on every CPU, so tests that use no others add nothing. The
budget does not cover a release of NumPy that changes its streams (2.0 and 2.4 agree). That would
redraw every simulated data set once, and a few tolerances that suit their data set might then fail.
"""

import inspect
import warnings
from dataclasses import dataclass
from functools import wraps

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Trial:
    """One attempt at a check."""

    seed: int  # 0 in the first trial; it must reach every draw that the check can be unlucky in
    length: int  # multiplies the draws, persons or replications
    level: float  # the nominal chance that right code exceeds `bound`

    def rng(self):
        """A new generator at the start of this trial's stream."""
        return np.random.default_rng(self.seed)

    def bound(self, comparisons=1, df=np.inf):
        """Bonferroni's bound on the largest |z|. ``df`` is for SEs from a few replications."""
        return stats.t.isf(self.level / 2 / comparisons, df)

    def assert_standard_normal(self, z):
        """Fail if any of these z scores is too far from 0, or is not a number."""
        largest, bound = np.abs(z).max(), self.bound(np.size(z))
        assert largest < bound, f"The largest |z| is {largest:.2f}, against a bound of {bound:.2f}."


TRIALS = (
    Trial(seed=0, length=1, level=0.01),
    Trial(seed=1000, length=4, level=0.0001),
    Trial(seed=2000, length=4, level=0.0001),
)


def confirm(check):
    """Call ``check(trial)`` until a trial passes, and fail if none does.

    Only a failed assertion leads to another trial, and it is reported as a warning.
    """
    for trial in TRIALS[:-1]:
        try:
            check(trial)
            return
        except AssertionError as failure:
            warnings.warn(f"{trial} failed, so another follows: {failure}", stacklevel=2)
    check(TRIALS[-1])


def confirmed(test):
    """Run a test under `confirm`. It takes ``trial`` beside its fixtures, which trials share."""

    @wraps(test)
    def run(**fixtures):
        confirm(lambda trial: test(trial=trial, **fixtures))

    # pytest would otherwise look for a fixture named `trial`.
    parameters = inspect.signature(test).parameters.values()
    run.__signature__ = inspect.Signature([one for one in parameters if one.name != "trial"])
    return run
