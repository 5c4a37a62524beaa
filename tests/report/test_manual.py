import re
from pathlib import Path

import pytest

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
