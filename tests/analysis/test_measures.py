import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy.analysis import cells, contrasts, custom, performance, sorting

RSIMSUM = {
    "thetamean": "mean",
    "bias": "bias",
    "rbias": "relative_bias",
    "empse": "empirical_se",
    "mse": "mse",
    "relprec": "precision_gain",
    "modelse": "model_se",
    "relerror": "relative_se_error",
    "cover": "coverage",
    "becover": "bias_eliminated_coverage",
    "power": "power",
}
COLUMNS = {"dataset": "replication", "repno": "replication", "b": "estimate", "diff": "estimate"}
COLUMNS |= {"se": "sd", "conf.low": "lower", "conf.high": "upper"}


@pytest.mark.parametrize(
    ("name", "truth", "by"), [("MIsim", 0.5, ["method"]), ("tt", -1, ["method", "dgm"])]
)
def test_measures_and_errors_match_rsimsum(outside_data, name, truth, by):
    table = pd.read_csv(outside_data / f"{name}.csv").rename(columns=COLUMNS).assign(truth=truth)
    theirs = pd.read_csv(outside_data / f"{name}_rsimsum.csv")
    theirs = theirs.assign(measure=theirs["stat"].map(RSIMSUM)).dropna(subset="measure")
    ours = performance(table, by, test="wald")
    both = theirs.merge(ours, on=[*by, "measure"], suffixes=("_theirs", ""))

    assert len(both) == len(theirs) == len(RSIMSUM) * len(table.groupby(by))
    np.testing.assert_allclose(both["value"], both["est"], rtol=0, atol=1e-6)
    given = both["mcse_theirs"].notna()
    np.testing.assert_allclose(both["mcse"][given], both["mcse_theirs"][given], rtol=0, atol=1e-6)
    shuffled = performance(table.sample(frac=1, random_state=1), by, test="wald")
    pd.testing.assert_frame_equal(shuffled, ours, check_exact=True)


def by_definition(rows):
    """Group measures written out naively, from (replications, parameters) tables."""
    wide = rows.assign(error=rows["estimate"] - rows["truth"]).pivot(
        index="replication", columns="parameter", values=["error", "sd", "truth", "estimate"]
    )
    error, sd, truth, estimate = (wide[name] for name in ("error", "sd", "truth", "estimate"))
    margin, n = 1.959963984540054 * sd, error.count()
    return pd.Series(
        {
            "mean": estimate.mean().mean(),
            "bias": error.mean().mean(),
            "relative_bias": (error / truth).mean().mean(),
            "empirical_se": error.var().mean() ** 0.5,
            "model_se": (sd**2).mean().mean() ** 0.5,
            "relative_se_error": 100 * (((sd**2).mean().mean() / error.var().mean()) ** 0.5 - 1),
            "mse": (error**2).mean().mean(),
            "rmse": (error**2).mean().mean() ** 0.5,
            "coverage": ((error.abs() <= margin).sum() / n).mean(),
            "interval_width": 2 * margin.mean().mean(),
            "power": ((estimate.abs() > margin).sum() / n).mean(),
            "mean_absolute_bias": error.mean().abs().mean(),
            "bias_noise_floor": (error.std() * (2 / np.pi / n) ** 0.5).mean(),
            "corrected_squared_bias": (error.mean() ** 2 - error.var() / n).mean(),
            "mean_rmse": ((error**2).mean() ** 0.5).mean(),
        }
    )


def with_jackknife(statistic, rows):
    left_out = pd.DataFrame(
        [statistic(rows[rows["replication"] != r]) for r in rows["replication"].unique()]
    )
    return statistic(rows), ((len(left_out) - 1) * left_out.var(ddof=0)) ** 0.5


@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(seed=st.integers(0, 10**6), parameters=st.integers(2, 5), missing=st.integers(0, 3))
def test_group_measures_match_a_naive_jackknife(simulate, seed, parameters, missing):
    rows = simulate(7, parameters, seed=seed).sample(frac=1, random_state=seed).iloc[missing:]
    value, mcse = with_jackknife(by_definition, rows)
    ours = performance(rows).set_index("measure").loc[value.index]
    np.testing.assert_allclose(ours["value"], value, atol=1e-10)
    np.testing.assert_allclose(ours["mcse"], mcse, atol=1e-10)


