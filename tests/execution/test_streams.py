"""Batched tasks: fits that are saved as they end, and batches that die."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import KilledWorker

from simstudy import InputError, Study
from simstudy.execution import RunError
from simstudy.execution.backlog import Backlog
from simstudy.execution.ledger import Costs, Ledger
from simstudy.execution.pool import Pool
from tests.execution.test_workers import first_estimate

STREAMED = """
class Streamed:
    def __call__(self, data, rng, slots=1):
        return Estimation(resampled(data, rng), diagnostics={"slots": slots})

    def stream(self, datasets, rngs, slots):
        with Path(__file__).with_name("streams").open("a") as log:
            print(len(datasets), file=log)
        for done, position in enumerate(reversed(range(len(datasets)))):
            if done == 3:
                TROUBLE
            yield position, self(datasets[position], rngs[position], slots)

streamed = Streamed()
"""


def write(project, trouble):
    code = STREAMED.replace("TROUBLE", trouble)
    project.write(code, replications=8, factors={"n": [5]}, methods=["streamed", "mean"])


def assert_each_fit_stored_once(project, results):
    assert sum(pq.read_metadata(file).num_rows for file in project.out.glob("fits/*")) == 16
    program = Study.from_file(project.design).plan().program
    alone = [first_estimate(program, 0, replication) for replication in range(1, 9)]
    assert results.estimates.query("method == 'streamed'")["estimate"].tolist() == alone


def test_a_fit_is_saved_while_its_task_goes_on(project):
    write(project, 'while not Path(__file__).with_name("go").exists(): time.sleep(0.05)')
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(project.run, batch=8)
        try:
            project.until(lambda: project.stored() == 3, seconds=60)
        finally:
            (project.folder / "go").touch()
    assert_each_fit_stored_once(project, run.result())


@pytest.mark.parametrize("trouble", ["os._exit(3)", "raise MemoryError"])
def test_a_batch_that_dies_keeps_its_finished_fits_and_is_not_batched_again(project, trouble):
    write(project, f"time.sleep(0.5); {trouble}")
    results = project.run(batch=8)
    assert (project.folder / "streams").read_text() == "8\n"
    assert results.fits.query("method == 'streamed'")["slots"].tolist() == [1] * 5 + [8] * 3
    assert_each_fit_stored_once(project, results)


def test_batched_tasks_are_long_and_even_and_leave_work_for_every_worker():
    def sizes(replications, workers):
        ledger = Ledger(1, 1)
        pieces = list(ledger.pending(0, np.arange(1, replications + 1)))
        backlog = Backlog(pieces, np.c_[:1], ledger, Costs(1), batch=4)
        return [backlog.next_task(1, workers).pieces[0].fits for _ in iter(backlog.__bool__, False)]

    assert sizes(64, 1) == [64]
    assert sizes(72, 1) == [36, 36]
    assert sizes(64, 4) == [16] * 4


def test_a_joined_cluster_with_another_dask_is_refused(project, monkeypatch):
    found = project.client.get_versions()
    for worker in found["workers"].values():
        worker["packages"] = worker["packages"] | {"distributed": "2020.1.0"}
    monkeypatch.setattr(project.client, "get_versions", lambda: found)
    with pytest.raises(InputError, match=r"The worker tcp.* has distributed 2020\.1\.0"):
        project.run()


def test_no_fit_is_blamed_for_workers_that_die_under_any_task(project, monkeypatch):
    monkeypatch.setattr(Pool, "_outcome", lambda *_: KilledWorker("task", None, 3))
    project.write(replications=1)
    with pytest.raises(RunError, match="die whatever they are given"):
        project.run()
    assert project.stored() == 0
