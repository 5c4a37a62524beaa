"""Running one stored fit again in this process, where a debugger can reach it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.contracts import NUMBERS, Estimation, InputError, Truth
from simstudy.design.checksum import is_other_data
from simstudy.design.streams import seeding_globals
from simstudy.design.study import Study
from simstudy.execution.recorder import Recorder
from simstudy.execution.replication import checksum_of, estimate, generate, prepare
from simstudy.store import open_study
from simstudy.store.changes import label_of, levels_of
from simstudy.store.records import Record


@dataclass
class Replay:
    """A fit, run again.

    Attributes
    ----------
    data, truth : what the generator made. After a successful fit the truth is the aligned one.
    estimation : the estimator's aligned result, with any draws.
    estimates : the rows that the fit would store.
    error : what was raised, if anything. ``pdb.post_mortem(replay.error.__traceback__)`` enters it.
    notes : the ways in which the study has changed since the fit was stored.
    """

    description: str
    notes: list[str]
    data: Any = None
    truth: Truth | None = None
    estimation: Estimation | None = None
    estimates: pd.DataFrame | None = None
    error: BaseException | None = None


def replay(path: str | Path, fit_id: str, study: Study | None = None) -> Replay:
    """Rerun a fit from the stored design and the code as it now stands. Nothing is stored.

    Pass the ``study`` if its functions were given as objects, as in a notebook.
    """
    path = Path(path).expanduser()
    stored = open_study(path)
    condition, method, replication = stored.find(fit_id)
    was, name = stored.layout["conditions"][condition], stored.methods[method]
    stored_checksum = stored.data_checksum(condition, replication)
    method_was = stored.layout["methods"][method]
    plan = (study or _recorded_study(path, stored.manifest)).plan()

    levels, layout = levels_of(stored.layout, was), plan.layout
    matches = [i for i, c in enumerate(layout["conditions"]) if levels_of(layout, c) == levels]
    names = [entry["name"] for entry in layout["methods"]]
    if not matches or name not in names:
        raise InputError("The study lacks this fit's condition or method. Pass the one that ran.")
    condition, method = matches[0], names.index(name)
    result = Replay(f"{name}, replication {replication}; {label_of(stored.layout, was)}", [])
    pairs = (was, layout["conditions"][condition]), (method_was, layout["methods"][method])
    owners = filter(None, (stored.layout.get("generator"), method_was))
    if any(old.get("planned", old["key"]) != new["planned"] for old, new in pairs) or any(
        Record.read(path, owner["key"]).changed_inputs(plan.study.folder) for owner in owners
    ):
        result.notes.append("The code or its inputs have changed since this fit was stored.")
    program = plan.program.with_streams({condition: was["stream"]} if "stream" in was else {})

    with plan.parcel.sources.active(), seeding_globals():
        prepare(program, "cpu")
        try:
            dataset = generate(program, condition, replication)
            result.data, result.truth = dataset.data, dataset.truth
            if is_other_data(stored_checksum, checksum_of(dataset)):
                result.notes.append("These data differ from those that the stored fit saw.")
            outcome = estimate(program, dataset, condition, replication, method)
            result.estimation, result.truth = outcome
            recorder = Recorder(plan.program.level)
            recorder.add((condition, method, replication), outcome)
        except (Exception, SystemExit) as error:
            result.error = error
            return result
    rows = recorder.rows()
    result.estimates = pd.DataFrame(rows.names, columns=["parameter", "group"]).join(
        pd.DataFrame(rows.numbers, columns=list(NUMBERS))
    )
    return result


def _recorded_study(path: Path, manifest: dict[str, Any]) -> Study:
    if not manifest["design_folders"]:
        raise InputError(
            "This study was defined in Python, and a store holds no code. "
            "Call simstudy.replay(folder, fit_id, study=your_study)."
        )
    # The results may have been moved together with the design, or by themselves.
    files = [(path / f / f"{manifest['name']}.toml").resolve() for f in manifest["design_folders"]]
    return Study.from_keys(manifest["design"], next((f for f in files if f.exists()), files[-1]))
