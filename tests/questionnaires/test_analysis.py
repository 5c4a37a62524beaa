import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from monte_carlo import confirmed

import simstudy
from simstudy import InputError
from simstudy.irt import plugins
from simstudy.irt.estimators.progress import FINISHED, listening
from simstudy.questionnaires.reporting.findings import of_comparison

EXAMPLE = Path(__file__).parents[2] / "examples" / "tattoo"


def test_correlated_traits_favour_the_multidimensional_model(comparison):
    best, rival = (row for _, row in comparison.table.iterrows())
    assert (best["model"], best["elpd_diff"]) == ("cmggum", 0)
    assert comparison.table["converged"].all()
    assert rival["elpd_diff"] < -3 * rival["elpd_diff_se"] < 0
    assert rival["log_bayes_factor"] < -4 * rival["log_bayes_factor_mcse"] < 0
    assert rival["log_pseudo_bayes_factor"] == rival["log_cpo"] - best["log_cpo"] < 0
    assert (comparison.reliability.set_index("model").loc["cmggum", "length_increment"] > 0).all()
    joint, apart = (row for _, row in comparison.correlations.iterrows())
    assert abs(joint["direct"] - 0.8) < 4 * joint["sd"]
    assert 0 < apart["of_scores"] < joint["direct"]


def test_a_bayes_factor_names_the_priors_in_which_the_models_differ(comparison, folder):
    finding = of_comparison(comparison)["Bayes factor"]
    assert "Only cmggum has uniform correlations." in finding
    assert "alpha" not in finding
    assert comparison.table["priors"][1] in (folder / "report.html").read_text(encoding="utf-8")


def test_every_person_keeps_their_row(fit, survey):
    scores = fit.scores
    assert scores.index.equals(survey.index)
    assert scores["id"].tolist() == survey["id"].tolist()
    assert scores.iloc[0, 1:].tolist() == pytest.approx([0, *[0, 1] * 4])
    assert np.isfinite(scores.iloc[1:, 1:].to_numpy(float)).all()
    assert fit.pointwise.index.equals(survey.index[1:])


@pytest.mark.slow
@confirmed
def test_another_seed_gives_the_same_answer(survey, traits, trial):
    one, other = (
        simstudy.fit(survey, traits, seed=trial.seed + seed, min_ess=400 * trial.length).estimates
        for seed in (1, 7)
    )
    mcse = np.sqrt(sum(table["sd"] ** 2 / table["ess_bulk"] for table in (one, other)))
    assert not one["estimate"].equals(other["estimate"])
    trial.assert_standard_normal((one["estimate"] - other["estimate"]) / mcse)


def test_draws_convert_to_arviz(fit):
    import arviz_stats

    summary = arviz_stats.summary(fit.to_arviz(), round_to="none")
    own = fit.estimates.set_index("parameter").loc[summary.index]
    assert len(own) == len(fit.estimates)
    assert summary["mean"].to_numpy() == pytest.approx(own["estimate"], abs=1e-5)
    assert summary["r_hat"].to_numpy() == pytest.approx(own["rhat"], abs=1e-4)


def test_a_saved_fit_reopens_and_scores(fit, folder, survey):
    reopened = simstudy.load_fit(folder / "cmggum")
    for name in ("estimates", "scores", "criteria", "item_fit", "draws", "pointwise"):
        pd.testing.assert_frame_equal(getattr(reopened, name), getattr(fit, name))
    scores = simstudy.score(survey[survey.columns[::-1]], folder / "cmggum")
    assert scores["map_A"].to_numpy() == pytest.approx(fit.scores["map_A"], abs=1e-9)
    # The sampler's own scores have Monte Carlo errors of up to 1/√400 of their SEs.
    assert ((scores["eap_A"] - fit.scores["eap_A"]) / scores["eap_se_A"]).std() < 0.1
    assert (scores["eap_se_A"] / fit.scores["eap_se_A"]).mean() == pytest.approx(1, abs=0.03)


def test_scoring_loads_neither_jax_nor_matplotlib(comparison, folder, survey, tmp_path):
    survey.to_csv(tmp_path / "new.csv", index=False)
    code = (
        "import sys, simstudy; simstudy.score(sys.argv[1], sys.argv[2], out=sys.argv[3]); "
        "assert not {'jax', 'matplotlib'} & sys.modules.keys()"
    )
    paths = tmp_path / "new.csv", folder / "cmggum", tmp_path / "scores.csv"
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


