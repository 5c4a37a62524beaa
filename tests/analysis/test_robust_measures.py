import numpy as np
import pandas as pd
import pytest

from simstudy.analysis import contrasts, performance


def test_medians_and_correlations_follow_their_definitions(simulate):
    rows = simulate(12, 5).sample(frac=0.9, random_state=0)
    ours = performance(rows).set_index("measure")
    error = rows["estimate"] - rows["truth"]
    for name, values in (("median_bias", error), ("median_absolute_error", error.abs())):
        assert ours.loc[name, "value"] == pytest.approx(
            values.groupby(rows["parameter"]).median().mean()
        )
    each = rows.groupby("replication").apply(lambda fit: fit["estimate"].corr(fit["truth"]))
    assert list(ours.loc["correlation", ["value", "mcse"]]) == pytest.approx(
        [each.mean(), each.sem()]
    )


def test_correlations_are_taken_within_the_conditions_that_are_averaged_over(simulate):
    rows = simulate(10, 4, studies=2)
    rows["estimate"] += 50 * rows["study"]
    apart = performance(rows, "study", measures="correlation")["value"]
    within = performance(rows, measures="correlation", average_over="study")["value"].item()
    assert within == pytest.approx(apart.mean())


def test_a_constant_has_no_correlation(simulate):
    row = performance(simulate().assign(estimate=0.1), measures="correlation").iloc[0]
    assert np.isnan(row["value"])
    assert "differ" in row["note"]


@pytest.mark.parametrize("replications", [30, 101])
def test_the_se_of_a_median_matches_its_spread_under_heavy_tails(replications):
    studies = 1000
    study, replication = np.indices((studies, replications)).reshape(2, -1)
    estimate = np.random.default_rng(0).standard_t(2, len(study))
    rows = pd.DataFrame({"study": study, "replication": replication, "estimate": estimate})
    measures = ["median_bias", "median_absolute_error"]
    table = performance(rows.assign(truth=0), "study", measures=measures)
    for _, of_measure in table.groupby("measure"):
        # The spread is known to 2.2%. The rest allows for the SE's bias in small samples.
        assert of_measure["mcse"].mean() == pytest.approx(of_measure["value"].std(), rel=0.15)


def test_the_se_of_a_paired_difference_of_medians_matches_its_spread(simulate):
    rows = simulate(60, 3, ("a", "b"), studies=500)
    table = contrasts(rows, "study", measures="median_absolute_error")
    assert table["mcse"].mean() == pytest.approx(table["value"].std(), rel=4 / 1000**0.5)


def test_an_own_median_gets_the_se_that_theory_gives():
    n = 2500  # the SE is estimated to about n ** -0.25, or 14%
    rows = pd.DataFrame({"estimate": np.random.default_rng(0).normal(0, 4, n), "truth": 0})
    table = performance(rows, measures={"median": lambda cell: cell["estimate"].median()})
    assert table["mcse"].item() == pytest.approx(4 * np.sqrt(np.pi / 2 / n), rel=3 * n**-0.25)
