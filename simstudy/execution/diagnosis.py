"""Comparing fits with their repeats, and finding out why they differ if they do."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.contracts import NUMBERS
from simstudy.design.dependencies import GENERATOR
from simstudy.design.plan import Plan
from simstudy.execution import RunError, agreement
from simstudy.execution.agreement import DATA, WHOLE, Differences, Tolerance, differences
from simstudy.execution.repeats import Case, Fit, Repeats, Result, Results, on_other_stream, repeat
from simstudy.store.changes import label_of
from simstudy.store.records import listed

if TYPE_CHECKING:
    from simstudy.execution.pool import Pool

REQUIRED_FITS = 2  # of each method
MAX_CONDITIONS = 40  # whose data are made again, as far as that is quick
QUICK_FITS = 10  # of each method beyond those required, if each takes under `QUICK_SECONDS`
QUICK_SECONDS = 0.05
OTHER_STREAMS = 7


class NotReproducible(RunError):
    """A replication depends on more than its seed. ``owners`` are the generator or methods."""

    def __init__(self, finding: str, owners: Collection[int]) -> None:
        super().__init__(f"Stopped, because a replication is not reproducible. {finding}")
        self.finding, self.owners = finding, set(owners)


@dataclass
class Verdict:
    """By owner: how its fits differ from the stored ones, and what never repeats itself."""

    differing: dict[int, str] = field(default_factory=dict)
    unrepeatable: dict[int, set[str]] = field(default_factory=dict)
    fits: int = 0
    data_sets: int = 0


def choose_cases(stored: Results, longest: dict[int, float], *, all_data: bool) -> list[Case]:
    """The required cases first. A method is not refitted beyond its ``longest`` seconds."""
    places: dict[tuple[int, int], list[int]] = {}
    for fit in stored:
        methods = places.setdefault((fit.condition, fit.replication), [])
        if fit.owner != GENERATOR and stored[fit].seconds <= longest[fit.owner]:
            methods.append(fit.owner)
    cases: list[Case] = []
    chosen: Counter[int] = Counter()
    for place, methods in places.items():
        needed = [method for method in methods if chosen[method] < REQUIRED_FITS]
        quick = [
            method
            for method in methods
            if stored[Fit(*place, method)].seconds < QUICK_SECONDS
            and chosen[method] < REQUIRED_FITS + QUICK_FITS
        ]
        is_required = bool(needed) or all_data or len(cases) < REQUIRED_FITS
        cases.append(Case(*place, tuple(sorted({*needed, *quick})), is_required))
        chosen.update(cases[-1].methods)
    return sorted(cases, key=lambda case: not case.is_required)


@dataclass
class Examination:
    """Some stored fits, and what it takes to judge their repeats.

    Attributes
    ----------
    is_same_run : whether the stored fits are this run's, so that no edit lies between.
    is_comparable : whether a fit was made on this type of machine, with these packages, and singly.
        Any other need only agree within rounding or Monte Carlo error.
    known : by owner, what has been found before never to repeat itself.
    """

    pool: Pool
    plan: Plan
    device: str
    stored: Results
    cases: list[Case]
    is_same_run: bool
    is_comparable: Callable[[Fit], bool]
    known: dict[int, set[str]]
    accepts_unseeded_data: bool = False
    verdict: Verdict = field(default_factory=Verdict)

    def arguments(self, cases: Sequence[Case], *, always_again: bool) -> tuple[Any, ...]:
        """Those of `repeat`."""
        return self.plan.parcel, self.device, cases, always_again

    def judge(self, first: Repeats) -> Verdict:
        """Given the repeats from one new process. Raises `NotReproducible`."""
        owners = Counter(fit.owner == GENERATOR for fit in first.fresh)
        self.verdict.data_sets, self.verdict.fits = owners[True], owners[False]
        found = self._against_stored(first.fresh)
        for again in first.again:
            found = _joined(found, self._within_rounding(first.fresh, again))
        suspects = {f.owner for f, names in found.items() if names - self.known.get(f.owner, set())}
        cases = [case for case in self.cases if Fit(*case[:2], GENERATOR) in first.fresh]
        if GENERATOR in suspects:
            self._diagnose([case._replace(methods=()) for case in cases], {GENERATOR})
            if GENERATOR in self.verdict.unrepeatable:
                self._judge_unrepeatable_data(first)
        has_same_data = GENERATOR not in {*self.verdict.differing, *self.verdict.unrepeatable}
        if (suspects := suspects - {GENERATOR}) and has_same_data:
            narrowed = [c._replace(methods=tuple(suspects.intersection(c.methods))) for c in cases]
            self._diagnose(narrowed, suspects)
        return self.verdict

    def run(self, cases: Sequence[Case], processes: int = 1) -> list[Repeats]:
        arguments = self.arguments(cases, always_again=processes > 1)
        (outcome,) = self.pool.call(repeat, arguments, fresh_processes=processes)
        if not isinstance(outcome, list):
            cause = getattr(outcome, "error", "Its workers were lost")
            raise RunError(
                f"A fit that had succeeded could not be run again to check it. {cause}. Correct "
                "that and run again, or use another --out."
            )
        return outcome

    def _diagnose(self, cases: list[Case], owners: set[int]) -> None:
        """Run the cases in two new processes, and three times in each."""
        one, two = self.run([case._replace(is_required=True) for case in cases], processes=2)
        between_processes = self._within_rounding(one.fresh, two.fresh)
        between_calls = _joined(*(self._within_rounding(*each.again) for each in (one, two)))
        after_others = _joined(*(self._within_rounding(one.fresh, again) for again in one.again))
        in_last_bits = differences(one.fresh, two.again[1], agreement.SAME_BITS)
        drawn = sorted(name for name in one.loaded if one.loaded[name] != two.loaded.get(name))
        for owner in sorted(owners):
            unsteady, noisy, carried = (
                _names(found, owner) for found in (between_processes, between_calls, after_others)
            )
            if unsteady - noisy and (drawn or owner == GENERATOR) and not (one.altered and noisy):
                raise NotReproducible(self._per_process(owner, between_processes, drawn), [owner])
            if carried - unsteady and (one.altered or owner == GENERATOR):
                raise NotReproducible(self._leak(owner, after_others, one.altered), [owner])
            if never := unsteady | noisy | carried:
                self.verdict.unrepeatable[owner] = never
            if not self._has_parameter(owner, never):
                self._compare(owner, one, excused=never, jittery=_names(in_last_bits, owner))

    def _compare(self, owner: int, repeats: Repeats, excused: set[str], jittery: set[str]) -> None:
        own = {fit: result for fit, result in repeats.fresh.items() if fit.owner == owner}
        beyond_rounding = self._within_rounding(self.stored, own)
        found = {
            fit: names - (jittery - beyond_rounding.get(fit, set()))
            for fit, names in self._against_stored(own).items()
        }
        found = _without(found, excused)
        if owner != GENERATOR and not any(map(self.is_comparable, found)):
            found = self._beyond_monte_carlo_error(found, own, excused)
        if not found:
            return
        names = _names(found, owner)
        if not self.is_same_run:
            self.verdict.differing[owner] = self._example(found, own)
        elif owner == GENERATOR or repeats.altered or self._has_parameter(owner, names):
            raise NotReproducible(self._leak(owner, found, repeats.altered), [owner])
        else:  # such as a time, rounded
            self.verdict.unrepeatable[owner] = excused | names

    def _beyond_monte_carlo_error(
        self, found: Differences, repeats: Results, excused: set[str]
    ) -> Differences:
        """A sampler's draws part ways after the first difference in rounding."""
        beyond: Differences = {}
        needed = min(REQUIRED_FITS, len(repeats))
        for fit in sorted(found, key=lambda fit: self.stored[fit].seconds)[: 2 * REQUIRED_FITS]:
            old, new = self.stored[fit], repeats[fit]
            if math.isfinite(old.effective_draws + new.effective_draws):
                names = found[fit]
            else:
                others = self._on_other_streams(fit, [0])
                if (
                    not agreement.differing_names(fit, new, others[0], agreement.SAME_BITS)
                    - excused
                ):
                    return found  # it draws nothing
                others += self._on_other_streams(fit, range(1, OTHER_STREAMS))
                names = agreement.beyond_spread(old, [new, *others], self._rounding(fit))
            if names - excused:
                beyond[fit] = names - excused
            if len(beyond) >= needed:
                return beyond
        return {}

    def _on_other_streams(self, fit: Fit, streams: Sequence[int]) -> list[Result]:
        outcomes = self.pool.call(on_other_stream, *((fit, k) for k in streams))
        return [each if isinstance(each, Result) else Result(error="lost") for each in outcomes]

    def _judge_unrepeatable_data(self, first: Repeats) -> None:
        """Data may hold a temporary file's name, say. What matters is whether the fits repeat."""
        repeats = first.fresh
        if not self.verdict.fits:
            every_method = dict.fromkeys(range(len(self.plan.layout["methods"])), math.inf)
            cases = choose_cases(self.stored, every_method, all_data=False)[:REQUIRED_FITS]
            repeats = self.run(cases)[0].fresh
        found = self._within_rounding(self.stored, repeats)
        methods = {fit.owner for fit in repeats} - {GENERATOR}
        if any(self._repeats_itself(method, _names(found, method)) for method in methods):
            del self.verdict.unrepeatable[GENERATOR]
        elif not self.accepts_unseeded_data:
            raise NotReproducible(
                f"The generator makes other data each time for {self._where(next(iter(found)))}. "
                "It probably draws from a random generator or a program that has no seed: take all "
                "random numbers and seeds from `streams`. To go on regardless, add --keep-going.",
                [GENERATOR],
            )

    def _repeats_itself(self, method: int, differing: set[str]) -> bool:
        """In all that it gives, or at least in its estimates of parameters."""
        fits = [result for fit, result in self.stored.items() if fit.owner == method]
        has_parameter = self._has_parameter(method, set(fits[0].names))
        return not differing or (has_parameter and not self._has_parameter(method, differing))

    def _against_stored(self, repeats: Results) -> Differences:
        exact = {f: repeats[f] for f in repeats if self.is_comparable(f) and not self.is_same_run}
        strict = differences(self.stored, exact, agreement.SAME_BITS)
        found = _joined(strict, self._within_rounding(self.stored, repeats))
        for fit in [fit for fit in found if not self.is_comparable(fit)]:
            old, new = self.stored[fit], repeats[fit]
            if math.isfinite(old.effective_draws + new.effective_draws):
                found[fit] = agreement.beyond_sampling_error(old, new)
        return _without(found, set())

    def _within_rounding(self, first: Results, second: Results) -> Differences:
        found = {
            fit: agreement.differing_names(fit, first[fit], second[fit], self._rounding(fit))
            for fit in first
            if fit in second
        }
        return _without(found, set())

    def _rounding(self, fit: Fit) -> Tolerance:
        is_built_in = not self.plan.dependencies[fit.owner].has_own_code
        is_coarse = is_built_in or agreement.is_single_precision(self.stored.get(fit, Result()))
        return agreement.SINGLE_PRECISION if is_coarse else agreement.ROUNDING

    def _has_parameter(self, owner: int, names: set[str]) -> bool:
        """Whether some names go beyond outcomes, which have no truth."""
        return bool(names & {DATA, WHOLE}) or any(
            name in names and not np.isnan(truth)
            for fit, result in self.stored.items()
            if fit.owner == owner
            for name, truth in zip(result.names, result.numbers[:, agreement.TRUTH], strict=True)
        )

    def _subject(self, owner: int) -> str:
        if owner == GENERATOR:
            return "the generator"
        return f"the method {self.plan.layout['methods'][owner]['name']}"

    def _where(self, fit: Fit) -> str:
        layout = self.plan.layout
        label = label_of(layout, layout["conditions"][fit.condition])
        return f"replication {fit.replication}" + (f" of {label}" if layout["factors"] else "")

    def _example(self, found: Differences, repeats: Results) -> str:
        fit = next(iter(found))
        old, new, name = self.stored[fit], repeats[fit], min(found[fit])
        if new.error:
            what = f"now fails ({new.error})"
        elif name == DATA:
            what = "now makes other data or truths"
        elif name == WHOLE:
            what = f"now gives {listed(new.names)} in place of {listed(old.names)}"
        else:
            before, after = (each.numbers[each.names.index(name)] for each in (old, new))
            column = int(np.argmax(~np.isclose(before, after, 1e-13, 0, equal_nan=True)))
            what = (
                f"now gives {float(after[column])!r} as the {NUMBERS[column]} of `{name}`, "
                f"and {float(before[column])!r} is stored,"
            )
        return f"{self._subject(fit.owner)} {what} in {self._where(fit)}"

    def _per_process(self, owner: int, found: Differences, drawn: list[str]) -> str:
        fit = next(fit for fit in found if fit.owner == owner)
        cause = f"{listed(drawn)} gets" if drawn else "Something that it uses gets"
        return (
            f"In another process, {self._subject(owner)} gives another result for "
            f"{self._where(fit)}. {cause} another value each time that your code is loaded, as a "
            "random draw at the top of a file does, so each worker has its own. Draw it inside "
            "the generator from `streams.fixed`, or write it down."
        )

    def _leak(self, owner: int, found: Differences, altered: set[str]) -> str:
        fit = next(fit for fit in found if fit.owner == owner)
        cause = (
            f"Your code changes {listed(sorted(altered))} as it runs"
            if altered
            else "Your code probably changes a module-level variable, a file or a library's setting"
        )
        return (
            f"What {self._subject(owner)} gives for {self._where(fit)} depends on what the worker "
            f"ran before. {cause}, so one replication leaks into the next. Work on a copy inside "
            "the function."
        )


def _names(found: Differences, owner: int) -> set[str]:
    return {name for fit, names in found.items() if fit.owner == owner for name in names}


def _without(found: Differences, excused: set[str]) -> Differences:
    return {fit: names - excused for fit, names in found.items() if names - excused}


def _joined(first: Differences, second: Differences) -> Differences:
    return {fit: first.get(fit, set()) | second.get(fit, set()) for fit in {**first, **second}}
