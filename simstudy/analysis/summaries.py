"""`performance` and `contrasts`: from a table of estimates to a table of measures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from simstudy.analysis.averages import Averages, Values
from simstudy.analysis.columns import Options, Policy, Test, check_choice, encode
from simstudy.analysis.custom import OwnMeasure, own_measure
from simstudy.analysis.layout import Batch, Layout
from simstudy.analysis.measures import CONTRASTED, GROUP_ONLY, MEASURES, Measure
from simstudy.analysis.moments import Array
from simstudy.contracts import InputError

Measures: TypeAlias = "str | OwnMeasure | Iterable[str | OwnMeasure] | Mapping[str, OwnMeasure]"
Chosen: TypeAlias = "Mapping[str, Measure | OwnMeasure]"

#: The jackknife keeps a number for each fit and measure. Past this, it takes two measures a pass.
MANY_FITS = 500_000

_TYPES = {
    "row": int, "measure": "str", "value": float, "mcse": float, "n": int, "parameters": int,
    "failed": int, "unconverged": int, "note": "str",
}  # fmt: skip


def performance(
    table: pd.DataFrame,
    by: str | Sequence[str] = (),
    *,
    measures: Measures | None = None,
    average_over: str | Sequence[str] = (),
    reference: Any = None,
    unconverged: Policy = "include",
    level: float = 0.95,
    null: float = 0.0,
    test: Test = "interval",
) -> pd.DataFrame:
    """Performance measures with their Monte Carlo SEs, for a table of estimates from any tool.

    Parameters
    ----------
    table : one row per estimate. It needs ``estimate`` and ``truth``, and may have
        ``replication``, ``method``, ``group``, ``parameter``, ``sd``, ``lower``, ``upper`` and
        ``status``. Rows whose truth is NaN are outcomes, which have only a ``mean``.
    by : the columns whose combinations get rows of their own. A combination that holds several
        parameters gets their average, with a jackknife SE over replications.
    measures : names of built-in measures and functions of your own, or a mapping from names to
        such functions. A function takes one combination's rows and returns a number.
    average_over : columns, such as an item set, within which the measures are computed before
        they are averaged.
    reference : the method that ``precision_gain`` compares with. By default the first.
    unconverged : whether rows whose status is ``unconverged`` count.
    level : of the normal intervals that ``sd`` gives where ``lower`` and ``upper`` are missing.
    null, test : power is the share of intervals that exclude ``null``. With ``test="wald"``
        the normal interval is used even where another is given.

    Returns
    -------
    The ``by`` columns, ``measure``, ``value``, ``mcse``, ``n`` (replications), ``parameters``,
    ``failed``, ``unconverged``, ``unconverged_policy``, and a ``note`` that explains any blank.
    """
    layout = arrange(table, by, average_over, reference, Options(unconverged, level, null, test))
    chosen = choose(measures, default_measures(layout.by, layout.methods))
    numbers = measure_cells(layout, chosen)
    return _labelled(numbers, layout, numbers["measure"] == "precision_gain")


def contrasts(
    table: pd.DataFrame,
    by: str | Sequence[str] = (),
    *,
    measures: str | Iterable[str] | None = None,
    average_over: str | Sequence[str] = (),
    reference: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Each method's measures minus the reference method's, paired by replication.

    Only the parameters and replications that both methods estimated are used. Pairing removes
    the noise that the methods share, so the SE is often far below that of either measure. The
    arguments and the result are those of `performance`, with a ``reference`` column.
    """
    by = list(dict.fromkeys([*_names(by), "method"]))
    layout = arrange(table, by, average_over, reference, Options(**options))
    numbers = contrast_cells(layout, choose(measures, CONTRASTED))
    numbers.insert(1, "reference", layout.reference_name)
    return _labelled(numbers, layout, True)


def arrange(
    table: pd.DataFrame,
    by: str | Sequence[str],
    average_over: str | Sequence[str],
    reference: Any,
    options: Options,
) -> Layout:
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"The table must be a pandas DataFrame, not a {type(table).__name__}. "
            "Read a file with pandas.read_csv first."
        )
    factors = [name for name in table.attrs.get("factors", ()) if name in table]
    return Layout(table, _names(by), _names([*_names(average_over), *factors]), reference, options)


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


def measure_cells(layout: Layout, chosen: Chosen) -> pd.DataFrame:
    """The measures of each cell, which is identified by ``row``, a position in the table."""
    built_in = [measure for measure in chosen.values() if isinstance(measure, Measure)]

    def summarise(batch: Batch) -> dict[str, Array]:
        averages = Averages(batch, built_in, jackknife=batch.sizes.max() > 1)
        for piece in batch.pieces():
            averages.add(piece)
        values = {
            name: averages.estimate(measure)
            if isinstance(measure, Measure)
            else own_measure(name, measure, batch)
            for name, measure in chosen.items()
        }
        return _stack(batch, values, np.ones(batch.cells, bool))

    return _collect(layout, summarise)


