import numpy as np
import pytest

from scripts.support.searches import exact_root, search, t_test_power
from simstudy.analysis.columns import SummaryOptions
from simstudy.analysis.solutions import solutions


def test_the_interval_covers_the_exact_sample_size_at_little_more_than_the_least_cost():
    root = exact_root(t_test_power, (10, 500), 0.8)
    assert root == pytest.approx(63.77, abs=0.005)  # Cohen's tables give 64
    found, used = zip(*(search(t_test_power, (10, 500), 0.8, s) for s in range(100)), strict=True)
    level, lower, upper = np.array([(each.level, each.lower, each.upper) for each in found]).T
    assert ((lower <= root) & (root <= upper)).sum() >= 90
    assert (upper - lower <= 2 * 0.03 * level).all()
    # If every replication were at the root, and the slope were known:
    slope = root * (t_test_power(root + 0.5) - t_test_power(root - 0.5))
    assert np.mean(used) < 1.5 * 0.8 * 0.2 * (1.96 / 0.03 / slope) ** 2


@pytest.mark.parametrize(
    ("rate", "between"),
    [(lambda d: t_test_power(30, d + 1e-6), (0.0, 1.5)), (lambda n: 1 - t_test_power(n), (4, 90))],
    ids=["from zero", "falling"],
)
def test_other_curves_are_solved_within_twice_the_tolerance(rate, between):
    solution, _ = search(rate, between, 0.7, seed=0)
    assert solution.level == pytest.approx(exact_root(rate, between, 0.7), rel=0.06)  # four SEs


def test_a_target_out_of_range_gets_no_solution_and_little_work():
    solution, used = search(t_test_power, (10, 30), 0.8, seed=0)
    assert np.isnan(solution.level)
    assert solution.note == "the measure is below the target at both ends, from 10 to 30"
    assert used < 1000


def test_a_mean_rmse_from_few_replications_does_not_pull_the_solution_down(simulate):
    """The root of a mean of five squares is 5% too low, which would be 10% in the sample size."""
    ladder = [60, 80, 100, 120, 140]
    rows = simulate(5, 2000, studies=5).rename(columns={"study": "condition"}).assign(group="b")
    sd = np.take(ladder, rows["condition"]) ** -0.5
    rows["estimate"] = np.random.default_rng(0).normal(rows["truth"], sd)
    solve = {"measure": "mean_rmse", "target": 0.1, "tolerance": 0.03}
    ((*_, solution),) = solutions([rows], np.arange(5)[:, None], ladder, solve, SummaryOptions())
    assert solution.level == pytest.approx(100, rel=4 * np.sqrt(2 / 25_000))
