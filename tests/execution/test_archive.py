"""Archives, and folders that have moved."""

import io
import shutil
import zipfile
import zoneinfo
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.design.files import can_be_input
from simstudy.sharing.privacy import Privacy

CODE = """
import helper

def read(streams, *, n, near, far):
    mu = float(Path(near).read_text()) + float(Path(far).read_text()) + helper.offset()
    return Dataset(streams.fresh.normal(mu, 1, n), {"mu": mu})

def noisy(data, rng, scale):
    return data + rng.normal(0, float(Path(scale).read_text()))

def unlucky(data, rng):
    if len(data) == 5:
        raise OSError(f"{__file__}: {'m'}curie, postgres://me:{'hunter'}2@db")
    return resampled(data, rng)
"""
HELPER = """
from pathlib import Path
def offset():
    return float((Path(__file__).parent / "data" / ("off" + "set")).read_text())
"""


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    monkeypatch.setattr("simstudy.report.files.standard_figures", lambda study: [])


def contents(path):
    """By name, the text of each file, and of each table of fits."""
    with zipfile.ZipFile(path) as packed:
        files = {name: packed.read(name) for name in packed.namelist()}
    return {
        name: pd.read_parquet(io.BytesIO(content)).to_csv()
        if name.endswith(".parquet")
        else content.decode()
        for name, content in files.items()
    }


def test_an_archive_gives_the_same_bits_with_the_original_gone(
    project, tmp_path_factory, monkeypatch
):
    elsewhere, there = tmp_path_factory.mktemp("elsewhere"), tmp_path_factory.mktemp("there")
    monkeypatch.setenv("LOGNAME", "mcurie")
    (project.folder / "data").mkdir()
    (project.folder / "helper.py").write_text(HELPER)
    for path in (
        project.folder / "data" / "offset",
        project.folder / "near.txt",
        elsewhere / "far.txt",
    ):
        path.write_text("1")
    (project.folder / "unrelated.csv").write_text("private")
    far = f"../{elsewhere.name}/far.txt"
    keys = {
        "data": {"generator": "own.py:read", "near": str(project.folder / "near.txt"), "far": far},
        "steps": {
            "a": {"function": "own.py:noisy", "scale": far},
            "b": {"function": "own.py:noisy", "scale": "near.txt", "after": "a"},
        },
    }
    methods = {"m": {"estimator": "own.py:unlucky", "after": "b"}}
    project.write(CODE, **keys, methods=methods | {"dropped": {"estimator": "own.py:mean"}})
    project.run(keep_going=True)
    project.write(CODE, **keys, methods=methods)
    project.design.write_text(f"# A remark.\n{project.design.read_text()}")
    original = project.run(replications=4)
    estimates, fits = original.estimates, original.fits
    assert f"{project.code}: mcurie" in fits["error"][0]

    without = simstudy.archive(project.out, there / "without.zip")
    assert without.left_out == ["outside/1/far.txt"]
    assert "outside/1/far.txt" not in contents(without.path)
    made = simstudy.archive(project.out, there / "study.zip", outside=True)
    assert sorted(made.inputs) == ["data/offset", "near.txt", "outside/1/far.txt"]
    files = contents(made.path)
    assert "unrelated.csv" not in files and "# A remark." in files["design.toml"]
    assert all(f"`{name}`" in files["README.md"] for name in made.inputs)
    assert f"numpy=={metadata.version('numpy')}\n" in files["requirements.txt"]
    del files["own.py"]  # which builds the password
    for private in (str(project.folder.parent), elsewhere.name, "mcurie", "hunter2"):
        assert [name for name, text in files.items() if private in text] == []

    for gone in (elsewhere, project.folder / "data", project.out):
        shutil.rmtree(gone)
    for gone in ("own.py", "helper.py", "near.txt", "design.toml"):
        (project.folder / gone).unlink()
    shutil.unpack_archive(made.path, there)
    unpacked = simstudy.load(there / "results")
    assert unpacked.study.hidden == 0 and list(unpacked.fits["fit_id"]) == list(fits["fit_id"])
    replayed = simstudy.replay(there / "results", fits["fit_id"].iloc[-1])
    assert (
        replayed.notes == [] and replayed.estimates["estimate"][0] == estimates["estimate"].iloc[-1]
    )
    options = {"client": project.client, "report": False, "keep_going": True}
    again = simstudy.run(there / "design.toml", there / "again", **options)
    pd.testing.assert_frame_equal(again.estimates, estimates, check_exact=True)
    longer = simstudy.run(there / "design.toml", there / "results", replications=5, **options)
    assert longer.study.manifest["runs"][-1]["fits"] == 2


