import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.analysis import contrasts, performance

KEYS = ["size", "shape", "method", "group"]
NUMBERS = ["value", "mcse", "n"]


def same_numbers(ours, expected, keys=KEYS):
    ours, expected = (
        t.set_index([*keys, "measure"])[NUMBERS].sort_index() for t in (ours, expected)
    )
    pd.testing.assert_frame_equal(ours, expected)


@pytest.mark.parametrize("policy", ["include", "exclude"])
def test_chunked_summaries_equal_those_of_the_whole_table(make, policy):
    results = make()
    results.study.fit_rows.loc[::7, "status"] = "unconverged"
    rows = results.estimates
    same_numbers(results.summary(policy), performance(rows, KEYS, unconverged=policy))
    same_numbers(results.contrasts(unconverged=policy), contrasts(rows, KEYS, unconverged=policy))
    keys = [*KEYS, "parameter"]
    by_parameter = results.summary(policy, by="parameter")
    same_numbers(by_parameter, performance(rows, keys, unconverged=policy), keys)
    assert set(by_parameter["unconverged_policy"]) == {policy}


def test_cells_without_estimates_keep_their_rows_and_say_why(make):
    complete, results = make().summary(), make()
    fits = results.study.fit_rows
    fits.loc[fits.eval("size == 10 and shape == 'flat'"), "status"] = "failed"
    results.study.fit_rows = fits.query("not (size == 40 and shape == 'steep' and method == 'b')")
    summary = results.summary()
    pd.testing.assert_frame_equal(summary[[*KEYS, "measure"]], complete[[*KEYS, "measure"]])
    blanks = summary.loc[
        summary["value"].isna() & complete["value"].notna(),
        ["size", "n", "failed", "pending", "note"],
    ]
    assert blanks.drop_duplicates().to_numpy().tolist() == [
        [10, 0, 20, 0, "every fit failed"],
        [40, 0, 0, 20, "no fits have finished"],
    ]
    assert len(results.contrasts()) == len(make().contrasts())
    assert "20/0" in list(results.headline()["Fail/unc"])
    # The estimates have no rows for failed fits, so they cannot vouch for a count of zero.
    assert performance(results.estimates, KEYS)["failed"].isna().all()


def test_leaving_a_factor_out_averages_over_its_levels(make):
    results = make(groups={"slope": 3})
    pooled = performance(results.estimates, "method", measures="mean_rmse")
    cells = results.summary(measures="mean_rmse")
    np.testing.assert_allclose(pooled["value"], cells.groupby("method")["value"].mean())


def test_unlike_outcomes_are_never_averaged_together(make):
    results = make(factors={}, methods="a", groups={"slope": 2, "fit": 3})
    rows = results.study.rows
    rows["parameter"] = rows["parameter"].replace({"fit[3]": "elpd"})
    rows.loc[rows["group"] == "fit", ["truth", "sd", "lower", "upper"]] = np.nan
    outcomes = results.summary().query("group != 'slope'").set_index("group")
    assert list(outcomes.index) == ["fit", "elpd"]
    assert outcomes.loc["elpd", "value"] == pytest.approx(
        rows.query("parameter == 'elpd'").estimate.mean()
    )
    assert results.path / "figures" / "outcomes.pdf" in results.write()


def test_an_own_measure_sees_the_factors(make):
    def scaled_error(rows):
        return ((rows["estimate"] - rows["truth"]) * rows["size"]).mean()

    table = make().summary(measures=["bias", scaled_error], where={"size": 40, "method": "b"})
    assert set(zip(table["size"], table["method"], strict=True)) == {(40, "b")}
    np.testing.assert_allclose(table["value"][1::2], 40 * table["value"][::2])


def test_contrasts_across_scales_are_labelled(make):
    results = make()
    results.study.fit_rows["scale"] = results.study.fit_rows["method"].map(
        {"a": "unit", "b": "marker"}
    )
    assert results.contrasts()["note"].str.startswith("different scales: marker against unit").all()
    assert "different scales" in " ".join(results.findings)


def test_the_headline_fits_a_terminal(make):
    paper = {"persons": [500, 1500], "correlation": ["low", "medium", "high"]}
    long = {"sample size": [10, 20], "shape": [f"a very long name of level {i}" for i in range(30)]}
    for factors, rows in ((paper, 24), (long, 48)):
        table = make(factors, groups={"threshold": 5, "correlation": 3}).headline()
        assert sum(max(len(name), *map(len, cells)) + 2 for name, cells in table.items()) <= 102
        assert len(table) == rows
        assert not table.iloc[:, :4].duplicated().any()
        assert set(table["group"]) == {"threshold", "correlation"}


def test_the_headline_has_every_group_and_outcome_in_whole_words(make):
    factors = {"population": ["bimodal", "heavy-tailed"], "correlation": list(range(30))}
    results = make(
        factors, groups={"location": 7, "threshold": 7, "reliability": 1}, replications=3
    )
    rows = results.study.rows
    rows.loc[rows["group"] == "reliability", ["truth", "sd", "lower", "upper"]] = np.nan
    table = results.headline()
    assert set(table["group"]) == {"location", "threshold", "reliability"}
    assert set(table["population"]) == {"bimodal", "heavy-tailed"}
    assert (table.loc[table["group"] == "reliability", "Mean"] != "").all()
    assert "Up to 8 of 60 conditions" in table.attrs["caption"]


def test_results_display_in_a_notebook(make):
    results = make(methods=["<b>x</b>", "y"])
    assert "160 fits, 0 failed" in repr(results)
    assert "&lt;b&gt;x" in results._repr_html_()
    assert results.headline().loc[0, "Mean RMSE"] in results._repr_html_()
    assert results.figure("power")._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options", [{"where": {"size": 11}}, {"where": {"n": 1}}, {"reference": "z"}, {"by": "item"}]
)
def test_a_wrong_choice_lists_the_right_ones(make, options):
    with pytest.raises(InputError, match="Use one of"):
        make().summary(**options)
