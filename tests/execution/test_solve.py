from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.execution import rounds
from simstudy.report.findings import findings

DESIGN = Path(__file__).parents[2] / "designs" / "sample-size.toml"
SOLVE = {"factor": "n", "between": [10, 500], "measure": "power", "target": 0.8, "tolerance": 0.1}


def study(**changes):
    return simstudy.Study.from_file(DESIGN, check=False).replace(**{"solve": SOLVE} | changes)


def text_of(results, **choices):
    return " ".join(finding.text for finding in findings(results.digest(**choices)))


def two_means(streams, *, n, effect):
    beta = effect * np.array([0.2, 0.8])
    return simstudy.Dataset((streams.fresh.normal(beta, n**-0.5), n), {"beta": beta})


def z_tests(data, rng, *, shrink=1):
    means, n = data
    return {"beta": simstudy.Estimate(means, sd=np.full(2, shrink * n**-0.5))}


def test_a_solution_says_what_it_is_of_and_whose_tests_are_invalid(tmp_path):
    methods = {"sound": z_tests, "liberal": {"estimator": z_tests, "shrink": 0.5}}
    averaged = simstudy.Study(
        seed=1, generator=two_means, factors={"effect": [0, 1]}, methods=methods, solve=SOLVE
    )
    options = {"workers": 1, "report": False, "quiet": True}
    results = simstudy.run(averaged, tmp_path, **options)
    assert "at which average power at α = 0.05 is 0.8" in text_of(results)
    assert "Type I error is inflated, above Bradley's band of 2.5% to 7.5%, for liberal" in text_of(
        results
    )
    assert "Put these in [report]" in text_of(results, alpha=0.02)

    single = simstudy.run(averaged.replace(solve=SOLVE | {"group": "beta[1]"}), tmp_path, **options)
    assert "at which power for beta[1] at α = 0.05 is 0.8" in text_of(single)
    found = single.solutions.query("effect == 1 and method == 'sound'")["solution"].item()
    assert found == pytest.approx((2.8 / 0.2) ** 2, rel=0.2)  # four SEs


@pytest.mark.slow
def test_a_search_is_the_same_after_an_interruption_and_on_more_workers(tmp_path, monkeypatch):
    whole = simstudy.run(study(), tmp_path / "whole", workers=1, quiet=True)
    table = pd.read_csv(whole.path / "solutions.csv")
    assert list(table)[:6] == ["d", "method", "group", "solution", "lower", "upper"]
    assert list(table["solution"]) == pytest.approx([63.77, 25.52], rel=0.2)  # four SEs
    assert table["replications"].sum() == len(whole.fits)

    advance, calls = rounds._advance_searches, iter(range(3))

    def advance_three_times(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        advance(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rounds, "_advance_searches", advance_three_times)
        simstudy.run(study(), tmp_path / "parts", workers=1, quiet=True)
    assert 0 < len(simstudy.load(tmp_path / "parts").fits) < len(whole.fits)
    assert "The search is not finished" in text_of(simstudy.load(tmp_path / "parts"))
    resumed = simstudy.run(study(), tmp_path / "parts", workers=2, report=False, quiet=True)
    pd.testing.assert_frame_equal(resumed.solutions, whole.solutions, check_exact=True)
    pd.testing.assert_frame_equal(resumed.estimates, whole.estimates, check_exact=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"replications": 100}, "decides the replications"),
        ({"factors": {"d": [0.5], "n": [10, 20]}}, "Remove its other values"),
        ({"common_random_numbers": True}, "independent levels"),
        ({"solve": SOLVE | {"factor": "N"}}, "solve.factor.*Did you mean `n`"),
        ({"solve": SOLVE | {"between": [500, 10]}}, "lower end first"),
        ({"solve": SOLVE | {"between": [0, 1]}}, "write decimals"),
        ({"solve": SOLVE | {"target": 80}}, "between 0 and 1"),
        ({"solve": SOLVE | {"measure": "mean_absolute_bias"}}, "Unknown measure"),
    ],
)
def test_a_mistaken_search_is_refused_before_any_work(changes, message):
    with pytest.raises(simstudy.InputError, match=message):
        study(**changes).plan()
