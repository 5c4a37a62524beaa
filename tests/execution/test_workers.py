"""What reaches the workers, and how fits are grouped there."""

import os
import sys

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import Dataset, Estimation, InputError, Study
from simstudy.execution import devices, local
from simstudy.execution.backlog import Backlog
from simstudy.execution.ledger import Costs, Ledger
from simstudy.execution.options import Resources, RunOptions
from simstudy.execution.pilot import Forecast, PilotCosts
from simstudy.execution.replication import estimate, generate
from simstudy.execution.run import run_fits
from simstudy.execution.task import Cost

BATCHED = """
class Batched:
    def prepare(self, device):
        os.environ["PREPARED"] = device

    def __call__(self, data, rng, size=1):
        assert os.environ["PREPARED"] == "cpu"
        return Estimation(resampled(data, rng), diagnostics={"size": size})

    def batch(self, datasets, rngs):
        if len(datasets[0]) == 9:
            raise MemoryError("too many")
        return [self(data, rng, len(datasets)) for data, rng in zip(datasets, rngs)]

batched = Batched()
"""


def first_estimate(program, condition, replication):
    dataset = generate(program, condition, replication)
    return estimate(program, dataset, condition, replication, 0)[0].estimates["mu"]


def test_cheap_fits_share_tasks_and_equal_fits_run_one_by_one(project):
    project.write(replications=3000, methods=["resampled"])
    before = project.client.cluster.scheduler.n_tasks
    results = project.run()
    assert project.client.cluster.scheduler.n_tasks - before < 300
    program = Study.from_file(project.design).plan().program
    alone = [first_estimate(program, c, r) for c in (0, 1) for r in range(1, 3001)]
    assert results.estimates["estimate"].tolist() == alone


def test_draws_from_the_global_generator_are_reproducible(project):
    project.write("def mean(data, rng): return {'mu': np.random.normal()}")
    results = project.run()
    assert results.estimates["estimate"].is_unique
    again = simstudy.replay(project.out, results.fits["fit_id"].iloc[-1])
    assert again.estimates["estimate"][0] == results.estimates["estimate"].iloc[-1]


def test_tasks_are_sized_by_warm_fits():
    ledger, costs = Ledger(2, 1), Costs(2)
    pieces = [piece for c in (0, 1) for piece in ledger.pending(c, np.arange(1, 1001))]
    backlog = Backlog(pieces, np.c_[:2], ledger, costs, batch=1)
    assert [backlog.next_task(0.5).pieces[0].fits for _ in range(7)] == [1] * 7
    costs.record(
        [Cost(0, True, 1, 20, 20), Cost(0, False, 1, 0.01, 0.01), Cost(1, True, 1, 40, 40)]
    )
    assert costs.seconds.tolist() == pytest.approx([0.01, 0.02])
    assert backlog.next_task(0.5).pieces[0].fits == 50


def test_the_first_forecast_of_the_time_left_holds_no_compilation():
    ledger, costs = Ledger(6, 1), Costs(6)
    pieces = [piece for c in range(6) for piece in ledger.pending(c, np.arange(1, 31))]
    backlog, warm, handed = Backlog(pieces, np.c_[:6], ledger, costs, batch=1), set(), []
    while backlog:
        for piece in backlog.next_task(0).pieces:
            handed += [(piece.condition, r) for r in piece.replications]
            place = len(handed) % 2, piece.condition  # two workers take turns
            seconds = 20 if place not in warm and piece.condition in (2, 3) else 1
            costs.record([Cost(piece.condition, place not in warm, 1, seconds, seconds)])
            warm.add(place)
        if len(handed) == backlog.probing_fits:
            first_forecast = costs.seconds.tolist()
    assert first_forecast == [1] * 6
    assert len(handed) == len(set(handed)) == 180


@pytest.mark.parametrize("sizes", [(2, 3), (3, 2), (2, 2, 2), (4, 5), (3, 3, 4), (2, 2), (2, 5)])
def test_the_first_workers_get_conditions_that_differ_in_every_factor(sizes):
    levels = np.array(list(np.ndindex(sizes)))
    ledger = Ledger(len(levels), 1)
    pieces = [piece for c in range(len(levels)) for piece in ledger.pending(c, np.arange(1, 31))]
    backlog = Backlog(pieces, levels, ledger, Costs(len(levels)), batch=1)
    first = [backlog.next_task(0).pieces[0].condition for _ in levels]
    assert sorted(first) == list(range(len(levels)))
    assert all(len(set(factor)) == min(sizes) for factor in levels[first[: min(sizes)]].T)


