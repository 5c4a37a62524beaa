"""The rule that confirms statistical failures: its false alarms, and its power."""

import math

import numpy as np
import pytest
from monte_carlo import TRIALS, confirm, confirmed

pytestmark = pytest.mark.filterwarnings("ignore:Trial")


def test_trials_are_independent_and_later_ones_are_longer():
    first, *later = TRIALS
    assert len({trial.rng().random() for trial in TRIALS}) == len(TRIALS)
    assert all(trial.length >= 4 * first.length for trial in later)
    assert math.prod(trial.level for trial in TRIALS) < 1e-9


@pytest.mark.parametrize("unlucky", [0, 1, 2])
def test_the_first_pass_ends_the_trials_and_earlier_failures_are_reported(unlucky, recwarn):
    tried = []

    def check(trial):
        tried.append(trial)
        assert len(tried) > unlucky

    confirm(check)
    assert tuple(tried) == TRIALS[: unlucky + 1]
    assert len(recwarn) == unlucky


@pytest.mark.parametrize("bias", [4.0, -4.0, np.nan])
def test_a_fault_that_the_first_trial_barely_finds_is_confirmed(bias):
    """With 120 comparisons, the first bound is 3.93."""

    @confirmed
    def test(trial):
        trial.assert_standard_normal(np.r_[bias * np.sqrt(trial.length), np.zeros(119)])

    with pytest.raises(AssertionError, match="against a bound"):
        test()


def test_an_error_gets_no_second_trial():
    def check(trial):
        raise ValueError(f"seed {trial.seed}")

    with pytest.raises(ValueError, match="seed 0"):
        confirm(check)
