import math

import numpy as np
import pandas as pd
import pytest

from simstudy.analysis import performance
from simstudy.analysis.precision import MEASURES, replications_needed


def needed_by_one(rows, measure, target):
    return replications_needed(rows.assign(condition=0), measure, target).get(0, 0)


def test_the_least_precise_method_decides(simulate):
    rows = simulate(50, 1, ("a", "b"))
    worst = (rows["estimate"] - rows["truth"]).groupby(rows["method"]).var().max()
    assert needed_by_one(rows, "bias", 0.01) == math.ceil(worst / 0.01**2)
    assert needed_by_one(rows, "bias", 1.0) <= 50


@pytest.mark.parametrize("measure", MEASURES)
def test_the_answer_reaches_the_target(simulate, measure):
    def rows(replications):
        table = simulate(replications, 3, ("a", "b"))
        truth = 0 if measure == "type_1_error" else table["truth"] / 4
        return table.assign(truth=truth, estimate=table["estimate"] - table["truth"] + truth)

    def worst(table):
        return performance(table, "method", measures=measure)["mcse"].max()

    target = worst(rows(1000)) / 2
    # Both SEs are estimates, each good to about 5%.
    assert worst(rows(needed_by_one(rows(1000), measure, target))) == pytest.approx(
        target, rel=0.25
    )


@pytest.mark.parametrize("parameters", [1, 5])
@pytest.mark.parametrize(("measure", "sd"), [("coverage", 100), ("power", 100), ("coverage", 1e-9)])
def test_all_or_none_does_not_stop_early(simulate, parameters, measure, sd):
    assert needed_by_one(simulate(20, parameters).assign(sd=sd), measure, 0.01) > 1000
    assert needed_by_one(simulate(2000, parameters).assign(sd=sd), measure, 0.01) < 2000


def test_an_outcome_that_is_always_zero_is_a_proportion(simulate):
    rows = simulate(20, 1).assign(truth=np.nan, estimate=0.0, group="rejected")
    assert needed_by_one(rows, "mean", 0.01) > 1000


def test_failures_call_for_more(simulate):
    rows = simulate(100, 1)
    half = rows[rows["replication"] % 2 == 0]
    renumbered = half.assign(replication=half["replication"] // 2)
    needed, without = (needed_by_one(t, "bias", 0.001) for t in (half, renumbered))
    assert needed == pytest.approx(2 * without, abs=2)


def test_too_few_ask_for_more_and_a_hopeless_target_for_none(simulate):
    assert needed_by_one(simulate(2), "empirical_se", 10) == 4
    assert needed_by_one(simulate().drop(columns="sd"), "coverage", 0.01) == 0
    assert needed_by_one(simulate().iloc[:0], "bias", 0.01) == 0


@pytest.mark.parametrize("measure", ["mean", "bias", "coverage", "empirical_se"])
def test_no_condition_affects_what_another_needs(simulate, measure):
    outcomes = simulate(30, 2)
    outcomes["truth"] = outcomes["truth"].where(outcomes["parameter"] == outcomes["parameter"][0])
    tables = [simulate(50, 3, ("a", "b")), simulate(2), outcomes, simulate(9).assign(sd=np.nan)]
    together = pd.concat([rows.assign(condition=3 * c) for c, rows in enumerate(tables)])
    alone = {3 * c: needed_by_one(rows, measure, 0.01) for c, rows in enumerate(tables)}
    assert replications_needed(together, measure, 0.01) == alone
    assert len(set(alone.values())) > 2
