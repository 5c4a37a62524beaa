"""A study's tables for reading: wide, rounded, and each with its counts of failed fits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import MEASURES
from simstudy.analysis.summaries import beside
from simstudy.report import selection
from simstudy.report.formats import BLANK, with_error

#: A table for reading stops here. The CSV files beside it hold every row.
MOST_ROWS = 2000

_SHORT = {
    "mean_absolute_bias": "Mean |bias|",
    "corrected_bias": "Corrected bias",
    "relative_se_error": "SE error (%)",
    "bias_eliminated_coverage": "Bias-eliminated",
    "interval_width": "Width",
}


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    cells: pd.DataFrame


def heading(measure: str) -> str:
    return _SHORT.get(measure, MEASURES[measure].label)


def policy(study: Digest) -> str:
    """The sentence that every table and figure needs."""
    totals = study.totals
    verb = "included" if study.options.unconverged == "include" else "left out"
    done = totals["planned"] - totals["pending"]
    text = (
        f"Of {done:,} fit{'' if done == 1 else 's'}, {totals['failed']:,} failed and "
        f"{totals['unconverged']:,} did not converge; unconverged fits are {verb}."
    )
    if warned := study.health.warned:
        text += f" Warnings came from {warned:,}."
    if divergent := study.health.divergent:
        text += f" Divergent transitions occurred in {divergent:,}."
    return (
        f"Partial results: {totals['pending']:,} fits are pending. {text}"
        if totals["pending"]
        else text
    )


def lacks(value: float, fits: float) -> str:
    """What follows a figure that some fits gave no value for."""
    return f" [lacks {int(fits):,}]" if fits and not np.isnan(value) else ""


def about_lacking(long: pd.DataFrame) -> str:
    if not (long["value"].notna() & (long["lacking"] > 0)).any():
        return ""
    return "A figure lacks the fits that did not fail but gave no value for it, as with a NaN SE."


def wide(
    study: Digest, long: pd.DataFrame, measures: Sequence[str], digits: int = 2
) -> pd.DataFrame:
    """One row per group, condition and method, and one column per measure, up to `MOST_ROWS`."""
    keys = ["group", "condition", "method"]
    long = long[long["measure"].isin(measures)]
    row = long.groupby(keys).ngroup().to_numpy()
    long, row = long[row < MOST_ROWS], row[row < MOST_ROWS]
    cells = long.groupby(keys)[["n", "failed", "unconverged"]].max().reset_index()
    columns = {}
    for measure in measures:
        is_measure = (long["measure"] == measure).to_numpy()
        column = np.full(len(cells), "", object)
        column[row[is_measure]] = [
            with_error(value, mcse, digits) + lacks(value, lacking)
            for value, mcse, lacking in long[["value", "mcse", "lacking"]][is_measure].values
        ]
        columns[heading(measure)] = column
    counts = {"Fits": cells["n"], "Failed": cells["failed"], "Unconverged": cells["unconverged"]}
    return _labelled(study, cells, columns | counts)


def _labelled(study: Digest, cells: pd.DataFrame, columns: Mapping[str, object]) -> pd.DataFrame:
    """Put the group, the factors that vary and the method before some columns."""
    labels = [study.grid.levels(cells["condition"])[list(study.grid.varying)]]
    if "group" in cells:
        labels.insert(0, cells[["group"]])
    if len(study.grid.methods) > 1 or labels[-1].columns.empty:
        labels.append(cells[["method"]])
    return beside(pd.concat(labels, axis=1), pd.DataFrame(columns)).astype("str")


def _notes(long: pd.DataFrame) -> str:
    """What the blanks mean, and any other note, by measure."""
    noted = long.loc[long["note"] != "", ["note", "measure"]].drop_duplicates()
    sentences = [
        f"{', '.join(map(heading, measures))}: {note}."
        for note, measures in noted.groupby("note")["measure"]
    ]
    return " ".join(sentences)


def _table(
    study: Digest, name: str, title: str, about: str, long: pd.DataFrame, measures: Sequence[str]
) -> Iterator[Table]:
    long = long[long["measure"].isin(measures)]
    if long.empty:
        return
    cells = wide(
        study, long, [measure for measure in measures if (long["measure"] == measure).any()]
    )
    cut = f"Only the first {MOST_ROWS:,} rows are shown." if len(cells) == MOST_ROWS else ""
    parts = [about, "Monte Carlo SEs are in parentheses.", policy(study)]
    parts += [about_lacking(long), _notes(long), cut]
    yield Table(name, title, " ".join(filter(None, parts)), cells)


def split(study: Digest, long: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of parameters, and those of outcomes."""
    outcome = long["group"].isin(study.groups.index[study.groups["outcome"]])
    return long[~outcome], long[outcome]


def averaged(study: Digest) -> bool:
    """Whether any group with a truth has several parameters."""
    return bool((study.groups.loc[~study.groups["outcome"], "parameters"] > 1).any())


