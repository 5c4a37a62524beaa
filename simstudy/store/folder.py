"""A driver's hold on a study's folder."""

import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from simstudy.contracts import SUMMARY_CHOICES, InputError
from simstudy.design.layout import GENERATOR, Layout
from simstudy.design.plan import Plan
from simstudy.store import keys
from simstudy.store import manifest as manifests
from simstudy.store.changes import Changes, find_changes
from simstudy.store.files import write_json
from simstudy.store.index import scan
from simstudy.store.locks import is_active, known_drivers, lock
from simstudy.store.records import Record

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
        self.starting = lock(path, "start")
        self.read(again=True)

    def read(self, *, again: bool = False) -> None:
        """Find the plan's keys, and the fits if those keys are other than before, or ``again``."""
        self.previous: dict[str, Any] = {"runs": [], "rounds": {}}
        if (self.path / "manifest.json").exists():
            with suppress(manifests.DamagedManifest):
                self.previous = manifests.read_manifest(self.path)
        self._earlier = manifests.earlier_layouts(self.path, self.previous.get("layout"))
        self._changed_inputs = cache(self._find_changed_inputs)
        layout = keys.with_stored_keys(
            self._planned.layout,
            list(self._earlier.values()),
            lambda key: not self._changed_inputs(key),
        )
        if again or layout != self.plan.layout or self._has_grown():
            self._use(layout)

    def _use(self, layout: Layout) -> None:
        self.plan: Plan = self._planned.with_layout(layout)
        self.index = scan(self.path, layout)
        self._runs = self.previous["runs"]

    def _has_grown(self) -> bool:
        """Whether a run has ended while this one waited. Other shards' fits do not matter."""
        return self._driver == "all" and self._runs != self.previous["runs"]

    def _find_changed_inputs(self, key: str) -> dict[str, str | None]:
        return Record.read(self.path, key).changed_inputs(self._planned.folder)

    @property
    def shows_plan(self) -> bool:
        """Whether the manifest already has this layout and number of replications."""
        design = self.plan.record()
        if self.previous.get("layout") != self.plan.layout.name:
            return False
        return _rules_of_rounds(self.previous["design"]) == _rules_of_rounds(design)

    def changes(self) -> Changes:
        """The stored fits that the plan would displace."""
        if not self.index.others:
            return Changes()
        layout = self.plan.layout
        fits = self.index.fits
        begun = set(zip(fits["condition"].tolist(), fits["method"].tolist(), strict=True))
        accepted = {(layout.conditions[c].key, layout.methods[m].key) for c, m in begun}
        if last_layout := self._earlier.get(self.previous.get("layout", "")):
            accepted |= last_layout.cells()
        earlier = self._earlier.values()
        return find_changes(layout, accepted, earlier, self.index.others, self._changed_inputs)

    def keep(self, changes: Changes) -> None:
        """Take the displaced fits as this plan's own."""
        self._use(keys.with_kept_keys(self.plan.layout, changes))

    def renew(self, owners: Collection[int]) -> None:
        """Hide the fits of the generator, or of the methods at some positions."""
        self._use(keys.with_new_keys(self.plan.layout, owners))

    def adopt(self, *, new_rounds: bool = False) -> None:
        """Make the folder show the plan's design."""
        plan = self.plan
        path = self.path
        for owner in (GENERATOR, *range(len(plan.layout.methods))):
            if kept := self._changed_inputs(plan.layout.owner(owner).key):
                with self.editing_record(owner) as record:
                    for input_name, digest in kept.items():
                        record.inputs[input_name]["digests"].append(digest)
        layout_file = manifests.layout_path(path, plan.layout.name)
        write_json(layout_file, plan.layout.to_json(), indent=None)
        home = plan.folder.resolve()
        design_folders = [os.path.relpath(home, path.resolve()), str(home)] if plan.is_file else []
        with lock(path, "manifest"):
            # Other shards may have written to it since it was read.
            old = manifests.read_manifest(path) if "layout" in self.previous else self.previous
            manifest = {
                "format": manifests.FORMAT,
                "name": plan.name,
                "design": plan.record(),
                "variants": plan.variants,
                "settings": plan.settings,
                "design_folders": design_folders,
                "working_folder": os.path.relpath(plan.parcel.folder, home),
                "layout": plan.layout.name,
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

    def record(self, owner: int) -> Record:
        """What has been observed of the `GENERATOR`, or of the method at a position."""
        return Record.read(self.path, self.plan.layout.owner(owner).key)

    @contextmanager
    def editing_record(self, owner: int) -> Iterator[Record]:
        """The record as it now stands, since shards share it."""
        with lock(self.path, "records"):
            record = self.record(owner)
            yield record
            record.write(self.path, self.plan.layout.owner(owner).key)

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


def _rules_of_rounds(design: dict[str, Any]) -> list[Any]:
    """All that decides how many replications each condition gets."""
    rules = [design.get(key) for key in ("replications", "precision", "solve")]
    if "replications" not in design:
        rules += [design.get("report", {}).get(key) for key in SUMMARY_CHOICES]
    return rules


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