def test_contrasts_match_a_naive_jackknife_on_what_both_methods_estimated(simulate):
    rows = simulate(9, 4, ("a", "b")).sample(frac=0.9, random_state=2)
    rows = rows[(rows["method"] == "a") | (rows["parameter"] != "p0")]
    shared = rows[rows.duplicated(["parameter", "replication"], keep=False)]

    def difference(part):
        return by_definition(part[part["method"] == "b"]) - by_definition(
            part[part["method"] == "a"]
        )

    value, mcse = with_jackknife(difference, shared.astype({"parameter": str}))
    ours = contrasts(rows, measures=value.index).set_index("measure")
    assert set(zip(ours["method"], ours["reference"], ours["parameters"], strict=True)) == {
        ("b", "a", 3)
    }
    np.testing.assert_allclose(ours["value"], value, atol=1e-10)
    np.testing.assert_allclose(ours["mcse"], mcse, atol=1e-10)
    reverse = contrasts(rows, measures=value.index, reference="b")
    np.testing.assert_allclose(reverse["value"], -value, atol=1e-10)


def test_errors_of_group_averages_match_their_spread_over_repeated_studies(simulate):
    # With 1,000 studies the true spread is known to 2.2%, so 15% leaves room for real faults only.
    rows = simulate(30, 12, ("a", "b"), studies=1000, bias=0.25)
    tables = [performance(rows, ["study", "method"]), contrasts(rows, "study")]
    for table in tables:
        own = table[(table["method"] == "b") & (table["measure"] != "type_1_error")]
        ratios = own.groupby("measure").apply(
            lambda m: (m["mcse"] ** 2).mean() ** 0.5 / m["value"].std()
        )
        assert len(ratios) >= 7
        assert ratios.between(0.85, 1.15).all(), ratios


def test_an_unbiased_estimator_scores_the_noise_floor_and_no_corrected_bias(simulate):
    table = performance(simulate(30, 12, studies=600, bias=0), "study")
    values = table.pivot(index="study", columns="measure", values="value")
    # The sample SD falls short of the true one by the factor 1 - 1/(4(n - 1)).
    excess = values["mean_absolute_bias"] - values["bias_noise_floor"] / (1 - 1 / 116)
    assert abs(excess.mean()) < 4 * excess.sem()
    squared = values["corrected_squared_bias"]
    assert abs(squared.mean()) < 4 * squared.sem()
    assert (squared < 0).any()
    np.testing.assert_allclose(values["corrected_bias"], squared.clip(lower=0) ** 0.5)


def test_results_do_not_depend_on_row_order_or_the_size_of_pieces(simulate, monkeypatch):
    rows = simulate(12, 5, ("a", "b", "c"), studies=4).sample(frac=0.95, random_state=0)
    for summarise in (performance, contrasts):
        expected = summarise(rows, ["study", "method"])
        shuffled = summarise(rows.sample(frac=1, random_state=1), ["study", "method"])
        pd.testing.assert_frame_equal(shuffled, expected, check_exact=True)
        with monkeypatch.context() as patch:
            patch.setattr(sorting, "PIECE", 20)
            patch.setattr(cells, "MANY_FITS", 1)
            pd.testing.assert_frame_equal(
                summarise(rows, ["study", "method"]), expected, atol=1e-10
            )


def test_a_huge_offset_costs_no_precision(simulate):
    rows = simulate(bias=0)
    moved = rows.assign(estimate=rows["estimate"] + 1e8)
    near, far = (performance(t, measures="empirical_se")[["value", "mcse"]] for t in (rows, moved))
    np.testing.assert_allclose(far, near, rtol=1e-5)


def test_an_own_measure_gets_an_se_over_whole_replications(simulate):
    def mean_error(rows):
        return (rows["estimate"] - rows["truth"]).mean()

    table = performance(simulate(31, methods=("a", "b")), "method", measures=["bias", mean_error])
    built_in, own = (table[table["measure"] == name] for name in ("bias", "mean_error"))
    np.testing.assert_allclose(own[["value", "n"]], built_in[["value", "n"]])
    np.testing.assert_allclose(own["mcse"], built_in["mcse"], rtol=4 / (2 * custom.HALVES) ** 0.5)


def test_bias_is_taken_within_item_sets(simulate):
    rows = simulate(20, 3, studies=2, bias=0)
    rows["estimate"] += np.where(rows["study"] == 0, 1, -1)
    rows["replication"] += 20 * rows["study"]
    separate = performance(rows, "study", measures="mean_absolute_bias")["value"]
    within = performance(rows, measures="mean_absolute_bias", average_over="study")
    assert within["value"][0] == pytest.approx(separate.mean())
    assert within["value"][0] > 0.8


def test_power_follows_the_null_the_level_and_the_test():
    rows = pd.DataFrame({"truth": 1, "estimate": [1.8, 2.1, 0.5, 3], "sd": 1})
    wide = rows.assign(lower=rows["estimate"] - 2.5, upper=rows["estimate"] + 2.5)

    def power(table, **options):
        return performance(table, measures="power", **options)["value"].item()

    assert [power(rows), power(rows, level=0.9), power(rows, null=3)] == [0.5, 0.75, 0.25]
    assert [power(wide), power(wide, test="wald")] == [0.25, 0.5]
