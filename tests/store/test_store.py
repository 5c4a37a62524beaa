import json
import shutil
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import simstudy
from simstudy import Estimation, InputError, Study
from simstudy.execution.recorder import Recorder
from simstudy.store import files, open_study, writer
from simstudy.store import study as reader
from simstudy.store.folder import claim
from simstudy.store.manifest import FORMAT, read_layout

FORMAT_1 = Path(__file__).with_name("format-1")
EVERY_FIT = [(c, m, r) for c in range(3) for r in range(1, 5) for m in range(2)]


def planned(replications=4):
    methods = {"a": lambda data, rng: 1, "b": lambda data, rng: 2}
    keys = {"factors": {"sd": [3, 1, 2]}, "replications": replications}
    return Study(lambda streams, sd: None, methods=methods, seed=1, **keys).plan()


@contextmanager
def claimed(path, plan=None, shard=None):
    with claim(path, plan or planned(), shard) as folder:
        folder.adopt()
        folder.starting.release()
        yield folder


def store(folder, *groups, fail=False):
    """Write each group of fits to a file. A fit's estimates spell out which fit it is."""
    plan = planned()
    with claimed(folder, plan):
        for group in groups:
            out = writer.Writer(folder, plan.layout, uuid.uuid4().hex)
            for c, m, r in group:
                recorder = Recorder(0.95)
                outcome = Estimation({f"p{c}": [c] * (1 + m) + [r]}), {}
                note = {"error": "no"} if fail else {}
                recorder.add((c, m, r), None if fail else outcome, note, seconds=0.5)
                out.add(recorder.rows())
            out.save()


def estimates(folder):
    return pd.concat(open_study(folder).estimate_chunks(), ignore_index=True)


@settings(derandomize=True, max_examples=10, deadline=None, suppress_health_check=list(HealthCheck))
@given(order=st.permutations(EVERY_FIT), cuts=st.tuples(st.integers(0, 24), st.integers(0, 24)))
def test_tables_do_not_depend_on_how_fits_fell_into_files(tmp_path_factory, order, cuts):
    folder = tmp_path_factory.mktemp("study")
    store(folder, order[: max(cuts)], order[min(cuts) :])  # which overlap, as after a retry
    table = estimates(folder)
    assert table["estimate"].tolist() == [x for c, m, r in EVERY_FIT for x in [c] * (1 + m) + [r]]
    assert list(table["group"].cat.categories) == ["p0", "p1", "p2"]
    assert open_study(folder).fits()[["sd_", "method", "replication"]].to_numpy().tolist() == [
        [[3, 1, 2][c], "ab"[m], r] for c, m, r in EVERY_FIT
    ]


def test_chunks_hold_whole_conditions(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 30)
    store(tmp_path, EVERY_FIT[::-1])
    chunks = open_study(tmp_path).estimate_chunks()
    assert [chunk["sd_"].unique().tolist() for chunk in chunks] == [[3, 1], [2]]


def test_progress_counts_and_a_success_outranks_a_failure(tmp_path):
    store(tmp_path)
    assert open_study(tmp_path).fits().empty
    store(tmp_path, EVERY_FIT[:2])
    store(tmp_path, EVERY_FIT[:3], fail=True)
    progress = open_study(tmp_path).progress()[["planned", "ok", "failed", "pending"]]
    assert progress.to_numpy().tolist() == [[4, 1, 1, 2], [4, 1, 0, 3]] + [[4, 0, 0, 4]] * 4


def test_a_reader_is_not_disturbed_by_a_file_that_grows(tmp_path):
    plan = planned()
    with claimed(tmp_path, plan):
        out, opened = writer.Writer(tmp_path, plan.layout, "run"), []
        for replication in (2, 1):
            recorder = Recorder(0.95)
            recorder.add((0, 0, replication), (Estimation({"x": replication}), {}))
            out.add(recorder.rows())
            out.save()
            opened.append(open_study(tmp_path))
    assert len(list(tmp_path.glob("fits/*"))) == 1
    assert [next(s.estimate_chunks())["estimate"].tolist() for s in opened] == [[2], [1, 2]]
    assert opened[0].state() != opened[1].state()


