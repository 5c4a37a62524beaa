"""Studies that are edited between runs."""

import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.design.resolver import BUILT_IN


def fits_run(results):
    return [run["fits"] for run in results.study.manifest["runs"]]


def ordered(table):
    keys = ["n", "replication", "method"]
    return table.astype({"n": int, "method": str}).sort_values(keys, ignore_index=True)


def test_growth_runs_only_what_is_new_and_equals_one_run(project):
    project.run()
    project.write(replications=8)
    project.run()
    project.write(replications=8, factors={"n": [7, 9, 5]})
    project.run()
    project.write(replications=8, factors={"n": [7, 9, 5]}, methods=["resampled", "mean"])
    grown = project.run()
    assert fits_run(grown) == [12, 4, 8, 24]
    pd.testing.assert_frame_equal(
        grown.estimates, project.run("at once").estimates, check_exact=True
    )

    project.write(replications=8, factors={"n": [5, 7.0, 9]}, methods=["mean", "resampled"])
    reordered = project.run()
    assert fits_run(reordered) == [12, 4, 8, 24]
    pd.testing.assert_frame_equal(ordered(reordered.estimates), ordered(grown.estimates))


def test_removing_hides_results_and_deletes_none(project):
    project.write(methods=["mean", "resampled"])
    whole = project.run().estimates
    project.write(replications=2, factors={"n": [9]})
    assert project.run().fits[["n", "replication", "method"]].to_numpy().tolist() == [
        [9, 1, "mean"],
        [9, 2, "mean"],
    ]
    project.write(methods=["mean", "resampled"])
    restored = project.run()
    assert fits_run(restored) == [24]
    pd.testing.assert_frame_equal(restored.estimates, whole)


BASE = {
    "data": {"generator": "own.py:generate", "shift": 1},
    "factors": {"n": {"small": 5, "large": 9}},
    "methods": ["mean", "resampled"],
}


@pytest.mark.parametrize(
    ("edit", "cause", "touched"),
    [
        ({"seed": 2}, "the seed was 1 and is now 2", 24),
        ({"data": BASE["data"] | {"shift": 3}}, "`shift` was 1 and is now 3", 24),
        ({"factors": {"n": {"small": 5, "large": 8}}}, "`n` was 9 and is now 8", 12),
        ({"common_random_numbers": True}, "common random numbers", 24),
        ({"code": "def resampled(data, rng): return {'mu': 0.5}"}, "the code `resampled`", 12),
    ],
)
def test_an_edit_is_named_and_only_its_fits_are_redone(project, edit, cause, touched):
    project.write(**BASE)
    before = project.run().estimates
    project.write(**BASE | edit)
    with pytest.raises(
        InputError, match=f"(?s){cause}.*touches {touched} stored fits.*--redo.*--out"
    ):
        project.run()
    pd.testing.assert_frame_equal(simstudy.load(project.out).estimates, before)

    redone = project.run(redo=True)
    assert fits_run(redone) == [24, touched]
    assert (redone.estimates["estimate"] != before["estimate"]).sum() == touched
    project.write(**BASE)
    assert fits_run(project.run()) == [24, touched]  # undoing the edit brings the old fits back


def test_a_changed_input_file_is_named(project):
    code = "def weighted(data, rng, file): return {'mu': float(Path(file).read_text())}"
    project.write(code, methods={"w": {"estimator": "own.py:weighted", "file": "w.txt"}})
    (project.folder / "w.txt").write_text("1.5")
    assert set(project.run().estimates["estimate"]) == {1.5}
    (project.folder / "w.txt").write_text("2.5")
    with pytest.raises(InputError, match=r"in the method w, the file w\.txt has changed"):
        project.run()
    assert set(project.run(redo=True).estimates["estimate"]) == {2.5}


def test_an_input_that_changes_during_a_run_stops_it(project):
    code = "def writes(data, rng, file): Path(file).write_text('new'); return {'mu': 1.0}"
    project.write(code, methods={"w": {"estimator": "own.py:writes", "file": "w.txt"}})
    (project.folder / "w.txt").write_text("old")
    with pytest.raises(InputError, match="changed during the run"):
        project.run()
    assert project.stored() == 0


def test_a_new_version_of_a_built_in_is_named(project, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "estimator", ("library:ESTIMATORS",))
    library = "def fit(data, rng): return {'mu': 1.0}\nESTIMATORS = {'gibbs': fit}\nfit.version = "
    project.write(methods={"default": {"estimator": "gibbs"}})
    (project.folder / "library.py").write_text(library + "1")
    project.run()
    (project.folder / "library.py").write_text(library + "2")
    with pytest.raises(InputError, match="the estimator was gibbs 1 and is now gibbs 2"):
        project.run()


def test_a_method_added_later_must_see_the_same_data(project, monkeypatch):
    """Even in a replication that no spot check happens to repeat."""
    code = """
    def generate(streams, n):
        data = streams.fresh.normal(size=n)
        is_third = np.isclose(data[0], float(os.environ.get("THIRD", "inf")))
        return Dataset(data + is_third, {"mu": 0})
    """
    project.write(code, replications=200, factors={"n": [5]})
    third = simstudy.replay(project.out, project.run().fits["fit_id"][2]).data[0]
    monkeypatch.setenv("THIRD", str(third))
    project.write(code, replications=200, factors={"n": [5]}, methods=["mean", "resampled"])
    failed = project.run().fits.query("status == 'failed'")
    assert failed[["replication", "method"]].to_numpy().tolist() == [[3, "resampled"]]
    assert "other data" in failed["error"].item()


def test_shards_together_equal_one_run(project):
    project.write(replications=7, methods=["mean", "resampled"])
    for shard in ("3/3", "1/3", (2, 3)):
        sharded = project.run(shard=shard)
    assert sorted(fits_run(sharded)) == [8, 10, 10]
    pd.testing.assert_frame_equal(sharded.estimates, project.run("one").estimates, check_exact=True)


def precise(project, measure, mcse, maximum=5000, **keys):
    precision = {"measure": measure, "mcse": mcse, "minimum": 20, "maximum": maximum}
    project.write(replications=None, precision=precision, **keys)


def test_each_condition_gets_what_its_precision_needs_however_it_is_run(project):
    precise(project, "bias", 0.02, factors={"n": [4, 16, 1000]})
    results = project.run()
    counts = results.fits.groupby("n").size()
    # The SE of the bias is 1/sqrt(n R), so R should be near 625, 156 and the minimum.
    assert 450 < counts[4] < 900
    assert 90 < counts[16] < 300
    assert counts[1000] == 20
    errors = results.estimates.eval("estimate - truth").groupby(results.estimates["n"])
    assert (errors.sem() <= 0.02).all()
    assert fits_run(project.run()) == [counts.sum()]

    project.run("sharded", shard="2/2")
    pd.testing.assert_frame_equal(project.run("sharded", shard="1/2").estimates, results.estimates)


def test_perfect_coverage_does_not_end_the_rounds_and_the_maximum_does(project):
    code = "def mean(data, rng): return {'mu': Estimate(0.0, sd=1e6)}"
    precise(project, "coverage", 0.001, maximum=150, code=code)
    results = project.run()
    assert results.fits.groupby("n").size().tolist() == [150, 150]
    assert not any(state["reached"] for state in results.study.manifest["rounds"].values())
