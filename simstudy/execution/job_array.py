"""Telling the shards of one launch from those of another, so that only the first runs checks."""

import os
import re
import sys
import time
import uuid
from pathlib import Path

from simstudy.design.identity import key_of
from simstudy.design.plan import Plan
from simstudy.execution.findings import NotReproducible
from simstudy.store.folder import Folder
from simstudy.store.locks import active_drivers
from simstudy.store.manifest import read_manifest

#: The id that a job array's tasks share in SLURM, PBS (apart from an index), Grid Engine and LSF.
_JOB_VARIABLES = ("SLURM_ARRAY_JOB_ID", "PBS_JOBID", "JOB_ID", "LSB_JOBID")
_OF_ONE_TASK = re.compile(r"^(SLURM|PBS|SGE|LSB)_|JOB|TASK|TMP|SCRATCH|HOST|VISIBLE_DEVICES")
#: Without such an id, a shard joins if another is at work, or has started this lately.
RECENT_SECONDS = 600


def named_variables(plan: Plan) -> str:
    """A digest of the environment variables that the code names, if a job's tasks share them."""
    named = set().union(*(each.texts for each in plan.dependencies.values()))
    return key_of(
        {k: v for k, v in os.environ.items() if k in named and not _OF_ONE_TASK.search(k)}
    )


class JobArray:
    """One shard's place in the launch that the manifest remembers."""

    def __init__(self, folder: Folder, shard: tuple[int, int]) -> None:
        self._folder, (self._number, self._shards) = folder, shard
        self._job = next(filter(None, map(os.environ.get, _JOB_VARIABLES)), "")
        last = folder.previous.get("array")
        self.is_first = not (last and folder.shows_plan and self._belongs_to(last))
        self.id = uuid.uuid4().hex[:12] if self.is_first or not last else last["id"]

    def _belongs_to(self, last: dict) -> bool:
        if last["setting"] != self._setting() or self._number in last["shards"]:
            return False
        if self._stops(last["id"], self._folder.previous["runs"]):
            return False
        is_recent = time.time() - last["joined"] < RECENT_SECONDS
        return bool(self._job) or is_recent or len(active_drivers(self._folder.path)) > 1

    def _setting(self) -> str:
        """A digest of what the shards of one launch have in common, beside their design."""
        packages = [found.name for entry in sys.path for found in Path(entry).glob("*.dist-info")]
        return key_of(
            {
                "job": re.sub(r"\[\d+\]", "", self._job),
                "shards": self._shards,
                "variables": [named_variables(self._folder.plan), os.environ.get("PATH")],
                "packages": [sys.version, *sorted(packages)],
            }
        )

    def wait_for_others(self) -> None:
        """If another launch is at work and has stored nothing yet, there is nothing to check by."""
        folder = self._folder
        while self.is_first and not len(folder.index.fits) and len(active_drivers(folder.path)) > 1:
            time.sleep(1)
            folder.read(again=True)

    def join(self) -> None:
        """Once the folder has adopted the plan, and before the next shard may start."""
        with self._folder.editing() as manifest:
            shards = [] if self.is_first else manifest["array"]["shards"]
            manifest["array"] = {
                "id": self.id,
                "setting": self._setting(),
                "shards": [*shards, self._number],
                "of": self._shards,
                "joined": time.time(),
            }

    def heed_first_shard(self) -> None:
        """Stop if it has found that the replications are not reproducible."""
        for run in self._stops(self.id, read_manifest(self._folder.path)["runs"]):
            raise NotReproducible(run["stopped"], run["unsound"])

    @staticmethod
    def _stops(launch: str, runs: list[dict]) -> list[dict]:
        return [run for run in runs if run.get("array") == launch and "stopped" in run]
