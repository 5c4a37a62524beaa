"""Keeping a run's batch jobs at the number that its work needs."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from simstudy.contracts import InputError
from simstudy.execution import RunError, versions
from simstudy.execution.batch_systems import HOPELESS, BatchError, BatchSystem, JobId
from simstudy.execution.processes import MAX_FAILED_STARTS
from simstudy.execution.progress import Display
from simstudy.execution.text import count

MAX_REFUSALS = 20  # checks in a row at which the run has no job and gets none
LOG_LINES = 8


@dataclass
class Job:
    """``reason`` says why it is pending. It is None once the job has started."""

    id: JobId
    workers: int
    reason: str | None = "None"
    has_connected: bool = False


class JobKeeper:
    """Submits jobs, replaces those that end, releases those without work, and says what is wrong.

    Parameters
    ----------
    script : writes the script of a job with this name and so many workers, and returns its path.
    cores : the most workers in a job.
    logs : the folder of the jobs' logs.
    """

    def __init__(
        self,
        system: BatchSystem,
        script: Callable[[str, int], Path],
        cores: int,
        logs: Path,
        display: Display,
    ) -> None:
        self._system, self._script, self._cores = system, script, cores
        self._logs, self._display = logs, display
        self.jobs: dict[str, Job] = {}
        self.may_have_strays = False
        self._submitted = self._failed_starts = self._refusals = 0
        self._was_hopeless = False
        self._refusal = ""
        self._told: set[str] = set()

    @property
    def workers(self) -> int:
        return sum(job.workers for job in self.jobs.values())

    def note_connected(self, names: Collection[str]) -> None:
        for name in self.jobs.keys() & names:
            if not self.jobs[name].has_connected:
                self.jobs[name].has_connected, self._failed_starts = True, 0
            self.jobs[name].reason = None

    def review(self, connected: Collection[str]) -> None:
        """Ask after the jobs that have no worker connected, and raise if the run cannot go on."""
        absent = {name: job for name, job in self.jobs.items() if name not in connected}
        if not absent:
            return
        try:
            listing = self._system.listing([job.id for job in absent.values()])
        except BatchError as error:
            self._tell(f"The queue cannot be read, so ended jobs are not replaced yet:\n{error}")
            return
        enough = max(MAX_FAILED_STARTS, len(self.jobs))
        for name, job in absent.items():
            if job.id in listing:
                job.reason = listing[job.id]
                continue
            del self.jobs[name]
            if not job.has_connected:
                self._note_failed_start(job, enough, is_alone=not connected)
        self._judge_pending()

    def _note_failed_start(self, job: Job, enough: int, *, is_alone: bool) -> None:
        self._failed_starts += 1
        log = self._end_of_log(job)
        if is_alone and versions.REMEDY in log:
            raise InputError(f"{log}\nCheck the profile's `python` and `prologue`.")
        evidence = f"The logs are in {self._logs}." + (f" The last ends:\n{log}" if log else "")
        if is_alone and self._failed_starts >= enough:
            raise RunError(
                f"{self._failed_starts} jobs ended before their workers connected. Check the "
                f"profile's prologue, python, shared_folder and interface. {evidence}"
            )
        self._tell(f"A job ended before its workers connected, and is replaced. {evidence}")

    def _end_of_log(self, job: Job) -> str:
        number = job.id.number.partition(".")[0]
        named = re.compile(rf"-{number}\.err$|^{number}\..*ER$|\.e{number}$")
        files = [file for file in self._logs.iterdir() if named.search(file.name)]
        lines = files[0].read_text(errors="replace").splitlines() if files else []
        return "\n".join(lines[-LOG_LINES:])

    def _judge_pending(self) -> None:
        """A reason may be a moment's, so it must be hopeless at two checks in a row."""
        reasons = {job.reason for job in self.jobs.values()}
        hopeless = sorted(reason for reason in reasons if reason and HOPELESS.search(reason))
        is_hopeless = bool(hopeless) and len(hopeless) == len(reasons)
        if is_hopeless and self._was_hopeless:
            raise RunError(
                f"The jobs can never start: {', '.join(hopeless)}. Change the profile's request, "
                "queue or account. Finished fits are stored; the same command resumes."
            )
        self._was_hopeless = is_hopeless
        for reason in reasons - {None, "None"}:
            self._tell(f"Jobs are pending: {reason}.", is_problem=reason in hopeless)

    def release(self, wanted: int, connected: Collection[str], busy: Collection[str]) -> None:
        """Cancel the idle jobs beyond so many workers. Those connected and the oldest are kept."""
        kept, chosen = 0, []
        for name in sorted(self.jobs, key=lambda name: (name not in busy, name not in connected)):
            if name in busy or kept < wanted:
                kept += self.jobs[name].workers
            else:
                chosen.append(name)
        try:
            self._system.cancel([self.jobs[name].id for name in chosen])
        except BatchError as error:
            self._tell(f"Idle jobs could not be released:\n{error}")
            return
        for name in chosen:
            del self.jobs[name]

    def submit(self, workers: int) -> bool:
        """Submit a job for as many of these workers as it holds, and say if it was accepted."""
        name, workers = f"job-{self._submitted + 1}", min(workers, self._cores)
        had_strays, self.may_have_strays = self.may_have_strays, True
        try:
            job_id = self._system.submit(str(self._script(name, workers)))
        except BatchError as error:
            self._note_refusal(str(error))
            return False
        self.jobs[name] = Job(job_id, workers)
        self.may_have_strays = had_strays
        self._submitted += 1
        self._refusals, self._refusal = 0, ""
        return True

    def _note_refusal(self, refusal: str) -> None:
        if not self._submitted:
            raise InputError(
                f"The batch system did not take the job:\n{refusal}\n"
                "Unless its trouble will pass, correct the profile."
            )
        self._refusal = refusal
        self._refusals = 0 if self.jobs else self._refusals + 1
        if self._refusals and (HOPELESS.search(refusal) or self._refusals >= MAX_REFUSALS):
            raise RunError(
                f"The run has no job left, and the batch system refuses new ones:\n{refusal}\n"
                "Finished fits are stored. Once that is put right, the same command resumes."
            )
        self._tell(f"The batch system refused a job, which will be tried again:\n{refusal}")

    def describe(self) -> str:
        states = Counter(job.reason for job in list(self.jobs.values()))
        parts = [
            count(number, "job") + {None: " starting", "None": " pending"}.get(r, f" pending: {r}")
            for r, number in states.most_common()
        ]
        if self._refusal:
            parts.append(f"refused: {' '.join(self._refusal.split())}")
        return "; ".join(parts)

    def _tell(self, text: str, *, is_problem: bool = True) -> None:
        """Once for each kind of news, whatever its numbers."""
        if (kind := re.sub(r"\d+", "", text)) not in self._told:
            self._told.add(kind)
            (self._display.warn if is_problem else self._display.say)(text)
