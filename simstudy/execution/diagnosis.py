"""Comparing fits with their repeats, and finding out why they differ if they do."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.design.layout import GENERATOR, Layout
from simstudy.execution import RunError, agreement, findings
from simstudy.execution.agreement import (
    DATA,
    WHOLE,
    Differences,
    Tolerance,
    differences,
    differing_names,
)
from simstudy.execution.cases import QUICK_FITS, QUICK_SECONDS, REQUIRED_FITS, choose_cases
from simstudy.execution.findings import NotReproducible
from simstudy.execution.repeats import Case, FitKey, Repeats, Result, ResultsByFit, refit, repeat
from simstudy.store.folder import Folder
from simstudy.store.rows import TRUTH

if TYPE_CHECKING:  # a dataclass would load a lazy import that its fields name
    from simstudy.execution.pool import Pool

OTHER_STREAMS = 7  # fits with other random numbers that show a method's Monte Carlo error


@dataclass
class Verdict:
    """By owner: how its fits differ from the stored ones, and what never repeats itself.

    The methods ``within_error`` agreed only within Monte Carlo error.
    """

    differing: dict[int, str] = field(default_factory=dict)
    unrepeatable: dict[int, set[str]] = field(default_factory=dict)
    within_error: set[int] = field(default_factory=set)
    fits: int = 0
    data_sets: int = 0


class Likeness(IntEnum):
    """How a stored fit was made, compared with its repeat."""

    OTHER = 0  # so a sampler's draws may have parted ways
    SAME_ARITHMETIC = 1  # the same CPU, numerical packages and batch
    SAME_BITS = 2  # and the same Python and simstudy


@dataclass
class Examination:
    """Some stored fits, and what it takes to judge their repeats.

    Attributes
    ----------
    is_same_run : whether the stored fits are this run's, so that no edit lies between.
    seconds : for the cases that are not required.
    """

    pool: Pool
    folder: Folder
    device: str
    stored: ResultsByFit
    cases: list[Case]
    seconds: float
    is_same_run: bool
    likeness: Callable[[FitKey], Likeness]
    accepts_unseeded_data: bool = False
    verdict: Verdict = field(default_factory=Verdict)

    @property
    def layout(self) -> Layout:
        return self.folder.plan.layout

    def arguments(self, cases: Sequence[Case], *, always_again: bool) -> tuple[Any, ...]:
        """Those of `repeat`."""
        return self.folder.plan.parcel, self.device, cases, self.seconds, always_again

    def judge(self, first: Repeats) -> Verdict:
        """Given the repeats from one new process. Raises `NotReproducible`."""
        methods = range(len(self.layout.methods))
        known = {method: set(self.folder.record(method).unrepeatable) for method in methods}
        owners = Counter(fit.owner == GENERATOR for fit in first.fresh)
        self.verdict.data_sets, self.verdict.fits = owners[True], owners[False]
        found = self._against_stored(first.fresh)
        for again in first.again:
            found = _joined(found, self._within_rounding(first.fresh, again))
        suspects = {f.owner for f, names in found.items() if names - known.get(f.owner, set())}
        cases = [case for case in self.cases if FitKey(*case[:2], GENERATOR) in first.fresh]
        if GENERATOR in suspects:
            self._diagnose([case._replace(methods=()) for case in cases], {GENERATOR}, first)
            if GENERATOR in self.verdict.unrepeatable:
                self._judge_unrepeatable_data(first)
        has_same_data = GENERATOR not in {*self.verdict.differing, *self.verdict.unrepeatable}
        if (suspects := suspects - {GENERATOR}) and has_same_data:
            self._diagnose(self._narrowed(cases, found, suspects), suspects, first)
        loose = {fit.owner for fit in self._within_rounding(self.stored, first.fresh)}
        self.verdict.within_error = loose - {GENERATOR, *self.verdict.unrepeatable}
        self.verdict.within_error -= {owner for owner, names in known.items() if names}
        return self.verdict

    def _narrowed(self, cases: list[Case], found: Differences, suspects: set[int]) -> list[Case]:
        """The cases with a few fits of each suspect, beginning with those that differ."""
        fits = [FitKey(*case[:2], method) for case in cases for method in case.methods]
        fits.sort(key=lambda fit: fit not in found)
        few = {
            fit: self.stored[fit] for fit in fits if fit.owner in suspects and fit in self.stored
        }
        longest = dict.fromkeys(suspects, math.inf)
        chosen = choose_cases(few, longest, QUICK_FITS * QUICK_SECONDS, all_data=False)
        methods = {case[:2]: case.methods for case in chosen}
        return [case._replace(methods=methods.get(case[:2], ())) for case in cases]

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

    def _diagnose(self, cases: list[Case], owners: set[int], first: Repeats) -> None:
        """Run the cases in two new processes, and three times in each."""
        one, two = self.run([case._replace(is_required=True) for case in cases], processes=2)
        between_processes = self._within_rounding(one.fresh, two.fresh)
        between_calls = _joined(*(self._within_rounding(*each.again) for each in (one, two)))
        after_others = _joined(*(self._within_rounding(one.fresh, again) for again in one.again))
        in_last_bits = differences(one.fresh, two.again[1], lambda _: agreement.SAME_BITS)
        drawn = sorted(name for name in one.loaded if one.loaded[name] != two.loaded.get(name))
        one.fresh = first.fresh | one.fresh
        for owner in sorted(owners):
            unsteady, noisy, carried = (
                _names(found, owner) for found in (between_processes, between_calls, after_others)
            )
            if unsteady - noisy and (drawn or owner == GENERATOR) and not (one.altered and noisy):
                raise NotReproducible(
                    findings.drawn_at_load(self.layout, owner, between_processes, drawn), [owner]
                )
            if carried - unsteady and (one.altered or owner == GENERATOR):
                raise NotReproducible(
                    findings.leak(self.layout, owner, after_others, one.altered), [owner]
                )
            if never := unsteady | noisy | carried:
                self.verdict.unrepeatable[owner] = never
            if not self._has_parameter(owner, never):
                self._compare(owner, one, excused=never, jittery=_names(in_last_bits, owner))

    def _compare(self, owner: int, repeats: Repeats, excused: set[str], jittery: set[str]) -> None:
        of_owner = {fit: result for fit, result in repeats.fresh.items() if fit.owner == owner}
        beyond_rounding = self._within_rounding(self.stored, of_owner)
        found = {
            fit: names - (jittery - beyond_rounding.get(fit, set()))
            for fit, names in self._against_stored(of_owner).items()
        }
        found = _without(found, excused)
        if owner != GENERATOR and found and all(map(self._may_have_parted, found)):
            found = self._beyond_monte_carlo_error(found, of_owner, excused)
        if not found:
            return
        names = _names(found, owner)
        if not self.is_same_run:
            self.verdict.differing[owner] = findings.difference(
                self.layout, found, self.stored, of_owner
            )
        elif owner == GENERATOR or repeats.altered or self._has_parameter(owner, names):
            raise NotReproducible(
                findings.leak(self.layout, owner, found, repeats.altered), [owner]
            )
        else:  # such as a time, rounded
            self.verdict.unrepeatable[owner] = excused | names

    def _beyond_monte_carlo_error(
        self, found: Differences, repeats: ResultsByFit, excused: set[str]
    ) -> Differences:
        """A sampler's draws part ways after the first difference in rounding."""
        quickest = sorted(found, key=lambda fit: self.stored[fit].seconds)
        first = quickest[0]
        if math.isfinite(self.stored[first].effective_draws + repeats[first].effective_draws):
            return found if len(found) >= min(REQUIRED_FITS, len(repeats)) else {}
        (other,) = self._refit([(first, 0)])
        if not differing_names(first, repeats[first], other, agreement.SAME_BITS) - excused:
            return found  # it draws nothing
        if moved := self._moved_one_way(first, repeats) - excused:
            return _without({fit: names & moved for fit, names in found.items()}, set()) or found
        beyond: Differences = {}
        for fit in quickest[: 2 * REQUIRED_FITS]:
            others = [repeats[fit], *self._refit([(fit, k) for k in range(OTHER_STREAMS)])]
            names = agreement.beyond_spread(self.stored[fit], others, self._rounding(fit))
            beyond |= _without({fit: names}, excused)
            if len(beyond) >= min(REQUIRED_FITS, len(repeats)):
                return beyond
        return {}

    def _moved_one_way(self, example: FitKey, repeats: ResultsByFit) -> set[str]:
        of_owner = [fit for fit in self.stored if fit.owner == example.owner]
        more = [fit for fit in of_owner if fit not in repeats][: max(0, QUICK_FITS - len(repeats))]
        repeats = repeats | dict(zip(more, self._refit([(f, None) for f in more]), strict=True))
        old = [self.stored[fit] for fit in repeats]
        return agreement.systematically(old, list(repeats.values()), self._rounding(example))

    def _refit(self, calls: Sequence[tuple[FitKey, int | None]]) -> list[Result]:
        outcomes = self.pool.call(refit, *calls)
        return [each if isinstance(each, Result) else Result(error="lost") for each in outcomes]

    def _may_have_parted(self, fit: FitKey) -> bool:
        """A built-in sampler also draws otherwise in another release of simstudy."""
        is_built_in = not self.folder.plan.dependencies[fit.owner].has_own_code
        enough = Likeness.SAME_BITS if is_built_in else Likeness.SAME_ARITHMETIC
        return self.likeness(fit) < enough

    def _judge_unrepeatable_data(self, first: Repeats) -> None:
        """Data may hold a temporary file's name, say. What matters is whether the fits repeat."""
        repeats = first.fresh
        if not self.verdict.fits:
            every_method = dict.fromkeys(range(len(self.layout.methods)), math.inf)
            cases = choose_cases(self.stored, every_method, 0, all_data=False)[:REQUIRED_FITS]
            repeats = self.run(cases)[0].fresh
        found = self._within_rounding(self.stored, repeats)
        methods = {fit.owner for fit in repeats} - {GENERATOR}
        if any(self._repeats_itself(method, _names(found, method)) for method in methods):
            del self.verdict.unrepeatable[GENERATOR]
        elif not self.accepts_unseeded_data:
            raise NotReproducible(findings.unseeded(self.layout, found), [GENERATOR])

    def _repeats_itself(self, method: int, differing: set[str]) -> bool:
        """In all that it gives, or at least in its estimates of parameters."""
        fits = [result for fit, result in self.stored.items() if fit.owner == method]
        has_parameter = self._has_parameter(method, set(fits[0].names))
        return not differing or (has_parameter and not self._has_parameter(method, differing))

    def _against_stored(self, repeats: ResultsByFit) -> Differences:
        exact = {
            f: repeats[f]
            for f in repeats
            if self.likeness(f) is Likeness.SAME_BITS and not self.is_same_run
        }
        strict = differences(self.stored, exact, lambda _: agreement.SAME_BITS)
        found = _joined(strict, self._within_rounding(self.stored, repeats))
        for fit in list(filter(self._may_have_parted, found)):
            old, new = self.stored[fit], repeats[fit]
            if math.isfinite(old.effective_draws + new.effective_draws):
                found[fit] = agreement.beyond_sampling_error(old, new)
        return _without(found, set())

    def _within_rounding(self, first: ResultsByFit, second: ResultsByFit) -> Differences:
        return differences(first, second, self._rounding)

    def _rounding(self, fit: FitKey) -> Tolerance:
        is_built_in = not self.folder.plan.dependencies[fit.owner].has_own_code
        is_coarse = is_built_in or agreement.is_single_precision(self.stored.get(fit, Result()))
        return agreement.SINGLE_PRECISION if is_coarse else agreement.ROUNDING

    def _has_parameter(self, owner: int, names: set[str]) -> bool:
        """Whether some names go beyond outcomes, which have no truth."""
        return bool(names & {DATA, WHOLE}) or any(
            name in names and not np.isnan(truth)
            for fit, result in self.stored.items()
            if fit.owner == owner
            for name, truth in zip(result.names, result.numbers[:, TRUTH], strict=True)
        )


def _names(found: Differences, owner: int) -> set[str]:
    return {name for fit, names in found.items() if fit.owner == owner for name in names}


def _without(found: Differences, excused: set[str]) -> Differences:
    return {fit: names - excused for fit, names in found.items() if names - excused}


def _joined(first: Differences, second: Differences) -> Differences:
    return {fit: first.get(fit, set()) | second.get(fit, set()) for fit in {**first, **second}}
