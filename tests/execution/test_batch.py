"""Cluster profiles, and the job scripts that they make."""

import shlex
import stat
from itertools import pairwise
from pathlib import Path

import pytest
from dask_jobqueue import PBSCluster, SLURMCluster

from simstudy import InputError
from simstudy.execution.batch import job_options
from simstudy.execution.options import Resources, parse_shard
from simstudy.execution.profiles import read_profile

PROFILES = Path(__file__).parents[2] / "cluster"


def edited(name, folder, extra):
    path = folder / "profile.toml"
    path.write_text(f"{(PROFILES / f'{name}.toml').read_text()}\n{extra}")
    return path


@pytest.mark.parametrize(
    ("name", "kind", "lines"),
    [
        ("slurm", SLURMCluster, ["#SBATCH --cpus-per-task=1", "#SBATCH --mem=3G", "#SBATCH -p q"]),
        ("slurm-gpu", SLURMCluster, ["#SBATCH --gres=gpu:1", "#SBATCH -t 02:00:00"]),
        ("pbs", PBSCluster, ["#PBS -l select=1:ncpus=1:mem=2862MB", "#PBS -l walltime=02:00:00"]),
    ],
)
def test_each_profile_makes_a_job_for_one_private_worker(name, kind, lines, tmp_path):
    extra = 'interface = "lo"\nqueue = "q"\nprologue = ["module load x"]\npython = "/my env/python"'
    profile = read_profile(edited(name, tmp_path, extra))
    with kind(**job_options(profile, tmp_path, tmp_path / "logs")) as cluster:
        script = cluster.job_script().splitlines()
        command = shlex.split(next(line for line in script if "dask_worker" in line))
        option = dict(pairwise(command))
        assert stat.S_IMODE(Path(option["--tls-key"]).stat().st_mode) == 0o600
    assert {*lines, "module load x"} <= set(script)
    assert command[0] == "/my env/python"
    assert option["distributed.cli.dask_worker"].startswith("tls://127.0.0.1:")
    assert (option["--nthreads"], option["--lifetime"]) == ("1", "7080s")
    assert option["--dashboard-address"] == "127.0.0.1:0"


def test_without_an_interface_the_scheduler_takes_the_hosts_own_name(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "login1")
    options = job_options(read_profile(PROFILES / "slurm.toml"), tmp_path, tmp_path)
    assert options["scheduler_options"]["host"] == "login1"


def test_the_system_may_be_written_in_capitals(tmp_path):
    path = edited("slurm", tmp_path, "")
    path.write_text(path.read_text().replace('"slurm"', '"SLURM"'))
    assert read_profile(path).system == "slurm"


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('qeue = "a"', "Did you mean `queue`"),
        ('queue = "a; b"', "`queue`.*job script"),
        ('directives = ["-a\\nb"]', "string of its own"),
    ],
)
def test_a_bad_profile_is_refused(extra, message, tmp_path):
    with pytest.raises(InputError, match=f"profile.toml.*{message}"):
        read_profile(edited("slurm", tmp_path, extra))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "whole number"),
        ({"device": "tpu"}, "cpu or gpu"),
        ({"cluster": "nowhere"}, "no cluster profile"),
        ({"cluster": PROFILES / "slurm.toml", "device": "gpu"}, 'profile for device = "cpu"'),
        ({"client": object(), "workers": 2}, "its own workers"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Resources.choose(**options)


@pytest.mark.parametrize("shard", ["0/4", "5/4", "4", "a/b"])
def test_a_shard_counts_from_one(shard):
    with pytest.raises(InputError, match="K from 1 to N"):
        parse_shard(shard)
