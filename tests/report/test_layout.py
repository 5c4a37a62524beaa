import numpy as np
import pytest
from scipy import stats

from simstudy import InputError
from simstudy.report import style

FACTORS = {"size": [10, 40], "shape": ["flat", "steep", "odd"], "k": [1, 2, 8]}


def series(ax):
    return [line for line in ax.lines if line.get_marker() in style.MARKERS]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_factor_that_explains_most_goes_on_x(make):
    figure = make(FACTORS, "a", {"mu": 1}).figure("rmse")
    assert figure.get_supxlabel() == "size"


def test_numbers_stand_at_their_values_and_names_are_not_joined(make):
    results = make(FACTORS, "a", {"mu": 1})
    one = {"size": 10, "shape": "flat", "k": 1}
    for x, positions, joined in (("k", [1, 2, 8], True), ("shape", [0, 1, 2], False)):
        (ax,) = results.figure("rmse", where={k: v for k, v in one.items() if k != x}).axes
        (line,) = series(ax)
        assert list(line.get_xdata()) == positions
        assert (line.get_linestyle() != "None") == joined


def test_each_panel_holds_its_own_cells_under_the_chosen_labels(make):
    results = make(FACTORS, groups={"mu": 1})
    results.study.report = {"x": "size", "labels": {"size": "Sample size"}}
    labels = {"k": "Items", "b": "Biased", "rmse": "Error"}
    figure = results.figure(
        "rmse", x="k", color="method", rows="size", columns="shape", labels=labels
    )
    assert (figure.get_supxlabel(), figure.get_supylabel()) == ("Items", "Error")
    assert legend(figure) == ["a", "Biased"]
    assert figure.axes[1].get_title() == "shape = steep"
    assert figure.axes[5].get_ylabel() == "Sample size = 40"
    cells = results.summary(where={"size": 40, "shape": "steep", "method": "b"}, measures="rmse")
    np.testing.assert_allclose(series(figure.axes[4])[1].get_ydata(), cells["value"])


@pytest.mark.parametrize("layout", [{"x": "n"}, {"x": "group"}, {"x": "size", "rows": "size"}])
def test_a_wrong_layout_is_refused(make, layout):
    with pytest.raises(InputError, match=r"Use one of|two places"):
        make().figure("rmse", **layout)


def test_size_has_its_band_and_wilsons_intervals_and_power_only_its_own_conditions(three_tests):
    (ax,) = three_tests.figure("type_1_error").axes
    (band,) = ax.patches
    assert [band.get_y(), band.get_height()] == pytest.approx([0.025, 0.05])
    bars = np.array(ax.containers[0].lines[2][0].get_segments())[:, :, 1]
    rates = three_tests.summary(measures="type_1_error")["value"].dropna()
    wilson = [stats.binomtest(round(400 * p), 400).proportion_ci(method="wilson") for p in rates]
    np.testing.assert_allclose(bars, wilson, atol=1e-12)
    (ax,) = three_tests.figure("power", where={"method": "sound"}).axes
    assert list(series(ax)[0].get_xdata()) == [0.1, 0.2, 0.8]


def test_a_constant_outcome_has_no_panel_and_a_rare_one_stays_above_zero(make):
    results = make({}, "a", {"mu": 1, "items": 1, "rejected": 1})
    rows = results.study.rows
    rows.loc[rows["group"] != "mu", ["truth", "sd", "lower", "upper"]] = np.nan
    rows.loc[rows["group"] == "items", "estimate"] = 45.0
    rows.loc[rows["group"] == "rejected", "estimate"] = np.eye(20)[0]
    figure = results.figure("outcomes")
    assert [ax.get_title() for ax in figure.axes] == ["rejected"]
    assert "In every fit, items is 45." in figure.caption
    assert figure.axes[0].containers[0].lines[2][0].get_segments()[0][0, 1] > 0


def test_reference_ranges_are_shaded_only_where_they_apply(make):
    results = make()
    entry = {"measure": "mean_rmse", "value": [0.1, 0.17], "label": "Theirs"}
    results.study.report = {"reference_values": [entry | {"where": {"group": "slope"}}]}
    figure = results.figure("mean_rmse", where={"shape": "flat"})
    assert [[(p.get_y(), round(p.get_height(), 9)) for p in ax.patches] for ax in figure.axes] == [
        [(0.1, 0.07)],
        [],
    ]
    assert "Theirs" in legend(figure)
    results.study.report["reference_values"][0]["where"] = {"size": 99}
    assert not any(ax.patches for ax in results.figure("mean_rmse").axes)


def test_titles_break_only_between_words():
    names = ["marginal_reliability", "variance-covariance of traits", *"abc"]
    titles = [ax.get_title() for ax in style.panels([""], names)]
    assert [title.split() for title in titles] == [name.split() for name in names]


def test_a_measure_without_values_gives_an_empty_panel(three_tests):
    (ax,) = three_tests.figure("power", where={"effect": 0}).axes
    assert not series(ax)
