"""Running fits again in a fitter, from code that has never been used, to see what they give."""

import math
import time
from collections.abc import Iterable, MutableSequence, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from simstudy.contracts import NUMBERS
from simstudy.design.code.values import MutableValues
from simstudy.design.layout import GENERATOR
from simstudy.design.program import Parcel, StudyProgram
from simstudy.execution.recorder import rows_of
from simstudy.execution.replication import checksum_of, estimate, generate, prepare
from simstudy.execution.warning_log import WarningLog
from simstudy.store.rows import FAILED, Rows


class FitKey(NamedTuple):
    """With the `GENERATOR` as its ``owner``, it stands for the data set."""

    condition: int
    replication: int
    owner: int


@dataclass(frozen=True)
class Result:
    """A fit's `NUMBERS` by name, or a data set's checksum, or an error."""

    names: list[str] = field(default_factory=list)
    numbers: np.ndarray = field(default_factory=lambda: np.empty((0, len(NUMBERS))))
    checksum: float = 0.0
    error: str | None = None
    seconds: float = 0.0
    effective_draws: float = math.nan


type ResultsByFit = dict[FitKey, Result]


class Case(NamedTuple):
    """A replication to make again, and the methods to fit to it."""

    condition: int
    replication: int
    methods: tuple[int, ...]
    is_required: bool


@dataclass
class Repeats:
    """What one new process found.

    Attributes
    ----------
    fresh : the results when each replication starts from the code as it was loaded.
    again : those of two more passes, in which nothing is loaded anew.
    loaded : a digest of each of the researcher's globals as it was loaded.
    altered : the globals that a replication changed.
    """

    fresh: ResultsByFit = field(default_factory=dict)
    again: list[ResultsByFit] = field(default_factory=list)
    loaded: dict[str, str] = field(default_factory=dict)
    altered: set[str] = field(default_factory=set)


def results_of(rows: Rows, positions: Iterable[int]) -> ResultsByFit:
    """Those of some fits that have not failed, and of their data sets."""
    ends = rows.fits["estimates"].cumsum()
    results = {}
    for position in positions:
        fit = rows.fits[position]
        if fit["status"] != FAILED:
            place = int(fit["condition"]), int(fit["replication"])
            estimates = slice(ends[position] - fit["estimates"], ends[position])
            results[FitKey(*place, GENERATOR)] = Result(checksum=float(fit["data_checksum"]))
            results[FitKey(*place, int(fit["method"]))] = _result_of(rows, position, estimates)
    return results


def _result_of(rows: Rows, position: int, estimates: slice) -> Result:
    diagnostics = dict(rows.notes.get(position, {}).get("diagnostics", ()))
    return Result(
        names=[rows.names[label][0] for label in rows.labels[estimates]],
        numbers=rows.numbers[estimates].copy(),
        seconds=float(rows.fits["seconds"][position]),
        effective_draws=diagnostics.get("ess_bulk_min", math.nan),
    )


def repeat(
    program: StudyProgram,
    marker: MutableSequence[int],
    parcel: Parcel,
    device: str,
    cases: Sequence[Case],
    seconds: float,
    always_again: bool,
) -> Repeats:
    """Run the cases, and twice more if they alter the researcher's globals or ``always_again``.

    Cases that are not required are begun only in the first ``seconds``.
    """
    found, done = Repeats(), []
    state = found.loaded = _state(program, parcel)
    deadline = time.monotonic() + seconds
    is_altered = False
    for case in cases:
        if not case.is_required and time.monotonic() > deadline:
            break
        if is_altered:
            prepare(program := parcel.load(), device)
            state = _state(program, parcel)
        found.fresh |= _run(program, marker, case)
        done.append(case)
        after = _state(program, parcel)
        found.altered |= {name for name in after if state.get(name) != after[name]}
        is_altered = after != state
    for _ in range(2 if found.altered or always_again else 0):
        found.again.append({})
        for case in done:
            found.again[-1] |= _run(program, marker, case)
    return found


def refit(
    program: StudyProgram, marker: MutableSequence[int], fit: FitKey, stream: int | None
) -> Result:
    """With its own random numbers, or with those of another ``stream``."""
    if stream is not None:
        methods = [replace(call, stream=f"{call.stream} {stream}") for call in program.methods]
        program = replace(program, methods=methods)
    case = Case(fit.condition, fit.replication, (fit.owner,), is_required=True)
    return _run(program, marker, case).get(fit, Result(error="no data"))


def _run(program: StudyProgram, marker: MutableSequence[int], case: Case) -> ResultsByFit:
    condition, replication = marker[0], marker[1] = case.condition, case.replication
    results, dataset = {}, None
    for owner in (GENERATOR, *case.methods):
        marker[2], fit = owner, FitKey(condition, replication, owner)
        try:
            with WarningLog():
                if dataset is None:
                    dataset = generate(program, condition, replication)
                    results[fit] = Result(checksum=checksum_of(dataset))
                    continue
                outcome = estimate(program, dataset, condition, replication, owner)
            rows = rows_of(outcome, program.level)
            results[fit] = _result_of(rows, 0, slice(None))
        except (Exception, SystemExit) as error:
            results[fit] = Result(error=f"{type(error).__name__}: {error}"[:300])
            if dataset is None:
                break
    marker[1] = 0
    return results


def _state(program: StudyProgram, parcel: Parcel) -> dict[str, str]:
    """Of all that the functions reach, and of the modules that they import as they run."""
    calls = (*program.conditions[:100], *(step.call for step in program.steps), *program.methods)
    keywords = [call.keywords for call in calls]
    modules = list(parcel.sources.loaded().values())
    state = MutableValues("a setting", [keywords, modules], parcel.sources.folder).parts
    for root in program.functions:
        name = getattr(root, "__name__", type(root).__name__)
        for reached, digest in MutableValues(name, root, parcel.sources.folder).parts.items():
            state[reached] = state.get(reached, "") + digest
    return state
