"""A driver's hold on a study's folder."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from simstudy.contracts import InputError
from simstudy.design.identity import key_of
from simstudy.design.plan import Plan
from simstudy.store import manifest as manifests
from simstudy.store.changes import Changes, find_changes
from simstudy.store.files import write_json
from simstudy.store.index import Index, scan
from simstudy.store.locks import is_active, known_drivers, lock

_OVERWRITTEN = ("manifest.json", "summary.csv", "report.html", "figures", "tables")


class StudyChanged(InputError):
    """The design no longer matches stored fits, and the user has yet to say what to do."""

    def __init__(self, path: Path, changes: Changes, note: str) -> None:
        self.explanation = f"The study has changed since {path} was run:\n{changes}{note}"
        super().__init__(
            f"{self.explanation}\nTo redo just those, add --redo (in Python, redo=True); the old "
            "fits are hidden, not deleted. Or keep the studies apart with --out NEW_FOLDER."
        )


class Folder:
    """Opened by `claim`. ``index`` lists the fits that were stored at that moment."""

    def __init__(self, path: Path, index: Index) -> None:
        self.path, self.index = path, index
        self._run = uuid.uuid4().hex[:12]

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
            if not (found := [run for run in manifest["runs"] if run["id"] == self._run]):
                found = [{"id": self._run, "started": now, "layout": manifest["layout"]}]
                manifest["runs"] += found
            found[0].update(facts, updated=now)


@contextmanager
def claim(
    path: Path, plan: Plan, *, shard: tuple[int, int] | None, redo: bool, new_rounds: bool
) -> Iterator[Folder]:
    """Take a folder for one driver or one shard, and make it show the plan's design."""
    _create(path)
    name = "{}-of-{}".format(*shard) if shard else "all"
    index = scan(path, plan.layout)
    driver = lock(path, f"driver-{name}")
    try:
        with lock(path, "manifest"):
            _adopt(path, plan, index, name, redo=redo, new_rounds=new_rounds)
            driver.acquire()
        for file in index.damaged:
            (path / "damaged").mkdir(exist_ok=True)
            with suppress(FileNotFoundError):
                file.replace(path / "damaged" / file.name)
        for leftover in () if shard else path.glob("fits/.*.tmp"):
            leftover.unlink()
        yield Folder(path, index)
    finally:
        driver.release()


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


def _adopt(
    path: Path, plan: Plan, index: Index, driver: str, *, redo: bool, new_rounds: bool
) -> None:
    old: dict[str, Any] = {"runs": []}
    accepted = set()
    if (path / "manifest.json").exists():
        with suppress(manifests.DamagedManifest):
            old = manifests.read_manifest(path)
            accepted = _cells(manifests.read_layout(path, old))
    design, name = plan.record(), key_of(plan.layout)
    same = old.get("layout") == name and all(
        old["design"].get(key) == design.get(key) for key in ("replications", "precision")
    )
    for other in known_drivers(path):
        sibling = same and other != driver and other.split("-")[-1] == driver.split("-")[-1]
        if not sibling and is_active(path, other, patience=0.3):  # `status` holds it briefly
            who = "Another run" if other == "all" else f"Shard {other.replace('-of-', '/')}"
            raise InputError(
                f"{who} is at work in {path}. Wait for it or stop it, or use another --out. "
                "Only different shards of one design and one split can share a folder."
            )
    if index.others and not redo:
        conditions, methods = plan.layout["conditions"], plan.layout["methods"]
        done = set(zip(*(index.fits[k].tolist() for k in ("condition", "method")), strict=True))
        accepted |= {(conditions[c]["key"], methods[m]["key"]) for c, m in done}
        earlier = manifests.earlier_layouts(path)
        changes = find_changes(plan.layout, accepted, earlier, index.others)
        if changes.fits:
            code = any("the code" in cause for cause in changes.causes)
            note = "\n(Another minor version of Python also counts as changed code.)" * code
            raise StudyChanged(path, changes, note)
    write_json(manifests.layout_path(path, name), plan.layout, indent=None)
    home = plan.study.folder.resolve() if plan.study.is_file else None
    manifest = {
        "format": manifests.FORMAT,
        "name": plan.study.name,
        "design": design,
        "design_folders": [os.path.relpath(home, path.resolve()), str(home)] if home else [],
        "layout": name,
        "rounds": old["rounds"] if same and not new_rounds else {},
        "runs": old["runs"],
    }
    write_json(path / "manifest.json", manifest)


def _cells(layout: Mapping[str, Any]) -> set[tuple[str, str]]:
    return {(c["key"], m["key"]) for c in layout["conditions"] for m in layout["methods"]}
