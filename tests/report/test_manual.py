import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import simstudy
from simstudy.analysis.measures import MEASURES
from simstudy.report import figures

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    design, out = ROOT / "designs" / "means.toml", folder / "results" / "means"
    simstudy.run(design, out, replications=20, workers=1, report=False, quiet=True)
    return folder


@pytest.mark.parametrize(
    ("page", "names"),
    [("measures", MEASURES), ("reports", set(figures.__all__) - {"by_condition"})],
)
def test_the_manual_names_everything_and_its_examples_run(project, monkeypatch, page, names):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []
    monkeypatch.chdir(project)
    exec("\n".join(re.findall("```python\n(.*?)```", text, re.S)), {})


def test_the_selection_example_finds_the_known_error_rates(tmp_path, monkeypatch):
    text, names = (ROOT / "docs" / "model-selection.md").read_text(encoding="utf-8"), {}
    monkeypatch.chdir(tmp_path)
    exec(re.search("```python\n(.*?)```", text, re.S)[1], names)
    rates = names["rates"].query("curvature == 0 and method == 'parabola'").set_index("group")
    for criterion, penalty in {"aic": 2, "bic": np.log(50)}.items():
        exact = stats.f.sf(47 * np.expm1(penalty / 50), 1, 47)
        assert abs(rates.loc[criterion, "value"] - exact) < 4 * np.sqrt(exact * (1 - exact) / 400)
    page = (tmp_path / "results" / "degrees" / "report.html").read_text(encoding="utf-8")
    assert "Most often it selects line in" in page
    assert "figures/selection_rates.pdf" in page
    assert "tables/selection.tex" in page
