from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy.execution import rounds

DESIGN = Path(__file__).parents[2] / "designs" / "sample-size.toml"
SOLVE = {"factor": "n", "between": [10, 500], "measure": "power", "target": 0.8, "tolerance": 0.1}


def study(**changes):
    return simstudy.Study.from_file(DESIGN, check=False).replace(**{"solve": SOLVE} | changes)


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
