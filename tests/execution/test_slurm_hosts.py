"""Against a real SLURM on a login and two compute hosts, which scripts/slurm/hosts.sh makes."""

import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest

import simstudy
from tests.execution.test_slurm import pytestmark  # noqa: F401

HOSTS = Path(__file__).parents[2] / "scripts" / "slurm" / "hosts.sh"
PROFILE = """
system = "slurm"
workers = 4
cores = 2
memory = "2GB"
walltime = "00:20:00"
interface = "mgmt0"
port = 8786
worker_ports = "9000:9010"
check_every = 1
"""
# Each fit notes its host and its worker. While `gate` exists, the study is too slow to finish.
NOTED = """
def noted(data, rng):
    if host := os.environ.get("SLURMD_NODENAME"):
        Path(__file__).with_name(f"{host}-{os.getppid()}").touch()
        time.sleep(0.3 * Path(__file__).with_name("gate").exists())
    return resampled(data, rng)
"""


@pytest.fixture
def hosts(project):
    """The first process of each host."""
    trial = "unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc"
    cable = "ip", "link", "add", "type", "veth"
    if subprocess.run([*trial, *cable], capture_output=True, check=False).returncode:
        pytest.skip("network namespaces cannot be made here")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory(prefix="slurm-test.") as folder,
        subprocess.Popen([HOSTS, folder], **pipes) as script,
    ):
        assert script.stdout.readline() == "ready\n"
        project.environment["SLURM_CONF"] = f"{folder}/slurm.conf"
        del project.environment["PYTHONPATH"]  # the guard of loopback; no route leaves these hosts
        family = psutil.Process(script.pid).children(recursive=True)
        commands = {process: process.cmdline() for process in family}
        yield {words[3]: process for process, words in commands.items() if words[:1] == ["bash"]}


def test_no_fit_is_lost_or_doubled_when_one_host_is_cut_off_and_another_dies(project, hosts):
    def on_login(*command):
        place = "--target", str(hosts["login"].pid), "--all", f"--wd={project.folder}"
        return project.launch("nsenter", *place, *command)

    def ask_login(*command):
        process = on_login(*command)
        assert process.wait(60) == 0, process.output()
        project.processes.remove(process)
        return process.output()

    def workers(host):
        return len(list(project.folder.glob(f"{host}-*")))

    def progresses():
        before = project.stored()
        project.until(lambda: project.stored() > before)

    project.write(NOTED, replications=4000, methods=["noted"])
    (project.folder / "gate").touch()
    (project.folder / "profile.toml").write_text(
        f'{PROFILE}shared_folder = "{project.folder}/jobs"'
    )
    project.environment["DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP"] = "11s"  # the least allowed
    options = "--out", "out", "--no-report", "--cluster", "profile.toml"
    driver = on_login("simstudy", "run", "design.toml", *options)
    project.until(lambda: workers("node1") >= 2 and workers("node2") >= 2)
    progresses()

    ask_login("ip", "link", "set", "to-node1", "down")
    to_driver = "ss", "-Htn", "state", "established", "sport", ":8786", "dst", "10.77.0.2"
    assert ask_login(*to_driver)
    project.until(lambda: not ask_login(*to_driver))
    progresses()
    before = workers("node1")
    ask_login("ip", "link", "set", "to-node1", "up")
    project.until(lambda: workers("node1") >= before + 2)

    ask_login("ip", "link", "set", "to-node2", "down")  # so that its death closes no connection
    hosts["node2"].kill()
    ask_login("scontrol", "update", "nodename=node2", "state=down", "reason=dead")
    progresses()
    (project.folder / "gate").unlink()
    assert driver.wait(240) == 0, driver.output()

    results = simstudy.load(project.out)
    assert (results.fits["status"] == "ok").all()
    assert sum(pq.read_metadata(file).num_rows for file in project.out.glob("fits/*")) == 8000
    local = project.run("local").estimates
    pd.testing.assert_frame_equal(results.estimates, local, check_exact=True)
    assert not ask_login("squeue", "--noheader", "--states=pending,running")
