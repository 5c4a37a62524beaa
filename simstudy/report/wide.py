"""From a summary's rows to a table of text, as journals print them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import MEASURES
from simstudy.analysis.summaries import beside
from simstudy.report.formats import BLANK, with_error

COUNTS = {"n": "Replications", "failed": "Failed", "unconverged": "Unconverged"}
_CELL = ["group", "condition", "method"]
_SHORT = {
    "mean_absolute_bias": "Mean |bias|",
    "corrected_bias": "Corrected bias",
    "relative_se_error": "SE error (%)",
    "bias_eliminated_coverage": "Bias-eliminated",
    "interval_width": "Width",
    "median_absolute_error": "Median |error|",
    "correlation": "Correlation",
}


def heading(study: Digest, measure: str) -> str:
    """A measure's label, or a shorter one if the design has not chosen it."""
    label = study.measure_label(measure)
    return _SHORT.get(measure, label) if label == MEASURES[measure].label else label


def texts(long: pd.DataFrame, digits: int = 2) -> list[str]:
    """Each value with its SE, and the number of any fits that gave no value for it.

    A measure's largest SE in a group gets so many ``digits``. The others get the same decimals, as
    far as that leaves them one digit.
    """
    size = np.floor(np.log10(long["mcse"].where(long["mcse"] > 0)))
    smaller_by = size.groupby([long["group"], long["measure"]]).transform("max") - size
    cells = long[["value", "mcse", "lacking"]].assign(kept=(digits - smaller_by.fillna(0)).clip(1))
    return [
        with_error(value, mcse, int(kept))
        + (f" [lacks {int(lacking):,}]" if lacking and not np.isnan(value) else "")
        for value, mcse, lacking, kept in cells.to_numpy(float)
    ]


def about_lacking(long: pd.DataFrame) -> str:
    if not (long["value"].notna() & (long["lacking"] > 0)).any():
        return ""
    return "A figure lacks the fits that did not fail but gave no value for it, as with a NaN SE."


def labels_of(
    study: Digest, cells: pd.DataFrame, factors: Sequence[str] | None = None
) -> pd.DataFrame:
    """The factors that vary, and any group and method of the cells, with its options."""
    grid, cells = study.grid, cells.reset_index(drop=True)
    columns: dict[str, Any] = {"group": cells["group"]} if "group" in cells else {}
    for factor in grid.varying if factors is None else factors:
        levels = np.array(grid.factors[factor], object)
        columns[factor] = levels[grid.level_of(factor, cells["condition"])]
    if "method" in cells:
        columns["method"] = list(map(grid.family, cells["method"]))
        for option, values in grid.options.items():
            columns[option] = [values.get(method, "") for method in cells["method"]]
    shown = {name: list(map(study.label, column)) for name, column in columns.items()}
    table = pd.DataFrame(shown, cells.index, dtype="str")
    return table.set_axis(list(map(study.label, columns)), axis=1)


def without_constants(labels: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Drop the columns that have one value, but never all, and say what they held."""
    is_constant = (labels.nunique() <= 1).to_numpy().copy()
    if is_constant.all():
        is_constant[:1] = False
    constants = labels.loc[:, is_constant].head(1).items()
    said = ", ".join(f"{name} = {value}" for name, column in constants for value in column if value)
    return labels.loc[:, ~is_constant], f"Throughout, {said}." if said else ""


def measures_as_columns(
    study: Digest, long: pd.DataFrame, measures: Sequence[str], digits: int = 2
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The labels, the values and the `COUNTS`, with a row for each group, condition and method."""
    values = long.assign(text=texts(long, digits)).pivot(
        index=_CELL, columns="measure", values="text"
    )
    counts = long.groupby(_CELL)[list(COUNTS)].max()
    values = values.reindex(index=counts.index, columns=list(measures)).fillna(BLANK)
    return (
        labels_of(study, counts.index.to_frame(index=False)),
        pd.DataFrame(values.to_numpy(), columns=[heading(study, name) for name in measures]),
        counts.reset_index(drop=True).rename(columns=COUNTS),
    )


def methods_as_columns(
    study: Digest, long: pd.DataFrame, measures: Sequence[str], counts: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The labels and the values, with a row for each group, measure and condition.

    Some of the `COUNTS` follow each group's measures.
    """
    names: Mapping[str, str] = {name: heading(study, name) for name in measures}
    names = {**names, **{name: COUNTS[name] for name in counts}}
    of_cells = long.groupby(_CELL, as_index=False)[list(counts)].max() if counts else long[_CELL]
    counted = of_cells.melt(_CELL, list(counts), var_name="measure", value_name="text")
    rows = pd.concat(
        [long.assign(text=texts(long))[counted.columns], counted.astype({"text": "str"})]
    )
    rows["measure"] = pd.Index(list(names)).get_indexer(rows["measure"])
    table = rows.pivot(index=["group", "measure", "condition"], columns="method", values="text")
    table = table.sort_index().sort_index(axis=1).fillna(BLANK)
    cells = table.index.to_frame(index=False)
    labels = labels_of(study, cells)
    measure = np.take(list(names.values()), cells["measure"])
    labels.insert(1, study.label("measure"), measure, allow_duplicates=True)
    return labels, pd.DataFrame(table.to_numpy(), columns=list(map(study.label, table.columns)))


def joined(*parts: pd.DataFrame) -> pd.DataFrame:
    """Side by side, as text."""
    table = parts[0]
    for part in parts[1:]:
        table = beside(table, part)
    return table.astype("str")
