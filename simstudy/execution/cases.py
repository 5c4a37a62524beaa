"""Choosing the replications and fits that a check repeats."""

from collections import defaultdict
from collections.abc import Mapping

from simstudy.design.layout import GENERATOR
from simstudy.execution.repeats import Case, FitKey, ResultsByFit

REQUIRED_FITS = 2  # of each method
QUICK_FITS = 12  # of each method, if each takes under `QUICK_SECONDS`
QUICK_SECONDS = 0.05
VERY_SLOW_SECONDS = 60  # only the data of such a fit are made again


def choose_cases(
    stored: ResultsByFit, longest: Mapping[int, float], budget: float, *, all_data: bool
) -> list[Case]:
    """The required cases first.

    Beyond its required fits, a method gets one in each condition, and a few more if they are quick,
    until their seconds reach the ``budget``. It gets none that took over its ``longest`` seconds.
    """
    places: dict[tuple[int, int], list[int]] = {}
    for fit in stored:
        methods = places.setdefault((fit.condition, fit.replication), [])
        if fit.owner != GENERATOR and stored[fit].seconds <= longest[fit.owner]:
            methods.append(fit.owner)
    cases: list[Case] = []
    conditions: dict[int, list[int]] = defaultdict(list)
    spent: dict[int, float] = defaultdict(float)
    for (condition, replication), methods in places.items():
        chosen, is_required = [], all_data or len(cases) < REQUIRED_FITS
        for method in methods:
            seconds, done = (
                stored[FitKey(condition, replication, method)].seconds,
                conditions[method],
            )
            is_quick = seconds < QUICK_SECONDS and len(done) < QUICK_FITS
            is_wanted = (condition not in done or is_quick) and spent[method] + seconds <= budget
            is_required |= len(done) < REQUIRED_FITS
            if is_wanted or len(done) < REQUIRED_FITS:
                chosen.append(method)
                done.append(condition)
                spent[method] += seconds
        cases.append(Case(condition, replication, tuple(sorted(chosen)), is_required))
    return sorted(cases, key=lambda case: not case.is_required)
