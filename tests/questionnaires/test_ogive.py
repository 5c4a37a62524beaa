"""`compare` and `score` with the ogive models, on one small test of two subtests."""

import json

import numpy as np
import pandas as pd
import pytest

import simstudy
from scripts.support.simulated import simulate
from simstudy import InputError
from simstudy.irt.build import build_model
from simstudy.irt.io.item_files import record_of
from simstudy.irt.naming import columns_of
from simstudy.irt.parameters import Parameters
from simstudy.questionnaires import Fit
from simstudy.questionnaires.scoring import _saved_draws

TRAITS = {"A": "1-6", "B": "7-12"}
MODELS = ADDITIVE, CORRELATED, COMPOSITE = (
    "ogive-additive",
    "ogive-multi-unidimensional",
    "ogive-hierarchical-2",
)


@pytest.fixture(scope="module")
def answers():
    data = simulate(1, model=CORRELATED, persons=200, traits=2, items_per_trait=6, correlation=0.5)
    table = pd.DataFrame(data.data.values.astype(float)).add_prefix("q")
    table.iloc[0], table.iloc[1, :6] = np.nan, np.nan
    return table


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("ogive")


@pytest.fixture(scope="module")
def compared(answers, out):
    return simstudy.compare(answers, TRAITS, models=MODELS, weights=[0.25, 0.75], out=out)


@pytest.mark.slow
def test_bayes_factors_come_with_their_errors_and_priors(compared, out):
    table = pd.read_csv(out / "comparison.csv", index_col="model")
    evidence = table["log_marginal_likelihood"]
    assert table["log_bayes_factor"].tolist() == pytest.approx(evidence - evidence.iloc[0])
    assert evidence[CORRELATED] > evidence[ADDITIVE]
    assert table["log_marginal_likelihood_mcse"].between(0.001, 0.5).all()
    assert "alpha0 ~ half-normal(sd 2)" in table.loc[ADDITIVE, "priors"]
    assert table.loc[ADDITIVE, "priors"] in (out / "report.html").read_text(encoding="utf-8")
    assert len(compared.figure().axes) == 3


@pytest.mark.slow
def test_models_with_one_posterior_share_a_fit(compared):
    plain, composite = compared.fits[CORRELATED], compared.fits[COMPOSITE]
    pd.testing.assert_frame_equal(plain.criteria, composite.criteria)
    pd.testing.assert_frame_equal(plain.draws, composite.draws)
    assert list(plain.reliability["trait"]) == ["A", "B"]
    weighted = 0.25 * plain.scores["eap_A"] + 0.75 * plain.scores["eap_B"]
    assert composite.scores["eap_general"].to_numpy() == pytest.approx(weighted, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_saved_fit_gives_general_and_specific_scores(compared, answers, out, model):
    fitted, again = compared.fits[model].scores, simstudy.score(answers, out / model)
    assert list(again.columns) == list(fitted.columns)
    for ability in compared.fits[model].parameters.abilities:
        # The sampler's own scores have Monte Carlo errors of up to 1/√400 of their SEs.
        gap = (again[f"eap_{ability}"] - fitted[f"eap_{ability}"]) / fitted[f"eap_se_{ability}"]
        assert gap.std() < 0.1
        # With the items taken as known, the additive model's ratio would be 0.91.
        assert 0.97 < (again[f"eap_se_{ability}"] / fitted[f"eap_se_{ability}"]).mean() < 1.03


@pytest.mark.slow
def test_a_fit_without_its_draws_says_that_its_errors_are_too_small(compared, answers, tmp_path):
    (tmp_path / "fit.json").write_text(json.dumps(compared.fits[ADDITIVE].record))
    with pytest.warns(UserWarning, match="too small"):
        known = simstudy.score(answers, tmp_path)
    averaged = compared.fits[ADDITIVE].score(answers)
    assert known["map_A"].equals(averaged["map_A"])
    for column in ("eap_se_A", "map_se_A"):
        assert known[column].mean() < 0.97 * averaged[column].mean()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("cmggum", {"identification": "marker"}),
        ("ogive-hierarchical-1", {}),
        (COMPOSITE, {"weights": [1, 2, 3]}),
        (ADDITIVE, {"general_correlations": True}),
    ],
)
def test_the_table_of_draws_gives_back_the_items_and_covariances(model, options):
    data = simulate(1, model=CORRELATED, persons=10, traits=3, items_per_trait=3).data
    built, rng = build_model(data.structure, model, **options), np.random.default_rng(0)
    items = rng.uniform(0.5, 1, (4, len(built.rows), 9))
    items[:, data.structure.from_slots(built.fixed)] = 1
    factors = rng.uniform(0.1, 0.9, (4, 3, 3))
    values = {parameter.name: factors[:, 0] for parameter in built.population.parameters}
    if model == COMPOSITE:
        factors /= np.linalg.norm(factors, axis=2, keepdims=True)
        factors = np.vstack([np.eye(3), options["weights"]]) @ factors
    elif values:
        links, factors = factors[:, 0], np.tile(np.eye(4), (4, 1, 1))
        factors[:, :3, 3] = links
        if model == ADDITIVE:
            factors[:, range(3), range(3)] = np.sqrt(1 - links**2)
    drawn = Parameters(built.family, data.structure, items, factors @ factors.mT, values)

    columns = columns_of(built)
    table = pd.DataFrame(columns.gather(drawn).T, columns=columns.names)
    record = record_of(drawn.map(lambda array: array.mean(0)))
    record |= {"model": model, "options": options, "correlated": True, "details": {"draws": 4}}
    draws = _saved_draws(Fit(record, built.family, lambda _: table))
    assert draws.items[0] == pytest.approx(items)
    assert draws.covariance[0] == pytest.approx(drawn.covariance)


