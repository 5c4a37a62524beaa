"""Against a real SLURM on loopback, as scripts/slurm/up.sh starts it."""

import os
import shutil
import signal
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

import simstudy

# Only the throwaway cluster will do: SLURM_CONF is also set on real ones.
ON_TEST_CLUSTER = Path(os.environ.get("SLURM_CONF", "")).parent.name.startswith("slurm-test.")
pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not ON_TEST_CLUSTER, reason="start scripts/slurm/up.sh and set SLURM_CONF"),
]
# Each fit notes its job. While the file `gate` exists, the study is too slow to finish.
NOTED = """
def noted(data, rng):
    if job := os.environ.get("SLURM_JOB_ID"):
        Path(__file__).with_name(f"job-{job}").touch()
        time.sleep(0.3 * Path(__file__).with_name("gate").exists())
    return resampled(data, rng)
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def state(job):
    return slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}").strip()


def start(project, walltime="00:10:00", extra="", workers=1):
    (project.folder / "profile.toml").write_text(
        f'system = "slurm"\nworkers = {workers}\nmemory = "1GB"\nwalltime = "{walltime}"\n'
        f'interface = "lo"\ncheck_every = 1\nshared_folder = "{project.folder}/shared"\n{extra}'
    )
    return project.start("--cluster", "profile.toml")


@pytest.fixture
def study(project):
    project.write(NOTED, replications=2000, methods=["noted"])
    (project.folder / "gate").touch()
    project.jobs = lambda: sorted(int(f.name[4:]) for f in project.folder.glob("job-*"))
    yield project
    for process in project.processes:
        process.kill()
    project.until(lambda: not processes(project, "simstudy.execution."), seconds=60)


def processes(project, module):
    """Those of this test's jobs, which inherit its environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = process.environ().get("BEYOND_LOOPBACK", "").startswith(f"{project.folder}/")
            if is_ours and module in " ".join(process.cmdline()):
                found.append(process)
    return found


def stand_in(project, command, script):
    """``$real`` is the command that it stands in for."""
    path = project.folder / "bin" / command
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nreal={shutil.which(command)}\n{script}\n")
    path.chmod(0o700)
    project.environment["PATH"] = f"{path.parent}{os.pathsep}{project.environment['PATH']}"


def finish(study, driver):
    (study.folder / "gate").unlink()
    assert driver.wait(120) == 0, driver.output()
    estimates = simstudy.load(study.out).estimates
    pd.testing.assert_frame_equal(estimates, study.run("local").estimates, check_exact=True)
    study.until(lambda: not slurm("squeue", "--noheader"))
    assert not list(study.folder.glob("shared/keys-*"))


def test_a_cancelled_job_is_replaced(study):
    driver = start(study)
    study.until(study.stored)
    (keys,) = study.folder.glob("shared/keys-*")
    assert stat.S_IMODE(keys.stat().st_mode) == 0o700
    slurm("scancel", str(study.jobs()[0]))
    study.until(lambda: len(study.jobs()) == 2)
    finish(study, driver)


def test_a_worker_retires_before_its_walltime_and_is_replaced(study):
    driver = start(study, extra="lifetime = 8")
    study.until(lambda: len(study.jobs()) >= 2)
    assert state(study.jobs()[0]) == "COMPLETED"
    finish(study, driver)


def test_a_job_that_reaches_its_time_limit_is_replaced(study):
    driver = start(study, walltime="00:01:00", extra="lifetime = 1000")
    study.until(lambda: len(study.jobs()) == 2, seconds=180)
    assert state(study.jobs()[0]) == "TIMEOUT"
    finish(study, driver)


def test_jobs_that_cannot_start_end_the_run_and_point_to_their_logs(study):
    driver = start(study, extra='prologue = ["echo no such module >&2; exit 1"]')
    assert driver.wait(120) == 1
    assert "ended before their workers connected" in driver.output()
    assert "Traceback" not in driver.output()
    assert "no such module" in driver.output()


