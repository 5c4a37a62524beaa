"""Bringing a folder up to date with a plan."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.dependencies import GENERATOR
from simstudy.design.plan import Plan
from simstudy.execution.diagnosis import Verdict
from simstudy.execution.driver import Driver
from simstudy.execution.job_array import JobArray
from simstudy.execution.options import Resources
from simstudy.execution.progress import Display
from simstudy.execution.rounds import first_share, may_need_rounds, run_rounds
from simstudy.execution.run_check import RunCheck
from simstudy.execution.spot_checks import check_stored, record_unrepeatable
from simstudy.execution.text import count
from simstudy.store.changes import Changes, label_of
from simstudy.store.folder import Folder, StudyChanged, claim
from simstudy.store.rows import FAILED


def run_fits(
    plan: Plan,
    out: Path,
    resources: Resources,
    display: Display,
    *,
    shard: tuple[int, int] | None = None,
    redo: bool = False,
    keep: bool = False,
    retry_failed: bool = False,
    keep_going: bool = False,
) -> None:
    """Run and store the fits that the folder lacks, once those that it holds are known to stand."""
    if redo and keep:
        raise InputError("--redo replaces the stored fits, and --keep keeps them. Choose one.")
    with claim(out, plan, shard) as folder:
        kept = _settle_edits(folder, redo=redo, keep=keep)
        array = JobArray(folder, shard) if shard else None
        if array:
            array.wait_for_others()
        options = {"retry_failed": retry_failed, "keep_going": keep_going}
        with Driver(folder, resources, display, **options) as driver:
            share, facts = first_share(folder, shard), driver.provenance.facts
            pending = sum(len(piece.replications) for piece in driver.pending(share))
            is_in_doubt = redo or bool(kept.fits) or driver.provenance.has_new_variables
            is_owed = is_in_doubt or bool(pending) or may_need_rounds(folder, shard)
            is_checked = array is not None and not array.is_first and not kept.fits
            verdict = Verdict()
            if is_owed and not is_checked and (folder.index.fits["status"] != FAILED).any():
                display.say(f"Checking that the stored fits in {out} still repeat.")
                pool = driver.open_pool(sum(map(len, share.values())) if redo else pending)
                verdict = check_stored(
                    folder, pool, resources, is_keeping=bool(kept.fits), keep_going=keep_going
                )
                driver.provenance.note_versions(pool.versions)
                _act_on(verdict, folder, driver, kept, redo=redo)
            folder.adopt(new_rounds=retry_failed and not shard)
            record_unrepeatable(folder, verdict)
            if kept.fits or (verdict.data_sets and driver.provenance.has_new_variables):
                folder.record_run(**facts)
            if array and (is_owed or not array.is_first):
                array.join()
                facts["array"] = array.id
            folder.starting.release()
            _describe(folder, facts, display)
            driver.check = RunCheck(folder, resources, array, keep_going=keep_going)
            run_rounds(folder, driver, shard)
            driver.finish()


def _settle_edits(folder: Folder, *, redo: bool, keep: bool) -> Changes:
    """Raise if an edit displaces stored fits and the user has not chosen. Return what is kept."""
    changes = Changes() if redo else folder.changes()
    if changes.fits and keep:
        folder.keep(changes)
        if (left := folder.changes()).fits:
            left.causes["so the data sets are other ones, which --keep cannot accept"] = None
            raise StudyChanged(folder.path, left, may_be_harmless=False)
    elif changes.fits:
        raise StudyChanged(folder.path, changes, may_be_harmless=True)
    return changes


def _act_on(verdict: Verdict, folder: Folder, driver: Driver, kept: Changes, *, redo: bool) -> None:
    facts = driver.provenance.facts
    facts["spot_check"] = f"{count(verdict.fits, 'fit')}, {count(verdict.data_sets, 'data set')}"
    if loose := sorted(verdict.within_error - set(verdict.differing)):
        names = ", ".join(folder.plan.layout["methods"][method]["name"] for method in loose)
        facts["spot_check"] += f"; {names} agreed only within Monte Carlo error"
    if kept.fits:
        facts["kept"] = list(kept.causes)
    if not verdict.differing:
        return
    if redo:
        facts["redone"] = list(verdict.differing.values())
        folder.renew(verdict.differing)
        driver.take_stock()
        return
    layout, fits = folder.plan.layout, folder.index.fits
    if GENERATOR not in verdict.differing:
        fits = fits[np.isin(fits["method"], list(verdict.differing))]
    causes = [f"in the spot check, {finding}" for finding in verdict.differing.values()]
    causes += [*kept.causes, *(f"the package {text}" for text in facts.get("upgrades", ()))]
    if len(causes) == len(verdict.differing):
        causes.append("your code and inputs look the same, so suspect the environment or a program")
    changes = Changes(
        dict.fromkeys(causes),
        {layout["methods"][m]["name"]: None for m in np.unique(fits["method"])},
        {label_of(layout, layout["conditions"][c]): None for c in np.unique(fits["condition"])},
        len(fits),
    )
    raise StudyChanged(folder.path, changes, may_be_harmless=False)


def _describe(folder: Folder, facts: dict[str, Any], display: Display) -> None:
    if "spot_check" in facts and "redone" not in facts:
        display.say(f"The check passed ({facts['spot_check']}).")
    for file in folder.index.damaged:
        moved = folder.path / "damaged"
        display.warn(f"{file} is damaged. It was moved to {moved}; its fits are redone.")
    if stored := len(folder.index.fits):
        display.say(f"{folder.path} already holds {stored:,} fits of this design.")
