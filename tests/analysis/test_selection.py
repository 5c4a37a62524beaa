import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.analysis.selection import selection_rates

LOWEST = {"criteria": {"aic": "lowest"}}


def rates(values, selection=LOWEST, policy="include", unconverged=(), silent=""):
    """``values`` lists each method's criterion by replication, with None for a failed fit."""
    rows = [
        (method, number, "other" if method == silent else "aic", value)
        for method, own in values.items()
        for number, value in enumerate(own)
        if value is not None
    ]
    table = pd.DataFrame(rows, columns=["method", "replication", "parameter", "estimate"])
    slow = [row[:2] in unconverged for row in rows]
    table = table.assign(
        condition=0,
        method=pd.Categorical(table["method"], list(values)),
        status=np.where(slow, "unconverged", "ok"),
    )
    shuffled = table.sample(frac=1, random_state=0)
    return selection_rates(shuffled, selection, policy).set_index("method")


def test_methods_are_paired_by_replication():
    values = {"a": [1, 20, 300, 4000], "b": [2, 21, 301, 3999]}
    found = rates(values)
    assert found["value"].tolist() == [0.75, 0.25]
    assert found["mcse"].tolist() == pytest.approx([np.sqrt(0.75 * 0.25 / 4)] * 2)
    assert rates(values, {"criteria": {"aic": "highest"}})["value"].tolist() == [0.25, 0.75]


def test_nobody_wins_because_a_rival_failed():
    found = rates({"a": [5, 5, 5, 5, 1], "b": [None, np.nan, np.inf, 1, 5]})
    assert found[["value", "n"]].to_numpy().tolist() == [[0.5, 2], [0.5, 2]]
    lost = rates({"a": [5, 5], "b": [None, None]})
    assert lost["value"].isna().all()
    assert lost["note"].str.startswith("no replication").all()


def test_unconverged_fits_follow_the_policy():
    values, slow = {"a": [1, 1, 3], "b": [2, 2, 2]}, [("b", 2)]
    assert rates(values, unconverged=slow).loc["a", "value"] == pytest.approx(2 / 3)
    assert rates(values, LOWEST, "exclude", slow).loc["a", ["value", "n"]].tolist() == [1, 2]


def test_a_class_wins_through_any_member_and_ties_are_shared():
    values = {"a": [1, 9, 9, 1], "b": [9, 1, 9, 1], "c": [5, 5, 5, 1]}
    found = rates(values, LOWEST | {"classes": {"ab": ["a", "b"]}})
    assert found["value"].tolist() == [0.625, 0.625, 0.375]
    assert "class ab" in found.loc["b", "note"]


def test_a_method_without_the_criterion_does_not_compete():
    found = rates({"a": [1, 3], "b": [2, 2], "c": [0, 0]}, silent="c")
    assert found["value"].dropna().to_dict() == {"a": 0.5, "b": 0.5}
    assert "does not return" in found.loc["c", "note"]


def test_nobody_wins_without_a_rival():
    assert rates({"a": [1, 3], "b": [0, 0]}, silent="b")["value"].isna().all()
    misspelt = rates({"a": [1, 3], "b": [0, 0]}, {"criteria": {"AIC": "lowest"}})
    assert misspelt["n"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"criteria": {"aic": "smallest"}}, "'highest' or 'lowest'"),
        (LOWEST | {"clases": {}}, "Did you mean `classes`"),
        (LOWEST | {"classes": {"x": ["lien"]}}, "Did you mean `line`"),
        (LOWEST | {"classes": {"x": ["line"], "y": ["line"]}}, "listed twice"),
        (LOWEST | {"classes": {"line": ["curve"]}}, "name of another method"),
        (LOWEST | {"classes": {"x": ["line", "curve"]}}, "two or more"),
    ],
)
def test_a_mistaken_selection_is_refused(selection, message):
    with pytest.raises(InputError, match=message):
        simstudy.Study(min, methods={"line": min, "curve": min}, seed=1, selection=selection)
