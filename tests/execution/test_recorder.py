import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy import Estimate, Estimation
from simstudy.execution.recorder import InvalidEstimate, Recorder
from simstudy.execution.replication import ContractError


def recorded(estimates, truth, level=0.95):
    recorder = Recorder(level)
    recorder.add((0, 0, 1), (Estimation(estimates), truth))
    rows = recorder.rows()
    return {rows.names[label]: row for label, row in zip(rows.labels, rows.numbers, strict=True)}


def test_estimates_pair_with_truths_by_flattened_name():
    rows = recorded(
        {"a[3]": 0.3, "b": Estimate([1, 2], group="pair"), "m": np.eye(2), "hit": True},
        {"a": [10, 20, 30], "b[2]": 5, "b[1]": 4, "m": [[1, 2], [3, 4]], "unused": "anything"},
    )
    np.testing.assert_equal(
        {name: tuple(row[:2]) for name, row in rows.items()},
        {
            ("a[3]", "a"): (30, 0.3),
            ("b[1]", "pair"): (4, 1),
            ("b[2]", "pair"): (5, 2),
            ("m[1,1]", "m"): (1, 1),
            ("m[1,2]", "m"): (2, 0),
            ("m[2,1]", "m"): (3, 0),
            ("m[2,2]", "m"): (4, 1),
            ("hit", "hit"): (np.nan, 1),
        },
    )


def test_the_interval_is_the_given_one_or_else_the_normal_one_at_the_level():
    estimates = {"a": Estimate(1.0, 2.0), "b": Estimate(1, 2, 0, 9), "c": 1, "d": Estimate([1], 2)}
    a, b, c, d = recorded(estimates, {"a": 0}, level=0.8).values()
    np.testing.assert_allclose([a[3:5], d[3:5]], [stats.norm(1, 2).interval(0.8)] * 2)
    assert b[2:5].tolist() == [2, 0, 9]
    assert np.isnan(c[2:]).all()


@pytest.mark.parametrize(
    ("estimates", "error", "message"),
    [
        ({"mean": 1.0}, ContractError, r"gave \['mean'\] and the generator \['mu', 'b'\]"),
        ({}, ContractError, "no estimate"),
        ({"b": [1, 2, 3]}, ContractError, r"shape \(3,\), and its truth \(2,\)"),
        ({"b": 1.0}, ContractError, "shape"),
        ({"b[0]": 1.0}, ContractError, "Count from 1"),
        ({"b": [1, 2], "b[1]": 1}, ContractError, "twice"),
        ({"mu": (1.0, 0.2)}, ContractError, "Estimate"),
        ({"mu": np.array([1.0, 0.2])}, ContractError, r"shape \(2,\), and its truth \(\).*sd=se"),
        ({"mu": np.ma.masked_all(3).mean()}, InvalidEstimate, "mu is NaN or masked"),
        ({"b": np.ma.array([1, 2], mask=[0, 1])}, InvalidEstimate, r"b\[2\] is NaN or masked"),
        ({"b": [1.0, np.ma.masked]}, InvalidEstimate, r"b\[2\] is NaN or masked"),
        ({"mu": "1"}, ContractError, "real numbers"),
        ({"mu": None}, ContractError, "real numbers"),
        ({"b": [1, np.inf]}, InvalidEstimate, r"b\[2\] is inf"),
        ({"mu": Estimate(p_value=1.2)}, InvalidEstimate, "p-value of mu is 1.2"),
        ({"mu": Estimate(p_value=np.nan)}, InvalidEstimate, "p-value of mu is NaN"),
        ({"mu": Estimate(np.nan, p_value=0.2)}, InvalidEstimate, "estimate of mu is NaN"),
        ({"mu": Estimate(sd=1, p_value=0.2)}, ContractError, "no value"),
        ({"b": Estimate([1, 2], p_value=0.2)}, ContractError, r"its p-value \(\)"),
        ({"mu": Estimate(1.0, sd=-1.0)}, InvalidEstimate, "sd -1"),
        ({"mu": Estimate(1.0, lower=2, upper=0)}, InvalidEstimate, "interval 2.0 to 0.0"),
    ],
)
def test_estimates_that_would_mislead_are_refused(estimates, error, message):
    with pytest.raises(error, match=message):
        recorded(estimates, {"mu": 0.0, "b": np.zeros(2)})


def test_labelled_estimates_never_pair_with_another_label_of_the_truth():
    truth = {"b": pd.Series({"x": 1.0, "z": 2.0})}
    assert recorded({"b": pd.Series({"x": 1.1, "z": 2.1})}, truth)["b[2]", "b"][0] == 2
    for labels in ("zx", "zw"):
        with pytest.raises(ContractError, match="different orders"):
            recorded({"b": pd.Series([2.1, 1.1], list(labels))}, truth)


def test_a_missing_outcome_or_se_leaves_the_other_numbers_standing():
    estimates = {"mu": Estimate(1.0, sd=np.ma.masked), "fdp": np.nan, "odds": [np.inf, 2]}
    rows = recorded(estimates, {"mu": 0.0})
    np.testing.assert_equal(
        [row[1:3] for row in rows.values()], [[1, np.nan], *[[np.nan] * 2] * 2, [2, np.nan]]
    )
    with pytest.raises(InvalidEstimate, match="fdp is NaN"):
        recorded({"fdp": np.nan}, {})


@pytest.mark.parametrize(
    ("estimates", "unmatched"),
    [
        ({"a[1]": 1, "C(t)[T.1]": 1, "b": [1]}, {0: ({"t"}, {"C(t)[T.1]"})}),
        ({"a": [1, 2], "t": 1, "b[1]": 1, "aic": 1}, {}),
        ({"a": [1, 2]}, {}),
    ],
)
def test_names_that_are_left_over_on_both_sides_are_collected(estimates, unmatched):
    recorder = Recorder(0.95)
    recorder.add((0, 0, 1), (Estimation(estimates), {"a": [1, 2], "b[1]": 0, "t": 0}))
    assert recorder.rows().unmatched == unmatched
