import math

import numpy as np
import pytest

from simstudy.analysis import performance
from simstudy.analysis.precision import MEASURES, replications_needed


def test_the_least_precise_method_decides(simulate):
    rows = simulate(50, 1, ("a", "b"))
    worst = (rows["estimate"] - rows["truth"]).groupby(rows["method"]).var().max()
    assert replications_needed(rows, "bias", 0.01) == math.ceil(worst / 0.01**2)
    assert replications_needed(rows, "bias", 1.0) <= 50


@pytest.mark.parametrize("measure", MEASURES)
def test_the_answer_reaches_the_target(simulate, measure):
    def rows(replications):
        table = simulate(replications, 3, ("a", "b"))
        return table.assign(
            truth=table["truth"] / 4, estimate=table["estimate"] - table["truth"] * 0.75
        )

    def worst(table):
        return performance(table, "method", measures=measure)["mcse"].max()

    target = worst(rows(1000)) / 2
    # Both SEs are estimates, each good to about 5%.
    assert worst(rows(replications_needed(rows(1000), measure, target))) == pytest.approx(
        target, rel=0.25
    )


@pytest.mark.parametrize("parameters", [1, 5])
@pytest.mark.parametrize(("measure", "sd"), [("coverage", 100), ("power", 100), ("coverage", 1e-9)])
def test_all_or_none_does_not_stop_early(simulate, parameters, measure, sd):
    assert replications_needed(simulate(20, parameters).assign(sd=sd), measure, 0.01) > 1000
    assert replications_needed(simulate(2000, parameters).assign(sd=sd), measure, 0.01) < 2000


def test_an_outcome_that_is_always_zero_is_a_proportion(simulate):
    rows = simulate(20, 1).assign(truth=np.nan, estimate=0.0, group="rejected")
    assert replications_needed(rows, "mean", 0.01) > 1000


def test_failures_call_for_more(simulate):
    rows = simulate(100, 1)
    half = rows[rows["replication"] % 2 == 0]
    renumbered = half.assign(replication=half["replication"] // 2)
    needed, without = (replications_needed(t, "bias", 0.001) for t in (half, renumbered))
    assert needed == pytest.approx(2 * without, abs=2)


def test_too_few_ask_for_more_and_a_hopeless_target_for_none(simulate):
    assert replications_needed(simulate(2), "empirical_se", 10) == 4
    assert replications_needed(simulate().drop(columns="sd"), "coverage", 0.01) == 0
    assert replications_needed(simulate().iloc[:0], "bias", 0.01) == 0
