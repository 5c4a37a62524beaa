"""Groups and covariates in real files."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.irt import plugins
from simstudy.irt.io.item_files import read_item_bank
from simstudy.irt.io.responses import read_responses

ITEMS = [f"q{number}" for number in range(1, 9)]


def simulated(**settings):
    streams = SimpleNamespace(fixed=np.random.default_rng(0), fresh=np.random.default_rng(0))
    return plugins.cmggum(streams, items_per_trait=8, categories=3, **settings).data


@pytest.fixture(scope="module")
def table():
    data = simulated(
        model="graded",
        persons=1200,
        groups={"men": {}, "women": {"mean": 0.5}},
        covariates={"age": 0.4},
        dif={"items": [3], "location": 0.8},
    )
    background = {
        "sex": np.array(["men", "women"])[data.group],
        "years": 40 + 10 * data.covariates[:, 0],
    }
    return pd.DataFrame(data.values + 1, columns=ITEMS).assign(**background)


def read(table, **options):
    return read_responses(table, **options).responses


def test_a_group_is_the_same_however_it_is_typed(table):
    typed = table.assign(
        sex=table["sex"].mask(table.index % 3 == 1, table["sex"].str.upper() + " ")
    )
    np.testing.assert_array_equal(read(typed, group="Sex").group, table["sex"] == "women")
    assert read(table, group="sex", reference="Women").structure.groups == ("women", "men")


def test_a_named_column_is_no_item_and_numbers_sort_as_numbers(table):
    found = read(table.assign(arm=np.resize([10, 2], len(table))), group="arm")
    assert (found.structure.items, found.structure.groups) == (tuple(ITEMS), ("2", "10"))


def test_numbers_are_centred_and_words_become_indicators(table):
    found = read(table, covariates="years,sex")
    assert found.structure.covariates == ("years", "sex=women")
    expected = np.column_stack([table["years"] - table["years"].mean(), table["sex"] == "women"])
    np.testing.assert_allclose(found.covariates, expected, atol=1e-9)


def test_a_long_file_has_the_same_groups(table):
    long = table.reset_index(names="id").melt(
        ["id", "sex", "years"], var_name="item", value_name="resp"
    )
    found = read(long, long="id,item,resp", group="sex")
    np.testing.assert_array_equal(found.group, read(table, group="sex").group)


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda t: t, {"group": "gender"}, "No column beside the items is named `gender`"),
        (lambda t: t, {"group": "years"}, "different values"),
        (lambda t: t, {"group": "sex", "reference": "boys"}, "no group `boys`"),
        (lambda t: t, {"group": "sex", "covariates": "sex"}, "collinear with the groups"),
        (lambda t: t, {"dif": "all"}, "sees none"),
        (lambda t: t.assign(sex=["other", *t["sex"][1:]]), {"group": "sex"}, "`other` has 1 of"),
        (
            lambda t: t.assign(years=[None, *t["years"][1:]]),
            {"covariates": "years"},
            "missing for 1",
        ),
        (
            lambda t: t.assign(years=[-9, *t["years"][1:]]),
            {"covariates": "years", "missing": -9},
            "`-9`",
        ),
        (lambda t: t.assign(years=["4o", *t["years"][1:]]), {"covariates": "years"}, "has `4o`"),
        (lambda t: t.assign(years=["1,200", *range(1199)]), {"covariates": "years"}, "thousands"),
        (lambda t: t.assign(sex=["mne", *t["sex"][1:]]), {"covariates": "sex"}, "have `mne`"),
        (lambda t: t.assign(years=[-99, *t["years"][1:]]), {"covariates": "years"}, "stands apart"),
        (lambda t: t.assign(years=30), {"covariates": "years"}, "same for everybody"),
        (
            lambda t: t.mask(
                np.equal.outer((t["sex"] == "men").to_numpy(), np.arange(10) < 4)
                & (np.arange(10) < 8)
            ),
            {"group": "sex"},
            "no common item",
        ),
    ],
)
def test_a_background_that_cannot_serve_is_refused_before_the_fit(table, change, options, words):
    with pytest.raises(InputError, match=words):
        simstudy.fit(change(table), {"t": ITEMS}, **options)


@pytest.mark.parametrize("estimator", ["map", pytest.param("gibbs", marks=pytest.mark.slow)])
def test_a_fit_reports_impact_and_dif_and_scores_alike_when_reopened(table, tmp_path, estimator):
    options = {"model": "graded", "group": "sex", "covariates": "years", "estimator": estimator}
    fit = simstudy.fit(table, out=tmp_path, **options)
    estimates = fit.estimates.set_index("parameter")
    for name, truth in {
        "group_mean[women,1]": 0.5,
        "effect[years,1]": 0.04,
        "dif_b[q3,women]": 0.8,
    }.items():
        assert (
            abs(estimates.at[name, "estimate"] - truth) < 4 * estimates.at[name, "sd"] < truth * 1.1
        )
    assert fit.dif.loc[fit.dif["differs"], "item"].tolist() == ["q3"]
    assert fit.dif.set_index("item")["signed_difference"].idxmin() == "q3"
    assert "q3 in group women" in fit.findings["DIF"]
    assert {"dif.csv", "impact.csv", "dif.png"} <= {file.name for file in tmp_path.rglob("*")}

    reopened = simstudy.load_fit(tmp_path)
    pd.testing.assert_frame_equal(reopened.dif, fit.dif)
    women = table.tail(100)
    errors = (reopened.score(women)["eap"] - fit.scores["eap"].tail(100)) / fit.scores[
        "eap_se"
    ].tail(100)
    assert np.sqrt(np.mean(errors**2)) < (0.1 if estimator == "gibbs" else 1e-3)
    assert fit.findings["Impact"].endswith("on trait 1. Both are given the covariates.")
    bank = read_item_bank(tmp_path, fit.parameters.family.specific).parameters
    explained = estimates.at["effect[years,1]", "estimate"] ** 2 * table["years"][:600].var()
    assert bank.covariance[0, 0] == pytest.approx(1 + explained, rel=1e-3)
    with pytest.raises(InputError, match="far outside"):
        reopened.score(women.head(1).assign(years=999))
    with pytest.raises(InputError, match="`sex`"):
        reopened.score(women.drop(columns="sex"))


@pytest.mark.slow
def test_a_comparison_reverses_items_for_its_dominance_models_alone():
    data = simulated(persons=800, locations=[-2, -1.8, -1.5, 0, 1.3, 1.5, 1.8, 2], slopes=1.2)
    comparison = simstudy.compare(
        pd.DataFrame(data.values, columns=ITEMS), models=["graded", "cmggum"], estimator="map"
    )
    assert comparison.best == "cmggum"
    assert comparison.fits["cmggum"].record["coding"]["reverse"] == []
    reversed_items = set(comparison.fits["graded"].record["coding"]["reverse"]) - {"q4"}
    assert reversed_items in (set(ITEMS[:3]), set(ITEMS[4:]))
    row = comparison.table.set_index("model").loc["graded"]
    assert row["bic"] == pytest.approx(-2 * row["log_likelihood"] + 24 * np.log(800))
