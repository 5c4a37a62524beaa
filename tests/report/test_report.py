import csv
import html
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy.report.page import report_page
from simstudy.report.tables import study_tables

TITLE = "<script>document.title = 'run'</script> $5_a$ 100%"
LEVELS = ["=1+1", "<img src=x>", "$a_b$ 50%"]
OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
METHODS = ["<script>alert(1)</script>", "_x & y"]


@pytest.fixture(scope="module")
def study():
    """Awkward names, unconverged fits, and one cell in which every fit fails."""

    def generate(streams, *, kind):
        return simstudy.Dataset((kind, streams.fresh.normal(size=(9, 2))), {"$b_": [0, 0]})

    def estimate(data, rng, fragile):
        kind, sample = data
        if fragile and kind == 0:
            raise ValueError("<script>bad</script>")
        estimates = {"$b_": simstudy.Estimate(sample.mean(axis=0), sd=1 / 3)}
        return simstudy.Estimation(estimates, converged=sample[0, 0] < 1)

    return simstudy.Study(
        generate,
        title=TITLE,
        aims="Compare <i>them</i>.",
        factors={"kind": dict(zip(LEVELS, range(3), strict=True))},
        methods={name: {"estimator": estimate, "fragile": i} for i, name in enumerate(METHODS)},
        replications=12,
        seed=1,
    )


@pytest.fixture(scope="module")
def results(study, tmp_path_factory):
    return simstudy.run(study, tmp_path_factory.mktemp("my study"), workers=1, quiet=True)


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", " ", markup))


def test_the_report_opens_offline_in_chromium_with_names_as_text(results, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    page = Path(shutil.copy(results.path / "report.html", tmp_path))
    flags = [*OFFLINE.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [chromium, *flags, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=180, check=True
    ).stdout

    assert html.unescape(re.search("<title>(.*)</title>", dom)[1]) == TITLE
    assert not re.search("<(script|i|link|iframe)[ >]", dom)
    sources = re.findall(r'<\w+ [^>]*?(?:src|href)="([^"]{1,22})', dom)
    assert sources.count("data:image/png;base64,") == len(list(results.path.glob("figures/*.png")))
    assert all(source.startswith(("data:", "#")) for source in sources)
    for text in (*LEVELS, *METHODS, "Compare <i>them</i>.", "ValueError: <script>bad</script>"):
        assert text in text_of(dom)
    assert re.findall(r"<h2[^>]*>(.*?)</h2>", dom) == [
        "Findings", "Aims", "Data generation", "Estimands", "Methods", "Performance", "Failures",
        "Worst fits", "Provenance",
    ]  # fmt: skip
    assert "partial" not in text_of(dom).lower()


def test_the_replay_calls_rerun_a_failure_and_the_worst_fits(results, study):
    page = html.unescape((results.path / "report.html").read_text(encoding="utf-8"))
    calls = re.findall(r"simstudy\.replay\('(.*?)', '(.*?)', study=study\)", page)
    assert "bad" in str(simstudy.replay(*calls[0], study=study).error)
    assert not simstudy.replay(*calls[1], study=study).estimation.converged


def test_the_fit_furthest_from_the_truth_comes_first_with_its_command(make):
    results = make()
    rows, fits = results.study.rows, results.study.fit_rows
    odd = "size == 40 and shape == 'flat' and method == 'a' and replication == 7"
    rows.loc[rows.eval(odd) & (rows["parameter"] == "slope[2]"), "estimate"] += 5
    page = report_page(results.digest(), Path("my results"), [], {}).partition("Furthest")[2]
    command = html.unescape(re.search("simstudy replay [^<]*", page)[0])
    assert shlex.split(command)[2:] == ["my results", fits.query(odd)["fit_id"].item()]


def test_summary_csv_holds_the_summary_exactly(results):
    stored = pd.read_csv(results.path / "summary.csv", engine="pyarrow")
    columns = ["method", "group", "measure", "value", "mcse", "n", "failed", "unconverged"]
    pd.testing.assert_frame_equal(stored[columns], results.summary()[columns], check_exact=True)
    assert set(stored.loc[stored["failed"] == 12, "note"]) == {"every fit failed"}


def test_every_csv_is_inert_and_every_table_counts_failures(results):
    for path in results.path.glob("**/*.csv"):
        with path.open(encoding="utf-8", newline="") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert "'=1+1" in (results.path / "summary.csv").read_text(encoding="utf-8")
    tables = [*results.path.glob("tables/*.md"), *results.path.glob("tables/*.tex")]
    assert len(tables) == 16
    assert all("Of 72 fits, 12 failed" in path.read_text(encoding="utf-8") for path in tables)


def test_latex_compiles_every_table(results, make, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    levels = ["Δ ≈ ∞", "σ² ≤ ½ θ₁", 'Łódź "ő" ą', "中文 😀", *map(str, range(8))]
    for table in study_tables(make({"Σ λ": levels}, groups={"μ": 1}).digest()):
        table.write(tmp_path)
    paths = [*results.path.glob("tables/*.tex"), *tmp_path.glob("*.tex")]
    tables = "".join(path.read_text(encoding="utf-8") for path in paths)
    assert r"$\Delta$ $\approx$ $\infty$" in tables
    assert ", continued" in tables
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{document}\n{tables}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=180)
    assert done.returncode == 0, done.stdout[-2000:]
    assert b"Overfull \\hbox" not in done.stdout
    assert r"\newlabel{tab:accuracy}" in (tmp_path / "paper.aux").read_text(encoding="utf-8")


@pytest.mark.parametrize("finished", [0, 9])
def test_a_partial_run_says_so(make, finished):
    results = make(groups={"mu": 1})
    results.study.fit_rows = results.study.fit_rows.head(finished)
    assert results.path / "figures" / "mean_absolute_bias.png" in results.write()
    page = " ".join(text_of((results.path / "report.html").read_text(encoding="utf-8")).split())
    assert f"This report is partial. {160 - finished} of 160 fits are pending" in page
    assert "Partial results" in (results.path / "tables" / "accuracy.tex").read_text(
        encoding="utf-8"
    )
    assert "Partial results" in [text.get_text() for text in results.figure("mean_rmse").texts]


def test_a_new_report_removes_its_own_stale_files_and_no_others(make):
    folder = make({}, "ab", {"mu": 1}).write()[0].parent
    assert (folder / "contrasts.csv").exists()
    (folder / "figures" / "outcomes.png").write_text("a user's own")
    make({}, "a", {"mu": 1}).write()
    assert not (folder / "contrasts.csv").exists()
    assert (folder / "figures" / "outcomes.png").exists()
