"""A study on a real GPU. On such a machine, the estimators' own tests use it too."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from monte_carlo import confirmed

import simstudy

QUICK = Path(__file__).parents[2] / "designs" / "quick.toml"

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")


def run(study, folder, device):
    return simstudy.run(study, folder, device=device, report=False)


def test_a_gpu_repeats_its_bits(tmp_path):
    once, again = (run(QUICK, tmp_path / name, "gpu") for name in ("once", "again"))
    pd.testing.assert_frame_equal(once.estimates, again.estimates, check_exact=True)


@confirmed
def test_a_gpu_agrees_with_the_cpu(tmp_path, trial):
    min_ess = 400 * trial.length
    study = simstudy.Study.from_file(QUICK).replace(
        seed=1 + trial.seed, methods={"default": {"estimator": "gibbs", "min_ess": min_ess}}
    )
    gpu, cpu = (run(study, tmp_path / f"{name}-{trial.seed}", name) for name in ("gpu", "cpu"))
    assert (gpu.fits["status"] == "ok").all()
    pd.testing.assert_series_equal(gpu.estimates["truth"], cpu.estimates["truth"])
    # Both passed the gate, so each mean's Monte Carlo error is at most its SD over √min_ess.
    error = np.hypot(gpu.estimates["sd"], cpu.estimates["sd"]) / np.sqrt(min_ess)
    z = ((gpu.estimates["estimate"] - cpu.estimates["estimate"]) / error).to_numpy()
    assert z.any()
    trial.assert_standard_normal(z)
