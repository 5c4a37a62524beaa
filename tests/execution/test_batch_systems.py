"""What sites print, and what the keeper of a run's jobs makes of it."""

import os
from pathlib import Path

import pytest

from simstudy import InputError
from simstudy.execution import RunError
from simstudy.execution.batch_systems import HOPELESS, BatchError, JobId, Pbs, Slurm
from simstudy.execution.job_keeper import MAX_REFUSALS, JobKeeper
from simstudy.execution.progress import Display


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Defines a command by what it prints. Returns the file of its calls' arguments."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def define(name, out="", error=""):
        for stream, text in (("out", out), ("error", error)):
            (tmp_path / f"{name}.{stream}").write_text(text)
        script = f'echo "$@" >>$0.calls; cat $0.out; cat $0.error >&2; exit {int(bool(error))}'
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
        return tmp_path / f"{name}.calls"

    return define


@pytest.mark.parametrize(
    ("system", "said", "expected"),
    [
        (Slurm, "3 days to the outage\n3\nSubmitted batch job 41\n9 hours left\n", ("41", "")),
        (Slurm, "Submitted batch job 41 on cluster far2\n", ("41", "far2")),
        (Slurm, "3 days to the outage\n41;far2\n", ("41", "far2")),
        (Pbs, "3 days to the outage\n12.5\n3\n41.pbs01.site\n", ("41.pbs01.site", "")),
        (Pbs, "41\n", ("41", "")),
    ],
)
def test_a_jobs_id_is_told_from_a_banner(site, system, said, expected):
    site(system.commands[0], said)
    assert system().submit("job.sh") == expected


@pytest.mark.parametrize("system", [Slurm, Pbs])
@pytest.mark.parametrize("said", ["", "3 days to the outage", "3\n41\n"])
def test_an_id_is_never_guessed(site, system, said):
    site(system.commands[0], said)
    with pytest.raises(RunError, match="id clear"):
        system().submit("job.sh")


def test_slurm_is_asked_about_hidden_partitions_on_the_jobs_own_cluster(site):
    said = "CLUSTER: far\n7|PENDING|Priority\n8|RUNNING|None\n9|COMPLETING|None\n3 days left\n"
    asked, cancelled = site("squeue", said), site("scancel")
    jobs = [JobId(number, "far") for number in "789"]
    assert Slurm().listing(jobs) == {jobs[0]: "Priority", jobs[1]: None}
    assert {"--all", "--clusters=far"} <= set(asked.read_text().split())
    Slurm().cancel([])
    Slurm().cancel(jobs[:2])
    assert cancelled.read_text() == f"--user={os.getuid()} --clusters=far 7 8\n"
    site("scancel", error="scancel: error: Kill job error")
    Slurm().cancel(jobs[2:])  # which has ended
    with pytest.raises(BatchError, match="Kill job error"):
        Slurm().cancel(jobs)


def test_pbs_jobs_have_ended_only_if_qstat_says_so(site):
    said = (
        "Job Id: 7.pbs.site\n    job_state = Q\n    comment = Can Never Run: Insufficient amou\n"
        "\tnt of resource\n\nJob Id: 8.pbs\n    job_state = R\n\nJob Id: 9.pbs\n    job_state = C\n"
    )
    ended = "qstat: Unknown Job Id 10.pbs\nqstat: 11.pbs Job has finished, use -x or -H"
    site("qstat", said, ended)
    jobs = [JobId(f"{number}.pbs") for number in range(7, 12)]
    reason = "Can Never Run: Insufficient amount of resource"
    assert Pbs().listing(jobs) == {jobs[0]: reason, jobs[1]: None}
    site("qstat", error="qstat: cannot connect to server pbs (errno=111)")
    with pytest.raises(BatchError, match="cannot connect"):
        Pbs().listing(jobs)


