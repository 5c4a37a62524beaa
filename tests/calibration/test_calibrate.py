import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from monte_carlo import confirmed

import simstudy
from simstudy.calibration.ranking import Ranking
from simstudy.execution import replication

MANUAL = (Path(__file__).parents[2] / "docs" / "calibration.md").read_text(encoding="utf-8")
CODE, DESIGN = (re.search(f"```{kind}\n(.*?)```", MANUAL, re.S)[1] for kind in ("python", "toml"))


@pytest.fixture
def design(tmp_path):
    """The manual's conjugate normal model, with a right sampler and one that is too narrow."""
    (tmp_path / "normal.py").write_text(CODE)
    (tmp_path / "normal.toml").write_text(DESIGN)
    return tmp_path / "normal.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def calibrate(design, **options):
    return simstudy.calibrate(design, design.parent / "out", workers=1, quiet=True, **options)


def reseeded(trial):
    assert "seed = 1\n" in DESIGN
    return DESIGN.replace("seed = 1\n", f"seed = {1 + trial.seed}\n")


@confirmed
def test_the_command_rejects_the_wrong_sampler_and_only_that(design, trial):
    design.write_text(reseeded(trial))
    edit(design, "replications = 300", f"replications = {300 * trial.length}")
    command = [sys.executable, "-m", "simstudy", "calibrate", design.name, "--workers", "1"]
    done = subprocess.run(command, cwd=design.parent, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1, done.stderr
    assert "Not passed: 3 of 6 tests rejected at a family-wise level of 1%" in done.stdout
    folder = design.parent / "results" / "normal-calibration"
    tests = pd.read_csv(folder / "calibration.csv")
    assert list(tests["rejected"]) == list(tests["method"] == "narrow")
    assert list(tests["parameter"][:3]) == ["mu[1]", "mu[2]", "mu[3]"]
    assert (folder / "figures" / "rank_ecdf.pdf").exists()


@confirmed
def test_a_right_sampler_passes_unless_fits_fail(design, trial):
    design.write_text(reseeded(trial).partition("[methods.narrow]")[0])
    design.with_suffix(".py").write_text(CODE)  # an earlier trial may have edited it
    result = calibrate(design, replications=100 * trial.length, draws=19, alpha=trial.level)
    assert result.passed
    assert result.ranks["rank"].between(0, 19).all()
    assert len(result.figure().axes[0].collections[1].get_segments()) == 3

    edit(design.with_suffix(".py"), "    precision =", "    assert data[0, 0] < 1\n    precision =")
    fragile = calibrate(design, replications=40, draws=19)
    failed = fragile.fits["status"] == "failed"
    assert not fragile.passed
    assert set(fragile.tests["failed"]) == {failed.sum()} != {0}
    kept = result.ranks[result.ranks["replication"].isin(fragile.fits["replication"][~failed])]
    assert list(fragile.ranks["rank"]) == list(kept["rank"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("streams.fresh.normal(size", "streams.fixed.normal(size", "same in every replication"),
        (', draws={"mu": draws}', "", "returns no posterior draws"),
    ],
)
def test_a_design_that_cannot_calibrate_is_refused(design, old, new, message):
    edit(design.with_suffix(".py"), old, new)
    with pytest.raises(simstudy.InputError, match=message):
        calibrate(design, replications=100_000)
    assert len(simstudy.load(design.parent / "out" / "draws-99").fits) < 1000


def test_a_fixed_truth_is_refused_even_if_its_fits_are_stored(design, monkeypatch):
    edit(design.with_suffix(".py"), "streams.fresh.normal(size", "streams.fixed.normal(size")
    with monkeypatch.context() as patch:
        patch.setattr("simstudy.calibration.run.EQUAL_TRUTHS", 21)
        calibrate(design, replications=20)
    with pytest.raises(simstudy.InputError, match="same in every replication"):
        calibrate(design, replications=20)


@pytest.mark.slow
def test_an_interrupted_calibration_resumes_and_can_be_extended(design):
    # While the file `gate` exists, a process does a few slow fits and then waits.
    gated = """
    import os, time
    os.environ["CALLS"] = str(int(os.environ.get("CALLS", 0)) + 1)
    if os.path.exists("gate"):
        time.sleep(0.3 if int(os.environ["CALLS"]) < 9 else 100)
    precision ="""
    edit(design.with_suffix(".py"), "\n    precision =", gated)
    expected = simstudy.calibrate(design, design.parent / "whole", replications=30, workers=1)

    store = design.parent / "out" / "draws-99"
    (design.parent / "gate").touch()
    command = [sys.executable, "-m", "simstudy", "calibrate", design.name, "--out", "out"]
    command += ["--workers", "1", "--replications", "20"]
    with subprocess.Popen(command, cwd=design.parent, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(store.glob("fits/*.parquet")):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith("the same command resumes.\n")
    (design.parent / "gate").unlink()
    saved = len(simstudy.load(store).fits)
    assert 0 < saved < 40

    assert len(calibrate(design, replications=20).fits) == 40
    extended = calibrate(design, replications=30)
    pd.testing.assert_frame_equal(extended.ranks, expected.ranks)
    runs = simstudy.load(store).study.manifest["runs"]
    assert [run["fits"] for run in runs[-2:]] == [40 - saved, 20]


def test_batches_are_ranked_and_a_discrete_truth_may_repeat(tmp_path):
    def generate(streams):
        return simstudy.Dataset(None, {"z": 0, "mu": streams.fresh.normal()})

    def sample(data, rng):
        draws = {"z": np.zeros((1, 9)), "mu": rng.normal(size=(1, 9))}
        return simstudy.Estimation({}, draws=draws, diagnostics={"ess_bulk_min": 9})

    sample.batch = lambda datasets, rngs: list(map(sample, datasets, rngs, strict=True))
    study = simstudy.Study(generate, methods={"m": sample}, seed=1, replications=20)
    result = simstudy.calibrate(study, tmp_path, draws=9, workers=1, quiet=True)
    assert result.fits["low_ess"].all()

    program = replace(study.plan().program, transform=Ranking(9, 1, ["m"]))
    datasets = {number: replication.generate(program, 0, number) for number in range(1, 21)}
    batched = replication.estimate_batch(program, datasets, 0, 0, slots=20)
    ranks = [rank.value for _, (fit, _) in batched for rank in fit.estimates.values()]
    assert ranks == list(result.ranks["rank"])


@pytest.mark.parametrize("options", [{"draws": 0}, {"alpha": 5}, {"replications": 3}])
def test_bad_options_are_refused_before_anything_is_written(design, options):
    with pytest.raises(simstudy.InputError, match=next(iter(options))):
        calibrate(design, **options)
    assert not (design.parent / "out").exists()
