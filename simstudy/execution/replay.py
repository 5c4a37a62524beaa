"""Running one stored fit again in this process, where a debugger can reach it."""

from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.contracts import NUMBERS, Estimation, InputError, Truth
from simstudy.design.checksum import is_other_data
from simstudy.design.streams import seeding_globals
from simstudy.design.study import Study
from simstudy.execution.devices import jax_on_cpu
from simstudy.execution.recorded import recorded_plan, working_folder
from simstudy.execution.recorder import rows_of
from simstudy.execution.replication import checksum_of, estimate, generate, prepare
from simstudy.store import open_study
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


def replay(path: str | Path, fit_id: str, study: Study | str | Path | None = None) -> Replay:
    """Rerun a fit from the stored design and the code as it now stands. Nothing is stored.

    Parameters
    ----------
    path : the folder of a run.
    fit_id : from ``results.fits``, `simstudy status` or the report.
    study : needed if its functions were given as objects, as in a notebook. Or the design
        file, if that has moved away from its results.
    """
    path = Path(path).expanduser().absolute()
    stored = open_study(path)
    condition, method, replication = stored.find(fit_id)
    old_condition = stored.layout.conditions[condition]
    old_method = stored.layout.methods[method]
    stored_checksum = stored.data_checksum(condition, replication)

    plan = recorded_plan(path, stored.manifest, study, "replay(folder, fit_id, study=your_study)")
    layout = plan.layout
    try:
        levels = stored.layout.levels_of(old_condition)
        condition = [layout.levels_of(each) for each in layout.conditions].index(levels)
        method = layout.method_names.index(old_method.name)
    except ValueError:
        message = "The study lacks this fit's condition or method. Pass the one that ran."
        raise InputError(message) from None
    program = plan.program
    if old_condition.kept_stream:
        program = program.with_streams({condition: old_condition.kept_stream})

    place = stored.layout.describe(old_condition)
    result = Replay(f"{old_method.name}, replication {replication}; {place}", notes=[])
    records = [Record.read(path, owner.key) for owner in (stored.layout.generator, old_method)]
    if (
        old_condition.planned != layout.conditions[condition].planned
        or old_method.planned != layout.methods[method].planned
        or any(record.changed_inputs(plan.folder) for record in records)
    ):
        result.notes.append("The code or its inputs have changed since this fit was stored.")

    start = Path.cwd() if isinstance(study, Study) else working_folder(plan.folder, stored.manifest)
    with plan.parcel.sources.active(), seeding_globals(), chdir(start):
        prepare(program, "cpu")
        try:
            dataset = generate(program, condition, replication)
            result.data, result.truth = dataset.data, dataset.truth
            if is_other_data(stored_checksum, checksum_of(dataset)):
                result.notes.append("These data differ from those that the stored fit saw.")
            with jax_on_cpu():
                outcome = estimate(program, dataset, condition, replication, method)
            result.estimation, result.truth = outcome
            rows = rows_of(outcome, program.level)
        except (Exception, SystemExit) as error:
            result.error = error
            return result
    names = [(rows.aliases.get(i, name), group) for i, (name, group) in enumerate(rows.names)]
    result.estimates = pd.DataFrame(names, columns=["parameter", "group"]).join(
        pd.DataFrame(rows.numbers, columns=list(NUMBERS))
    )
    return result
