"""Folders as job arrays leave them, on file systems as clusters have them."""

import errno
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy import InputError, Study
from simstudy.store import compaction, merged, open_study
from simstudy.store.compaction import compact
from simstudy.store.locks import active_drivers
from simstudy.store.outputs import Outputs
from simstudy.store.records import Record
from tests.store.test_store import EVERY_FIT, FORMAT_1, claimed, estimates, store

SPELT_OUT = [x for c, m, r in EVERY_FIT for x in [c] * (1 + m) + [r]]


@pytest.fixture
def scattered(tmp_path, monkeypatch):
    """Files out of order, with fits that failed before or after they succeeded."""
    monkeypatch.setattr(compaction, "ENOUGH_FILES", 2)
    store(tmp_path, EVERY_FIT[:3], fail=True)
    store(tmp_path, *(EVERY_FIT[start::8] for start in range(8)))
    store(tmp_path, EVERY_FIT[-3:], fail=True)
    return tmp_path


def files(folder):
    return sorted(folder.glob("fits/*"))


def seen(folder):
    stored = open_study(folder)
    runs = [stored.index.files[file].name for file in stored.entries["file"]]
    return stored.state(), stored.hidden, runs, stored.fits().to_csv(), estimates(folder).to_csv()


@pytest.mark.parametrize(("size", "left"), [(10**9, range(1, 2)), (12_000, range(2, 6))])
def test_merging_changes_nothing_that_a_reader_sees(scattered, monkeypatch, size, left):
    monkeypatch.setattr(compaction, "MERGED_BYTES", size)
    before = seen(scattered)
    compact(scattered)
    assert len(files(scattered)) in left
    assert seen(scattered) == before
    assert estimates(scattered)["estimate"].tolist() == SPELT_OUT


def test_results_that_are_open_outlast_two_merges(scattered):
    early = open_study(scattered)
    compact(scattered)
    between = open_study(scattered)
    store(scattered, EVERY_FIT[:1], fail=True)
    compact(scattered)
    assert len(files(scattered)) == 1
    for stored in (early, between):
        assert pd.concat(stored.estimate_chunks())["estimate"].tolist() == SPELT_OUT


def test_a_merge_in_the_middle_of_a_scan_loses_no_fit(scattered, monkeypatch):
    def read_after_merge(*arguments):
        monkeypatch.setattr(merged, "read_table", plain)
        compact(scattered)
        return plain(*arguments)

    plain = merged.read_table
    monkeypatch.setattr(merged, "read_table", read_after_merge)
    assert open_study(scattered).totals()["ok"] == 24
    assert len(files(scattered)) == 1


def test_a_merge_that_was_cut_short_counts_nothing_twice_even_if_hidden(scattered):
    with claimed(
        scattered, Study(lambda streams: 0, methods={"z": max}, seed=2, replications=1).plan()
    ):
        originals = {path: path.read_bytes() for path in files(scattered)}
    compact(scattered)
    for path in list(originals)[4:]:
        path.write_bytes(originals[path])
    assert open_study(scattered).hidden == 30
    compact(scattered)
    assert (len(files(scattered)), open_study(scattered).hidden) == (1, 30)
    store(scattered)
    assert estimates(scattered)["estimate"].tolist() == SPELT_OUT


def test_nothing_is_merged_beside_a_shard_at_work_and_a_damaged_file_is_left(scattered):
    with claimed(scattered, shard=(1, 2)):
        compact(scattered)
    assert len(files(scattered)) == 10
    damaged = files(scattered)[0]
    damaged.write_bytes(damaged.read_bytes()[1:])
    compact(scattered)
    assert (len(files(scattered)), open_study(scattered).index.damaged) == (2, [damaged])


def test_a_merge_that_cannot_be_written_removes_nothing(scattered, monkeypatch):
    before = files(scattered)
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space"):
        compact(scattered)
    assert files(scattered) == before


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_stored_formats_read_the_same_afterwards(tmp_path, monkeypatch, name):
    monkeypatch.setattr(compaction, "ENOUGH_FILES", 1)
    folder = shutil.copytree(FORMAT_1.with_name(name), tmp_path / "study")
    before = simstudy.load(folder).estimates
    compact(folder)
    pd.testing.assert_frame_equal(simstudy.load(folder).estimates, before)


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_every_shared_file_is_opened_again_after_a_stale_handle(scattered, monkeypatch):
    Record(scratch=["notes"]).write(scattered, "key")
    Outputs(state="known").save(scattered)
    plain, is_stale = Path.read_bytes, {}

    def stale_every_other_time(path):
        is_stale[path] = not is_stale.get(path)
        return (failing(errno.ESTALE) if is_stale[path] else plain)(path)

    monkeypatch.setattr(Path, "read_bytes", stale_every_other_time)
    assert estimates(scattered)["estimate"].tolist() == SPELT_OUT
    assert Record.read(scattered, "key").scratch == ["notes"]
    assert Outputs.read(scattered).state == "known"


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_refused_and_can_still_be_read(
    scattered, monkeypatch, number
):
    monkeypatch.setattr("fcntl.flock", failing(number))
    for folder in (scattered, scattered / "new"):
        with pytest.raises(InputError, match=r"no `flock` locks.*another file system"):
            store(folder)
    assert (active_drivers(scattered), open_study(scattered).totals()["ok"]) == ([], 24)
