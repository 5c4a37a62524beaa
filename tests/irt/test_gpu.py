"""A study on a real GPU. On such a machine, the estimators' own tests use it too."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference_posterior import bonferroni_bound

import simstudy

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")


def test_a_gpu_repeats_its_bits_and_agrees_with_the_cpu(tmp_path):
    design = Path(__file__).parents[2] / "designs" / "quick.toml"
    gpu, again, cpu = (
        simstudy.run(design, tmp_path / str(number), device=device, report=False)
        for number, device in enumerate(["gpu", "gpu", "cpu"])
    )
    assert (gpu.fits["status"] == "ok").all()
    pd.testing.assert_frame_equal(gpu.estimates, again.estimates, check_exact=True)
    pd.testing.assert_series_equal(gpu.estimates["truth"], cpu.estimates["truth"])
    # Both passed the gate, so each mean's Monte Carlo error is at most its SD over √400.
    error = np.hypot(gpu.estimates["sd"], cpu.estimates["sd"]) / 20
    z = ((gpu.estimates["estimate"] - cpu.estimates["estimate"]) / error).to_numpy()
    assert 0 < np.abs(z).max() < bonferroni_bound(z)