def test_replications_that_are_all_alike_are_pointed_out(project, capsys):
    code = """
    def generate(streams, *, n):
        return Dataset((streams.fixed if n == 9 else streams.fresh).normal(size=n), {"mu": 0})
    """
    project.write(code, replications=10)
    project.run()
    assert "(n = 9) has the same data and estimates" in capsys.readouterr().err
    project.write(code, replications=10, methods=["resampled"])
    project.run()
    assert "same data" not in capsys.readouterr().err


def test_a_folder_under_the_home_folder_opens_as_it_was_named(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    project.run()
    assert simstudy.replay("~/out", simstudy.load("~/out").fits["fit_id"][0]).error is None


def test_the_pilot_extrapolates_slow_fits_but_not_a_late_compilation():
    costs = PilotCosts(3)
    for condition, times in enumerate(([2, 2, 5], [2, 2, 30])):
        costs.record(
            [Cost(condition, True, 1, 20, 20), *(Cost(condition, False, 1, t, t) for t in times)]
        )
    assert costs.steady().tolist() == pytest.approx([3, 2, 2.5])


def test_workers_compile_side_by_side_in_the_forecast():
    cost = Forecast(16 * 100, 16 * 20 + 5, serial=5, workers=16, pilot_fits=32, failed=0)
    assert cost.wall == 100 + 20 + 5


def test_the_batched_path_gives_the_same_fits_and_survives_a_failed_batch(project):
    project.write(BATCHED, replications=8, methods=["batched", "mean"])
    together, singly = project.run(batch=4), project.run("singly")
    pd.testing.assert_frame_equal(together.estimates, singly.estimates, check_exact=True)
    fits = together.fits.query("method == 'batched'")
    assert fits["size"].tolist() == [4] * 8 + [1] * 8
    assert fits["warnings"][8:].str.contains("the batch raised MemoryError").all()
    assert together.study.manifest["runs"][0]["batch"] == 4


def test_fits_get_one_thread_on_anyones_cluster_and_the_manifest_says_where(project):
    code = """
    def mean(data, rng):
        assert (os.environ["PJRT_NPROC"], os.environ["JAX_PLATFORMS"]) == ("1", "cpu")
        return {"mu": int(os.environ["OPENBLAS_NUM_THREADS"])}
    """
    project.write(code)
    results = project.run()
    assert results.estimates["estimate"].tolist() == [1] * 12
    manifest = results.study.manifest
    assert (manifest["format"], manifest["design"]["factors"]) == (2, {"n": [5, 9]})
    (run,) = manifest["runs"]
    assert (run["device"], run["versions"]["numpy"]) == ("cpu", np.__version__)
    assert run["machines"][0]["system"]


def test_a_gpu_is_never_replaced_by_the_cpu(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for client in (None, project.client):
        with pytest.raises(InputError, match="no NVIDIA GPU"):
            project.run(device="gpu", client=client)
    assert project.stored() == 0


def test_fitters_spread_over_the_gpus_and_generators_stay_on_the_cpu(project, monkeypatch):
    """On someone else's cluster, whose one worker has two threads."""
    stand_in = project.folder / "nvidia-smi"
    stand_in.write_text("#!/bin/sh\necho GPU-a; echo GPU-b; echo GPU-c\n")
    stand_in.chmod(0o700)
    monkeypatch.setenv("PATH", f"{project.folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert devices.visible_gpus() == ["GPU-a", "GPU-b", "GPU-c"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")  # as a batch system would allot them
    code = f"""
    def generate(streams, *, n):
        import jax
        return Dataset(jax.config.jax_default_device, {{"mu": 0}})

    def mean(data, rng):
        import jax
        assert (data, jax.config.jax_default_device) == ("cpu", None)
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        folder = Path({str(project.folder)!r})
        (folder / f"gpu{{os.environ['CUDA_VISIBLE_DEVICES']}}").touch()
        while len(list(folder.glob("gpu*"))) < 2:
            time.sleep(0.05)
        return {{"mu": float(os.environ["CUDA_VISIBLE_DEVICES"])}}
    """
    project.write(code, time_limit=60)
    assert set(project.run(device="gpu").estimates["estimate"]) == {0, 2}


@pytest.mark.parametrize(
    ("mode", "memory", "allotted", "cores", "workers"),
    [
        ("Default", "81559 MiB", "0,1", 64, 16),
        ("Default", "81559 MiB", "0,1", 7, 6),
        ("Default", "81559 MiB", "0,1", 1, 2),
        ("Default", "12288 MiB", "0", 64, 3),
        ("Default", "[N/A]", "0", 64, 1),
        ("Default", "81559 MiB", "MIG-a", 64, 1),
        ("Exclusive_Process", "81559 MiB", "0,1", 64, 2),
    ],
)
def test_the_hosts_cores_share_gpus_that_allow_it(
    tmp_path, monkeypatch, mode, memory, allotted, cores, workers
):
    stand_in = tmp_path / "nvidia-smi"
    answers = f"*compute_mode) echo {mode};; *memory.total) echo '{memory}';; *) echo GPU-a;;"
    stand_in.write_text(f"#!/bin/sh\ncase $1 in {answers} esac\n")
    stand_in.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allotted)
    monkeypatch.setattr(local, "CPU_COUNT", cores)
    monkeypatch.setattr(local, "MEMORY_LIMIT", 10**12)
    assert local.default_workers("gpu") == workers


def test_a_researchers_files_reach_workers_that_cannot_read_them(project):
    (project.folder / "lib").mkdir()
    (project.folder / "lib" / "__init__.py").write_text("")
    (project.folder / "lib" / "sums.py").write_text("def total(x): return float(len(x))")
    project.write("def mean(d, rng):\n from lib.sums import total\n return {'mu': total(d)}")
    plan = Study.from_file(project.design).plan()
    for file in list(project.folder.rglob("*.py")):
        file.unlink()
    run_fits(plan, project.out, Resources(client=project.client), RunOptions())
    assert simstudy.load(project.out).estimates["estimate"].tolist() == [5] * 6 + [9] * 6


def test_pandas_series_may_hold_truths_and_estimates(project):
    methods = {"m": lambda data, rng: pd.Series({"b": 4.0, "a": 3.0})}
    study = Study(
        lambda streams: Dataset(0, pd.Series({"a": 1, "b": 2})),
        methods=methods,
        seed=1,
        replications=1,
    )
    results = simstudy.run(study, project.out, client=project.client, report=False)
    assert results.estimates[["truth", "estimate"]].to_numpy().tolist() == [[2, 4], [1, 3]]


def test_align_sees_the_estimation_and_supplies_the_truth(project):
    def generate(streams):
        return Dataset(None, {"a": 1}, lambda fit: (Estimation({"a": -fit.detail}), {"a": 7}))

    methods = {"m": lambda data, rng: Estimation({}, detail=3)}
    study = Study(generate, methods=methods, seed=1, replications=1)
    results = simstudy.run(study, project.out, client=project.client, report=False)
    assert results.estimates[["truth", "estimate"]].to_numpy().tolist() == [[7, -3]]
    fit_id = results.fits["fit_id"][0]
    assert simstudy.replay(project.out, fit_id, study).truth == {"a": 7}
    with pytest.raises(InputError, match="study=your_study"):
        simstudy.replay(project.out, fit_id)


def test_functions_typed_into_an_interpreter_run_without_a_main_guard(project):
    script = """if True:
        import os, simstudy
        SCALE = 3
        def generate(streams): return simstudy.Dataset(SCALE, {"x": 1})
        methods = {"m": lambda data, rng: {"x": data}}
        study = simstudy.Study(generate, methods=methods, seed=1, replications=2)
        before = dict(os.environ)
        results = simstudy.run(study, "out", workers=1, report=False, quiet=True)
        print(results.estimates["estimate"].tolist(), before == dict(os.environ))
    """
    process = project.launch(sys.executable, "-c", script)
    assert (process.wait(120), process.output()) == (0, "[3.0, 3.0] True\n")


def test_an_existing_scheduler_is_joined_by_address(project):
    results = project.run(client=None, cluster=project.client.scheduler.address)
    assert len(results.fits) == 12
    assert not any("simstudy" in name for name in project.client.cluster.workers[0].plugins)
