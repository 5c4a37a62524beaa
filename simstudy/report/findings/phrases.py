"""The phrases that findings share."""

from collections.abc import Iterable, Sequence

import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.report.choices import rows_for
from simstudy.report.formats import in_words, rounded, with_error
from simstudy.report.solutions import other_factors

MOST_NAMED = 12  # methods or groups in one list
MOST_COUNTED = 5  # of those, with their counts of conditions


def valued(study: Digest, measure: str, groups: Sequence[str] | None = None) -> pd.DataFrame:
    rows = rows_for(study.summary, [measure], groups)
    return rows[rows["value"].abs() < float("inf")]


def names(study: Digest, items: Iterable[str]) -> str:
    labels = list(map(study.label, dict.fromkeys(items)))
    if len(labels) > MOST_NAMED:
        labels[MOST_NAMED:] = [f"{len(labels) - MOST_NAMED:,} more"]
    return in_words(labels)


def number(row: pd.Series) -> str:
    return with_error(row["value"], row["mcse"])


def percent(row: pd.Series) -> str:
    value, mcse = rounded(100 * row["value"], 100 * row["mcse"], digits=1)
    return f"{value}% (SE {mcse})" if mcse not in ("", "0") else f"{value}%"


def at(study: Digest, condition: int, factors: Sequence[str] | None = None) -> str:
    described = study.describe(condition, factors)
    return f" at {described}" if described else ""


def place(study: Digest, row: pd.Series, *, method: bool = True, group: bool = False) -> str:
    """Such as " for slope with gibbs at n = 10", without what the study has only one of."""
    text = f" for {study.label(row['group'])}" if group else ""
    if method and len(study.grid.methods) > 1:
        text += f" with {study.label(row['method'])}"
    factors = other_factors(study) if "solve" in study.design else None
    return text + at(study, row["condition"], factors)


def conditions(count: int, total: int) -> str:
    """Such as " in 2 of 6 conditions"."""
    if total == 1:
        return ""
    return " in every condition" if count == total else f" in {count:,} of {total:,} conditions"
