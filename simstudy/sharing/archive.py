"""`simstudy.archive`: one file with a study's design, code, inputs, versions and results."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import jinja2

from simstudy.contracts import InputError
from simstudy.design.plan import Plan
from simstudy.design.study import Study
from simstudy.execution.recorded import recorded_plan
from simstudy.results import write_outputs
from simstudy.sharing import versions
from simstudy.sharing.design_file import can_be_written, write_design
from simstudy.sharing.inventory import Inventory, StudyFile, normal
from simstudy.sharing.privacy import Privacy
from simstudy.sharing.stored_fits import copy_results
from simstudy.store import open_study
from simstudy.store.locks import active_drivers
from simstudy.store.records import Record
from simstudy.store.study import Stored
from simstudy.text import listed

type Paths = Iterable[str | Path]


@dataclass(frozen=True)
class Archive:
    """What `simstudy.archive` wrote. Files go by their paths in the archive.

    Attributes
    ----------
    code, inputs : the files that it holds beside the design and the results.
    left_out : those that the study needs and it lacks.
    notes : what a colleague must do before `replay` and `run` work.
    """

    path: Path
    code: list[str]
    inputs: list[str]
    left_out: list[str]
    notes: list[str]


def archive(
    path: str | Path,
    out: str | Path | None = None,
    *,
    study: Study | str | Path | None = None,
    outside: bool = False,
    include: Paths = (),
    allow: Paths = (),
) -> Archive:
    """Pack a study for a colleague. This loads its code, to check that it is what made the fits.

    Parameters
    ----------
    path : the folder of a run.
    out : the zip file, by default ``<the design's name>.zip``.
    study : needed if it was defined in Python, or its design file cannot be found.
    outside : also pack code and inputs from outside the design's folder.
    include : further files or folders to pack, such as a notebook.
    allow : files to pack although they seem to hold a path, a user or host name, or a credential.
    """
    path = normal(Path(path).expanduser())
    stored = open_study(path)
    out = Path(out or f"{stored.manifest['name']}.zip").expanduser()
    extra, allowed = _existing(include, "--include"), _existing(allow, "--allow")
    _check_ready(stored, out)
    plan = recorded_plan(path, stored.manifest, study, "archive(folder, out, study=your_study)")
    records = [Record.read(path, o.key) for o in (stored.layout.generator, *stored.layout.methods)]
    _check_unchanged(stored, plan, records)

    inventory = Inventory(plan, records, extra)
    packed_files = [
        file
        for file in inventory.files
        if (outside or not file.is_outside or any(map(file.path.is_relative_to, extra)))
        and (not file.is_secret or file.path in allowed)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        top = _lay_out(inventory, Path(scratch))
        privacy = Privacy([inventory.home, top])
        for file in packed_files:
            if file.path not in allowed:
                _check_private(file.path, file.path, privacy)
        packed = None
        if can_be_written(plan):
            kept_streams = plan.with_layout(stored.layout).parcel.streams
            packed = write_design(plan, plan.program.with_streams(kept_streams), inventory, top)
            if (original := inventory.home / f"{plan.name}.toml") not in allowed:
                _check_private(top / "design.toml", original, privacy)
        copy_results(stored, packed, inventory, privacy, top / "results")
        with chdir(top):  # so that the report's commands name `results`
            write_outputs(Path("results"))

        made = Archive(
            out,
            code=[file.place for file in packed_files if file.is_code],
            inputs=[file.place for file in packed_files if not file.is_code],
            left_out=[file.place for file in inventory.files if file not in packed_files],
            notes=_notes(inventory, packed_files, privacy),
        )
        _write_readme(made, open_study(top / "results"), top)
        _write_zip(top, [file.place for file in packed_files], out)
    return made


def _existing(paths: Paths, flag: str) -> list[Path]:
    given = [paths] if isinstance(paths, str | Path) else paths
    found = [normal(Path(path).expanduser()) for path in given]
    for path in found:
        if not path.exists():
            raise InputError(f"{flag}: there is no {path}. Give its path from the current folder.")
    return found


def _check_ready(stored: Stored, out: Path) -> None:
    if out.suffix != ".zip" or out.is_dir() or not out.absolute().parent.is_dir():
        raise InputError(f"--out cannot be {out}. Name a .zip file in a folder that exists.")
    if active_drivers(stored.path):
        raise InputError(f"A run is at work in {stored.path}. Wait for it, or stop it.")
    if not len(stored.entries):
        raise InputError(f"{stored.path} holds no fits yet. Run the study first.")


def _check_unchanged(stored: Stored, plan: Plan, records: Sequence[Record]) -> None:
    """Code that did not make the results must not travel as if it had."""
    old, new = stored.layout, plan.layout
    changes = [f"the file {name}" for each in records for name in each.changed_inputs(plan.folder)]
    if [c.planned for c in old.conditions] != [c.planned for c in new.conditions]:
        changes.append("the generator or its settings")
    if [m.planned for m in old.methods] != [m.planned for m in new.methods]:
        kept = {method.planned for method in new.methods}
        edited = [
            f"the method {method.name}" for method in old.methods if method.planned not in kept
        ]
        changes += edited or ["the list of methods"]
    if changes:
        raise InputError(
            f"The study has changed since {stored.path} was run: {listed(changes)}. Undo that, or "
            "run the study again, with --keep if the results are the same."
        )


def _check_private(file: Path, original: Path, privacy: Privacy) -> None:
    if finding := privacy.finding_in(file.read_bytes()):
        raise InputError(
            f"{original} seems to hold {finding}, which an archive must not. Take it out and run "
            "the study again, with --keep if that asks. Name an input in a setting, where its path "
            f"can be rewritten. To pack the file as it is, add --allow {original}."
        )


def _lay_out(inventory: Inventory, scratch: Path) -> Path:
    """The archive's top, with every file where the study will look for it, packed or not."""
    top = scratch / inventory.home.relative_to(inventory.home.anchor)
    top.mkdir(parents=True, exist_ok=True)
    for file in inventory.files:
        places = [top / file.place]
        if not file.is_redirected:
            places.append(scratch / file.path.relative_to(file.path.anchor))
        for place in places:
            place.parent.mkdir(parents=True, exist_ok=True)
            if file.is_code:  # which may follow a link back to find its neighbours
                shutil.copy(file.path, place)
            else:
                place.symlink_to(file.path)
    return top


