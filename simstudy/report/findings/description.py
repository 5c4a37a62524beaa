"""Findings that describe: solutions, the range of each measure, and what drives it."""

from collections.abc import Iterator, Sequence

import pandas as pd

from simstudy.analysis.columns import SummaryOptions
from simstudy.analysis.digest import Digest
from simstudy.report import solutions
from simstudy.report.choices import rmse_measure
from simstudy.report.findings.phrases import MOST_NAMED, at, names, number, place, valued
from simstudy.report.formats import in_a_sentence, in_words, rounded
from simstudy.store.manifest import has_open_rounds

MOST_SOLUTIONS = 8


def _whose(study: Digest, row: pd.Series) -> str:
    found = study.solutions
    text = f" for {study.label(row['group'])}" if found["group"].nunique() > 1 else ""
    if len(study.grid.methods) > 1:
        text += f" with {study.label(row['method'])}"
    return text + at(study, row["condition"], solutions.other_factors(study))


def solved(study: Digest) -> Iterator[str]:
    found = study.solutions[study.solutions["note"] == ""]
    if found.empty:
        return
    is_many = len(found) > MOST_SOLUTIONS
    shown = (
        found.loc[[found["solution"].idxmin(), found["solution"].idxmax()]] if is_many else found
    )
    parts = []
    for _, row in shown.iterrows():
        solution, interval = solutions.with_interval(*row[["solution", "lower", "upper"]])
        parts.append(f"{solution} (95% interval {interval}){_whose(study, row)}")
    text = "runs from {} to {}".format(*parts) if is_many else f"is {'; '.join(parts)}"
    yield f"The {solutions.question(study)} {text}."


def unsolved(study: Digest) -> Iterator[str]:
    for note, rows in study.solutions[study.solutions["note"] != ""].groupby("note", sort=False):
        more = f", and {len(rows) - 1:,} more like it" if len(rows) > 1 else ""
        remedy = ""
        if "both ends" in note:
            remedy = " Widen `between`."
        elif "tolerance" in note or "clearly" in note:
            remedy = " Raise `maximum`, or widen `between` if the solution lies near its end."
            if study.options != SummaryOptions.of(study.design):
                remedy = " The search had other choices. Put these in [report], and run it again."
            elif has_open_rounds(study.study.manifest):
                remedy = " The search is not finished. Running the design again resumes it."
        yield f"No settled solution{_whose(study, rows.iloc[0])}{more}: {note}.{remedy}"


def ranges(study: Digest) -> Iterator[str]:
    yield from _range(study, rmse_measure(study), study.groups_that_are("estimated"))
    yield from _range(study, "power", study.groups_that_are("tested"))
    outcomes = study.groups_that_are("outcome")
    yield from _range(
        study, "rejection_rate", [g for g in outcomes if study.groups.loc[g, "tested"]]
    )
    if not study.design.get("selection"):  # the rates say what the criteria's means would
        yield from _range(study, "mean", outcomes)


def _range(study: Digest, measure: str, groups: Sequence[str]) -> Iterator[str]:
    """One group's extremes with their places, or several groups' plain ranges."""
    rows = valued(study, measure, groups)
    if rows.empty:
        return
    subject = f"The {in_a_sentence(study.measure_label(measure))}"
    if rows["group"].nunique() == 1:
        low, high = rows.iloc[rows["value"].argmin()], rows.iloc[rows["value"].argmax()]
        text = f"{subject} for {study.label(low['group'])} "
        if low["value"] == high["value"]:
            text += f"is {number(low)}{' throughout' if len(rows) > 1 else ''}."
        else:
            text += (
                f"runs from {number(low)}{place(study, low)} to {number(high)}{place(study, high)}."
            )
    else:
        parts = []
        for group, cells in rows.groupby("group"):
            extremes = cells.loc[cells["value"].agg(["idxmin", "idxmax"]), ["value", "mcse"]]
            ends = dict.fromkeys(rounded(value, mcse, 1)[0] for value, mcse in extremes.to_numpy())
            parts.append(f"{' to '.join(ends)} for {study.label(group)}")
        if len(parts) > MOST_NAMED:
            parts[MOST_NAMED:] = [f"in the tables for {len(parts) - MOST_NAMED:,} more groups"]
        text = f"{subject} is {in_words(parts)}."
    yield f"{text} {_source(study, measure, rows)}".strip()


def _source(study: Digest, measure: str, rows: pd.DataFrame) -> str:
    """The term that explains most of each group's variation, if that is well beyond noise."""
    shares = study.variation
    wanted = "mean_rmse" if measure == "rmse" else measure  # the same, for single parameters
    shares = shares[(shares["measure"] == wanted) & shares["group"].isin(rows["group"])]
    shares = shares[shares.duplicated("group", keep=False)].dropna(subset="share")
    top = shares.loc[shares.groupby("group", sort=False)["share"].idxmax()]
    parts = []
    for term, of_term in top[top["share"] > 2 * top["noise_share"]].groupby("term", sort=False):
        span = dict.fromkeys(f"{x:.0%}" for x in of_term["share"].agg(["min", "max"]))
        whose = f", for {names(study, of_term['group'])}" if rows["group"].nunique() > 1 else ""
        label = " × ".join(map(study.label, term.split(" × ")))
        parts.append(f"{label}{whose} ({' to '.join(span)})")
    return f"Its variation is explained best by {'; '.join(parts)}." if parts else ""


def lacking(study: Digest) -> Iterator[str]:
    outcomes, estimated = (study.groups_that_are(kind) for kind in ("outcome", "estimated"))
    for measure, groups in (
        ("rmse", estimated),
        ("coverage", estimated),
        ("rejection_rate", study.groups_that_are("tested")),
        ("mean", outcomes),
    ):
        fits = valued(study, measure, groups).groupby("group")["lacking"].sum()
        counts = [f"{n:,} for {study.label(group)}" for group, n in fits[fits > 0].items()]
        if counts:
            yield (
                f"The {in_a_sentence(study.measure_label(measure))} lacks fits that did not fail "
                f"but gave no value for it: {in_words(counts[:MOST_NAMED])}."
            )
