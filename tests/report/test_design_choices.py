"""`vary`, `[report]`, a Series' labels and the settings in force, through a stored study."""

import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import results as results_module

CODE = """
import numpy as np
import pandas as pd
from simstudy import Dataset, Estimate

def generate(streams, *, noise, n=300):
    "Two means, each from its own sample."
    return Dataset(streams.fresh.normal([1, 0], noise, (n, 2)), {"beta": [1, 0]})

def plain(data, rng, correction=1):
    return {"beta": Estimate(data.mean(0), sd=data.std(0, ddof=correction) / len(data) ** 0.5)}

def ridge(data, rng, penalty=0.0):
    return {"beta": pd.Series(data.mean(0) / (1 + penalty), ["age", "sex"])}
"""
RIDGE = {"estimator": "my-code.py:ridge", "vary": {"penalty": [0.1, 1, 10]}}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    (folder / "my-code.py").write_text(CODE)
    keys = {"seed": 1, "replications": 12, "data": {"generator": "my-code.py:generate"}}
    keys["factors"] = {"noise": [1, 2]}
    keys["methods"] = {"plain": {"estimator": "my-code.py:plain"}, "ridge": RIDGE}
    keys["report"] = {"reference": "ridge", "measures": ["rmse", "power"], "alpha": 0.01}
    return simstudy.Study.from_keys(keys, folder / "design.toml")


@pytest.fixture(scope="module")
def results(study):
    return simstudy.run(study, study.folder / "out", workers=1, quiet=True)


def test_each_value_is_a_method_with_a_column_and_pairs_by_position(results):
    rows = results.estimates
    assert set(rows["parameter"]) == {"beta[age]", "beta[sex]"}
    keys = ["noise", "replication", "parameter"]
    both = rows.dropna(subset="penalty").merge(rows.query("method == 'plain'"), on=keys)
    np.testing.assert_allclose(both["estimate_x"] * (1 + both["penalty_x"]), both["estimate_y"])
    assert len(both) == 2 * 12 * 2 * 3
    assert set(results.fits["penalty"].dropna()) == {0.1, 1, 10}
    assert set(results.summary(where={"penalty": 1})["method"]) == {"ridge (penalty=1)"}
    assert set(results.contrasts(measures="rmse")["n"]) == {12}


def test_a_varied_option_is_an_axis_along_which_other_methods_are_flat(results):
    figure = results.figure("rmse", groups="beta", where={"noise": 1})
    assert figure.get_supxlabel() == "penalty (log scale)"
    plain, ridge = (line.get_ydata() for line in figure.axes[0].lines if line.get_marker() in "os")
    assert len(set(plain)) == 1
    assert list(ridge) == list(results.summary(where={"noise": 1}, measures="rmse")["value"][1:])


def test_a_variant_has_the_fits_of_the_method_written_out(study):
    written = study.replace(methods={"ridge": {"estimator": "my-code.py:ridge", "penalty": 1}})
    assert written.plan().layout.methods[0].key == study.plan().layout.methods[2].key


def test_the_report_states_defaults_and_the_designs_choices(results):
    page = (
        (results.path / "report.html").read_text(encoding="utf-8").partition("Provenance</h2>")[0]
    )
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())
    for fact in (
        "n 300",
        "correction 1",
        "penalty (varied) 0.1, 1, 10",
        "α = 0.01",
        "its own sample",
    ):
        assert fact in text
    assert set(pd.read_csv(results.path / "contrasts.csv")["reference"]) == {"ridge (penalty=0.1)"}


def test_the_built_in_models_state_their_distributions_and_priors():
    keys = {"data": {"generator": "cmggum", "persons": 200}, "methods": {"m": {"priors": "paper"}}}
    settings = simstudy.Study(seed=1, replications=1, **keys).plan().settings
    assert settings["data"]["values"]["items_per_trait"] == [15]
    assert settings["data"]["values"]["locations"] == ["uniform(low -2, high 2)"]
    options = settings["methods"]["m"]["values"]
    assert "delta ~ normal(mean 0, sd 2)" in options["prior distributions"][0]
    assert options["max_draws"] == [20_000]


def test_a_run_keeps_the_reports_choices_until_the_design_changes_them(study, results, monkeypatch):
    written = []
    monkeypatch.setattr(
        results_module, "write_all", lambda digest, *_: written.append(digest) or []
    )
    copy = shutil.copytree(results.path, results.path.with_name("copy"))
    simstudy.load(copy).write(reference="plain")
    simstudy.run(study, copy, workers=1, quiet=True)
    simstudy.run(study.replace(title="Another"), copy, workers=1, quiet=True)
    simstudy.run(study.replace(report={"reference": "ridge (penalty=10)"}), copy, quiet=True)
    assert [digest.reference for digest in written] == ["plain", "plain", "ridge (penalty=10)"]


def test_a_list_in_place_of_vary_gets_a_hint(study):
    plan = study.replace(
        methods={"ridge": {"estimator": "my-code.py:ridge", "penalty": [1, 2]}}
    ).plan()
    assert "write vary = { penalty = [1, 2] }" in plan.hints[0]
    assert study.plan().hints == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"report": {"reference": "rigde"}}, "Did you mean `ridge`"),
        ({"report": {"measures": ["RMSE"]}}, "Did you mean `rmse`"),
        ({"report": {"colour": "noise"}}, "Did you mean `color`"),
        ({"report": {"x": "n"}}, "Unknown factor `n`"),
        ({"report": {"x": "penalty", "rows": "penalty"}}, "already has a place"),
        (
            {
                "report": {
                    "reference_values": [
                        {"measure": "bias", "value": 0, "where": {"method": "ols"}}
                    ]
                }
            },
            "Unknown level",
        ),
        ({"methods": {"ridge": RIDGE | {"vary": {"penalti": [1, 2]}}}}, "Did you mean `penalty`"),
        ({"methods": {"ridge": RIDGE | {"vary": {"penalty": [1, 1.0]}}}}, "duplicate"),
        ({"methods": {"ridge": RIDGE | {"vary": [1, 2]}}}, "write vary = "),
        ({"methods": {"ridge": RIDGE | {"penalty": 3}}}, "also sets it"),
    ],
)
def test_mistakes_are_refused_before_any_work(study, changes, message):
    with pytest.raises(simstudy.InputError, match=message):
        study.replace(**changes).plan()
