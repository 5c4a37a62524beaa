"""Averaging over parameters, with a jackknife over whole replications.

Parameters estimated from one data set are dependent, so their Monte Carlo SEs cannot be pooled.
Leaving out a replication shifts each parameter's statistic by a known amount. The sum of those
shifts gives the leave-one-out average, and so the jackknife costs one pass over the rows.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.analysis.measures import ESTIMATE, USED, Measure, Median, Statistic
from simstudy.analysis.moments import ESTIMATED, Array, Contributions, Scope, Term
from simstudy.analysis.sorting import Batch, SeriesPiece


@dataclass(frozen=True)
class CellValues:
    """One measure in each cell of a batch. ``note`` holds strings as objects.

    Of the ``n`` fits, ``partial`` ones give it for only some of their parameters. The measure is
    not about the ``exempt`` ones, as power is not about a fit whose truths are all the null.
    """

    value: Array
    mcse: Array
    n: Array
    parameters: Array
    note: Array
    partial: Array
    exempt: Array


class Averages:
    """Running sums from which the measures of a batch follow."""

    def __init__(self, batch: Batch, measures: Iterable[Measure], jackknife: bool) -> None:
        self.batch, self._measures, self._jackknife = batch, list(measures), jackknife
        self._parts = {part for measure in self._measures for part in measure.parts}
        self._terms = {part.term for part in self._parts}
        self._terms |= {term for measure in self._measures for term in measure.mcse_terms}
        self._scopes = {USED, *(term.scope for term in self._terms)}
        self._obstacles = {measure.obstacle for measure in self._measures if measure.obstacle}
        fits = len(batch.cell_of_fit)
        self._sums: dict[Any, Array] = defaultdict(lambda: np.zeros(batch.cells))
        self._shifts: dict[Statistic | Median, Array] = defaultdict(lambda: np.zeros(fits))
        self._rows_of_fit: dict[Term | Scope, Array] = defaultdict(lambda: np.zeros(fits, np.int32))
        #: By fit, the parameters that have a value in no other replication.
        self._sole: dict[Term, Array] = defaultdict(lambda: np.zeros(fits, np.int32))

    def add(self, piece: SeriesPiece) -> None:
        rows, sample = piece.rows, {}

        def tally(key: Any, by_series: Array) -> None:
            self._sums[key] += np.bincount(piece.cell, by_series, self.batch.cells)

        tally("rows", rows.lengths)
        for obstacle in self._obstacles:
            tally(obstacle, obstacle.applies(rows))
        for scope in self._scopes:
            inside = scope.applies(rows)
            tally(scope, rows.total(inside))
            np.add.at(self._rows_of_fit[scope], piece.fit, inside.astype(np.int32))
        for term in self._terms:
            each = Contributions(term.values(rows), rows)
            moments = sample[term] = each.moments
            tally(("parameters", term), moments.n > 0)
            tally(("rows", term), moments.n)
            np.add.at(self._rows_of_fit[term], piece.fit, each.present.astype(np.int32))
            is_sole = None
            if self._jackknife and (moments.n == 1).any():
                is_sole = each.present & rows.spread(moments.n == 1)
                np.add.at(self._sole[term], piece.fit[is_sole], 1)
            for part in (part for part in self._parts if part.term is term):
                statistic, shift = part.of(each, with_shifts=self._jackknife)
                tally(part, np.where(moments.n > 0, statistic, 0))
                if shift is not None:
                    if is_sole is not None:  # without this row, its parameter drops out
                        shift = np.where(is_sole, -rows.spread(statistic), shift)
                    np.add.at(self._shifts[part], piece.fit, np.where(each.present, shift, 0))
        for measure in self._measures:
            if measure.mcse:
                tally(measure, np.where(sample[measure.term].n > 0, measure.mcse(sample), 0))

    def _parameters(self, measure: Measure) -> Array:
        return self._sums["parameters", measure.term]

    def _value(self, measure: Measure) -> Array:
        count = self._parameters(measure)
        value = measure.combine(*(self._sums[part] / count for part in measure.parts))
        return np.where(self._obstructed(measure), np.nan, value)

    def _obstructed(self, measure: Measure) -> Array:
        return self._sums[measure.obstacle] > 0

    def _left_out(self, measure: Measure) -> Array:
        """The measure without each replication in turn."""
        cell = self.batch.cell_of_fit
        count = self._parameters(measure)[cell] - self._sole.get(measure.term, 0)
        averages = ((self._sums[part][cell] + self._shifts[part]) / count for part in measure.parts)
        return measure.combine(*averages)

    def _jackknife_se(self, left_out: Array, measure: Measure) -> Array:
        present, by_cell = self._rows_of_fit[measure.term] > 0, self.batch.by_cell
        n = by_cell(present)
        centre = by_cell(np.where(present, left_out, 0)) / n
        deviations = np.where(present, left_out - centre[self.batch.cell_of_fit], 0)
        return np.sqrt((n - 1) / n * by_cell(deviations**2))

    def estimate(self, measure: Measure) -> CellValues:
        """The measure with its closed-form SE for one parameter, and the jackknife's for more."""
        value, mcse = self._value(measure), self._sums[measure]
        if self._jackknife or not measure.mcse:
            several = (self._parameters(measure) > 1) | (not measure.mcse)
            mcse = np.where(several, self._jackknife_se(self._left_out(measure), measure), mcse)
        if measure.finish:
            value, mcse = measure.finish(value, mcse)
        values = self._explained(measure, value, mcse)
        if measure.proportion or measure.term is ESTIMATE:  # an outcome may be a rejection
            extreme = ((value == 0) | (value == 1)) & (values.note == "")
            extreme &= measure.proportion | (values.mcse == 0)
            values.note[extreme] = "all or none, so the Monte Carlo SE of zero is too small"
        return values

    def without_bias(self, measure: Measure) -> Array:
        """The measure less the jackknife's estimate of the bias that few replications give it."""
        present, by_cell = self._rows_of_fit[measure.term] > 0, self.batch.by_cell
        n, value = by_cell(present), self._value(measure)
        left_out = by_cell(np.where(present, self._left_out(measure), 0)) / n
        return value - (n - 1) * (left_out - value)

    def minus(self, reference: Averages, measure: Measure) -> CellValues:
        """The paired difference from the reference method."""
        difference = _beyond_rounding(self._value(measure), reference._value(measure))
        left_out = _beyond_rounding(self._left_out(measure), reference._left_out(measure))
        values = self._explained(measure, difference, self._jackknife_se(left_out, measure))
        if measure.obstacle:
            values.note[reference._obstructed(measure)] = measure.obstacle.reason
        unpaired = self._sums[USED] == 0
        values.note[unpaired] = "no pairs with the reference method"
        return values

    def _explained(self, measure: Measure, value: Array, mcse: Array) -> CellValues:
        """Say why a value or its SE is blank, or rests on fewer rows than the cell has."""
        needs, scope, parameters = measure.term.needs, measure.term.scope, self._parameters(measure)
        given = self._rows_of_fit[measure.term]
        n = self.batch.by_cell(given > 0).astype(int)
        owed = np.minimum(self._rows_of_fit[scope], parameters[self.batch.cell_of_fit])
        partial = self.batch.by_cell((given > 0) & (given < owed))
        exempt, owed_rows = np.zeros_like(partial), self._sums["rows"]
        if scope not in (ESTIMATED, USED):
            is_exempt = (self._rows_of_fit[USED] > 0) & (self._rows_of_fit[scope] == 0)
            exempt, owed_rows = self.batch.by_cell(is_exempt), self._sums[scope]
        mcse = np.where((n > 1) & np.isfinite(value) & np.isfinite(mcse), mcse, np.nan)
        rows = self._sums["rows", measure.term]
        few = rows < 3 * parameters
        reasons = [
            (self._sums[USED] == 0, USED.reason),
            (self._sums[scope] == 0, scope.reason),
            (self._obstructed(measure), measure.obstacle.reason if measure.obstacle else ""),
            (n == 0, f"no valid {needs}"),
            (np.isnan(value) & few, "needs more replications"),
            (np.isnan(value), "undefined where the errors do not vary or are too few"),
            (np.isinf(value), f"some {needs} are infinite"),
            (np.isnan(mcse), "a Monte Carlo SE needs more replications"),
            (rows < owed_rows, f"rests only on the rows with valid {needs}"),
        ]
        first = np.select([applies for applies, _ in reasons], range(len(reasons)), -1)
        notes = np.array([*(reason for _, reason in reasons), ""], object)
        return CellValues(value, mcse, n, parameters.astype(int), notes[first], partial, exempt)


def _beyond_rounding(mine: Array, theirs: Array) -> Array:
    """Their difference. Two ways to compute the same estimate differ by nothing."""
    difference = mine - theirs
    return np.where(abs(difference) < 1e-12 * abs(mine), 0, difference)
