"""Researchers' own generators in whole studies, and designs that are refused before any fit."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy import Dataset, InputError, Study
from simstudy.irt import Responses, simulate

ROOT = Path(__file__).parents[2]
GRADED = runpy.run_path(str(ROOT / "designs" / "graded.py"))["graded"]
ANSWERS = Responses.from_array(np.zeros((20, 4)), categories=3)


def plan(generator="cmggum", data=None, method=None, **keys):
    if isinstance(generator, str):
        data = {"persons": 50, **(data or {})}
    methods = {name: {"estimator": name, **(method or {})} for name in ("gibbs", "nuts")}
    data = {"generator": generator, **(data or {})}
    return Study(data=data, methods=methods, replications=1, seed=1, **keys).plan()


def test_the_manuals_generators_are_recovered_whichever_way_the_fit_faces(tmp_path):
    page = (ROOT / "docs" / "cmggum.md").read_text()
    (tmp_path / "mine.py").write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", page)))
    plan(f"{tmp_path}/mine.py:skipping", method={"outcomes": ["persons"]})
    methods = {
        name: {"estimator": "map", "anchors": [anchor], "outcomes": ["persons"]}
        for name, anchor in (("forwards", "1"), ("backwards", "-1"))
    }
    data = {"generator": f"{tmp_path}/mine.py:by_hand", "persons": 1000}
    study = Study(data=data, methods=methods, replications=1, seed=1)
    estimates = simstudy.run(study, out=tmp_path / "out", workers=1, report=False).estimates
    found = estimates.pivot(index="parameter", columns="method", values="estimate")
    np.testing.assert_allclose(found["backwards"], found["forwards"], atol=0.01)
    locations = estimates.query("group == 'location'")
    assert locations["truth"].tolist() == np.linspace(2, -2, 10).tolist() * 2
    assert (abs(locations["estimate"] - locations["truth"]) < 6 * locations["sd"]).all()
    assert locations["sd"].max() < 0.5  # so a backward trait would be far outside that bound
    assert {"person_rmse[1]", "person_correlation[1]", "true_reliability[1]"} < set(found.index)


def test_persons_are_refused_without_true_traits():
    def generate(streams):
        return Dataset(ANSWERS, {"delta": np.zeros(4)})

    plan(generate, method={"outcomes": ["reliability"]})
    with pytest.raises(InputError, match='Add them to its truth as "theta"'):
        plan(generate, method={"outcomes": ["persons"]})


@pytest.mark.parametrize(
    ("generator", "data"),
    [
        ("cmggum", {"model": f"{ROOT}/designs/graded.py:graded"}),
        (lambda streams: simulate(streams, persons=20, model=GRADED), {}),
        (lambda streams: Dataset(ANSWERS, {"alpha": np.ones(4), "b": np.zeros((4, 2))}), {}),
    ],
)
def test_another_models_answers_are_not_fitted_by_the_default_unasked(generator, data):
    plan(generator, data, {"model": "cmggum"})
    with pytest.raises(InputError, match="Say which model"):
        plan(generator, data)


LISTED = {"slopes": 1, "locations": "even", "thresholds": [-2, -1, 0]}


@pytest.mark.parametrize(
    ("data", "factors", "words"),
    [
        ({}, {"correlation": [0.2, 0.8]}, "One trait has no correlation"),
        ({"correlation": 0.5}, {"missing": [0, 0.1]}, "One trait has no correlation"),
        ({"thresholds": [1.9, 1.3, 0.7]}, {"missing": [0, 0.1]}, "mirt's signs"),
        ({"traits": 1}, {"correlation": [0.2, 0.8], "missing": [0, 0.1]}, "One trait"),
        ({"model": "ogive-unidimensional", "traits": 2}, {"correlation": [0, 0.5]}, "not use"),
        ({"model": "ogive-additive", "traits": 2}, {"loadings": [1, 2]}, "does not use"),
        (
            {"model": "ogive-hierarchical-1", "traits": 2, "loadings": 1},
            {"correlation": [0.2, 0.8]},
            "already settles",
        ),
        (LISTED, {"first_slope": [1, 2]}, "gives them all"),
        (LISTED, {"item_set": [1, 2]}, "none is drawn"),
    ],
)
def test_a_factor_that_changes_nothing_is_refused(data, factors, words):
    with pytest.raises(InputError, match=words):
        plan(data=data, method={"model": "cmggum"}, factors=factors)


def test_a_factor_that_some_conditions_use_is_accepted():
    factors = {"traits": [1, 3], "correlation": [0.2, 0.8], "item_set": [1, 2]}
    assert len(plan(factors=factors).layout.conditions) == 8


def select(criterion, best):
    method = {"outcomes": ["persons", "dic", "score_correlations", "chi_square"]}
    selection = {"criteria": {criterion: best}}
    return plan(method=method, factors={"traits": [1, 2]}, selection=selection)


@pytest.mark.parametrize(
    "criterion", ["dic", "person_rmse[2]", "score_correlation[1,2]", "chi_square_rejects"]
)
def test_a_recorded_criterion_is_accepted(criterion):
    assert len(select(criterion, "lowest").layout.conditions) == 2


@pytest.mark.parametrize(
    ("criterion", "words"),
    [
        ("dicc", "Did you mean `dic`"),
        ("dic[1]", "Did you mean `dic`"),
        ("person_rsme[1]", "Did you mean `person_rmse`"),
        ("person_rmse", r'Use one of: "person_rmse\[1\]"'),
        ("person_rmse[3]", "Use one of"),
        ("score_correlation[2,1]", "Use one of"),
        ("misfit_share_pairs", 'Add "item_fit"'),
        ("person_correlation[1]", 'Write "highest"'),
    ],
)
def test_a_criterion_that_is_not_recorded_is_refused_beside_any_outcome(criterion, words):
    with pytest.raises(InputError, match=words):
        select(criterion, "lowest")