def test_any_damaged_byte_is_noticed(tmp_path):
    store(tmp_path, EVERY_FIT)
    (path,) = tmp_path.glob("fits/*")
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(0, len(whole), 7)]
    for content in (b"", whole[:100], whole[:-1], *flipped):
        path.write_bytes(content)
        with pytest.raises(files.DamagedFile):
            files.read_table(path, ["replication"], [])


def test_a_damaged_file_is_set_aside_and_its_fits_are_pending(tmp_path):
    store(tmp_path, EVERY_FIT[:10], EVERY_FIT[10:])
    first = min(tmp_path.glob("fits/*"))
    first.write_bytes(first.read_bytes()[:-20])
    stored = open_study(tmp_path)
    assert (stored.index.damaged, stored.totals()["pending"]) == ([first], 10)
    with claimed(tmp_path) as folder:
        assert len(folder.index.fits) == 14
    assert (tmp_path / "damaged" / first.name).exists()


def test_a_damaged_manifest_is_rebuilt_and_a_newer_format_is_refused(tmp_path):
    store(tmp_path, EVERY_FIT)
    path = tmp_path / "manifest.json"
    path.write_text("{")
    with pytest.raises(InputError, match="Run the design again"):
        open_study(tmp_path)
    store(tmp_path)
    assert open_study(tmp_path).totals()["ok"] == 24
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT + 1}))
    for use in (open_study, store):
        with pytest.raises(InputError, match="Upgrade simstudy"):
            use(tmp_path)


def test_only_different_shards_of_one_design_share_a_folder(tmp_path):
    with ExitStack() as held:
        for shard in ((1, 3), (2, 3)):
            held.enter_context(claimed(tmp_path, shard=shard))
        for plan, shard in ((None, None), (None, (1, 3)), (None, (3, 4)), (planned(9), (3, 3))):
            with pytest.raises(InputError, match="Shard 1/3 is at work"):
                held.enter_context(claimed(tmp_path, plan, shard))
    assert open_study(tmp_path).totals()["planned"] == 24


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match=r"summary\.csv would be overwritten"):
        store(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["summary.csv"]


def test_results_stored_in_format_1_still_open(tmp_path):
    """Never regenerate this folder: it stands for the results that users already hold."""
    results = simstudy.load(shutil.copytree(FORMAT_1, tmp_path / "study"))
    fits = results.fits.query("n == 'few' and method == 'moody'")
    assert fits["status"].tolist() == ["ok", "unconverged", "failed"]
    assert fits["error"].iloc[2] == "ValueError: too high"
    assert fits["warnings"].iloc[1] == "UserWarning: shaky"
    assert (fits["rhat_max"].iloc[1], fits["scale"].iloc[1]) == (1.2, "unit")
    table = results.estimates.query("method == 'plain'")
    assert table["parameter"].tolist() == ["mu", "ends[1]", "ends[2]"] * 6
    mu = table.query("parameter == 'mu'")
    np.testing.assert_allclose(mu["upper"] - mu["estimate"], 1.959964 * mu["sd"], rtol=1e-6)
    bias = results.summary().query("method == 'plain' and group == 'mu' and measure == 'bias'")
    np.testing.assert_allclose(bias["value"], mu["estimate"].to_numpy().reshape(2, 3).mean(1) - 1)


def test_results_stored_in_format_2_still_open(tmp_path):
    """Never regenerate this folder either."""
    results = simstudy.load(shutil.copytree(FORMAT_1.with_name("format-2"), tmp_path / "study"))
    assert results.fits["status"].tolist() == ["ok"] * 6
    assert (results.fits[["seconds", "compile_seconds"]] >= 0).all(axis=None)
    table = results.estimates.pivot(index=["n", "replication"], columns="parameter")["estimate"]
    summary = results.summary().set_index(["group", "measure"]).sort_index()
    bias = table["mu"].groupby("n").mean() - 1
    np.testing.assert_allclose(summary.loc[("mu", "bias"), "value"], bias)
    assert summary.loc[("share", "mean"), "lacking"].sum() == table["share"].isna().sum() > 0
    assert "`sigma`" in results.study.remarks()[0]


def test_a_stored_layout_keeps_its_name():
    (path,) = FORMAT_1.with_name("format-2").glob("layouts/*.json")
    assert read_layout(path).name == path.stem
