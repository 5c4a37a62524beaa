import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from monte_carlo import confirmed

import simstudy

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
        calibrate(design)


@pytest.mark.parametrize("options", [{"draws": 0}, {"alpha": 5}, {"replications": 3}])
def test_bad_options_are_refused_before_anything_is_written(design, options):
    with pytest.raises(simstudy.InputError, match=next(iter(options))):
        calibrate(design, **options)
    assert not (design.parent / "out").exists()
