"""Cluster profiles, and the job scripts that they make."""

import shlex
import socket
from pathlib import Path

import pytest

from simstudy import InputError
from simstudy.execution import batch
from simstudy.execution.options import Resources, parse_shard
from simstudy.execution.profiles import read_profile

PROFILES = Path(__file__).parents[2] / "cluster"


def edited(name, folder, extra):
    path = folder / "profile.toml"
    text = (PROFILES / f"{name}.toml").read_text().replace("\ncores", "\n# cores")
    path.write_text(f"{text}\n{extra}")
    return path


@pytest.mark.parametrize(
    ("name", "cores", "lines"),
    [
        ("slurm", 1, ["#SBATCH --cpus-per-task=1", "#SBATCH --mem=3G", "#SBATCH -p q"]),
        ("slurm", 8, ["#SBATCH -n 1", "#SBATCH --cpus-per-task=8", "#SBATCH --mem=3G"]),
        ("slurm-gpu", 1, ["#SBATCH --gres=gpu:1", "#SBATCH -t 02:00:00"]),
        ("pbs", 4, ["#PBS -l select=1:ncpus=4:mem=2862MB", "#PBS -l walltime=02:00:00"]),
    ],
)
def test_each_profile_makes_a_job_in_which_text_stays_text(name, cores, lines, tmp_path):
    extra = f'cores = {cores}\nqueue = "q"\nprologue = ["module load x"]\npython = "/my $(e)/py"'
    profile = read_profile(edited(name, tmp_path, extra))
    script = batch.job_script(profile, "title", tmp_path, "my orders", "job-1", 3).splitlines()
    assert {*lines, "module load x"} <= set(script)
    assert script[-1].startswith("exec '/my $(e)/py' ")
    assert shlex.split(script[-1])[-4:] == ["simstudy.execution.job", "my orders", "job-1", "3"]


def test_the_driver_listens_on_its_hosts_name_or_its_interface_and_on_a_free_port(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("socket.gethostname", lambda: "localhost")
    assert batch._address(read_profile(PROFILES / "slurm.toml"))["host"] == "localhost"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        profile = read_profile(edited("slurm", tmp_path, f'interface = "lo"\nport = {port}'))
        with pytest.raises(InputError, match=f"port {port}.*in use"):
            batch._address(profile)
    assert batch._address(profile) == {"host": "127.0.0.1", "port": port}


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
        ("cores = 64", "each of its 64 workers 47 MB"),
        ("port = 70000", "`port`"),
        ('partition = "a"', "write `queue`"),
        ('directives = "#SBATCH --time=1"', "directive --time=1 would overrule"),
        ('worker_ports = "9000"', "first and last of a range"),
        ('cores = 4\nworker_ports = "9000:9002"', "a port for each"),
        ('resources = "nodes=1"', "is for PBS"),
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
