"""What no fingerprint can see: the environment, packages, and state hidden in a process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError, RunError
from simstudy.execution import spot_checks

RELEASED = Path(__file__).parents[1] / "store"
SHIFTED = """
def shifted(data, rng):
    return {"mu": Estimate(data.mean() + float(os.environ.get("SHIFT", 0)), sd=0.3)}

def sampled(data, rng):
    noise = float(os.environ.get("NOISE", 0))
    if noise:  # as when rounding sends a chain elsewhere
        rng.random(7)
    return {"mu": data.mean() + 0.01 * rng.normal(size=200).mean() + (noise > 1)}

def bootstrapped(data, rng):
    se = rng.choice(data, (50, len(data))).mean(axis=1).std() * float(os.environ.get("SCALE", 1))
    return {"mu": Estimate(data.mean(), sd=se)}
"""


def runs(results):
    return results.study.manifest["runs"]


def as_if_elsewhere(project):
    path = project.out / "manifest.json"
    manifest = json.loads(path.read_text())
    for run in manifest["runs"]:
        run["machines"][0]["cpu"] = "Another CPU"
    path.write_text(json.dumps(manifest))


def test_a_changed_environment_stops_the_run_until_it_is_redone(project, monkeypatch):
    project.write(SHIFTED, methods=["shifted", "mean"])
    before = project.run().estimates
    monkeypatch.setenv("SHIFT", "1e-9")
    project.write(SHIFTED, methods=["shifted", "mean"], replications=8)
    for keep in (False, True):
        with pytest.raises(InputError, match=r"(?s)spot check, the method shifted.*touches 12 "):
            project.run(keep=keep)
    assert simstudy.load(project.out).study.totals()["planned"] == 24
    redone = project.run(redo=True)
    assert [run["fits"] for run in runs(redone)] == [24, 20]
    shift = redone.estimates.query("replication <= 6")["estimate"].to_numpy() - before["estimate"]
    np.testing.assert_allclose(shift, [1e-9, 0] * 12, atol=1e-14)


def test_only_the_data_of_very_slow_fits_are_made_again(project, monkeypatch):
    code = """
    def generate(streams, n):
        return Dataset(streams.fresh.normal(size=n), {"mu": float(os.environ.get("MU", 0))})
    """
    project.write(code)
    project.run()
    monkeypatch.setattr(spot_checks, "VERY_SLOW_SECONDS", 0)
    project.write(code, replications=7)
    assert runs(project.run())[-1]["spot_check"].startswith("0 fits, ")
    monkeypatch.setenv("MU", "1")
    project.write(code, replications=8)
    with pytest.raises(InputError, match="the generator now makes other data or truths"):
        project.run()


@pytest.mark.parametrize(
    ("variable", "value", "passes"),
    [("SHIFT", 1e-9, True), ("SHIFT", 0.003, False), ("NOISE", 1, True), ("NOISE", 2, False)],
)
def test_another_cpu_need_only_agree_within_rounding_or_monte_carlo_error(
    project, monkeypatch, variable, value, passes
):
    project.write(SHIFTED, methods=["shifted", "sampled"], replications=2)
    project.run()
    as_if_elsewhere(project)
    monkeypatch.setenv(variable, str(value))
    project.write(SHIFTED, methods=["shifted", "sampled"], replications=3)
    if passes:
        assert len(project.run().fits) == 12
    else:
        with pytest.raises(InputError, match="in the spot check"):
            project.run()


def test_a_change_far_within_monte_carlo_error_shows_if_it_has_a_direction(project, monkeypatch):
    project.write(SHIFTED, methods=["bootstrapped"])
    project.run()
    as_if_elsewhere(project)
    monkeypatch.setenv("SCALE", "1.02")
    with pytest.raises(InputError, match=r"bootstrapped now gives .* as the sd of `mu`"):
        project.run()  # though it would add nothing, since the code names that variable


def test_the_check_repeats_a_fit_of_every_condition(project, monkeypatch):
    code = "def mean(data, rng): return {'mu': len(data) == int(os.environ.get('N' * 2, 0))}"
    project.write(code, factors={"n": list(range(2, 32))}, replications=2)
    project.run()
    monkeypatch.setenv("NN", "13")
    with pytest.raises(InputError, match="of n = 13"):
        project.run(replications=3)


def test_an_upgraded_package_is_reported_recorded_and_put_to_the_check(
    project, monkeypatch, capsys
):
    site = project.folder / "site"

    def run_with(version, scale, replications):
        shutil.rmtree(site, ignore_errors=True)
        (facts := site / f"shrinker-{version}.dist-info").mkdir(parents=True)
        (facts / "METADATA").write_text(f"Name: shrinker\nVersion: {version}\n")
        (facts / "RECORD").write_text("shrinker.py,,\n")
        (site / "shrinker.py").write_text(f"# {version}\ndef shrink(x): return {scale} * x")
        monkeypatch.syspath_prepend(site)
        code = "def mean(d, rng):\n import shrinker\n return {'mu': shrinker.shrink(d.mean())}"
        project.write(code, replications=replications)
        return project.run()

    assert runs(run_with("1.0", "0.5", 2))[0]["versions"]["shrinker"] == "1.0"
    upgraded = runs(run_with("1.1", "1 / 2", 3))[-1]
    assert upgraded["upgrades"] == ["shrinker has gone from 1.0 to 1.1"]
    assert "had shrinker 1.0, and this one has 1.1" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"(?s)spot check.*shrinker has gone from 1.1 to 2.0"):
        run_with("2.0", "0.51", 4)


def test_a_timing_goes_on_is_reported_and_hides_no_other_change(project, monkeypatch):
    code = SHIFTED + "def timed(data, rng): return shifted(data, rng) | {'time': time.time() % 1}"
    code += "\ndef unseeded(data, rng): return {'mu': np.random.default_rng().normal()}"
    for replications in (3, 4):
        project.write(code, methods=["timed", "unseeded"], replications=replications)
        results = project.run(report=replications == 4)
    assert len(results.fits) == 16
    report = (project.out / "report.html").read_text()
    assert "timed never repeats itself in `time`," in report
    assert "unseeded never repeats itself in `mu`," in report
    monkeypatch.setenv("SHIFT", "1")
    project.write(code, methods=["timed", "unseeded"], replications=5)
    with pytest.raises(InputError, match=r"the method timed now gives .* of `mu`"):
        project.run()


REWRITTEN = """
def generate(streams, *, n, link, shift=0):
    mu = shift + streams.fixed.normal()
    return Dataset(link(streams.fresh.normal(mu, 1, n)), {"mu": mu})

