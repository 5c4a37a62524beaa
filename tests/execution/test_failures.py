"""Fits that go wrong in every way, and what is recorded of them."""

import shutil
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest

import simstudy
from simstudy import InputError, RunError
from simstudy.execution.cluster import Cluster
from simstudy.execution.supervisor import Limits

TROUBLE = """
def hard(data):
    return data[0] == data.max()

def raises(data, rng):
    if hard(data):
        raise ArithmeticError("singular")
    return mean(data, rng)

def nan(data, rng):
    return {"mu": np.log(-1.0)} if hard(data) else mean(data, rng)

def quits(data, rng):
    if hard(data):
        raise SystemExit(3)
    return mean(data, rng)

def segfaults(data, rng):
    return ctypes.string_at(0) if hard(data) else mean(data, rng)

def hangs(data, rng):
    if hard(data):
        ctypes.PyDLL(None).sleep(600)  # compiled code that keeps the interpreter's lock
    return mean(data, rng)

def hoards(data, rng):
    if hard(data):
        kept = np.ones(60_000_000)
        time.sleep(600)
    return mean(data, rng)

def vandal(data, rng):
    data[:] = 0
    return {"mu": 0.0}
"""


@pytest.mark.parametrize(
    ("method", "cause", "limits"),
    [
        ("raises", "ArithmeticError: singular", {}),
        ("nan", "the estimate of mu is NaN", {}),
        ("quits", "SystemExit: 3", {}),
        ("segfaults", "SIGSEGV", {}),
        ("hangs", "time limit of 3 s", {"time_limit": 3}),
        ("hoards", "memory limit of 0.3 GB", {"memory_limit": "300MB"}),
    ],
)
def test_a_failure_is_recorded_with_its_cause_and_harms_no_other_fit(
    project, method, cause, limits
):
    project.write(TROUBLE, methods=["vandal", method, "mean"], **limits)
    results = project.run()
    fits = results.fits
    data = [simstudy.replay(project.out, i).data for i in fits.query("method == 'mean'")["fit_id"]]
    hard = np.array([sample[0] == sample.max() for sample in data])
    assert 0 < hard.sum() < len(hard)

    failed = fits.query("status == 'failed'")
    assert (fits.query("method == @method")["status"] == "failed").tolist() == hard.tolist()
    assert set(failed["method"]) == {method}
    assert failed["error"].str.contains(cause).all()
    if method == "nan":
        assert failed["warnings"].str.contains("RuntimeWarning: invalid value").all()
    else:
        assert failed["traceback"].str.contains(rf"own\.py.* in {method}").all()
    estimates = results.estimates.groupby("method")["estimate"]
    means = np.array([sample.mean() for sample in data])
    assert estimates.get_group("mean").tolist() == means.tolist()
    assert estimates.get_group(method).tolist() == means[~hard].tolist()


@pytest.mark.parametrize("trouble", ["1 / 0", "os.abort()"])
def test_a_generator_that_fails_fails_its_replication_for_every_method(project, trouble):
    code = f"""
    def generate(streams, n):
        return Dataset({trouble} if n == 5 else np.ones(n), {{"mu": 1}})
    """
    project.write(code, replications=2, methods=["mean", "resampled"])
    fits = project.run().fits
    assert fits["status"].tolist() == ["failed"] * 4 + ["ok"] * 4
    assert fits["error"][:4].str.startswith("in the generator: ").all()


def test_warnings_status_scale_and_diagnostics_are_kept_with_their_fit(project):
    code = """
    def mean(data, rng):
        if len(data) == 5:
            warnings.warn("few data")
            return Estimation({"mu": 1}, False, {"rhat_max": 1.5, "seconds": 7}, "marker")
        return {"mu": 1}
    """
    project.write(code, replications=2)
    columns = ["status", "warnings", "scale", "rhat_max", "seconds_"]
    fits = project.run().fits[columns]
    assert (
        fits[:2].to_numpy().tolist()
        == [["unconverged", "UserWarning: few data", "marker", 1.5, 7]] * 2
    )
    assert fits[2:].drop(columns="status").isna().all(axis=None)


def test_a_run_stops_early_when_its_first_fits_all_fail_alike(project):
    project.write("def mean(data, rng): return data.meen()", replications=500)
    with pytest.raises(RunError, match=r"(?s)Stopped early.*own\.py.*data\.meen\(\).*--keep-going"):
        project.run()
    assert 10 <= project.stored() < 20
    assert len(project.run(keep_going=True).fits) == 1000


def test_one_condition_that_always_fails_stops_nothing(project):
    project.write("def mean(data, rng): return {'mu': data[7]}", replications=30)
    assert project.run().fits.groupby("n")["status"].agg(set).tolist() == [{"failed"}, {"ok"}]


def test_failed_fits_are_run_again_only_when_asked(project):
    flag = project.folder / "outage"
    code = f"""
    def flaky(data, rng):
        assert len(data) == 9 or not os.path.exists({str(flag)!r})
        return resampled(data, rng)
    """
    project.write(code, methods=["flaky"])
    flag.touch()
    project.run()
    flag.unlink()
    assert (project.run().fits["status"] == "failed").sum() == 6
    retried = project.run(retry_failed=True)
    assert [run["fits"] for run in retried.study.manifest["runs"]] == [12, 6]
    pd.testing.assert_frame_equal(retried.estimates, project.run("clean").estimates)


def test_a_study_that_cannot_load_on_the_workers_says_why(project):
    project.write(
        "assert 'PJRT_NPROC' not in os.environ or os.getsid(0) != os.getpid(), 'not here'"
    )
    with pytest.raises(RunError, match="not here"):
        project.run()


def test_replay_gives_the_stored_bits_or_the_live_error_with_its_data(project, tmp_path_factory):
    project.write(TROUBLE, methods=["resampled", "raises"])
    results = project.run()
    fits = results.fits.set_index("fit_id")
    again = simstudy.replay(project.out, fits.index[0])
    assert again.estimates["estimate"][0] == results.estimates["estimate"][0]
    assert again.notes == []

    failed = fits.query("status == 'failed'").index[0]
    broken = simstudy.replay(project.out, failed)
    assert isinstance(broken.error, ArithmeticError)
    assert broken.data[0] == broken.data.max()
    with pytest.raises(InputError, match="has no fit"):
        simstudy.replay(project.out, failed + "000")

    moved = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "project")
    project.write(TROUBLE + "def hard(data): return False", methods=["resampled", "raises"])
    mended = simstudy.replay(project.out, failed)
    assert mended.error is None
    assert "changed" in mended.notes[0]
    np.testing.assert_array_equal(mended.data, broken.data)
    assert simstudy.replay(moved / "out", failed).error is not None  # it finds the copy's code


@pytest.mark.parametrize("percent_full", [50, 99])
def test_a_fit_beyond_its_share_is_stopped_only_if_memory_runs_out(
    project, monkeypatch, percent_full
):
    monkeypatch.setattr("simstudy.execution.pool.Cluster", partial(Cluster, limits=Limits(share=1)))
    memory = psutil.virtual_memory()._replace(percent=percent_full)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    method = {"estimator": "own.py:mean", "pause": 0.3 if percent_full == 50 else 600}
    project.write(replications=1, methods={"slow": method})
    errors = project.run().fits["error"]
    assert errors.str.contains("the machine's memory").tolist() == [percent_full == 99] * 2
