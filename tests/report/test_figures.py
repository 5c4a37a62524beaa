import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats

from simstudy.report import figures, style

FIVE = {
    "a": [1, 2, 3],
    "b": ["x", "y"],
    "c": [0.1, 0.2],
    "d": ["u", "v"],
    "e": ["a long name", "b"],
}


def marked(ax, index):
    """The lines that carry a series' markers."""
    return [line for line in ax.lines if line.get_marker() == style.MARKERS[index]]


@pytest.mark.parametrize("measure", ["mean_absolute_bias", "mean_rmse"])
def test_the_papers_figures_draw_the_summary_with_its_intervals(make, measure):
    results = make({"persons": [500, 1500], "correlation": ["low", "medium", "high"]}, "a")
    figure, summary = getattr(figures, measure)(results, x="correlation"), results.summary()
    assert [ax.get_title() for ax in figure.axes] == ["slope", "mu"]
    for ax in figure.axes:
        assert [label.get_text() for label in ax.get_xticklabels()] == ["low", "medium", "high"]
        for index, persons in enumerate([500, 1500]):
            cells = summary[(summary["group"] == ax.get_title()) & (summary["persons"] == persons)]
            rows = cells[cells["measure"] == measure]
            np.testing.assert_allclose(marked(ax, index)[0].get_ydata(), rows["value"])
            bars = np.array(ax.containers[index].lines[2][0].get_segments())[:, :, 1]
            margin = stats.t.isf(0.025, 19) * rows["mcse"]
            ends = [(rows["value"] - margin).clip(0), rows["value"] + margin]
            np.testing.assert_allclose(bars.T, ends, atol=1e-12)
            floor = cells.loc[cells["measure"] == "bias_noise_floor", "value"]
            drawn = any(np.array_equal(line.get_ydata(), floor) for line in ax.lines)
            assert drawn == (measure == "mean_absolute_bias")


def test_no_line_crosses_a_condition_without_a_value(make):
    results = make({"size": [1, 2, 3]}, "a", {"mu": 1})
    results.study.fit_rows.loc[lambda fits: fits["size"] == 2, "status"] = "failed"
    (line,) = marked(figures.mean_rmse(results).axes[0], 0)
    assert list(np.isnan(line.get_ydata())) == [False, True, False]


def test_the_zipper_draws_every_interval_and_counts_the_misses_on_each_side(make):
    results = make({}, "ab", {"mu": 1}, replications=1600)
    for ax, (_, rows) in zip(
        figures.zipper(results).axes, results.estimates.groupby("method"), strict=True
    ):
        low, high = (rows["upper"] < rows["truth"]).sum(), (rows["lower"] > rows["truth"]).sum()
        (lines,) = (c for c in ax.collections if isinstance(c, LineCollection))
        covers = np.array([to_hex(colour) == style.LIGHT_GREY for colour in lines.get_colors()])
        ends = np.array(lines.get_segments())[:, :, 0]
        assert list(covers) == list(ends.prod(axis=1) <= 0) == sorted(covers, reverse=True)
        assert [len(ends), (ends[:, 1] < 0).sum(), (ends[:, 0] > 0).sum()] == [1600, low, high]
        assert ax.texts[0].get_text() == f"{low} low, {high} high of 1,600"


@pytest.mark.parametrize(
    ("factors", "methods", "replications"),
    [
        ({}, "a", 1),
        (FIVE, "abcdef", 3),
        pytest.param(
            {"n": list(range(100)), "k": list("abcdefgh")}, "ab", 2, marks=pytest.mark.slow
        ),
    ],
    ids=["one fit", "five factors and six methods", "800 conditions"],
)
def test_every_figure_fits_its_page_and_keeps_its_panels_readable(
    make, factors, methods, replications
):
    results, settings = make(factors, methods, replications=replications), dict(mpl.rcParams)
    results.study.selection = {"criteria": {"mu[1]": "lowest"}}
    others = {"by_condition", "main_effects", "mean_rmse", "outcomes", "profiles", "solutions"}
    for name in sorted(set(figures.__all__) - others):
        figure = results.figure(name)
        assert isinstance(figure, Figure)
        assert figure.caption
        figure.get_layout_engine().execute(figure)
        size, box = figure.get_size_inches(), figure.get_tightbbox()
        assert min(box.min) > -0.01 and all(box.max < size + 0.01) and size[1] <= 11, name
        for ax in (ax for ax in figure.axes if ax.axison):
            assert min(ax.get_position().size * size) > 0.45, name
    assert dict(mpl.rcParams) == settings


def test_six_series_differ_without_colour():
    looks = [style.look(index) for index in range(6)]
    assert all(len({look[cue] for look in looks}) == 6 for cue in ("marker", "dashes", "color"))


def test_labels_are_drawn_as_typed(make, tmp_path):
    levels, methods = ["$x_1$", r"$\bad{$"], ["_hidden", "50% <b>"]
    figure = figures.mean_rmse(make({"$f$": levels}, methods, {"$g_$": 2}))
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "figure.svg")
    svg = (tmp_path / "figure.svg").read_text()
    for text in (*levels, "$f$", "$g_$", "_hidden", "50% &lt;b&gt;"):
        assert f">{text}</text>" in svg


def test_saved_figures_repeat_exactly_and_embed_their_fonts(make, tmp_path):
    first, second = (style.save(figures.mean_rmse(make()), tmp_path / name) for name in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    assert b"/FontFile2" in first[1].read_bytes()
