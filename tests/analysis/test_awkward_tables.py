import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.analysis import contrasts, performance
from simstudy.analysis.measures import MEASURES


def measures(rows, **options):
    """By measure, after checking that none is dropped and that each blank is explained."""
    table = performance(rows, **options).set_index("measure")
    assert set(table.index) == set(MEASURES) - {"precision_gain"}
    assert (table.loc[table["value"].isna() | table["mcse"].isna(), "note"] != "").all()
    return table


def test_one_replication_gives_values_without_errors(simulate):
    rows = simulate(1, 3)
    table = measures(rows)
    assert table.loc["mean_rmse", "value"] == pytest.approx(
        (rows.estimate - rows.truth).abs().mean()
    )
    assert table["mcse"].isna().all()
    assert table.loc["empirical_se", "note"] == "needs more replications"


def test_a_truth_of_zero_blanks_only_the_relative_bias(simulate):
    rows = simulate()
    table = measures(rows.assign(truth=rows["truth"] - 1, estimate=rows["estimate"] - 1))
    assert list(table.index[table["value"].isna()]) == ["relative_bias"]
    assert "zero" in table.loc["relative_bias", "note"]


def test_missing_standard_errors_leave_the_other_measures_alone(simulate):
    rows = simulate(parameters=1)
    full, none = measures(rows), measures(rows.drop(columns="sd"))
    assert none.loc["bias", "value"] == full.loc["bias", "value"]
    assert none.loc["model_se", "note"] == "no valid standard errors"
    assert none.loc["coverage", "note"] == "no valid intervals"

    some = measures(rows.assign(sd=rows["sd"].where(rows["replication"] > 10)))
    kept = measures(rows[rows["replication"] > 10])
    needing = ["model_se", "relative_se_error", "coverage", "power"]
    np.testing.assert_allclose(*(t.loc[needing, ["value", "mcse", "n"]] for t in (some, kept)))
    assert some.loc["bias", "n"] == 30
    assert "only" in some.loc["coverage", "note"]


def test_truths_that_vary_do_not_count_as_spread(simulate):
    rows = simulate()
    shift = np.sin(rows["replication"])
    fixed = measures(rows)
    varying = measures(rows.assign(truth=rows["truth"] + shift, estimate=rows["estimate"] + shift))
    same = ["bias", "empirical_se", "mean_rmse", "coverage", "bias_eliminated_coverage"]
    np.testing.assert_allclose(*(t.loc[same, ["value", "mcse"]] for t in (varying, fixed)))
    assert np.isnan(varying.loc["mean_absolute_bias", "value"])
    assert "varies" in varying.loc["mean_absolute_bias", "note"]


def test_failed_and_unconverged_fits_are_counted_under_either_policy(simulate):
    rows = simulate()
    status = np.select(
        [rows.replication <= 2, rows.replication <= 7], ["Failed", "unconverged"], "ok"
    )
    for policy, first in (("include", 3), ("exclude", 8)):
        table = measures(rows.assign(status=status), unconverged=policy)
        expected = measures(rows[rows["replication"] >= first])
        np.testing.assert_allclose(table[["value", "mcse", "n"]], expected[["value", "mcse", "n"]])
        counts = table[["failed", "unconverged", "unconverged_policy"]].drop_duplicates()
        assert counts.to_numpy().tolist() == [[2, 5, policy]]


def test_a_cell_without_estimates_keeps_its_rows(simulate):
    table = measures(simulate().assign(estimate=np.nan))
    assert table["value"].isna().all()
    assert set(table["failed"]) == {30}


def test_a_constant_estimator_has_no_relative_error_of_its_se(simulate):
    table = measures(simulate(parameters=1).assign(estimate=0.3))
    assert table.loc["empirical_se", "value"] == 0
    assert np.isnan(table.loc["relative_se_error", "value"])


def test_outcomes_get_only_their_mean(simulate):
    rows = simulate(parameters=1).drop(columns="sd").assign(truth=np.nan)
    table = performance(rows)
    assert list(table["measure"]) == ["mean"]
    assert list(table.loc[0, ["value", "mcse"]]) == pytest.approx(
        [rows.estimate.mean(), rows.estimate.sem()]
    )


