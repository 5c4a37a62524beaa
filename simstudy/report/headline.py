"""The compact tables that end a run."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import RATES
from simstudy.report import selection, solutions
from simstudy.report.choices import (
    averaged,
    bias_measure,
    rates_of_tests,
    rmse_measure,
    rows_for,
    with_values,
)
from simstudy.report.formats import abridged
from simstudy.report.tables import parameter_rows, policy
from simstudy.report.wide import about_lacking, heading, joined, measures_as_columns

MOST_ROWS = 48
WIDTH, GAP = 100, 2
NARROWEST = 12  # characters that a label of several words keeps
LOST = "Fail/unc"


def headline(study: Digest) -> pd.DataFrame:
    """The `sections` as one table. Its ``attrs["caption"]`` says how the fits went."""
    tables, caption = sections(study)
    table = tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True).fillna("")
    if LOST in table:
        table[LOST] = table.pop(LOST)
    table.attrs["caption"] = caption
    return table


def sections(study: Digest) -> tuple[list[pd.DataFrame], str]:
    """Any solutions or selection rates, or else tables of estimates, tests and outcomes.

    Every group has rows, though not always in every condition. The caption comes second.
    """
    if "solve" in study.design:
        caption = f"The {solutions.question(study)}. {policy(study)}"
        return [_first_rows(solutions.cells(study))], caption
    if len(selection.rates(study)):
        return [_first_rows(selection.cells(study))], policy(study)

    summary = study.summary
    outcomes = rows_for(summary, ["mean"], study.groups_that_are("outcome"))
    if chosen := study.report.get("measures"):
        parts = [(summary[~summary["group"].isin(outcomes["group"])], chosen)]
    else:
        estimated = summary[summary["group"].isin(study.groups_that_are("estimated"))]
        tested = summary[summary["group"].isin(study.groups_that_are("tested"))]
        parts = [(estimated, _usual_measures(study)), (rates_of_tests(study, tested), RATES)]
    parts.append((outcomes, ["mean"]))
    parts = [(rows, measures) for long, measures in parts if len(rows := rows_for(long, measures))]

    cells = len(study.counts)
    groups = sum(long["group"].nunique() for long, _ in parts)
    if groups * cells < MOST_ROWS:
        parameters, measures = parameter_rows(study)
        extra = (parameters := rows_for(parameters, measures))["group"].nunique()
        if extra and (groups + extra) * cells <= MOST_ROWS:
            parts.insert(1, (parameters, measures))
    conditions = max(MOST_ROWS // max(groups, 1) // len(study.grid.methods), 1)
    tables = [_table(study, long, measures, conditions) for long, measures in parts]
    sentences = [policy(study), *dict.fromkeys(about_lacking(long) for long, _ in parts)]
    sentences.append(_missing_outcomes(outcomes))
    if conditions < len(study.grid):
        sentences.append(f"Up to {conditions:,} of {len(study.grid):,} conditions are shown.")
    return tables or [pd.DataFrame(columns=[LOST])], " ".join(filter(None, sentences))


def _missing_outcomes(outcomes: pd.DataFrame) -> str:
    lacking = outcomes.groupby("group")["lacking"].sum()
    counts = [f"{group} in {fits:,}" for group, fits in lacking[lacking > 0].head(5).items()]
    return f"Outcomes are missing from some fits: {', '.join(counts)}." if counts else ""


def _usual_measures(study: Digest) -> list[str]:
    measures = [bias_measure(study), rmse_measure(study), "coverage"]
    if averaged(study) and _rmses_differ(study):
        measures.insert(2, "rmse")
    if measures[0] == "mean_absolute_bias":
        measures.insert(1, "bias_noise_floor")
    return measures


def _rmses_differ(study: Digest) -> bool:
    """Whether the mean and the pooled RMSE anywhere put different methods first."""
    rows = rows_for(study.summary, ["rmse", "mean_rmse"]).dropna(subset="value")
    best = rows.loc[rows.groupby(["group", "condition", "measure"])["value"].idxmin()]
    return bool((best.groupby(["group", "condition"])["method"].nunique() > 1).any())


def _table(
    study: Digest, long: pd.DataFrame, measures: Sequence[str], conditions: int
) -> pd.DataFrame:
    """Of each group, so many conditions, spread from its first to its last."""
    measures = with_values(long, measures) or [m for m in measures if (long["measure"] == m).any()]
    is_shown = pd.Series(False, long.index)
    for _, of_group in long.groupby("group")["condition"]:
        present = of_group.unique()
        chosen = np.linspace(0, len(present) - 1, min(conditions, len(present))).round()
        is_shown[of_group.index] = of_group.isin(present[chosen.astype(int)])
    labels, numbers, counts = measures_as_columns(study, long[is_shown], measures, digits=1)
    if len(study.grid.methods) == 1 and study.grid.varying:
        labels = labels.iloc[:, : 1 + len(study.grid.varying)]
    if "bias_noise_floor" in measures:
        floor = heading(study, "bias_noise_floor")
        numbers[floor] = numbers[floor].str.replace(r" .*", "", regex=True)
        numbers = numbers.rename(columns={floor: "Floor"})
    lost = counts["Failed"].astype("str") + "/" + counts["Unconverged"].astype("str")
    with_lost = numbers.assign(**{LOST: lost})
    if (lost != "0/0").any() or _width(labels) + _width(with_lost) <= WIDTH + GAP:
        numbers = with_lost
    return joined(_narrowed(labels, WIDTH - _width(numbers)), numbers)


def _first_rows(table: pd.DataFrame) -> pd.DataFrame:
    shown = table.head(MOST_ROWS).copy()
    if (more := len(table) - MOST_ROWS) > 0:
        shown.loc[len(shown)] = ["…"] * (len(table.columns) - 1) + [f"{more:,} more"]
    return shown


def _width(table: pd.DataFrame) -> int:
    return sum(max([len(name), *map(len, cells)]) + GAP for name, cells in table.items())


def _narrowed(labels: pd.DataFrame, room: int) -> pd.DataFrame:
    """Leave words out of the longest labels until they fit, unless two would then look alike."""
    short = labels.copy()
    for width in range(60, NARROWEST - 1, -4):
        if _width(short) <= room + GAP:
            break
        for position, (_, column) in enumerate(labels.items()):
            if (cut := column.map(partial(abridged, width=width))).nunique() == column.nunique():
                short.iloc[:, position] = cut
    return short
