"""A driver's hold on a study's folder."""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError
from simstudy.design.identity import key_of
from simstudy.design.plan import Plan
from simstudy.store import keys
from simstudy.store import manifest as manifests
from simstudy.store.changes import Changes, find_changes
from simstudy.store.files import write_json
from simstudy.store.index import scan
from simstudy.store.locks import is_active, known_drivers, lock
from simstudy.store.records import Record, editing_record

_OVERWRITTEN = ("manifest.json", "summary.csv", "report.html", "figures", "tables")


class StudyChanged(InputError):
    """The design no longer matches stored fits, and the user has yet to say what to do."""

    def __init__(self, path: Path, changes: Changes, *, may_be_harmless: bool) -> None:
        self.explanation = f"The study has changed since {path} was run:\n{changes}"
        if may_be_harmless:
            self.explanation += (
                "\nIf the results are still the same, add --keep (in Python, keep=True): that "
                "checks some stored fits, and goes on."
            )
        super().__init__(
            f"{self.explanation}\nTo redo just those, add --redo (in Python, redo=True); the old "
            "fits are hidden, not deleted. Or keep the studies apart with --out NEW_FOLDER."
        )


class Folder:
    """Opened by `claim`. Nothing in it changes until `adopt`.

    Attributes
    ----------
    plan : with the keys that this folder gives it.
    index : the fits that were stored under those keys when it was opened.
    previous : the manifest as it was then.
    starting : the lock that is held from before the stored fits are checked until `adopt` is over.
    """

    def __init__(self, path: Path, plan: Plan, driver: str) -> None:
        self.path, self.run = path, uuid.uuid4().hex[:12]
        self._planned, self._driver = plan, driver
        self._layout: dict[str, Any] = {}
        self.starting = lock(path, "start")
        self.read()

    def read(self, *, again: bool = False) -> None:
        """Find the plan's keys, and the fits if those keys are other than before, or ``again``."""
        self.previous: dict[str, Any] = {"runs": [], "rounds": {}}
        if (self.path / "manifest.json").exists():
            with suppress(manifests.DamagedManifest):
                self.previous = manifests.read_manifest(self.path)
        self._earlier = list(manifests.earlier_layouts(self.path, self.previous.get("layout")))
        self._changed_inputs = cache(self._find_changed_inputs)
        layout = keys.with_stored_keys(
            self._planned.layout, self._earlier, lambda key: not self._changed_inputs(key)
        )
        if again or layout != self._layout or self._has_grown():
            self._use(layout)

    def _use(self, layout: dict[str, Any]) -> None:
        self._layout, self.plan = layout, self._planned.with_layout(layout)
        self._runs, self.index = self.previous["runs"], scan(self.path, layout)

    def _has_grown(self) -> bool:
        """Whether a run has ended while this one waited. Other shards' fits do not matter."""
        return self._driver == "all" and self._runs != self.previous["runs"]

    def _find_changed_inputs(self, key: str) -> dict[str, str | None]:
        return Record.read(self.path, key).changed_inputs(self._planned.study.folder)

    @property
    def shows_plan(self) -> bool:
        """Whether the manifest already has this layout and number of replications."""
        design = self.plan.record()
        return self.previous.get("layout") == key_of(self.plan.layout) and all(
            self.previous["design"].get(key) == design.get(key)
            for key in ("replications", "precision")
        )

    def changes(self) -> Changes:
        """The stored fits that the plan would displace."""
        if not self.index.others:
            return Changes()
        layout, fits = self.plan.layout, self.index.fits
        accepted = set()
        if self._earlier and key_of(self._earlier[0]) == self.previous.get("layout"):
            accepted = _cells(self._earlier[0])
        done = set(zip(fits["condition"].tolist(), fits["method"].tolist(), strict=True))
        accepted |= {(layout["conditions"][c]["key"], layout["methods"][m]["key"]) for c, m in done}
        others, changed_inputs = self.index.others, self._changed_inputs
        return find_changes(layout, accepted, self._earlier, others, changed_inputs)

    def keep(self, changes: Changes) -> None:
        """Take the displaced fits as this plan's own."""
        self._use(keys.with_kept_keys(self.plan.layout, changes))

    def renew(self, owners: Collection[int]) -> None:
        """Hide the fits of the generator, or of the methods at some positions."""
        self._use(keys.with_new_keys(self.plan.layout, owners))

    def adopt(self, *, new_rounds: bool = False) -> None:
        """Make the folder show the plan's design."""
        plan, path, name = self.plan, self.path, key_of(self.plan.layout)
        for entry in (plan.layout["generator"], *plan.layout["methods"]):
            if kept := self._changed_inputs(entry["key"]):
                with editing_record(path, entry["key"]) as record:
                    for input_name, digest in kept.items():
                        record.inputs[input_name]["digests"].append(digest)
        write_json(manifests.layout_path(path, name), plan.layout, indent=None)
        home = plan.study.folder.resolve() if plan.study.is_file else None
        with lock(path, "manifest"):
            # Other shards may have written to it since it was read.
            old = manifests.read_manifest(path) if "layout" in self.previous else self.previous
            manifest = {
                "format": manifests.FORMAT,
                "name": plan.study.name,
                "design": plan.record(),
                "design_folders": [os.path.relpath(home, path.resolve()), str(home)]
                if home
                else [],
                "layout": name,
                "rounds": old["rounds"] if self.shows_plan and not new_rounds else {},
                "runs": old["runs"],
                "array": old.get("array"),
            }
            write_json(path / "manifest.json", manifest)
        for file in self.index.damaged:
            (path / "damaged").mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                file.replace(path / "damaged" / file.name)
        for leftover in path.glob("fits/.*.tmp") if self._driver == "all" else ():
            leftover.unlink()

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        with lock(self.path, "manifest"):
            manifest = manifests.read_manifest(self.path)
            yield manifest
            write_json(self.path / "manifest.json", manifest)

    def record_run(self, **facts: Any) -> None:
        """Add to the manifest's entry for this run."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        with self.editing() as manifest:
            if not (found := [run for run in manifest["runs"] if run["id"] == self.run]):
                found = [{"id": self.run, "started": now, "layout": manifest["layout"], "fits": 0}]
                manifest["runs"] += found
            found[0].update(facts, updated=now)


@contextmanager
def claim(path: Path, plan: Plan, shard: tuple[int, int] | None = None) -> Iterator[Folder]:
    """Take a folder for one driver or one shard. Others wait until ``starting`` is released."""
    _create(path)
    name = "{}-of-{}".format(*shard) if shard else "all"
    driver = lock(path, f"driver-{name}")
    _refuse_if_busy(path, name, may_share=True)
    folder = Folder(path, plan, name)  # shards read the fits side by side, before they queue
    try:
        folder.starting.acquire()
        folder.read()
        _refuse_if_busy(path, name, may_share=folder.shows_plan)
        driver.acquire()
        yield folder
    finally:
        driver.release()
        folder.starting.release(force=True)


def _refuse_if_busy(path: Path, driver: str, *, may_share: bool) -> None:
    for other in known_drivers(path):
        sibling = may_share and other != driver and other.split("-")[-1] == driver.split("-")[-1]
        if not sibling and is_active(path, other, patience=0.3):  # `status` holds it briefly
            who = "Another run" if other == "all" else f"Shard {other.replace('-of-', '/')}"
            raise InputError(
                f"{who} is at work in {path}. Wait for it or stop it, or use another --out. "
                "Only different shards of one design and one split can share a folder."
            )


def _create(path: Path) -> None:
    in_the_way = [name for name in _OVERWRITTEN if (path / name).exists()]
    if in_the_way and not (path / "layouts").is_dir():
        raise InputError(
            f"{path} is not a study's folder, and its {in_the_way[0]} would be overwritten. "
            "Choose another with --out."
        )
    try:
        for name in ("layouts", "fits", "locks"):
            (path / name).mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{path}: {error.strerror}. Choose another folder with --out.") from None


def _cells(layout: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {(c["key"], m["key"]) for c in layout["conditions"] for m in layout["methods"]}
