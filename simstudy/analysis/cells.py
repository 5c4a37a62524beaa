"""The chosen measures of every cell of a sorted table, and their paired differences."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from simstudy.analysis.averages import Averages, CellValues
from simstudy.analysis.columns import check_choice
from simstudy.analysis.custom import OwnMeasure, own_measure
from simstudy.analysis.measures import CONTRASTED, GROUP_ONLY, MEASURES, Measure
from simstudy.analysis.moments import Array
from simstudy.analysis.sorting import Batch, SortedTable
from simstudy.contracts import InputError

type Measures = str | OwnMeasure | Iterable[str | OwnMeasure] | Mapping[str, OwnMeasure]
type Chosen = Mapping[str, Measure | OwnMeasure]

#: The jackknife keeps a number for each fit and measure. Past this, it takes two measures a pass.
MANY_FITS = 500_000

_TYPES = {
    "row": int, "measure": "str", "value": float, "mcse": float, "n": int, "parameters": int,
    "failed": int, "unconverged": int, "note": "str", "partial": int,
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


def measure_cells(sorted_table: SortedTable, chosen: Chosen) -> pd.DataFrame:
    """The measures of each cell, which is identified by ``row``, a position in the table."""
    built_in = [measure for measure in chosen.values() if isinstance(measure, Measure)]

    def summarise(batch: Batch) -> dict[str, Array]:
        averages = Averages(batch, built_in, jackknife=bool(batch.sizes.max() > 1))
        for piece in batch.pieces():
            averages.add(piece)
        values = {
            name: averages.estimate(measure)
            if isinstance(measure, Measure)
            else own_measure(name, measure, batch)
            for name, measure in chosen.items()
        }
        return _stack(batch, values, np.ones(batch.cells, bool))

    return _collect(sorted_table, summarise)


def contrast_cells(sorted_table: SortedTable, chosen: Chosen) -> pd.DataFrame:
    """Like `measure_cells`, for the differences from the reference method."""
    measures = {}
    for name, measure in chosen.items():
        if not isinstance(measure, Measure) or measure.finish or name == "precision_gain":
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
    """Lay out the wanted cells' measures as columns. Outcomes get those that need no truth."""
    columns, index = batch.sorted_table.columns, batch.index
    owner, (estimated, failed, unconverged) = batch.marked_fits(
        columns.estimated(index), *(columns.has_status(s, index) for s in ("failed", "unconverged"))
    )
    has_truth = batch.by_cell(batch.fits_with(~np.isnan(columns.number("truth", index)))) > 0
    kept = [has_truth | (each.n > 0) | (name == "mean") for name, each in values.items()]
    cell, measure = np.nonzero(np.column_stack(kept) & wanted[:, None])
    stacked = {
        field: np.column_stack([getattr(each, field) for each in values.values()])[cell, measure]
        for field in ("value", "mcse", "n", "parameters", "note", "partial")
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