def contrast_cells(layout: Layout, chosen: Chosen) -> pd.DataFrame:
    """Like `measure_cells`, for the differences from the reference method."""
    measures = {}
    for name, measure in chosen.items():
        if not isinstance(measure, Measure) or measure.finish or name == "precision_gain":
            raise InputError(
                f"{name!r} has no paired contrast. Choose another, such as one of {CONTRASTED}.",
                "measures",
            )
        measures[name] = measure

    def differences(batch: Batch, names: list[str]) -> dict[str, Values]:
        own, other = (
            Averages(batch, [measures[n] for n in names], jackknife=True) for _ in range(2)
        )
        for piece in batch.pieces():
            mine, theirs = piece.paired(~batch.is_reference)
            own.add(mine)
            other.add(theirs)
        return {name: own.minus(other, measures[name]) for name in names}

    def summarise(batch: Batch) -> dict[str, Array]:
        names = list(measures)
        values: dict[str, Values] = {}
        step = len(names) if len(batch.cell_of_fit) < MANY_FITS else 2
        for start in range(0, len(names), step):
            values |= differences(batch, names[start : start + step])
        return _stack(batch, values, ~batch.is_reference)

    return _collect(layout, summarise)


def _stack(batch: Batch, values: Mapping[str, Values], wanted: Array) -> dict[str, Array]:
    """Lay out the wanted cells' measures as columns. Outcomes get those that need no truth."""
    columns, index = batch.layout.columns, batch.index
    owner, (estimated, failed, unconverged) = batch.marked_fits(
        columns.estimated(index), *(columns.has_status(s, index) for s in ("failed", "unconverged"))
    )
    has_truth = batch.by_cell(batch.fits_with(~np.isnan(columns.number("truth", index)))) > 0
    kept = [has_truth | (each.n > 0) | (name == "mean") for name, each in values.items()]
    cell, measure = np.nonzero(np.column_stack(kept) & wanted[:, None])
    stacked = {
        field: np.column_stack([getattr(each, field) for each in values.values()])[cell, measure]
        for field in ("value", "mcse", "n", "parameters", "note")
    }
    return stacked | {
        "row": batch.examples[cell],
        "measure": np.array(list(values), object)[measure],
        "failed": np.bincount(owner, failed | ~estimated, batch.cells)[cell],
        "unconverged": np.bincount(owner, unconverged, batch.cells)[cell],
    }


def _collect(layout: Layout, summarise: Callable[[Batch], dict[str, Array]]) -> pd.DataFrame:
    with np.errstate(all="ignore"):  # what cannot be computed becomes a blank with a note
        parts = [summarise(batch) for batch in layout.batches()]
    return pd.DataFrame(
        {
            name: pd.Series(
                np.concatenate([part.pop(name) for part in parts] or [np.empty(0)]), dtype=kind
            )
            for name, kind in _TYPES.items()
        }
    )


def _labelled(numbers: pd.DataFrame, layout: Layout, compares: Any) -> pd.DataFrame:
    table = layout.table
    labels = table[layout.by].iloc[numbers.pop("row")].reset_index(drop=True)
    labels.attrs = {}
    if "scale" in table and "method" in labels:
        scales = scales_by_method(table)
        note_scales(numbers, labels["method"], compares, scales, layout.reference_name)
    if table.attrs.get("omits_failed_fits"):
        numbers["failed"] = np.nan
    numbers.insert(
        len(numbers.columns) - 1, "unconverged_policy", layout.columns.options.unconverged
    )
    if "method" in layout.by[:-1]:
        order = np.lexsort([encode(labels[name])[0] for name in reversed(layout.by)])
        labels, numbers = (part.iloc[order].reset_index(drop=True) for part in (labels, numbers))
    return beside(labels, numbers)


def scales_by_method(table: pd.DataFrame) -> dict[Any, str]:
    """Each method's reporting scale, for the methods that name one."""
    if "scale" not in table:
        return {}
    named = table[["method", "scale"]].drop_duplicates().dropna()
    named = named[named["scale"] != ""]
    return {
        method: " or ".join(sorted(map(str, scales)))
        for method, scales in named.groupby("method")["scale"]
    }


def note_scales(
    numbers: pd.DataFrame,
    methods: pd.Series,
    compares: Any,
    scales: Mapping[Any, str],
    reference: Any,
) -> None:
    """Label the rows that compare estimates on different reporting scales."""
    for method, scale in scales.items():
        if scale != scales.get(reference, scale):
            rows = (methods == method) & compares
            label = f"different scales: {scale} against {scales[reference]}"
            notes = numbers.loc[rows, "note"]
            numbers.loc[rows, "note"] = (label + "; " + notes).str.removesuffix("; ")


def beside(labels: pd.DataFrame, numbers: pd.DataFrame) -> pd.DataFrame:
    """Join labels and numbers. A factor keeps its name, so a column that shares it gives way.

    The common case is a sample size called ``n``: the count is then ``n_replications``.
    """
    names = {}
    for name in set(numbers.columns) & set(labels.columns):
        names[name] = "n_replications" if name == "n" else f"{name}_"
        while names[name] in labels:
            names[name] += "_"
    return pd.concat([labels, numbers.rename(columns=names)], axis=1)


def _names(names: str | Sequence[str] | None) -> list[str]:
    return (
        [names] if isinstance(names, str) else list(dict.fromkeys([] if names is None else names))
    )
