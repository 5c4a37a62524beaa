import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy import InputError
from simstudy.analysis import contrasts, performance


def rates(rows, **options):
    table = performance(rows, measures=["power", "type_1_error"], **options)
    return table.set_index("measure")["value"].to_dict()


def z_tests(effects):
    """From the effects, (replications, items), in units of their SE."""
    replication, item = np.indices(effects.shape).reshape(2, -1)
    estimate = np.random.default_rng(0).normal(effects).ravel()
    rows = {"replication": replication, "parameter": item, "truth": effects.ravel()}
    return pd.DataFrame(rows | {"estimate": estimate, "sd": 1.0})


@pytest.mark.parametrize("moving", [False, True], ids=["the same items", "other items each time"])
@pytest.mark.parametrize("alpha", [0.05, 0.01])
def test_the_truth_splits_power_from_type_1_error(moving, alpha):
    effects = np.tile([3.0, 3.0, *[0.0] * 10], (2000, 1))
    rows = z_tests(np.random.default_rng(1).permuted(effects, axis=1) if moving else effects)
    p_values = rows.assign(p_value=2 * stats.norm.sf(rows["estimate"].abs()))
    exact = {"power": stats.norm.sf(stats.norm.isf(alpha / 2) - 3), "type_1_error": alpha}
    for table in (rows, p_values.drop(columns=["estimate", "sd"])):
        found = performance(table, alpha=alpha).set_index("measure")
        for name, tests in (("power", 4000), ("type_1_error", 20_000)):
            mcse = np.sqrt(exact[name] * (1 - exact[name]) / tests)
            assert found.loc[name, "value"] == pytest.approx(exact[name], abs=4 * mcse)
            assert found.loc[name, "mcse"] == pytest.approx(mcse, rel=0.2)
            assert found.loc[name, "note"] == ""
    assert set(found.index) == {"power", "type_1_error", "rejection_rate"}


def test_a_parameter_that_is_not_null_only_once_leaves_power_its_se():
    effects = np.zeros((50, 200))
    effects[np.arange(50), np.arange(50)] = 2
    rows = z_tests(effects)
    found = (rows.query("truth > 0")["estimate"].abs() > stats.norm.isf(0.025)).astype(float)
    power = performance(rows, measures="power").iloc[0]
    assert [power["value"], power["mcse"]] == pytest.approx([found.mean(), found.sem()])


def test_a_p_value_comes_before_an_interval_and_a_missing_one_is_not_replaced():
    rows = pd.DataFrame({"truth": 1, "estimate": 9.0, "sd": 1, "p_value": [0.01, 0.05, 0.5, None]})
    assert rates(rows)["power"] == pytest.approx(1 / 3)
    assert rates(rows, test="wald")["power"] == 1
    assert rates(rows, null=1)["type_1_error"] == pytest.approx(1 / 3)
    assert np.isnan(rates(rows)["type_1_error"])


def test_an_interval_of_another_level_is_no_test_at_alpha():
    rows = pd.DataFrame({"truth": 1, "estimate": [2.2, 3], "sd": 1, "lower": 0.1, "upper": 9})
    assert rates(rows)["power"] == 1
    assert np.isnan(rates(rows, alpha=0.01)["power"])
    assert rates(rows, alpha=0.01, test="wald")["power"] == 0.5


def test_a_test_alone_pairs_with_an_interval():
    rows = z_tests(np.full((100, 1), 2.0))
    alone = rows.assign(p_value=stats.norm.sf(rows["estimate"]), estimate=np.nan, sd=np.nan)
    both = pd.concat([rows.assign(method="a"), alone.assign(method="b")])
    gain = rows["estimate"].between(*stats.norm.isf([0.05, 0.025])).mean()
    assert contrasts(both, measures="power")["value"].item() == pytest.approx(gain)


@pytest.mark.parametrize(("p_value", "alpha"), [(5, 0.05), (0.5, 5)])
def test_percentages_are_refused(p_value, alpha):
    with pytest.raises(InputError, match=r"0 (to|and) 1"):
        rates(pd.DataFrame({"truth": [0], "p_value": p_value}), alpha=alpha)
