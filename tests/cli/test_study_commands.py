import os
import pty
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import simstudy

COMMAND = sys.executable, "-m", "simstudy"
DESIGN = "designs/means.toml"


def call(folder, *arguments, python=COMMAND, **options):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True} | options
    return subprocess.run([*python, *arguments], cwd=folder, text=True, timeout=300, **options)


@pytest.fixture
def fresh(tmp_path):
    assert call(tmp_path, "init").returncode == 0
    return tmp_path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    call(folder, "init")
    return folder, call(folder, "run", DESIGN, "--replications", "40")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_help_loads_no_numerical_library():
    """A dataclass whose field names a `lazy import` would, before `replay` can set its threads."""
    code = "import sys, simstudy.cli; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_run_ends_with_a_table_and_the_files_and_a_second_run_rebuilds_nothing(finished):
    folder, first = finished
    assert first.returncode == 0, first.stderr
    assert "240 of 240 fits done" in first.stdout
    assert "results/means/summary.csv" in first.stdout
    assert re.search(r"100 +skewed", first.stdout)
    summary = folder / "results" / "means" / "summary.csv"
    assert "coverage" in set(pd.read_csv(summary)["measure"])

    written = summary.stat().st_mtime_ns
    second = call(folder, "run", DESIGN, "--replications", "40")
    assert (second.stdout, summary.stat().st_mtime_ns) == (first.stdout, written)
    summary.unlink()
    assert call(folder, "report", "results/means", "--unconverged", "exclude").returncode == 0
    assert summary.exists()


def test_report_takes_the_summarys_choices_and_status_says_when_it_is_outdated(finished, tmp_path):
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    wrong = call(tmp_path, "report", "results/means", "--reference", "median")
    assert wrong.returncode == 2
    assert "reference cannot be 'median'" in wrong.stderr
    done = call(tmp_path, "report", "results/means", "--null", "99", "--test", "wald")
    assert "earlier results" not in done.stdout
    summary = pd.read_csv(tmp_path / "results/means/summary.csv")
    assert (summary.loc[summary["measure"] == "power", "value"] == 1).all()
    assert "Wald intervals that exclude 99" in (tmp_path / "results/means/report.html").read_text()

    call(tmp_path, "run", DESIGN, "--replications", "30", "--no-report")
    assert "show earlier results" in call(tmp_path, "status", "results/means").stdout


def test_replay_prints_the_stored_bits(finished):
    results = simstudy.load(finished[0] / "results" / "means")
    output = call(finished[0], "replay", "results/means", results.fits["fit_id"][17]).stdout
    assert repr(float(results.estimates["estimate"][17])) in output


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["--help"], "numpy|pydantic|pandas"),
        (["plan", DESIGN], "pandas|distributed|jax"),
        (["status", "results/means"], "distributed|jax|matplotlib"),
    ],
)
def test_quick_commands_load_no_heavy_library(finished, arguments, heavy):
    done = call(finished[0], *arguments, python=(sys.executable, "-X", "importtime", *COMMAND[1:]))
    assert done.returncode == 0
    assert "| simstudy" in done.stderr
    assert not re.search(rf"\| +({heavy})\b", done.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.toml"], "absent.toml: No such file"),
        (["run", DESIGN, "--replications", "0"], "`replications` cannot be 0"),
        (["run", DESIGN, "--shard", "3/2"], "K from 1 to N"),
        (["run", DESIGN, "--device", "gpu"], "no NVIDIA GPU"),
        (["run", DESIGN, "--out", DESIGN], "Choose another folder"),
        (["status", "designs"], "holds no study"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_before_any_work(fresh, arguments, message):
    done = call(fresh, *arguments, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert not (fresh / "results").exists()


def test_the_version_is_the_packages(fresh):
    assert call(fresh, "--version").stdout == f"simstudy {simstudy.__version__}\n"


def test_status_names_the_shards_that_left_fits_pending(fresh):
    for shard in ("2/5", "3/5"):
        call(fresh, "run", DESIGN, "--replications", "7", "--shard", shard, "--out", "out")
    assert "Shards with pending fits, of 5: 1,4-5." in call(fresh, "status", "out").stdout


def test_failed_fits_give_status_1_and_a_replay_command_that_opens_the_debugger(fresh):
    edit(fresh / DESIGN, '"skewed"', '"[bold]\\u001b[2J"')
    done = call(fresh, "run", DESIGN, "--replications", "2", "--workers", "1", "--no-report")
    assert done.returncode == 1
    assert "6 fits of mean, such as: in the generator: ValueError" in done.stdout
    status = call(fresh, "status", "results/means").stdout
    assert "[bold]?[2J" in status
    command = re.search(r"simstudy (replay .*)", status)[1].split()
    debugged = call(fresh, *command, "--pdb", stdin=None, input="p n * 111\nq\n")
    assert debugged.returncode == 1
    assert "1110" in debugged.stdout


def test_on_a_terminal_an_edit_prompts_and_a_bar_shows_the_time_left(fresh):
    arguments = "run", DESIGN, "--replications", "8", "--workers", "1", "--no-report"
    assert call(fresh, *arguments).returncode == 0
    edit(
        fresh / "designs/means.py",
        '    return {"mu"',
        '    __import__("time").sleep(0.03)\n    return {"mu"',
    )
    assert call(fresh, *arguments).returncode == 2

    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([*COMMAND, *arguments], cwd=fresh, env=environment, **streams) as process:
        os.close(theirs)
        os.write(ours, b"y\n")
        screen = b""
        while b"fits done" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0
    assert re.search(
        rb"(?s)`estimate`.*has changed.*Redo just those.*of 48 fits, about .* left", screen
    )


@pytest.mark.slow
def test_the_pilot_forecasts_the_cpu_time_of_the_fits(fresh):
    burn = (
        "    end = time.process_time() + 0.02\n    while time.process_time() < end:\n        pass\n"
    )
    edit(
        fresh / "designs/means.py", '    return {"mu"', f'    import time\n{burn}    return {{"mu"'
    )
    output = call(fresh, "plan", DESIGN, "--pilot", "--replications", "500").stdout
    assert "6 conditions x 500 replications x 1 method = 3,000 fits" in output
    assert 60 <= int(re.search(r"(\d+) s for the fits", output)[1]) < 60 * 1.3
    assert not (fresh / "results").exists()


def test_init_overwrites_nothing(fresh):
    (fresh / DESIGN).write_text("mine")
    assert f"kept   {DESIGN}" in call(fresh, "init").stdout
    assert (fresh / DESIGN).read_text() == "mine"
    assert (fresh / "cluster" / "slurm.toml").is_file()
