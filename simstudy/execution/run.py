"""Bringing a folder up to date with a plan."""

from pathlib import Path

import numpy as np

from simstudy.design.layout import GENERATOR
from simstudy.design.plan import Plan
from simstudy.execution.diagnosis import Verdict
from simstudy.execution.driver import Driver
from simstudy.execution.job_array import JobArray
from simstudy.execution.options import Resources, RunOptions
from simstudy.execution.rounds import first_share, may_need_rounds, run_rounds
from simstudy.execution.run_check import RunCheck
from simstudy.execution.spot_checks import check_stored, record_unrepeatable
from simstudy.execution.text import count
from simstudy.store.changes import Changes
from simstudy.store.compaction import compact
from simstudy.store.folder import Folder, StudyChanged, claim
from simstudy.store.rows import FAILED


def run_fits(plan: Plan, out: Path, resources: Resources, options: RunOptions) -> None:
    """Run and store the fits that the folder lacks, once those that it holds are known to stand."""
    shard = options.shard
    with claim(out, plan, shard) as folder:
        kept = _settle_edits(folder, options)
        array = JobArray(folder, shard) if shard else None
        if array:
            array.wait_for_others()
        is_later_shard = array is not None and not array.is_first
        with Driver(folder, resources, options) as driver:
            display = driver.display
            provenance = driver.provenance
            share = first_share(folder, shard)
            pending = sum(len(piece.replications) for piece in driver.pending(share))
            is_in_doubt = options.redo or kept.fits > 0 or provenance.has_new_variables
            has_work = is_in_doubt or pending > 0 or may_need_rounds(folder, shard)
            has_results = (folder.index.fits["status"] != FAILED).any()
            verdict = Verdict()
            if has_work and has_results and (kept.fits or not is_later_shard):
                display.say(f"Checking that the stored fits in {out} still repeat.")
                pool = driver.open_pool(sum(map(len, share.values())) if options.redo else pending)
                verdict = check_stored(folder, pool, resources, options, is_keeping=kept.fits > 0)
                provenance.note_versions(pool.versions)
                _act_on(verdict, folder, driver, kept, redo=options.redo)
            folder.adopt(new_rounds=options.retry_failed and not shard)
            record_unrepeatable(folder, verdict)
            if kept.fits or (verdict.data_sets and provenance.has_new_variables):
                folder.record_run(**provenance.facts)
            if array and (has_work or is_later_shard):
                array.join()
                provenance.facts["array"] = array.id
            folder.starting.release()

            if "spot_check" in provenance.facts and not verdict.differing:
                display.say(f"The check passed ({provenance.facts['spot_check']}).")
            for file in folder.index.damaged:
                moved = out / "damaged"
                display.warn(f"{file} is damaged. It was moved to {moved}; its fits are redone.")
            if stored := len(folder.index.fits):
                display.say(f"{out} already holds {stored:,} fits of this design.")
            driver.check = RunCheck(folder, resources, array, keep_going=options.keep_going)
            run_rounds(folder, driver, shard)
            driver.finish()
    compact(out)  # once the folder is released, so that the last shard to end finds it idle


def _settle_edits(folder: Folder, options: RunOptions) -> Changes:
    """Raise if an edit displaces stored fits and the user has not chosen. Return what is kept."""
    changes = Changes() if options.redo else folder.changes()
    if changes.fits and options.keep:
        folder.keep(changes)
        if (left := folder.changes()).fits:
            left.causes["so the data sets are other ones, which --keep cannot accept"] = None
            raise StudyChanged(folder.path, left, may_be_harmless=False)
    elif changes.fits:
        raise StudyChanged(folder.path, changes, may_be_harmless=True)
    return changes


def _act_on(verdict: Verdict, folder: Folder, driver: Driver, kept: Changes, *, redo: bool) -> None:
    """Record the spot check. If fits differed, hide them after ``redo``, and otherwise raise."""
    facts = driver.provenance.facts
    layout = folder.plan.layout
    facts["spot_check"] = f"{count(verdict.fits, 'fit')}, {count(verdict.data_sets, 'data set')}"
    if inexact := sorted(verdict.within_error - set(verdict.differing)):
        names = ", ".join(layout.methods[method].name for method in inexact)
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
    fits = folder.index.fits
    if GENERATOR not in verdict.differing:
        fits = fits[np.isin(fits["method"], list(verdict.differing))]
    causes = [f"in the spot check, {finding}" for finding in verdict.differing.values()]
    causes += [*kept.causes, *(f"the package {text}" for text in facts.get("upgrades", ()))]
    if len(causes) == len(verdict.differing):
        causes.append("your code and inputs look the same, so suspect the environment or a program")
    conditions = [layout.conditions[position] for position in np.unique(fits["condition"])]
    changes = Changes(
        causes=dict.fromkeys(causes),
        methods=dict.fromkeys(layout.methods[m].name for m in np.unique(fits["method"])),
        conditions=dict.fromkeys(map(layout.describe, conditions)),
        fits=len(fits),
    )
    raise StudyChanged(folder.path, changes, may_be_harmless=False)
