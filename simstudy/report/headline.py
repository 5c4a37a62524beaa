"""The compact table that ends a run."""

import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.summaries import beside
from simstudy.report import selection
from simstudy.report.formats import shortened
from simstudy.report.tables import (
    about_lacking,
    bias_measure,
    heading,
    policy,
    rmse_measure,
    split,
    wide,
)

MOST_ROWS = 48
WIDTH, GAP = 100, 2


def headline(study: Digest) -> pd.DataFrame:
    """Any selection rates. Else bias, RMSE and coverage, or the outcomes, with the fits lost.

    Its ``attrs["caption"]`` says how the fits went.
    """
    if len(selection.rates(study)):
        cells = selection.cells(study)
        table = _continued(cells.head(MOST_ROWS), len(cells))
        table.attrs["caption"] = policy(study)
        return table
    parameters, outcomes = split(study, study.summary)
    bias = bias_measure(study)
    floor = ["bias_noise_floor"] if bias == "mean_absolute_bias" else []
    measures = [bias, *floor, rmse_measure(study), "coverage"]
    valued = set(parameters.loc[parameters["value"].notna(), "measure"])
    measures = [measure for measure in measures if measure in valued] or measures
    long = parameters[parameters["measure"].isin(measures)]
    if long.empty:
        long, measures = outcomes[outcomes["measure"] == "mean"], ["mean"]

    row = long.groupby(["group", "condition", "method"]).ngroup()
    full = wide(study, long[row < MOST_ROWS], measures, digits=1)
    labels = full.iloc[:, : -3 - len(measures)]
    numbers = full.iloc[:, -3 - len(measures) : -3].set_axis(list(map(heading, measures)), axis=1)
    if "bias_noise_floor" in measures:
        values = numbers.pop(heading("bias_noise_floor"))
        numbers.insert(1, "Floor", values.str.replace(r" .*", "", regex=True))
    numbers["Fail/unc"] = full.iloc[:, -2] + "/" + full.iloc[:, -1]
    table = beside(_narrowed(labels, WIDTH - _width(numbers)), numbers)
    table = _continued(table, row.max() + 1)
    sentences = [policy(study), about_lacking(long), _missing_outcomes(outcomes)]
    table.attrs["caption"] = " ".join(filter(None, sentences))
    return table


def _missing_outcomes(outcomes: pd.DataFrame) -> str:
    means = outcomes[outcomes["measure"] == "mean"]
    lacking = means.groupby("group")["lacking"].sum()
    counts = [f"{group} in {fits:,}" for group, fits in lacking[lacking > 0].head(5).items()]
    return f"Outcomes are missing from some fits: {', '.join(counts)}." if counts else ""


def _continued(table: pd.DataFrame, rows: int) -> pd.DataFrame:
    if (more := rows - MOST_ROWS) > 0:
        table.loc[len(table)] = ["…"] * (len(table.columns) - 1) + [f"{more:,} more"]
    return table


def _width(table: pd.DataFrame) -> int:
    return sum(max([len(name), *map(len, cells)]) + GAP for name, cells in table.items())


def _narrowed(labels: pd.DataFrame, room: int) -> pd.DataFrame:
    """Shorten the longest labels until they fit, but never so far that two look alike."""

    def distinct(texts: pd.Series, width: int) -> list[str]:
        while len(set(short := [shortened(t, width) for t in texts])) < texts.nunique():
            if width > texts.str.len().max():
                break
            width += 1
        return short

    for width in range(40, 5, -1):
        names = distinct(labels.columns.to_series(), width)
        cells = {i: distinct(column, width) for i, (_, column) in enumerate(labels.items())}
        short = pd.DataFrame(cells).set_axis(names, axis=1)
        if _width(short) <= room + GAP:
            break
    return short
