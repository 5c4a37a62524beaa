"""Even spacing, Roberts' recursion, the thresholds' trend, and the first slopes."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from simstudy import InputError
from simstudy.irt import Distribution, plugins

GRADED = runpy.run_path(str(Path(__file__).parents[3] / "designs" / "graded.py"))["graded"]
STEEP = {"distribution": "uniform", "low": 2, "high": 3}
FALSE_ALARM = 1e-7


def values(dataset, prefix):
    return np.array([v for name, v in dataset.truth.items() if name.startswith(prefix)])


def test_locations_are_spaced_evenly_within_each_trait(simulate):
    dataset = simulate(items_per_trait=[5, 3, 1], locations="even")
    assert values(dataset, "delta").tolist() == [-2, -1, 0, 1, 2, -2, 0, 2, 0]
    falling = simulate(items_per_trait=3, locations={"rule": "even", "first": 3, "last": -1})
    assert values(falling, "delta").tolist() == [3, 1, -1]
    assert (values(falling, "tau") == values(simulate(items_per_trait=3), "tau")).all()


def test_roberts_recursion_runs_down_from_each_items_last_threshold(simulate):
    rule = {"rule": "roberts", "low": -1, "high": -1, "gap": 0.5, "sd": 0}
    dataset = simulate(items_per_trait=3, categories=[2, 5, 3], thresholds=rule)
    found = [values(dataset, f"tau[{item},").tolist() for item in (1, 2, 3)]
    assert found == [[-1], [-2.5, -2, -1.5, -1], [-1.5, -1]]


def test_roberts_recursion_has_its_distributions(simulate):
    tau = values(simulate(items_per_trait=2000, thresholds="roberts"), "tau").reshape(3, -1)
    upper, lower = tau[1] - tau[2], tau[0] - tau[1]
    for draws, expected in [
        (tau[2], stats.uniform(-1.4, 1)),
        (upper, stats.norm(-0.25, 0.2)),
        (lower, stats.norm(-0.25, 0.2)),
        (upper + lower, stats.norm(-0.5, 0.2 * np.sqrt(2))),  # so the errors are independent
    ]:
        assert stats.kstest(draws, expected.cdf).pvalue > FALSE_ALARM


def test_the_trend_deepens_thresholds_by_distance_from_the_centre(simulate):
    test = {"items_per_trait": 3, "categories": [3, 2, 3], "locations": [-2, 0.5, 1]}
    dataset = simulate(**test, thresholds=[[-2, -1], [-1], [-2, -1]], threshold_trend=0.5)
    found = [values(dataset, f"tau[{item},").tolist() for item in (1, 2, 3)]
    assert found == [[-3, -2], [-1.25], [-2.5, -1.5]]
    plain, tied = simulate(), simulate(threshold_trend=0.4)
    change = (values(tied, "tau") - values(plain, "tau")).reshape(3, -1)
    np.testing.assert_allclose(change, [-0.4 * np.abs(values(plain, "delta"))] * 3)


def test_stated_slopes_win_over_the_default_first_slope(simulate):
    stated = values(simulate(traits=2, slopes=STEEP), "alpha")
    assert stated.min() >= 2
    marked = values(simulate(traits=2, slopes=STEEP, first_slope=1), "alpha")
    assert np.flatnonzero(marked != stated).tolist() == [0, 15] and marked[0] == marked[15] == 1

    slope, *others = GRADED.parameters
    slope = replace(slope, truth=Distribution("uniform", (2, 3)))
    assert values(simulate(model=replace(GRADED, parameters=[slope, *others])), "a[").min() >= 2
    assert simulate(model=GRADED).truth["a[1]"] == 1


@pytest.mark.parametrize(
    ("settings", "key", "words"),
    [
        ({"locations": "evn"}, "locations", "Did you mean `even`"),
        ({"locations": {"rule": "even", "low": -3}}, "locations", "first, last"),
        ({"locations": "roberts"}, "locations", "thresholds of an unfolding model"),
        ({"thresholds": "even"}, "thresholds", "several thresholds"),
        ({"slopes": "even"}, "slopes", "above 0"),
        ({"thresholds": {"rule": "roberts", "low": 0}}, "thresholds", "no larger"),
        ({"thresholds": {"rule": "roberts", "sd": -1}}, "thresholds", "greater than or equal"),
        ({"model": GRADED, "thresholds": "roberts"}, "thresholds", "graded model"),
        ({"model": GRADED, "threshold_trend": 0.5}, "threshold_trend", "no unfolding thresholds"),
        ({"items": "bank.csv", "threshold_trend": 0.5}, "threshold_trend", "already settles"),
    ],
)
def test_a_rule_that_cannot_apply_is_refused(settings, key, words):
    with pytest.raises(InputError, match=words) as caught:
        plugins.cmggum.validate({"persons": 100, **settings})
    assert caught.value.key == key
