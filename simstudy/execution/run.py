"""Bringing a folder up to date with a plan."""

from __future__ import annotations

from pathlib import Path

from simstudy.design.plan import Plan
from simstudy.execution.driver import Driver
from simstudy.execution.options import Resources
from simstudy.execution.progress import Display
from simstudy.execution.rounds import run_rounds
from simstudy.store.folder import claim


def run_fits(
    plan: Plan,
    out: Path,
    resources: Resources,
    display: Display,
    *,
    shard: tuple[int, int] | None = None,
    redo: bool = False,
    retry_failed: bool = False,
    keep_going: bool = False,
) -> None:
    """Run and store the fits that the folder lacks."""
    with claim(out, plan, shard=shard, redo=redo, new_rounds=retry_failed and not shard) as folder:
        for file in folder.index.damaged:
            display.warn(
                f"{file} is damaged. It was moved to {out / 'damaged'}; its fits are redone."
            )
        if stored := len(folder.index.fits):
            display.say(f"{out} already holds {stored:,} fits of this design.")
        with Driver(
            plan, folder, resources, display, retry_failed=retry_failed, keep_going=keep_going
        ) as driver:
            run_rounds(plan, folder, driver, shard)
