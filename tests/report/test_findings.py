"""Studies whose right conclusion is known by construction."""

import numpy as np
import pytest

from simstudy.report.tables import study_tables


def tables(results):
    return {table.name: table for table in study_tables(results.digest())}


def test_findings_state_what_was_built_in_and_no_more(make):
    text = " ".join(make(replications=200).findings)
    assert text.startswith("The coverage of the 95% intervals is clearly too low for b in every")
    assert "For slope and mu, a is clearly more accurate than b in every condition." in text
    assert "Bias is clear for b in every condition" in text
    assert "It is nowhere clear for a." in text
    assert "explained best by method" in text
    text = " ".join(make(methods="a", replications=200).findings)
    assert "explained best by size" in text
    assert "Bias is nowhere clearly" in text
    assert "too low" not in text
    assert "worst parameter" not in text


def test_an_inflated_test_comes_first_and_wins_nothing(three_tests):
    first, *rest = three_tests.findings
    assert first.startswith(
        "Type I error is inflated, above Bradley's band of 2.5% to 7.5%, for liberal."
    )
    text = " ".join(rest)
    assert "sound is clearly more powerful than timid" in text
    assert "The power of liberal is not ranked" in text
    assert "below Bradley's band for timid" in text
    assert three_tests.summary()["lacking"].max() == 0


def test_an_estimator_of_zeros_does_not_win_by_its_mean_rmse(make):
    results = make({}, ["zero", "ols"], {"beta": 1000})
    rows = results.study.rows
    truth = np.where(rows["truth"] <= 5, 5.0, 0.0)
    rows["estimate"] = np.where(
        rows["method"] == "zero", 0, np.random.default_rng(0).normal(truth, 0.2)
    )
    rows["truth"], rows[["sd", "lower", "upper"]] = truth, np.nan
    first, *rest = results.findings
    assert "the measures differ" in first
    assert "pooled RMSE favours ols (0.2" in first
    assert "mean RMSE favours zero (0.025 against" in first
    assert "accurate" not in " ".join(rest)
    assert {"RMSE", "Mean RMSE"} <= set(results.headline())


def test_the_best_of_twelve_methods_is_named_though_it_comes_last(make):
    results = make({}, "abcdefghijkl", {"mu": 1}, replications=100)
    results.study.methods = results.study.methods[::-1]
    assert "For mu, a is clearly more accurate than each of the others." in results.findings
    labels = [label.get_text() for label in results.figure("rmse").axes[0].get_xticklabels()]
    assert labels == results.study.methods


def test_rounding_error_breaks_no_tie(make):
    """All have the same mean rank, and c the least error. a and b differ only by rounding."""
    results = make({"size": [10, 40, 90]}, "abc", {"mu": 1}, replications=50)
    rows = results.study.rows
    noise = np.random.default_rng(0).normal(size=51)[rows["replication"]]
    factor = rows["size"].map({10: 0.2, 40: 1.02, 90: 1}).where(rows["method"] == "c", 1)
    rows["estimate"] = rows["truth"] + noise * factor * np.where(
        rows["method"] == "a", 1 - 1e-14, 1
    )
    assert "For mu, c is clearly more accurate" in " ".join(results.findings)
    differences = results.contrasts(measures="rmse").query("method == 'b'")
    assert (differences[["value", "mcse"]] == 0).all(axis=None)


def test_a_precise_but_negligible_difference_makes_no_winner(make):
    results = make({}, "ab", {"mu": 1}, replications=100)
    rows = results.study.rows
    error = (rows["estimate"] - rows["truth"])[rows["method"] == "a"].to_numpy()
    rows.loc[rows["method"] == "b", "estimate"] = 1 + 1.001 * error
    assert "nowhere clearly more accurate" in " ".join(results.findings)


def test_one_parameter_that_fails_to_cover_is_shown_in_small_and_large_groups(make):
    for size, table in ((3, "parameters"), (40, "worst_parameters")):
        results = make({}, "a", {"beta": size}, replications=100)
        rows = results.study.rows
        rows.loc[rows["parameter"] == "beta[2]", ["estimate", "lower", "upper"]] += 0.8
        assert any("The worst parameter is beta[2], which covers" in s for s in results.findings)
        assert "beta[2]" in tables(results)[table].cells.to_string()
        titles = [ax.get_title() for ax in results.figure("coverage").axes]
        assert (
            ("beta[2]" in titles) == ("beta[2]" in set(results.headline()["group"])) == (size == 3)
        )


def test_a_table_has_methods_as_columns_and_the_chosen_measures_in_order(make):
    results = make({"size": [10, 40], "shape": ["flat"]}, groups={"mu": 1})
    results.study.report = {"measures": ["coverage", "rmse"], "labels": {"b": "Biased"}}
    table = tables(results)["results"]
    assert list(table.cells) == ["measure", "size", "a", "Biased"]
    assert list(table.cells["measure"]) == ["Coverage", "Coverage", "RMSE", "RMSE"]
    assert "group = mu" in table.caption
    exact = results.summary().query("measure == 'rmse' and method == 'b'")
    shown = table.cells["Biased"][2:].str.split().str[0].astype(float)
    assert (abs(shown.to_numpy() - exact["value"]) < 0.51 * exact["mcse"]).all()


@pytest.mark.parametrize("signs", [[1, 1], [1, -1]], ids=["shared", "opposite"])
def test_bias_is_found_whether_or_not_it_cancels_in_a_group(make, signs):
    results = make({}, "a", {"beta": 40}, replications=30)
    rows = results.study.rows
    rows["estimate"] += np.resize(signs, len(rows)) * (0.03 if signs[1] > 0 else 0.2)
    assert any(finding.startswith("Bias is clear for a") for finding in results.findings)