def test_a_table_of_additive_items_scores(answers):
    items = pd.DataFrame({"item": answers.columns, "trait": np.repeat(["A", "B"], 6)})
    scores = simstudy.score(answers, items.assign(alpha=0.5, gamma=0, alpha0=1), model=ADDITIVE)
    assert scores["eap_general"][2:].corr(answers.sum(axis=1)) > 0.99
    with pytest.raises(InputError, match="general slopes"):
        simstudy.score(answers, items.assign(alpha=0.5, gamma=0, alpha0=1), model=CORRELATED)
    assert "eap_B" in simstudy.score(answers, items.assign(alpha=0.5, gamma=0), model=CORRELATED)
    with pytest.raises(InputError, match="Rename that subtest"):
        named = items.replace("B", "general").assign(alpha=0.5, gamma=0, alpha0=1)
        simstudy.score(answers, named, model=ADDITIVE)
    with pytest.raises(InputError, match="folder of a saved fit"):
        simstudy.score(answers, items.assign(alpha=0.5, gamma=0), model=COMPOSITE)


@pytest.mark.parametrize("value", [2, -1, 0.5])
def test_other_answers_are_refused_with_their_place(command, answers, tmp_path, value):
    answers.assign(q4=answers["q4"].mask(answers.index == 7, value)).to_csv(
        tmp_path / "a.csv", index_label="id"
    )
    status, text = command(
        "fit", tmp_path / "a.csv", "--out", tmp_path / "out", "--model=ogive-unidimensional"
    )
    assert status == 2
    assert "column `q4`, row 9" in " ".join(text.split())


@pytest.mark.slow
def test_a_reversed_item_is_named_and_then_reversed_by_fit_and_score(
    command, compared, answers, tmp_path
):
    """These fits reuse the programs that the comparison compiled."""
    long = answers.assign(q8=1 - answers["q8"], id=answers.index).melt("id", var_name="item")
    long.to_csv(data := tmp_path / "long.csv", index=False)
    status, text = command("compare", data, "--out", tmp_path / "out")
    assert (status, "--long id,item,value" in text) == (2, True)

    method = {"model": COMPOSITE, "weights": [0.25, 0.75], "long": "id,item,value"}
    with pytest.warns(UserWarning, match=r"Reversed items: .*: q8 \(r = -0\.\d+\)"):
        mistaken = simstudy.fit(data, TRAITS, **method)
    findings = mistaken.findings
    assert "--reverse" in findings["Reversed items"]
    assert "no sign of misfit" not in findings["Predictive check"]

    clean, mended = compared.fits[COMPOSITE], simstudy.fit(data, TRAITS, reverse="q8", **method)
    pd.testing.assert_frame_equal(mended.estimates, clean.estimates)
    assert not mended.cautions
    assert mended.record["answers"] == mistaken.record["answers"]  # so it may replace that fit

    (tmp_path / "fit.json").write_text(json.dumps(mended.record))
    (tmp_path / "stored").mkdir()
    mended.draws.to_parquet(tmp_path / "stored" / "draws.parquet")
    expected = clean.score(answers)["eap_B"].to_numpy()
    for flags in ([], ["--reverse=q8", "--long=id,item,value"]):
        assert command("score", data, "--items", tmp_path, "--out", tmp_path / "a", *flags)[0] == 0
        assert pd.read_csv(tmp_path / "a")["eap_B"].to_numpy() == pytest.approx(expected)