def _notes(inventory: Inventory, packed: Sequence[StudyFile], privacy: Privacy) -> list[str]:
    notes = []
    for file in inventory.files:
        if not file.is_redirected:
            within_reach = file.path.is_relative_to(inventory.home.parent)
            where = os.path.relpath(file.path, inventory.home) if within_reach else "its own path"
            what = f"Copy `{file.place}` there." if file in packed else "It is not in the archive."
            notes.append(f"The code looks for `{file.path.name}` at {where}. {what}")
        elif file not in packed:
            why = "may hold credentials" if file.is_secret else "lay outside the design's folder"
            notes.append(f"`{file.place}` is not in the archive, since it {why}. Put it there.")
    return privacy.scrubbed(notes)


def _write_readme(made: Archive, stored: Stored, top: Path) -> None:
    of_python = versions.python_versions(stored)
    machines = [machine for run in stored.manifest["runs"] for machine in run.get("machines", ())]
    template = Path(__file__).with_name("README.md.jinja").read_text(encoding="utf-8")
    text = jinja2.Template(template, trim_blocks=True).render(
        title=stored.manifest["design"]["title"],
        totals=stored.totals(),
        fit_id=stored.fits()["fit_id"][0],
        has_design=(top / "design.toml").exists(),
        versions=of_python,
        r_versions=versions.r_versions(stored),
        machines=dict.fromkeys(f"{m['system']}, {m['gpu'] or m['cpu']}" for m in machines),
        sections={
            "Before you run it": made.notes,
            "Code": [f"`{name}`" for name in made.code],
            "Input files, which may be confidential": [f"`{name}`" for name in made.inputs],
        },
    )
    (top / "README.md").write_text(text, encoding="utf-8")
    (top / "requirements.txt").write_text(versions.requirements(of_python), encoding="utf-8")


def _write_zip(top: Path, places: Sequence[str], out: Path) -> None:
    results = [path for path in (top / "results").rglob("*") if path.parent.name != "locks"]
    own = [top / name for name in ("README.md", "design.toml", "requirements.txt")]
    files = {path for path in (*own, *results, *(top / p for p in places)) if path.is_file()}
    with tempfile.TemporaryDirectory(dir=out.parent) as beside:  # so that `out` is whole or absent
        draft = Path(beside, out.name)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
            for path in sorted(files):
                packed.write(path, path.relative_to(top))
        draft.replace(out)