def test_an_archive_is_refused_for_changed_or_private_code(project):
    project.write("PLACE = '/home/someone/data/'")
    project.run()
    out = project.folder / "study.zip"
    with pytest.raises(InputError, match=r"own.py seems to hold an absolute path in line 17"):
        simstudy.archive(project.out, out)
    assert not out.exists()
    assert simstudy.archive(project.out, out, allow=[project.code]).code == ["own.py"]
    project.code.write_text(project.code.read_text().replace("ddof=1", "ddof=0"))
    with pytest.raises(InputError, match=r"has changed.*the method mean"):
        simstudy.archive(project.out, out, allow=[project.code])


def test_links_that_lead_outside_and_credentials_stay_out(project, tmp_path_factory):
    target = tmp_path_factory.mktemp("patients") / "real.csv"
    target.write_text("1")
    (project.folder / "link.csv").symlink_to(target)
    (project.folder / ".env").write_text("A=1")
    project.write(
        "def named(data, rng):\n    'link.csv', '.env'\n    return mean(data, rng)",
        methods=["named"],
    )
    project.run()
    made = simstudy.archive(project.out, project.folder / "study.zip")
    assert made.left_out == [".env", "link.csv"]
    assert not {".env", "link.csv"} & contents(made.path).keys()


def test_moved_results_replay_and_reporting_runs_no_code(project, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "shift.txt").write_text("2")
    project.write(
        "def read(data, rng):\n    return {'mu': data.mean() + np.loadtxt('shift.txt')}",
        methods=["read"],
    )
    results = project.run("deep/down/out")
    fit_id, stored = results.fits["fit_id"][0], results.estimates["estimate"][0]
    there = tmp_path_factory.mktemp("there")
    for name in ("design.toml", "own.py", "shift.txt", "deep/down/out"):
        shutil.move(project.folder / name, there)
    replayed = simstudy.replay(there / "out", fit_id)
    assert replayed.notes == [] and replayed.estimates["estimate"][0] == stored

    for name in ("own.py", "typer.py"):
        (there / name).write_text("open('ran', 'w')")
    monkeypatch.chdir(there)
    assert simstudy.load("out").write()
    process = project.launch("bash", "-c", f"cd {there} && python -m simstudy status out")
    assert process.wait(60) == 0, process.output()
    assert not (there / "ran").exists()


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('File "/home/study/a/fit.py", line 3', 'File "./a/fit.py", line 3'),
        ('File "/home/Marie Curie/x.py"', 'File ".../x.py"'),
        ("at /home/env/lib/site-packages/scipy/a.py:3", "at .../scipy/a.py:3"),
        ("mcurie on radium.example.org, radium", "[user name] on [host name], [host name]"),
        ("sent abcd1234efgh; password=x1", "sent [credential]; password=[credential]"),
        (
            "no root of a/b/c at https://example.org/a/b",
            "no root of a/b/c at https://example.org/a/b",
        ),
    ],
)
def test_messages_lose_what_is_private_and_keep_the_rest(monkeypatch, text, scrubbed):
    monkeypatch.setenv("LOGNAME", "mcurie")
    monkeypatch.setenv("API_TOKEN", "abcd1234efgh")
    monkeypatch.setattr("socket.gethostname", lambda: "radium.example.org")
    privacy = Privacy([Path("/home/study")])
    assert privacy.scrubbed(text) == scrubbed
    assert (privacy.finding_in(text.encode()) is None) == (text == scrubbed)


def test_neither_simstudy_nor_a_time_zone_is_an_input():
    assert can_be_input("/home/me/items.csv", [])
    for path in (Path(simstudy.__file__).parent, *(Path(each, "UTC") for each in zoneinfo.TZPATH)):
        assert not can_be_input(str(path), [])