def test_comparisons_across_scales_are_labelled(simulate):
    rows = simulate(methods=("a", "b", "c"))
    rows["scale"] = np.where(rows["method"] == "c", "marker", "unit")
    notes = contrasts(rows, measures="bias").set_index("method")["note"]
    assert list(notes) == ["", "different scales: marker against unit"]
    table = performance(rows, "method")
    labelled = table.loc[table["note"].str.contains("scales"), ["method", "measure"]]
    assert labelled.to_numpy().tolist() == [["c", "precision_gain"]]


def test_factors_keep_their_names_and_their_missing_levels(simulate):
    rows = simulate(studies=2)
    table = performance(
        rows.assign(n=rows["study"].map({0: 50}), value=1), ["n", "value"], measures="bias"
    )
    assert table["n"].tolist() == pytest.approx([50, np.nan], nan_ok=True)
    assert list(table["n_replications"]) == [30, 30]
    assert table["value_"].notna().all()


def test_an_empty_table_gives_an_empty_summary(simulate):
    table = performance(simulate().iloc[:0], "method")
    assert table.empty
    assert {"method", "measure", "value", "mcse", "n"} <= set(table)


NUMBER = st.sampled_from([0.0, 1.0, -2.5, 0.1, 1e-300, 1e300, np.nan, np.inf])
ROW = st.tuples(st.sampled_from("ab"), st.sampled_from("pq"), st.integers(1, 4), *[NUMBER] * 3)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(ROW, min_size=1, max_size=16, unique_by=lambda row: row[:3]))
def test_any_table_gives_numbers_or_explained_blanks(rows):
    names = ["method", "parameter", "replication", "truth", "estimate", "sd"]
    rows = pd.DataFrame(rows, columns=names)
    table = performance(rows, "method")
    assert set(table["method"]) == set(rows["method"])
    for result in (table, contrasts(rows)):
        explained = result["note"] != ""
        assert (explained | (np.isfinite(result["value"]) & (result["mcse"] >= 0))).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns="truth"), {}, "no column 'truth'"),
        (lambda t: t, {"by": "Method"}, "no column 'Method'"),
        (lambda t: t, {"by": "method"}, r"differ in \['study'\]"),
        (lambda t: pd.concat([t, t]), {}, "Drop the repeated rows"),
        (lambda t: t.drop(columns="replication"), {}, "needs a 'replication'"),
        (lambda t: t.assign(estimate="0,5"), {}, "decimal="),
        (lambda t: t.assign(status="done"), {}, "'ok', 'unconverged', 'failed'"),
        (lambda t: t.assign(lower=0), {}, "only one of"),
        (lambda t: t, {"level": 95}, "such as 0.95"),
        (lambda t: t, {"reference": "z"}, r"methods are \['a'\]"),
        (lambda t: t, {"measures": "RMSE"}, "'rmse'"),
        (lambda t: t, {"measures": lambda rows: rows["sd"]}, "one number"),
        (lambda t: t, {"unconverged": "drop"}, "'include', 'exclude'"),
        (lambda t: "estimates.csv", {}, "read_csv"),
    ],
)
def test_mistakes_are_refused_with_a_remedy(simulate, change, options, message):
    with pytest.raises(InputError, match=message):
        performance(change(simulate(studies=2)), **{"by": ["study", "method"]} | options)


def test_fits_are_counted_in_every_condition_that_is_averaged_over():
    table = pd.DataFrame({"set": list("abc")}).merge(
        pd.DataFrame({"replication": [1, 2, 3, 4]}), how="cross"
    )
    table["status"] = np.where(table["replication"] == 1, "unconverged", "ok")
    table["estimate"] = np.where((table["replication"] == 2) & (table["set"] != "a"), np.nan, 0.5)
    table = table.merge(pd.DataFrame({"parameter": ["x", "y"], "truth": 1.0}), how="cross")
    row = performance(table, average_over="set", measures="bias").iloc[0]
    assert (row["n"], row["unconverged"], row["failed"]) == (4, 3, 2)


def test_an_outcome_that_never_happens_says_that_its_se_is_too_small():
    never = performance(pd.DataFrame({"estimate": [0.0] * 4, "truth": np.nan}))
    assert "too small" in never["note"].item()
    assert (
        performance(pd.DataFrame({"estimate": [-1.0, 1.0], "truth": np.nan}))["note"].item() == ""
    )