def bias_measure(study: Digest) -> str:
    """Signed bias for single parameters, and wherever the truth's variation rules out the other."""
    absolute = study.summary.loc[study.summary["measure"] == "mean_absolute_bias", "value"]
    return "mean_absolute_bias" if averaged(study) and absolute.notna().any() else "bias"


def rmse_measure(study: Digest) -> str:
    return "mean_rmse" if averaged(study) else "rmse"


def study_tables(study: Digest) -> Iterator[Table]:
    """The tables of a methods paper. One that would be empty is left out."""
    if len(selection.rates(study)):
        cells = selection.cells(study)
        cut = f" Only the first {MOST_ROWS:,} rows are shown." if len(cells) > MOST_ROWS else ""
        about = f"{selection.rules(study)} Monte Carlo SEs are in parentheses. {policy(study)}{cut}"
        yield Table("selection", "Selection rates", about, cells.head(MOST_ROWS))
    parameters, outcomes = split(study, study.summary)
    if averaged(study):
        accuracy = ["bias", "mean_absolute_bias", "bias_noise_floor", "corrected_bias", "mean_rmse"]
        about = (
            "Averages over the parameters of each group. The noise floor is the mean absolute "
            "bias that an unbiased estimator would show; near it, the SE is conservative. The "
            "corrected bias is the root mean square of the biases with that noise removed, so it "
            "can exceed the plain averages."
        )
    else:
        accuracy, about = ["bias", "relative_bias", "mse", "rmse"], ""
    yield from _table(study, "accuracy", "Bias and RMSE", about, parameters, accuracy)

    spreads = ["empirical_se", "model_se", "relative_se_error", "precision_gain"]
    about = f"Precision gain is over {study.reference}." if len(study.grid.methods) > 1 else ""
    yield from _table(study, "standard_errors", "Standard errors", about, parameters, spreads)

    intervals = ["coverage", "bias_eliminated_coverage", "interval_width", "power"]
    test = "Wald intervals" if study.options.test == "wald" else "intervals"
    about = (
        f"The nominal level is {100 * study.options.level:g}%. Power is the share of {test} "
        f"that exclude {study.options.null:g}."
    )
    yield from _table(study, "intervals", "Intervals", about, parameters, intervals)
    about = "Means of the quantities that have no true value."
    yield from _table(study, "outcomes", "Outcomes", about, outcomes, ["mean"])

    parameters, outcomes = split(study, study.contrasts)
    title = f"Differences from {study.reference}"
    about = f"Each method minus {study.reference}, on the same data sets and parameters."
    if bias_measure(study) == "mean_absolute_bias":
        about += " Mean absolute biases differ in their noise floors too."
    compared = [bias_measure(study), "mean_rmse", "coverage", "interval_width"]
    yield from _table(study, "differences", title, about, parameters, compared)
    yield from _table(study, "outcome_differences", f"{title}: outcomes", about, outcomes, ["mean"])
    yield from _variation(study)
    yield fit_counts(study)


def _variation(study: Digest) -> Iterator[Table]:
    shares = study.variation
    measures = (bias_measure(study), "mean_rmse", "coverage", "mean")
    shares = shares[shares["measure"].isin(measures) & shares["share"].notna()]
    if shares.empty:
        return
    table = shares.pivot_table("share", ["group", "measure"], "term", sort=False)
    table = table[list(dict.fromkeys(shares["term"]))]
    shown = table.columns.isin(table.max().nlargest(7).index)
    terms = table.loc[:, shown].reset_index(drop=True)
    extra = {"Other terms": table.loc[:, ~shown].sum(axis=1).to_numpy()} if not shown.all() else {}
    noise = shares.groupby(["group", "measure"])["noise_share"].first().reindex(table.index)
    extra["Noise alone"] = noise.clip(upper=1).to_numpy()
    percent = beside(terms, pd.DataFrame(extra)).map(lambda x: BLANK if np.isnan(x) else f"{x:.0%}")
    labels = table.index.to_frame(index=False).astype("str")
    labels["measure"] = labels["measure"].map(heading)
    caption = [
        "The share of each measure's variation between cells that each factor and interaction "
        "explains. The last column is the share that Monte Carlo error would produce by itself.",
        *(f"Here {note}." for note in shares["note"].unique() if note),
        policy(study),
    ]
    cells = pd.concat([labels, percent], axis=1).head(MOST_ROWS)
    yield Table("variation", "Sources of variation", " ".join(caption), cells)


def fit_counts(study: Digest) -> Table:
    """The status of the fits, with the cells in most trouble first if not all can be shown."""
    counts, caption = study.counts, policy(study)
    if len(counts) > 200:
        counts = counts.sort_values(["failed", "unconverged"], ascending=False, kind="stable")
        caption += " The cells with most failures come first."
    counts = counts.head(MOST_ROWS).reset_index(drop=True)
    names = {"Planned": "planned", "OK": "ok", "Unconverged": "unconverged", "Failed": "failed"}
    columns = {title: counts[name] for title, name in (names | {"Pending": "pending"}).items()}
    return Table("fit_counts", "Fits", caption, _labelled(study, counts, columns))
