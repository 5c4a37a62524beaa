"""Real drivers and workers, stopped in every way."""

import resource
import signal
import socket
import ssl
import urllib.error
import urllib.request

import pandas as pd
import psutil
import pytest
from distributed import KilledWorker

import simstudy
from simstudy import InputError
from simstudy.execution import RunError
from simstudy.execution.pool import Pool
from simstudy.execution.task import Done

# While the file `gate` exists, a process does a few fits and then waits, so no test races a run.
GATED = """
def gated(data, rng):
    calls = os.environ["CALLS"] = str(int(os.environ.get("CALLS", 0)) + 1)
    while int(calls) > 3 and Path(__file__).with_name("gate").exists():
        time.sleep(0.05)
    time.sleep(0.3 * Path(__file__).with_name("gate").exists())
    return resampled(data, rng)
"""


@pytest.fixture
def midway(project):
    """A driver that has stored some fits and cannot finish until `finish` is called."""
    project.write(GATED, replications=20, methods=["gated"])
    project.expected = project.run("uninterrupted").estimates
    (project.folder / "gate").touch()
    driver = project.start("--workers", "2", start_new_session=True)
    project.until(project.stored)
    return driver


def finish(project, driver=None):
    (project.folder / "gate").unlink()
    driver = driver or project.start("--workers", "1")
    assert driver.wait(120) == 0, driver.output()
    results = simstudy.load(project.out)
    pd.testing.assert_frame_equal(results.estimates, project.expected, check_exact=True)
    return results


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name
)
def test_a_stopped_driver_leaves_no_process_and_the_same_command_resumes(project, midway, how):
    family = project.descendants(midway)
    midway.send_signal(how)
    if midway.wait(60) != -signal.SIGKILL:
        assert midway.returncode == 1
        assert midway.output().endswith("the same command resumes.\n")
        assert "Traceback" not in midway.output()

    def lives(process):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    project.until(lambda: not any(map(lives, family)))
    saved = project.stored()
    assert 0 < saved < 40
    assert finish(project).study.manifest["runs"][-1]["fits"] == 40 - saved


@pytest.mark.parametrize("victim", ["execution.worker", "execution.fitter"])
def test_killed_workers_are_replaced_and_no_fit_is_blamed(project, midway, victim):
    project.until(lambda: len(project.descendants(midway, victim)) == 2)
    for process in project.descendants(midway, victim):
        process.kill()
    finish(project, midway)


def test_a_second_driver_is_refused_while_status_works(project, midway):
    for shard in (None, "1/2"):
        with pytest.raises(InputError, match="Another run is at work"):
            project.run(shard=shard)
    status, output = project.command("status", "out")
    assert status == 0
    assert "A run is under way" in output
    finish(project, midway)


def test_the_local_cluster_answers_nobody_without_its_credentials(project, midway):
    project.until(lambda: len(project.descendants(midway, "execution.fitter")) == 2)
    processes = [psutil.Process(midway.pid), *project.descendants(midway)]
    addresses = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    stranger = ssl.create_default_context()
    stranger.check_hostname, stranger.verify_mode = False, ssl.CERT_NONE
    stranger.maximum_version = ssl.TLSVersion.TLSv1_2  # which refuses within the handshake
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = []
    for host, port in addresses:
        try:
            for page in ("health", "info/main/logs.html", "metrics"):
                with pytest.raises(urllib.error.HTTPError, match="404"):
                    opener.open(f"http://{host}:{port}/{page}", timeout=30)
            pages.append(port)
        except OSError:
            refused = pytest.raises((ssl.SSLError, ConnectionError))
            with socket.create_connection((host, port), 30) as plain, refused:
                stranger.wrap_socket(plain)
    assert (len(addresses), len(pages)) == (6, 3)  # the scheduler and two workers have one of each


def test_a_run_that_cannot_write_stops_cleanly_and_resumes(project):
    project.write(replications=2000)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    driver = project.start("--workers", "1", preexec_fn=limit_files)
    assert driver.wait(120) == 1
    assert "File too large" in driver.output()
    assert "Traceback" not in driver.output()
    assert not list(project.out.rglob("*.tmp"))
    pd.testing.assert_frame_equal(project.run().estimates, project.run("whole").estimates)


def test_a_fit_that_takes_its_worker_with_it_is_found_in_the_end(project):
    code = """
    def fatal(data, rng):
        if len(data) == 5:
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
        return mean(data, rng)
    """
    project.write(code, replications=1, methods=["fatal", "mean"])
    project.environment["DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES"] = "0"
    assert project.start("--workers", "1").wait(180) == 1
    fits = simstudy.load(project.out).fits
    assert fits["status"].tolist() == ["failed", "ok", "ok", "ok"]
    assert "every worker that ran the fit was lost" in fits["error"][0]


def test_a_fit_whose_workers_are_taken_away_stays_pending(project, monkeypatch):
    outcome, lost = Pool._outcome, KilledWorker("fit", None, 0)

    def preempted(pool, reply):
        found = outcome(pool, reply)
        return lost if isinstance(found, Done) and 0 in found.rows.fits["condition"] else found

    project.write(replications=1, methods=["mean"])
    with monkeypatch.context() as patches:
        patches.setattr(Pool, "_outcome", preempted)
        with pytest.raises(RunError, match="1 fit stayed pending"):
            project.run()
    assert simstudy.load(project.out).fits["status"].tolist() == ["ok"]
    assert project.run().fits["status"].tolist() == ["ok", "ok"]


def test_shards_run_at_the_same_time_in_one_folder(project):
    project.write(replications=300, methods=["mean", "resampled"])
    shards = [project.start("--shard", f"{k}/2", "--workers", "1") for k in (1, 2)]
    assert [shard.wait(120) for shard in shards] == [0, 0]
    pd.testing.assert_frame_equal(
        simstudy.load(project.out).estimates, project.run("one").estimates
    )
