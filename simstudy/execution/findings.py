"""What a check has found, in words that name the likely cause."""

from collections.abc import Collection

import numpy as np

from simstudy.contracts import NUMBERS
from simstudy.design.layout import GENERATOR, Layout
from simstudy.execution import RunError
from simstudy.execution.agreement import DATA, WHOLE, Differences
from simstudy.execution.repeats import FitKey, ResultsByFit
from simstudy.store.records import quoted


class NotReproducible(RunError):
    """A replication depends on more than its seed. ``owners`` are the generator or methods."""

    def __init__(self, finding: str, owners: Collection[int]) -> None:
        super().__init__(f"Stopped, because a replication is not reproducible. {finding}")
        self.finding, self.owners = finding, set(owners)


def _subject(layout: Layout, owner: int) -> str:
    if owner == GENERATOR:
        return "the generator"
    return f"the method {layout.methods[owner].name}"


def _where(layout: Layout, fit: FitKey) -> str:
    label = layout.describe(layout.conditions[fit.condition])
    return f"replication {fit.replication}" + (f" of {label}" if layout.factors else "")


def difference(
    layout: Layout, found: Differences, stored: ResultsByFit, repeats: ResultsByFit
) -> str:
    fit = next(iter(found))
    old, new, name = stored[fit], repeats[fit], min(found[fit])
    if new.error:
        what = f"now fails ({new.error})"
    elif old.error:
        what = "now gives estimates, and a failure is stored,"
    elif name == DATA:
        what = "now makes other data or truths"
    elif name == WHOLE:
        what = f"now gives {quoted(new.names)} in place of {quoted(old.names)}"
    else:
        before, after = (each.numbers[each.names.index(name)] for each in (old, new))
        column = int(np.argmax(~np.isclose(before, after, 1e-13, 0, equal_nan=True)))
        what = (
            f"now gives {float(after[column])!r} as the {NUMBERS[column]} of `{name}`, "
            f"and {float(before[column])!r} is stored,"
        )
    return f"{_subject(layout, fit.owner)} {what} in {_where(layout, fit)}"


def drawn_at_load(layout: Layout, owner: int, found: Differences, drawn: list[str]) -> str:
    fit = next(fit for fit in found if fit.owner == owner)
    cause = f"{quoted(drawn)} gets" if drawn else "Something that it uses gets"
    return (
        f"In another process, {_subject(layout, owner)} gives another result for "
        f"{_where(layout, fit)}. {cause} another value each time that your code is loaded, as a "
        "random draw at the top of a file does, so each worker has its own. Draw it inside "
        "the generator from `streams.fixed`, or write it down."
    )


def leak(layout: Layout, owner: int, found: Differences, altered: set[str]) -> str:
    fit = next(fit for fit in found if fit.owner == owner)
    cause = (
        f"Your code changes what {quoted(sorted(altered))} holds (a global, default or cache)"
        if altered
        else "Your code probably changes a module-level variable, a file or a library's setting"
    )
    return (
        f"What {_subject(layout, owner)} gives for {_where(layout, fit)} depends on what the "
        f"worker ran before. {cause}, so one replication leaks into the next. Work on a copy "
        "inside the function, and give each fit a temporary folder of its own."
    )


def unseeded(layout: Layout, found: Differences) -> str:
    return (
        f"The generator makes other data each time for {_where(layout, next(iter(found)))}. "
        "It probably draws from a random generator or a program that has no seed: take all "
        "random numbers and seeds from `streams`. To go on regardless, add --keep-going."
    )