def link(x): return %s
def mean(data, rng):
    return {"mu": data.sum() / len(data) * float(Path(__file__).with_name("w").read_text())}
"""


def test_keep_goes_on_after_a_harmless_change_and_refuses_any_other(project):
    data = {"generator": "own.py:generate", "link": "own.py:link"}

    def run(link, weight, replications, **options):
        project.write(REWRITTEN % link, data=data, replications=replications)
        (project.folder / "w").write_text(weight)
        return project.run(**options)

    first = run("x + x", "1", 3).estimates
    with pytest.raises(InputError, match=r"(?s)`link`.*the file w has changed.*--keep"):
        run("2 * x", "1.0", 4)
    with pytest.raises(InputError, match=r"(?s)spot check, the method mean.*--redo"):
        run("2 * x", "1.5", 4, keep=True)
    kept = run("2 * x", "1.0", 4, keep=True)
    assert [run["fits"] for run in runs(kept)] == [6, 2]
    assert "in the method mean, the file w has changed" in runs(kept)[-1]["kept"]
    later = run("2 * x", "1.0", 5)
    pd.testing.assert_frame_equal(
        later.estimates.query("replication <= 3").reset_index(drop=True), first
    )
    assert simstudy.replay(project.out, later.fits["fit_id"][0]).notes == []
    data["shift"] = 1
    with pytest.raises(InputError, match="--keep cannot accept"):
        run("2 * x", "1.0", 5, keep=True)


def test_keep_holds_on_to_the_stream_of_a_function_that_is_a_setting(project):
    def run(link, replications, **options):
        study = simstudy.Study(
            lambda streams, link: simstudy.Dataset(link(streams.fresh.normal()), {"x": 0}),
            data={"link": link},
            methods={"m": lambda data, rng: {"x": data}},
            seed=1,
            replications=replications,
        )
        options = {"client": project.client, "report": False, "out": project.out} | options
        return simstudy.run(study, **options).estimates

    whole = run(lambda x: x + x, 4, out=project.folder / "whole")
    run(lambda x: x + x, 2)
    pd.testing.assert_frame_equal(run(lambda x: 2 * x, 4, keep=True), whole)


def test_a_folder_of_format_1_is_resumed_with_keep(project):
    shutil.copytree(RELEASED / "format-1-with-code", project.folder, dirs_exist_ok=True)
    before = simstudy.load(project.out).estimates
    with pytest.raises(InputError, match=r"(?s)simstudy 0.1 stored these fits.*--keep"):
        project.run(replications=5)
    project.run(replications=5, keep=True)
    resumed = project.run(replications=6)
    assert [run["fits"] for run in runs(resumed)] == [12, 8, 4]
    assert resumed.fits["compile_seconds"].isna().sum() == 12
    old = resumed.estimates.query("replication <= 3").reset_index(drop=True)
    pd.testing.assert_frame_equal(old, before, check_exact=True)
    pd.testing.assert_frame_equal(resumed.estimates, project.run("new", replications=6).estimates)


def test_a_job_array_checks_once(project, monkeypatch):
    project.run()
    project.write(replications=12)
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "7")
    for shard in ("2/3", "1/3"):
        project.run(shard=shard)
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "8")
    results = project.run(shard="3/3")
    assert ["spot_check" in run for run in runs(results)] == [False, True, False, True]


HIDDEN = {
    "drawn at the top": (
        "MU = np.random.normal()\ndef generate(s, n): return Dataset(np.ones(n), {'mu': MU})",
        "`MU` gets another value each time",
    ),
    "drawn for a method": (
        "START = os.getpid()\ndef mean(data, rng): return {'mu': data.mean() + START}",
        "the method mean gives another result.*`START` gets",
    ),
    "leaking dict": (
        """
        SETTINGS = {"sd": 1}
        def generate(streams, n):
            if n == 9:
                SETTINGS["sd"] = 3
            return Dataset(streams.fresh.normal(0, SETTINGS["sd"], n), {"mu": 0})
        """,
        "changes what `SETTINGS` holds",
    ),
    "cached draw": (
        """
        import functools
        @functools.cache
        def items(): return np.random.normal()
        def generate(streams, n): return Dataset(np.ones(n), {"mu": items()})
        """,
        "changes what `items` holds",
    ),
    "warm start": (
        """
        def mean(data, rng, last=[0.0]):
            last[0] = (last[0] + data.mean()) / 2
            return {"mu": last[0]}
        """,
        "What the method mean gives.*changes what `mean` holds",
    ),
    "no seed": (
        "def generate(s, n): return Dataset(np.random.default_rng().random(n), {'mu': 0})",
        "other data each time.*no seed",
    ),
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_hidden_state_stops_the_run_and_none_of_its_fits_count(project, kind):
    code, cause = HIDDEN[kind]
    project.write(code, methods=["mean", "resampled"])
    with pytest.raises(RunError, match=f"not reproducible.*{cause}"):
        project.run()
    left = {"resampled"} if "def mean" in code else set()
    assert set(simstudy.load(project.out).fits["method"]) == left
    assert list(project.out.glob("set-aside/*.parquet"))


def test_hidden_state_is_noticed_long_before_a_long_run_ends(project):
    method = {"estimator": "own.py:mean", "pause": 0.01}
    project.write(HIDDEN["leaking dict"][0], methods={"mean": method}, replications=100_000)
    with pytest.raises(RunError, match="not reproducible"):
        project.run()


def test_a_cache_and_a_temporary_name_in_the_data_are_no_hidden_state(project):
    code = """
    import functools, uuid
    CALLS = []
    @functools.cache
    def grid(n): return np.linspace(0, 1, n)
    def generate(streams, n):
        CALLS.append(n)
        return Dataset((streams.fresh.normal(grid(n)), uuid.uuid4().hex), {"mu": 0.5})
    def mean(data, rng): return {"mu": data[0].mean()}
    """
    for replications in (2, 3):
        project.write(code, replications=replications)
        assert project.run().study.remarks() == []
