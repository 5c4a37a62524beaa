"""`performance` and `contrasts`: from a table of estimates to a table of measures."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.cells import (
    Measures,
    choose,
    contrast_cells,
    default_measures,
    measure_cells,
)
from simstudy.analysis.columns import Policy, SummaryOptions, Test, encode
from simstudy.analysis.measures import CONTRASTED
from simstudy.analysis.sorting import SortedTable
from simstudy.contracts import InputError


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
    alpha: float | None = None,
) -> pd.DataFrame:
    """Performance measures with their Monte Carlo SEs, for a table of estimates from any tool.

    Parameters
    ----------
    table : one row per estimate. It needs ``truth``, and ``estimate`` or ``p_value``. It may
        have ``replication``, ``method``, ``group``, ``parameter``, ``sd``, ``lower``, ``upper``
        and ``status``. Rows whose truth is NaN are outcomes, which have only a ``mean``.
    by : the columns whose combinations get rows of their own. A combination that holds several
        parameters gets their average, with a jackknife SE over replications.
    measures : names of built-in measures and functions of your own, or a mapping from names to
        such functions. A function takes one combination's rows and returns a number.
    average_over : columns, such as an item set, within which the measures are computed before
        they are averaged.
    reference : the method that ``precision_gain`` compares with. By default the first.
    unconverged : whether rows whose status is ``unconverged`` count.
    level : of the normal intervals that ``sd`` gives where ``lower`` and ``upper`` are missing.
    null, test, alpha : a test rejects if its p-value is below ``alpha``, by default 1 − ``level``,
        or without one if its interval excludes ``null``. With ``test="wald"``, the normal
        interval is used wherever there is an ``sd``. The rate is ``type_1_error`` where the truth
        is ``null``, and ``power`` elsewhere.

    Returns
    -------
    The ``by`` columns, ``measure``, ``value``, ``mcse``, ``n`` (replications), ``parameters``,
    ``failed``, ``unconverged``, ``unconverged_policy``, and a ``note`` that explains any blank.
    """
    sorted_table = _arrange(
        table, by, average_over, reference, SummaryOptions(unconverged, level, null, test, alpha)
    )
    chosen = choose(measures, default_measures(sorted_table.by, sorted_table.methods))
    numbers = measure_cells(sorted_table, chosen)
    return _labelled(numbers, sorted_table, numbers["measure"] == "precision_gain")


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
    sorted_table = _arrange(table, by, average_over, reference, SummaryOptions(**options))
    numbers = contrast_cells(sorted_table, choose(measures, CONTRASTED))
    numbers.insert(1, "reference", sorted_table.reference_name)
    return _labelled(numbers, sorted_table, True)


def _arrange(
    table: pd.DataFrame,
    by: str | Sequence[str],
    average_over: str | Sequence[str],
    reference: Any,
    options: SummaryOptions,
) -> SortedTable:
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"The table must be a pandas DataFrame, not a {type(table).__name__}. "
            "Read a file with pandas.read_csv first."
        )
    factors = [name for name in table.attrs.get("factors", ()) if name in table]
    return SortedTable(
        table, _names(by), _names([*_names(average_over), *factors]), reference, options
    )


def _labelled(numbers: pd.DataFrame, sorted_table: SortedTable, compares: Any) -> pd.DataFrame:
    table = sorted_table.table
    labels = sorted_table.labels(numbers.pop("row"))
    labels.attrs = {}
    del numbers["partial"], numbers["exempt"]
    if "scale" in table and "method" in labels:
        scales = scales_by_method(table)
        note_scales(numbers, labels["method"], compares, scales, sorted_table.reference_name)
    if table.attrs.get("omits_failed_fits"):
        numbers["failed"] = np.nan
    numbers.insert(
        len(numbers.columns) - 1, "unconverged_policy", sorted_table.columns.options.unconverged
    )
    if "method" in sorted_table.by[:-1]:
        order = np.lexsort([encode(labels[name])[0] for name in reversed(sorted_table.by)])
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
