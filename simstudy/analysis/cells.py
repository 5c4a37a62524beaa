"""The chosen measures of every cell of a sorted table, and their paired differences."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.analysis.averages import Averages, CellValues
from simstudy.analysis.columns import check_choice
from simstudy.analysis.correlation import correlation_with_truth
from simstudy.analysis.custom import OwnMeasure, own_measure
from simstudy.analysis.measures import CONTRASTED, CORRELATION, GROUP_ONLY, MEASURES, RATES, Measure
from simstudy.analysis.moments import Array
from simstudy.analysis.sorting import Batch, SortedTable
from simstudy.contracts import InputError

type Measures = str | OwnMeasure | Iterable[str | OwnMeasure] | Mapping[str, OwnMeasure]
type Chosen = Mapping[str, Measure | OwnMeasure]

#: The jackknife keeps a number for each fit and measure. Past this, it takes two measures a pass.
MANY_FITS = 500_000

_TYPES = {
    "row": int, "measure": "str", "value": float, "mcse": float, "n": int, "parameters": int,
    "failed": int, "unconverged": int, "note": "str", "partial": int, "exempt": int,
}  # fmt: skip


def default_measures(by: Sequence[str], methods: int) -> list[str]:
    left_out = [
        *(GROUP_ONLY if "parameter" in by else ()),
        *(["precision_gain"] if methods < 2 else ()),
    ]
    return [name for name in MEASURES if name not in left_out]


def choose(measures: Measures | None, default: Sequence[str]) -> Chosen:
    """Resolve the ways of naming measures to their definitions, by name."""
    if isinstance(measures, Mapping):
        return dict(measures)
    if isinstance(measures, str) or callable(measures):
        measures = [measures]
    chosen: dict[str, Measure | OwnMeasure] = {}
    for measure in default if measures is None else measures:
        if isinstance(measure, str):
            check_choice("measure", measure, list(MEASURES))
            chosen[measure] = MEASURES[measure]
            continue
        name = getattr(measure, "__name__", repr(measure))
        if name in chosen:
            raise InputError(
                f"Two measures are named {name!r}. Pass a mapping from names to functions.",
                "measures",
            )
        chosen[name] = measure
    if not chosen:
        raise InputError("measures is empty. Name at least one, or leave it out.", "measures")
    return chosen


def measure_cells(
    sorted_table: SortedTable, chosen: Chosen, *, without_bias: bool = False
) -> pd.DataFrame:
    """The measures of each cell, which is identified by ``row``, a position in the table.

    ``without_bias`` makes values from few replications comparable with those from many.
    """
    built_in = [measure for measure in chosen.values() if isinstance(measure, Measure)]
    built_in = [measure for measure in built_in if measure is not CORRELATION]

    def summarise(batch: Batch) -> dict[str, Array]:
        averages = Averages(batch, built_in, jackknife=without_bias or batch.sizes.max() > 1)
        for piece in batch.pieces():
            averages.add(piece)
        values = {}
        for name, measure in chosen.items():
            if measure is CORRELATION:
                values[name] = correlation_with_truth(batch)
            elif isinstance(measure, Measure):
                values[name] = averages.estimate(measure)
                if without_bias:
                    values[name] = replace(values[name], value=averages.without_bias(measure))
            else:
                values[name] = own_measure(name, measure, batch)
        return _stack(batch, values, np.ones(batch.cells, bool))

    return _collect(sorted_table, summarise)


def has_contrast(name: str) -> bool:
    return name not in ("precision_gain", "correlation") and not MEASURES[name].finish


def contrast_cells(sorted_table: SortedTable, chosen: Chosen) -> pd.DataFrame:
    """Like `measure_cells`, for the differences from the reference method."""
    measures = {}
    for name, measure in chosen.items():
        if not (isinstance(measure, Measure) and has_contrast(name)):
            raise InputError(
                f"{name!r} has no paired contrast. Choose another, such as one of {CONTRASTED}.",
                "measures",
            )
        measures[name] = measure

    def differences(batch: Batch, names: list[str]) -> dict[str, CellValues]:
        of_method, other = (
            Averages(batch, [measures[n] for n in names], jackknife=True) for _ in range(2)
        )
        for piece in batch.pieces():
            mine, theirs = piece.paired(~batch.is_reference)
            of_method.add(mine)
            other.add(theirs)
        return {name: of_method.minus(other, measures[name]) for name in names}

    def summarise(batch: Batch) -> dict[str, Array]:
        names = list(measures)
        values: dict[str, CellValues] = {}
        step = len(names) if len(batch.cell_of_fit) < MANY_FITS else 2
        for start in range(0, len(names), step):
            values |= differences(batch, names[start : start + step])
        return _stack(batch, values, ~batch.is_reference)

    return _collect(sorted_table, summarise)


def _stack(batch: Batch, values: Mapping[str, CellValues], wanted: Array) -> dict[str, Array]:
    """Lay out the wanted cells' measures as columns.

    Outcomes get those that need no truth, and tests those that need no estimate.
    """
    columns, index = batch.sorted_table.columns, batch.index
    owner, (estimated, failed, unconverged) = batch.marked_fits(
        columns.estimated(index), *(columns.has_status(s, index) for s in ("failed", "unconverged"))
    )
    has_truth, has_estimate, has_p_value = (
        batch.by_cell(batch.fits_with(~np.isnan(columns.number(name, index)))) > 0
        for name in ("truth", "estimate", "p_value")
    )
    is_estimator = has_estimate | ~has_p_value
    kept = [
        (each.n > 0) | ((has_truth | (name == "mean")) & (is_estimator | (name in RATES)))
        for name, each in values.items()
    ]
    cell, measure = np.nonzero(np.column_stack(kept) & wanted[:, None])
    stacked = {
        field: np.column_stack([getattr(each, field) for each in values.values()])[cell, measure]
        for field in ("value", "mcse", "n", "parameters", "note", "partial", "exempt")
    }
    return stacked | {
        "row": batch.examples[cell],
        "measure": np.array(list(values), object)[measure],
        "failed": np.bincount(owner, failed | ~estimated, batch.cells)[cell],
        "unconverged": np.bincount(owner, unconverged, batch.cells)[cell],
    }


def _collect(
    sorted_table: SortedTable, summarise: Callable[[Batch], dict[str, Array]]
) -> pd.DataFrame:
    with np.errstate(all="ignore"):  # what cannot be computed becomes a blank with a note
        parts = [summarise(batch) for batch in sorted_table.batches()]
    return pd.DataFrame(
        {
            name: pd.Series(
                np.concatenate([part.pop(name) for part in parts] or [np.empty(0)]), dtype=kind
            )
            for name, kind in _TYPES.items()
        }
    )