def test_limits_that_pass_with_time_are_not_hopeless():
    passing = "Priority Resources QOSMaxJobsPerUserLimit AssocGrpCpuLimit QOSMaxNodePerUserLimit"
    passing += " AssocGrpCPURunMinutesLimit PartitionDown ReqNodeNotAvail AssocMaxSubmitJobLimit"
    lasting = "AssocGrpCPUMinutesLimit QOSMaxWallDurationPerJobLimit AssocMaxMemPerNode InvalidQOS"
    assert [reason for reason in passing.split() if HOPELESS.search(reason)] == []
    assert all(map(HOPELESS.search, lasting.split()))


class Queue:
    """A batch system whose jobs are pending until a test says otherwise."""

    def __init__(self):
        self.jobs, self.trouble, self.accepted = {}, None, 0

    def submit(self, script):
        self.listing([])
        self.accepted += 1
        self.jobs[JobId(str(self.accepted))] = "Priority"
        return JobId(str(self.accepted))

    def listing(self, jobs):
        if self.trouble:
            raise BatchError(self.trouble)
        return self.jobs

    def cancel(self, jobs):
        for job in jobs:
            del self.jobs[job]


@pytest.fixture
def queue():
    return Queue()


@pytest.fixture
def keeper(queue, tmp_path):
    """With jobs of 4, 4 and 2 workers."""
    keeper = JobKeeper(queue, lambda name, workers: Path(name), 4, tmp_path, Display())
    while keeper.workers < 10:
        keeper.submit(10 - keeper.workers)
    return keeper


def test_refusals_and_reasons_are_shown_once_and_a_spent_budget_ends_the_run(keeper, queue, capsys):
    keeper.review([])
    queue.trouble = "sbatch: error: AssocGrpCPUMinutesLimit"
    assert [keeper.submit(1), keeper.submit(1)] == [False, False]
    shown = capsys.readouterr().err
    assert (shown.count("Priority"), shown.count("AssocGrpCPUMinutesLimit")) == (1, 1)
    assert keeper.describe() == f"3 jobs pending: Priority; refused: {queue.trouble}"
    keeper.release(0, connected=[], busy=[])
    with pytest.raises(RunError, match=r"(?s)no job left.*AssocGrpCPUMinutesLimit"):
        keeper.submit(1)


def test_a_controller_that_is_down_ends_no_job_and_is_waited_for_a_while(keeper, queue):
    queue.trouble = "Unable to contact slurm controller"
    keeper.review([])
    assert keeper.workers == 10
    keeper.release(0, connected=[], busy=[])
    assert not any(keeper.submit(1) for _ in range(MAX_REFUSALS - 1))
    with pytest.raises(RunError, match="Unable to contact"):
        keeper.submit(1)


def test_a_run_goes_on_while_any_job_can_work(keeper, queue):
    queue.jobs = dict.fromkeys(queue.jobs, "AssocGrpCPUMinutesLimit")
    keeper.note_connected(["job-1"])
    for _ in range(3):
        keeper.review(["job-1"])
    del queue.jobs[JobId("1")]
    keeper.review([])
    with pytest.raises(RunError, match="can never start: AssocGrpCPUMinutesLimit"):
        keeper.review([])


def test_pending_jobs_are_released_first_and_busy_ones_never(keeper, queue):
    keeper.release(5, connected=["job-2", "job-3"], busy=["job-3"])
    assert list(keeper.jobs) == ["job-2", "job-3"]
    keeper.release(0, connected=["job-2", "job-3"], busy=["job-3"])
    assert list(queue.jobs) == [JobId("3")]


def test_a_node_with_other_versions_ends_the_run_only_if_no_other_works(
    keeper, queue, tmp_path, capsys
):
    for number in (2, 3):
        log = "The node n has dask 1, and the driver 2. Use one environment for both."
        (tmp_path / f"simstudy-1-{number}.err").write_text(log)
    keeper.note_connected(["job-1"])
    del queue.jobs[JobId("2")]
    keeper.review(["job-1"])
    assert "has dask 1" in capsys.readouterr().err
    queue.jobs.clear()
    with pytest.raises(InputError, match="has dask 1"):
        keeper.review([])
