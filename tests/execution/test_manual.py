"""The examples in the tutorial, and in the pages on designs and researchers' own studies."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

import simstudy

ROOT = Path(__file__).parents[2]


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())


def test_the_example_designs_make_the_grids_described():
    path, sizes = ROOT / "designs" / "means.toml", []
    for example in examples("design-files.md", "toml"):
        if "vary" in example:  # its estimator is not shipped
            continue
        keys, base = tomllib.loads(example), tomllib.loads(path.read_text())
        base.pop("replications" if "precision" in keys else "factors")
        sizes.append(len(simstudy.Study.from_keys(base | keys, path).plan().layout.conditions))
    assert sizes == [3, 4, 4, 2, 4, 6]


def run_page(project, page, folder):
    (project.folder / "page.py").write_text("\n".join(examples(page, "python")))
    process = project.launch(sys.executable, "page.py")
    assert process.wait(300) == 0, process.output()
    return simstudy.load(project.folder / "results" / folder).summary()


@pytest.mark.slow
def test_the_ridge_example_shows_unbiased_least_squares(project):
    summary = run_page(project, "own-studies.md", "ridge")
    coverage = summary.query("method == 'ols' and n == 200 and measure == 'coverage'").iloc[0]
    assert coverage["value"] == pytest.approx(0.95, abs=4 * (0.95 * 0.05 / 400) ** 0.5)


@pytest.mark.slow
def test_the_t_test_example_finds_that_only_welch_keeps_its_size(project):
    summary = run_page(project, "simdesign.md", "t-tests")
    cells = summary.query("difference == 0 and sd_ratio == 3 and measure == 'type_1_error'")
    size = cells.set_index("method")["value"]
    margin = 4 * (0.05 * 0.95 / 500) ** 0.5
    assert size["welch"] == pytest.approx(0.05, abs=margin)
    assert size["student"] > 0.05 + margin


@pytest.mark.slow
def test_the_tutorial_finds_that_the_median_wins_only_under_heavy_tails(project):
    code, analysis = examples("tutorial.md", "python")
    (project.folder / "centre.py").write_text(code)
    (project.folder / "centre.toml").write_text(*examples("tutorial.md", "toml"))
    (project.folder / "analysis.py").write_text(analysis)
    script = "".join(examples("tutorial.md", "sh")) + "python analysis.py"
    process = project.launch("bash", "-ec", script)
    assert process.wait(300) == 0, process.output()
    assert "Running 5,600 fits" in process.output()
    contrasts = simstudy.load(project.folder / "results" / "centre").contrasts(measures="rmse")
    z = (contrasts["value"] / contrasts["mcse"]).groupby(contrasts["df"])
    assert z.max()["heavy"] < -2 < 2 < z.min()["light"]
