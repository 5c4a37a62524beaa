"""A study's tables for reading: rounded, and each with its counts of failed fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.analysis.cells import has_contrast
from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import GROUP_ONLY, RATES
from simstudy.analysis.summaries import beside
from simstudy.analysis.worst import BADNESS
from simstudy.report import reference_values, selection, solutions, wide
from simstudy.report.choices import averaged, bias_measure, rates_of_tests, rows_for, with_values
from simstudy.report.formats import BLANK, markdown, with_error, write_csv
from simstudy.report.latex import latex
from simstudy.report.wide import COUNTS, heading, joined, labels_of, without_constants

#: A table for reading stops here. The CSV files beside it hold every row.
MOST_ROWS = 2000
#: More methods than this would not fit across a page, and get rows.
MOST_COLUMNS = 6
IN_PARENTHESES = "Monte Carlo SEs are in parentheses."


@dataclass(frozen=True)
class Table:
    """The first ``stubs`` columns of its ``cells`` are labels."""

    name: str
    title: str
    caption: str
    cells: pd.DataFrame
    stubs: int = 0

    def write(self, folder: Path) -> list[Path]:
        """As CSV, Markdown and LaTeX."""
        csv, md, tex = (folder / f"{self.name}.{suffix}" for suffix in ("csv", "md", "tex"))
        folder.mkdir(parents=True, exist_ok=True)
        write_csv(self.cells, csv)
        md.write_text(markdown(self.cells, f"{self.title}. {self.caption}"), encoding="utf-8")
        source = latex(self.cells, self.title, self.name, self.caption, self.stubs)
        tex.write_text(source, encoding="utf-8")
        return [csv, md, tex]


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


def about_tests(study: Digest) -> str:
    """What counts as a rejection."""
    options = study.options
    kind = "Wald intervals" if options.test == "wald" else "intervals"
    rule = f"{kind} that exclude {options.null:g}"
    if (p_values := study.sample["p_value"]).notna().any():
        is_mixed = options.test == "wald" or p_values[study.sample["lower"].notna()].hasnans
        rule = f"p-values below α, or else {rule}" if is_mixed else "p-values below α"
    return (
        f"Tests are at α = {options.nominal_size:g}, and rejections are {rule}. Their rate is the "
        f"type I error where the truth is {options.null:g}, and the power elsewhere."
    )


def _notes(study: Digest, long: pd.DataFrame) -> str:
    """What the blanks mean, and any other note, by measure."""
    noted = long.loc[long["note"] != "", ["note", "measure"]].drop_duplicates()
    sentences = [
        f"{', '.join(heading(study, measure) for measure in measures)}: {note}."
        for note, measures in noted.groupby("note")["measure"]
    ]
    return " ".join(sentences)


def _finished(
    name: str, title: str, sentences: Sequence[str], labels: pd.DataFrame, *numbers: pd.DataFrame
) -> Table:
    labels, constants = without_constants(labels)
    cut = f"Only the first {MOST_ROWS:,} rows are shown." if len(labels) > MOST_ROWS else ""
    caption = " ".join(filter(None, [constants, *sentences, cut]))
    return Table(name, title, caption, joined(labels, *numbers).head(MOST_ROWS), labels.shape[1])


def _table(
    study: Digest, name: str, title: str, about: str, long: pd.DataFrame, measures: Sequence[str]
) -> Iterator[Table]:
    """Methods are columns where they fit. A count that is the same throughout goes to the notes."""
    long = rows_for(long, measures)
    if long.empty:
        return
    notes = _notes(study, long)
    measures = with_values(long, measures) or list(long["measure"].unique())
    long = long[long["measure"].isin(measures)]
    cell = long.groupby(["group", "condition", "method"]).ngroup()
    replications = long.groupby(cell)["n"].max()
    counts = [count for count in ("failed", "unconverged") if long[count].any()]
    sentences = [about, IN_PARENTHESES]
    if replications.nunique() > 1:
        counts.insert(0, "n")
    else:
        sentences.append(f"Each cell has {replications.iloc[0]:,} replications.")
    sentences += [policy(study), wide.about_lacking(long), notes]

    methods = long["method"].nunique()
    if 1 < methods <= MOST_COLUMNS:
        parts = wide.methods_as_columns(
            study, long[cell < methods * (MOST_ROWS + 1)], measures, counts
        )
        yield _finished(name, title, sentences, *parts)
    else:
        labels, values, counted = wide.measures_as_columns(study, long[cell <= MOST_ROWS], measures)
        yield _finished(
            name, title, sentences, labels, values, counted[[COUNTS[c] for c in counts]]
        )


def study_tables(study: Digest) -> Iterator[Table]:
    """The tables of a methods paper. One that would be empty is left out."""
    if "solve" in study.design:
        cells = solutions.cells(study)
        yield Table("solutions", f"The {solutions.question(study)}", policy(study), cells)
        yield fit_counts(study)
        return
    if len(selection.rates(study)):
        cells = selection.cells(study)
        cut = f" Only the first {MOST_ROWS:,} rows are shown." if len(cells) > MOST_ROWS else ""
        about = f"{selection.rules(study)} {IN_PARENTHESES} {policy(study)}{cut}"
        yield Table("selection", "Selection rates", about, cells.head(MOST_ROWS))
    if measures := study.report.get("measures"):
        about = _about(study, measures)
        yield from _table(study, "results", "Performance", about, study.summary, measures)
    else:
        yield from _usual_tables(study)
    outcomes = rows_for(study.summary, ["mean"], study.groups_that_are("outcome"))
    about = "Means of the quantities that have no true value."
    yield from _table(study, "outcomes", "Outcomes", about, outcomes, ["mean"])
    yield from _beside_references(study)
    yield from _parameters(study)
    yield from _worst_parameters(study)
    yield from _differences(study)
    yield from _variation(study)
    yield fit_counts(study)


def _about(study: Digest, measures: Sequence[str]) -> str:
    """What a reader must know of some measures."""
    sentences = []
    if (study.groups.loc[~study.groups["outcome"], "parameters"] > 1).any():
        sentences.append("Figures are averages over the parameters of each group.")
    if {"rmse", "mean_rmse"} <= set(measures):
        sentences.append(
            "The mean RMSE averages the parameters' RMSEs; the RMSE pools their errors."
        )
    if "bias_noise_floor" in measures:
        sentences.append(
            "The noise floor is the mean absolute bias that an unbiased estimator would show; "
            "near it, the SE is conservative."
        )
    if "corrected_bias" in measures:
        sentences.append(
            "The corrected bias is the root mean square of the biases without Monte Carlo noise, "
            "so it can exceed the plain averages."
        )
    if "precision_gain" in measures and len(study.grid.methods) > 1:
        sentences.append(f"Precision gain is over {study.label(study.reference)}.")
    if "coverage" in measures:
        sentences.append(f"The nominal level is {100 * study.options.level:g}%.")
    if set(measures) & set(RATES):
        sentences.append(about_tests(study))
    return " ".join(sentences)


def _usual_tables(study: Digest) -> Iterator[Table]:
    estimated = study.summary[study.summary["group"].isin(study.groups_that_are("estimated"))]
    accuracy = ["bias", "relative_bias", "mse", "rmse"]
    if averaged(study):
        accuracy = ["bias", "mean_absolute_bias", "bias_noise_floor", "corrected_bias"]
        accuracy += ["mean_rmse", "rmse"]
    spreads = ["empirical_se", "model_se", "relative_se_error", "precision_gain"]
    intervals = ["coverage", "bias_eliminated_coverage", "interval_width"]
    for name, title, long, measures in (
        ("accuracy", "Bias and RMSE", estimated, accuracy),
        ("standard_errors", "Standard errors", estimated, spreads),
        ("intervals", "Intervals", estimated, intervals),
        ("tests", "Tests", rates_of_tests(study, study.summary), list(RATES)),
    ):
        if name == "accuracy" or with_values(long, measures):
            yield from _table(study, name, title, _about(study, measures), long, measures)


def parameter_rows(study: Digest) -> tuple[pd.DataFrame, list[str]]:
    """The summary of each parameter of the small groups, and the measures worth showing."""
    if (itemised := study.itemised) is study:
        return study.summary[:0], []
    usual = ["bias", "rmse", "coverage"]
    if study.groups["tested"].any():
        usual += ["type_1_error", "power"]
    measures = [name for name in study.report.get("measures", usual) if name not in GROUP_ONLY]
    whole = [name for name in study.groups.index if name not in itemised.apart]
    return itemised.summary[~itemised.summary["group"].isin(whole)], measures


def _parameters(study: Digest) -> Iterator[Table]:
    about = "The parameters of the smaller groups, one by one."
    yield from _table(study, "parameters", "By parameter", about, *parameter_rows(study))


def _worst_parameters(study: Digest) -> Iterator[Table]:
    worst = study.worst[~study.worst["group"].isin(study.itemised.apart)]
    is_tested = worst["group"].isin(study.groups_that_are("tested"))
    worst = worst[is_tested | (worst["measure"] != "type_1_error")]
    if worst.empty:
        return
    shown = zip(worst["parameter"], worst["value"], worst["mcse"], strict=True)
    worst = worst.assign(
        group=pd.Categorical(worst["group"], study.groups.index),
        text=[f"{name}: {with_error(value, mcse)}" for name, value, mcse in shown],
    )
    table = worst.pivot(index=["group", "condition", "method"], columns="measure", values="text")
    measures = [name for name in BADNESS if name in table]
    table = table[measures].sort_index().fillna(BLANK)
    about = (
        "In each of the larger groups, the parameter with the lowest coverage, the highest type I "
        "error or the largest bias. As the worst of many, it looks worse than it is."
    )
    yield _finished(
        "worst_parameters",
        "Worst parameters",
        [about, IN_PARENTHESES, policy(study)],
        labels_of(study, table.index.to_frame(index=False)),
        pd.DataFrame(table.to_numpy(), columns=[heading(study, name) for name in measures]),
    )


def _beside_references(study: Digest) -> Iterator[Table]:
    measures = dict.fromkeys(entry["measure"] for entry in study.report.get("reference_values", ()))
    found = [
        rows.assign(source=entry["label"], theirs=reference_values.in_text(entry))
        for measure in measures
        for entry, rows in reference_values.matches(
            study, rows_for(study.summary, [measure]), measure
        )
    ]
    if not found:
        return
    rows = pd.concat(found, ignore_index=True)
    labels = labels_of(study, rows)
    labels.insert(0, "measure", [heading(study, m) for m in rows["measure"]], allow_duplicates=True)
    labels.insert(0, "source", rows["source"], allow_duplicates=True)
    numbers = pd.DataFrame({"Reference": rows["theirs"], "This study": wide.texts(rows)})
    sentences = [IN_PARENTHESES, policy(study)]
    yield _finished("reference_values", "Beside the reference values", sentences, labels, numbers)


def _differences(study: Digest) -> Iterator[Table]:
    if len(study.grid.methods) < 2:
        return
    reference, contrasts = study.label(study.reference), study.contrasts
    compared = [bias_measure(study), "rmse"]
    compared += ["mean_rmse"] if averaged(study) else []
    compared += ["coverage", "interval_width"]
    compared += ["type_1_error", "power"] if study.groups["tested"].any() else []
    if chosen := study.report.get("measures"):
        compared = list(filter(has_contrast, chosen))
    is_outcome = contrasts["group"].isin(study.groups_that_are("outcome"))
    of_parameters = study.contrasted(compared) if chosen and compared else contrasts[~is_outcome]
    title = f"Differences from {reference}"
    about = f"Each method minus {reference}, on the same data sets and parameters."
    floors = " Mean absolute biases differ in their noise floors too."
    about_all = about + floors if "mean_absolute_bias" in compared else about
    yield from _table(study, "differences", title, about_all, of_parameters, compared)
    title = f"{title}: outcomes"
    yield from _table(study, "outcome_differences", title, about, contrasts[is_outcome], ["mean"])


def _variation(study: Digest) -> Iterator[Table]:
    shares = study.variation
    measures = [bias_measure(study), "mean_rmse", "coverage", "mean"]
    if study.groups["tested"].any():
        measures += ["type_1_error", "power"]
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
    labels["measure"] = [heading(study, measure) for measure in labels["measure"]]
    caption = [
        "The share of each measure's variation between cells that each factor and interaction "
        "explains. The last column is the share that Monte Carlo error would produce by itself.",
        *(f"Here {note}." for note in shares["note"].unique() if note),
        policy(study),
    ]
    cells = pd.concat([labels, percent], axis=1).head(MOST_ROWS)
    yield Table("variation", "Sources of variation", " ".join(caption), cells, stubs=2)


def fit_counts(study: Digest) -> Table:
    """The status of the fits, with the cells in most trouble first if not all can be shown."""
    counts, sentences = study.counts, [policy(study)]
    if len(counts) > 200:
        counts = counts.sort_values(["failed", "unconverged"], ascending=False, kind="stable")
        sentences.append("The cells with most failures come first.")
    counts = counts.head(MOST_ROWS + 1).reset_index(drop=True)
    names = {"Planned": "planned", "OK": "ok", "Unconverged": "unconverged", "Failed": "failed"}
    columns = {title: counts[name] for title, name in (names | {"Pending": "pending"}).items()}
    return _finished(
        "fit_counts", "Fits", sentences, labels_of(study, counts), pd.DataFrame(columns)
    )