def test_a_jobs_dead_worker_is_replaced_within_it_and_the_job_ends_with_its_driver(study):
    driver = start(study, workers=2, extra="cores = 2")
    study.until(lambda: len(processes(study, "execution.fitter")) == 2 and study.stored())
    victim = processes(study, "execution.worker")[0]
    victim.kill()
    study.until(lambda: len(set(processes(study, "execution.worker")) - {victim}) == 2)
    assert slurm("squeue", "--noheader", "--format=%i %C").split() == [str(*study.jobs()), "2"]
    driver.kill()
    study.until(lambda: not slurm("squeue", "--noheader"))


def test_a_job_without_work_is_released_and_a_strangers_job_is_not(study):
    other = slurm("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true").strip()
    stand_in(study, "sbatch", f'echo "{other} days to the maintenance"; echo {other}; $real "$@"')
    study.environment |= {"SQUEUE_PARTITION": "brief", "SCANCEL_PARTITION": "brief"}
    code = """
    def noted(data, rng):
        if job := os.environ.get("SLURM_JOB_ID"):
            Path(__file__).with_name(f"job-{job}").touch()
        while len(data) == 5 and job and Path(__file__).with_name("gate").exists():
            time.sleep(0.1)
        while job and len(list(Path(__file__).parent.glob("job-*"))) < 2:
            time.sleep(0.1)
        return resampled(data, rng)
    """
    study.write(code, replications=1, methods=["noted"])
    driver = start(study, workers=2)
    study.until(lambda: sorted(state(job) for job in study.jobs()) == ["CANCELLED", "RUNNING"])
    (study.folder / "gate").unlink()
    assert driver.wait(120) == 0, driver.output()
    study.until(lambda: slurm("squeue", "--noheader", "--format=%i").split() == [other])
    slurm("scancel", other)


def test_ctrl_c_cancels_the_jobs_and_is_no_success(study):
    driver = start(study, extra='directives = ["--hold"]')
    study.until(lambda: "Jobs are pending: JobHeld" in driver.output())
    driver.send_signal(signal.SIGINT)
    assert driver.wait(60) == 1
    assert "the same command resumes" in driver.output()
    assert not slurm("squeue", "--noheader")


def test_jobs_beyond_their_partitions_limit_end_the_run(study):
    driver = start(study, extra='queue = "brief"')
    assert driver.wait(120) == 1
    assert "can never start: PartitionTimeLimit" in driver.output()
    assert not slurm("squeue", "--noheader")


def test_another_version_of_dask_ends_the_run_before_any_fit(study):
    record = study.folder / "other" / "distributed-2020.1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: distributed\nVersion: 2020.1.0\n")
    driver = start(study, extra=f'prologue = ["export PYTHONPATH={record.parent}"]')
    assert driver.wait(120) == 2
    assert "has distributed 2020.1.0, and the driver" in driver.output()
    assert (study.stored(), len(list(study.folder.glob("shared/logs-*/*.err")))) == (0, 1)


def test_a_refused_job_gives_slurms_reason(study):
    driver = start(study, extra='queue = "nowhere"')
    assert driver.wait(60) == 2
    assert "invalid partition" in driver.output()
    assert "Traceback" not in driver.output()


def test_the_job_array_template_equals_a_single_run(study):
    (study.folder / "gate").unlink()
    template = Path(__file__).parents[2] / "cluster" / "array.sbatch"
    options = "--wait", "--array=1-2", "--cpus-per-task=2", "--mem=1G"
    array = study.launch("sbatch", *options, template, "design.toml", "--out", "out")
    assert array.wait(180) == 0, [log.read_text() for log in study.folder.glob("slurm-*.out")]
    assert len(study.jobs()) == 2
    assert [run["workers"] for run in simstudy.load(study.out).study.manifest["runs"]] == [2, 2]
    assert (study.out / "summary.csv").is_file()
    pd.testing.assert_frame_equal(simstudy.load(study.out).estimates, study.run("one").estimates)
