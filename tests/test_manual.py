"""The manual's links and reference pages agree with the files and the code."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

import simstudy
from simstudy.cli import app
from simstudy.design.schema import Design

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *ROOT.glob("examples/*/README.md")]
COMMANDS = get_command(app).commands
BLOCK = re.compile(r"(?s)```(\w*)\n(.*?)```")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text(page):
    return page.read_text(encoding="utf-8")


def examples(page, language):
    return [body for kind, body in BLOCK.findall(text(page)) if kind == language]


def design(name):
    return tomllib.loads(text(ROOT / "designs" / f"{name}.toml"))


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text(page)))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", text(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags(command):
    return {flag for option in command.params for flag in option.opts + option.secondary_opts}


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@every_page
def test_commands_and_the_files_that_they_name_exist(page):
    for _, block in BLOCK.findall(text(page)):
        for line in re.findall(r"(?m)^simstudy (.*)", block.replace("\\\n", "")):
            name, *words = shlex.split(line, comments=True)
            assert {w.split("=")[0] for w in words if w.startswith("--")} <= flags(COMMANDS[name])
    for path in re.findall(r"\b(?:designs|cluster|scripts|examples)/[\w/-]+\.\w+", text(page)):
        assert (ROOT / path).exists(), path


def test_the_index_lists_every_page():
    listed = {path for path, _ in links(DOCS / "README.md")}
    assert listed == {page.name for page in DOCS.glob("*.md")} - {"README.md"}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("commands.md", [*COMMANDS, *flags(COMMANDS["run"]) - {"design", "--report"}]),
        ("api.md", simstudy.__all__),
        ("design-files.md", Design.model_fields),
    ],
)
def test_a_reference_page_names_everything(page, names):
    assert [name for name in names if not re.search(rf"`\[*{name}\b", text(DOCS / page))] == []


def test_the_readme_shows_the_papers_design():
    shipped = design("paper")
    del shipped["title"], shipped["aims"], shipped["report"]
    for method in shipped["methods"].values():
        del method["estimator"]
    assert tomllib.loads(*examples(ROOT / "README.md", "toml")) == shipped


def test_the_page_on_new_models_shows_the_shipped_example():
    page, shipped = DOCS / "new-models.md", design("graded")
    del shipped["aims"]
    assert examples(page, "python")[0] == text(ROOT / "designs" / "graded.py")
    assert tomllib.loads(examples(page, "toml")[0]) == shipped


@pytest.mark.parametrize(("page", "table"), [("assessment.md", None), ("cmggum.md", "data")])
def test_fragments_of_designs_are_accepted(page, table):
    keys = design("quick")
    (keys[table] if table else keys).update(tomllib.loads(examples(DOCS / page, "toml")[0]))
    assert len(simstudy.Study(**keys).plan().layout.conditions) == 2


@pytest.mark.parametrize("page", ["groups.md", "within-item.md", "persons.md", "item-models.md"])
def test_designs_on_the_models_pages_are_accepted(page):
    keys = {"seed": 1, "replications": 2, "data": {"generator": "cmggum", "persons": 100}}
    simstudy.Study(**keys | tomllib.loads(examples(DOCS / page, "toml")[0])).plan()


@pytest.mark.parametrize(
    "name", ["dif", "linking", "covariates", "within-item", "adaptive", "unfolding-or-dominance"]
)
def test_each_open_question_is_a_short_design_without_code(name):
    file = ROOT / "designs" / f"{name}.toml"
    assert len(text(file).splitlines()) <= 25
    assert ".py" not in text(file)
    simstudy.Study.from_file(file).plan()
