"""Recording what made a run's fits: machines, packages, and what was noticed on the way."""

from collections.abc import Mapping
from typing import Any

from simstudy.execution.findings import NotReproducible
from simstudy.execution.job_array import named_variables
from simstudy.execution.options import Resources
from simstudy.execution.progress import Display
from simstudy.store.folder import Folder
from simstudy.store.rows import Rows
lazy from simstudy.execution.pool import Pool

MAX_UNMATCHED = 100  # names on each side, for one method


class Provenance:
    """``facts`` go into the manifest's entry for this run, once it has one."""

    def __init__(self, folder: Folder, resources: Resources, display: Display) -> None:
        self._folder, self._display = folder, display
        self.facts: dict[str, Any] = {"device": resources.device, "batch": resources.batch}
        self._saved: dict[str, Any] = {}
        self._unmatched: dict[int, set[str]] = {}
        self._last_versions: dict[str, str] = {}
        variables = last_variables = self.facts["variables"] = named_variables(folder.plan)
        for run in folder.previous["runs"]:
            self._last_versions |= run.get("versions", {})
            last_variables = run.get("variables", last_variables)
        #: Whether an environment variable that the code names has changed since the last run.
        self.has_new_variables = variables != last_variables

    def note_versions(self, versions: Mapping[str, str]) -> None:
        """Report each package that has changed since the folder's fits last imported it."""
        for name, version in versions.items():
            if (old := self._last_versions.pop(name, version)) != version:
                self._display.warn(f"The last run had {name} {old}, and this one has {version}.")
                self.facts["upgrades"] = [
                    *self.facts.get("upgrades", ()),
                    f"{name} has gone from {old} to {version}",
                ]

    def note_unmatched(self, rows: Rows) -> None:
        plan = self._folder.plan
        for method, (truths, estimates) in rows.unmatched.items():
            known = self._unmatched.setdefault(method, set())
            is_news = not truths | estimates <= known and len(known) < 2 * MAX_UNMATCHED
            if is_news and plan.dependencies[method].has_own_code:
                known |= truths | estimates
                with self._folder.editing_record(method) as record:
                    record.unmatched_truths = sorted({*record.unmatched_truths, *truths})
                    record.unmatched_estimates = sorted({*record.unmatched_estimates, *estimates})

    def note_stop(self, error: NotReproducible) -> None:
        self._folder.record_run(stopped=error.finding, unsound=sorted(error.owners))

    def save(self, pool: Pool) -> None:
        self.note_versions(pool.versions)
        versions = dict(sorted(pool.versions.items()))
        facts = self.facts | {"machines": list(pool.machines), "versions": versions}
        if pool.machines and facts != self._saved:
            self._saved = facts
            self._folder.record_run(workers=pool.slots, **facts)
