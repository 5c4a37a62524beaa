"""Fits that succeed in part, and what the reader is told of them."""

import sys
import warnings

import numpy as np
import pytest

import simstudy

CODE = """
class ConvergenceWarning(UserWarning):
    pass

def generate(streams, n):
    return Dataset(streams.fresh.normal(size=n), {"mu": 0, "trt": 1})

def patchy(data, rng):
    if data[2] > 0:
        warnings.warn("Check mle_retvals", ConvergenceWarning)
    return {
        "mu": Estimate(data.mean(), sd=np.nan if data[0] > 0 else 100),
        "C(trt)[T.1]": 1.0,
        "fdp": np.nan if data[1] > 0 else 0.25,
    }
"""


@pytest.mark.filterwarnings("ignore:Check mle_retvals")
def test_the_terminal_and_the_report_count_what_each_figure_lacks(project):
    project.write(CODE, methods=["patchy"], replications=40, factors={"n": [5]})
    results = project.run()
    data = np.array([simstudy.replay(project.out, i).data for i in results.fits["fit_id"]])
    no_se, no_outcome, warned = (data[:, :3] > 0).sum(axis=0)
    assert (results.fits["status"] == "unconverged").tolist() == (data[:, 2] > 0).tolist()

    summary = results.summary().set_index(["group", "measure"])[["value", "lacking"]]
    np.testing.assert_allclose(summary.loc["mu", "bias"], [data.mean(), 0])
    assert summary.loc["mu", "coverage"].tolist() == [1, no_se]
    assert summary.loc["fdp", "mean"].tolist() == [0.25, no_outcome]

    status, terminal = project.command("report", "out")
    assert status == 0
    assert f"fdp in {no_outcome}" in terminal
    for text in (terminal, (project.out / "report.html").read_text()):
        assert f"1 (0) [lacks {no_se}]" in text
        assert f"0 failed and {warned} did not converge" in text
        assert "the truth `trt`, and no truth for its estimate `C(trt)[T.1]`" in text


def test_compiling_is_timed_apart_from_fitting(project):
    code = """
    def slow_to_trace(x):
        time.sleep(1)
        return x.mean()

    def mean(data, rng):
        import jax
        time.sleep(0.05)
        return {"mu": jax.jit(slow_to_trace)(data)}
    """
    project.write(code, factors={"n": [5]}, replications=4)
    fits = project.run().fits
    compiled = fits["compile_seconds"] > 0
    assert 1 <= compiled.sum() <= 2  # once in each process
    assert (fits.loc[compiled, "compile_seconds"] > 1).all()
    assert (fits["seconds"] >= 0.05).all()
    assert (fits.loc[compiled, "seconds"] < fits.loc[compiled, "compile_seconds"]).all()


def test_a_warning_that_is_made_an_error_raises_and_one_that_is_ignored_still_counts(project):
    code = """
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", "separation")

    def careful(data, rng):
        try:
            warnings.warn("separation")
        except UserWarning:
            warnings.warn("The fallback did not converge")
            return {"mu": 0}
        return {"mu": 200}

    def strict(data, rng):
        warnings.simplefilter("error")
        return {"mu": 0}
    """
    project.write(code, methods=["strict", "careful"])
    with warnings.catch_warnings():  # since planning loads the file here too
        results = project.run()
    assert set(results.estimates["estimate"]) == {0}
    assert set(results.fits.query("method == 'careful'")["status"]) == {"unconverged"}


def test_a_scripts_own_settings_reach_its_fits(project):
    script = """if True:
        import warnings, jax, numpy as np, simstudy
        jax.config.update("jax_enable_x64", True)
        warnings.simplefilter("error", RuntimeWarning)
        def fit(data, rng):
            try:
                return {"x": np.log(0.0)}
            except RuntimeWarning:
                return {"x": jax.numpy.ones(1).itemsize}
        generate = lambda streams: simstudy.Dataset(0, {"x": 1})
        study = simstudy.Study(generate, methods={"m": fit}, seed=1, replications=1)
        results = simstudy.run(study, "out", workers=1, report=False, quiet=True)
        print(results.estimates["estimate"].tolist())
    """
    process = project.launch(sys.executable, "-c", script)
    assert (process.wait(120), process.output()) == (0, "[8.0]\n")