def test_a_saved_fit_is_a_designs_truth(fit, folder):
    class Streams:
        fixed = fresh = np.random.default_rng(0)

    data = plugins.cmggum(Streams, persons=50, items=str(folder / "cmggum"))
    assert data.data.values.shape == (50, 12)
    for row in fit.estimates.itertuples():
        assert data.truth[row.parameter] == pytest.approx(row.estimate, abs=1e-5)


def test_users_text_stays_text(comparison, folder):
    for page in (folder / "report.html", folder / "ggum" / "report.html"):
        text = page.read_text(encoding="utf-8")
        assert "&lt;b&gt;$B$" in text
        assert "<b>$B$" not in text
        assert text.count("<img ") == text.count('<img src="data:image/png') >= 5
    assert pd.read_csv(folder / "ggum" / "predictive.csv")["item"][0] == "'=q1"


def test_figures_take_chosen_items(fit):
    assert len(fit.figure("categories", items="q4").axes) == 1
    with pytest.raises(InputError, match="Unknown item `q40`"):
        fit.figure("expected", items=["q40"])


def test_an_unconverged_fit_warns_and_scores_nobody(survey, traits):
    with pytest.warns(UserWarning, match="not converged"):
        fit = simstudy.fit(survey, traits, max_draws=50)
    assert not fit.converged
    with pytest.raises(InputError, match="has not converged"):
        fit.score(survey)


def test_scores_match_scoreggum(outside_data):
    """The bound is the error of its 30 nodes for a normal posterior, plus their short reach."""
    data, items = (outside_data / f"ggum2004_ex1_{name}" for name in ("data.csv", "pars.txt"))
    theirs = pd.read_csv(outside_data / "ggum2004_ex1_ScoreGGUM_eap.csv")[["Theta_j", "Std_j"]]
    ours = simstudy.score(data, items)[["eap", "eap_se"]]
    spacing, sd = 8 / 29, theirs["Std_j"].min()
    bound = 2 * (2 * np.pi * sd / spacing) ** 2 * sd * np.exp(-2 * (np.pi * sd / spacing) ** 2)
    assert ours.to_numpy() == pytest.approx(theirs.to_numpy(), abs=max(bound, 1e-3))


def test_the_tattoo_example_is_what_its_script_makes():
    made = runpy.run_path(str(EXAMPLE / "simulate.py"))["simulate"]()
    assert np.array_equal(made, pd.read_csv(EXAMPLE / "tattoo_simulated.csv"))


@pytest.mark.slow
def test_the_manuals_python_example_runs(survey, tmp_path, monkeypatch):
    manual = (EXAMPLE.parents[1] / "docs" / "questionnaires.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    for file in ("answers.csv", "new.csv"):
        survey.to_csv(file, index=False)
    code = manual.split("```python")[1].split("```")[0]
    # These names reuse the compiled model of the other tests.
    exec(code.replace('"B"', '"<b>$B$"'), names)
    assert len(names["scores"]) == len(survey)


def test_a_fit_saved_in_format_1_still_opens():
    saved = simstudy.load_fit(Path(__file__).with_name("format-1"))
    assert saved.estimates["parameter"][0] == "alpha[q2]"
    assert saved.to_arviz()["posterior"].sizes["chain"] == 4
    saved.record["converged"] = True  # its chains were cut short, to keep the files small
    scores = saved.score(pd.DataFrame({"q2": [None], "q3": [None], "q4": [None]}))
    assert scores[["eap", "eap_se"]].iloc[0].tolist() == pytest.approx([0, 1])


@pytest.mark.slow
def test_a_comparison_announces_each_model_from_its_own_thread(comparison, survey, traits):
    heard = []
    with listening(heard.append), pytest.warns(UserWarning, match="max_draws="):
        simstudy.compare(survey, traits, max_draws=50)
    for subject in (("cmggum", 1, 2), ("ggum", 2, 2)):
        stages = [own.stage for own in heard if own.subject[:3] == subject]
        assert [stages[0], *stages[-2:]] == ["finding starts", "assessing", FINISHED]
