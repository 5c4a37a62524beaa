"""A study's main results in sentences that claim no more than Monte Carlo error allows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from simstudy.analysis.digest import Digest
from simstudy.analysis.moments import Array
from simstudy.report import selection
from simstudy.report.formats import with_error

MOST_GROUPS, MOST_METHODS = 12, 7
ALPHA = 0.05
#: With fewer replications, an SE is too rough to call anything clear.
FEWEST = 10


def findings(study: Digest) -> dict[str, str]:
    """A paragraph for each selection criterion, and each group that has estimates."""
    paragraphs = dict(selection.findings(study))
    for group, outcome, several in zip(
        study.groups.index[:MOST_GROUPS],
        study.groups["outcome"],
        study.groups["parameters"] > 1,
        strict=False,
    ):
        if outcome and study.design.get("selection"):
            continue  # the rates say what the criteria's means would
        rows = study.summary[
            (study.summary["group"] == group) & np.isfinite(study.summary["value"])
        ]
        measure, name = "mean_rmse", "mean RMSE" if several else "RMSE"
        if outcome:
            measure = name = "mean"
        sentences = [
            *_range(study, _of(rows, measure), name),
            *_source(study, group, measure),
            *_bias(study, rows, several),
            *_coverage(study, _of(rows, "coverage")),
            *_methods(study, group, measure, name),
            *_lacking(_of(rows, measure), f"The {name}"),
            *_lacking(_of(rows, "coverage"), "Coverage"),
        ]
        if sentences:
            paragraphs[group] = " ".join(sentences)
    return paragraphs


def _of(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    return rows[rows["measure"] == measure]


def _cell(study: Digest, row: pd.Series) -> str:
    """A value with its SE and its place."""
    method = f" for {row['method']}" if len(study.grid.methods) > 1 else ""
    condition = study.grid.describe(row["condition"])
    return (
        with_error(row["value"], row["mcse"]) + method + (f" at {condition}" if condition else "")
    )


def _side(rows: pd.DataFrame, centre: float = 0.0) -> Array:
    """-1, 0 or 1: whether each value is clearly below or above, by Bonferroni-adjusted t tests."""
    t = ((rows["value"] - centre) / rows["mcse"].where(rows["mcse"] > 0)).to_numpy()
    clear = 2 * special.stdtr(rows["n"].to_numpy() - 1, -abs(t)) * len(rows) < ALPHA
    return np.where(clear & (rows["n"] >= FEWEST), np.sign(t), 0)


def _count(marked: Array, unit: str = "cells") -> str:
    return f"{marked.sum():,} of {len(marked):,} {unit}"


def _range(study: Digest, rows: pd.DataFrame, name: str) -> Iterator[str]:
    if len(rows):
        low, high = (rows.iloc[i] for i in (rows["value"].argmin(), rows["value"].argmax()))
        if len(rows) == 1:
            yield f"The {name} is {_cell(study, low)}."
        elif low["value"] == high["value"]:
            yield f"The {name} is {with_error(low['value'], low['mcse'])} throughout."
        else:
            yield f"The {name} runs from {_cell(study, low)} to {_cell(study, high)}."


def _lacking(rows: pd.DataFrame, subject: str) -> Iterator[str]:
    if lacking := rows["lacking"].sum():
        fits = "fit" if lacking == 1 else "fits"
        yield f"{subject} lacks {lacking:,} {fits} that did not fail but gave no value for it."


def _source(study: Digest, group: str, measure: str) -> Iterator[str]:
    shares = _of(study.variation[study.variation["group"] == group], measure)
    if len(shares) > 1:
        top = shares.iloc[shares["share"].argmax()]
        if top["share"] > 2 * top["noise_share"]:
            yield f"Of that variation, {top['term']} explains the most: {top['share']:.0%}."


def _bias(study: Digest, rows: pd.DataFrame, several: bool) -> Iterator[str]:
    squared = several and len(_of(rows, "corrected_squared_bias"))
    tested = _of(rows, "corrected_squared_bias" if squared else "bias")
    if not (tested["n"] >= FEWEST).any():
        return
    clear = _side(tested) > 0 if squared else _side(tested) != 0
    subject = "Bias" if squared or not several else "The average signed bias"
    if not clear.any():
        yield f"{subject} is nowhere clearly different from zero."
        return
    sizes = (_of(rows, "corrected_bias") if squared else tested)[clear]
    largest = sizes.iloc[sizes["value"].abs().argmax()]
    size = "corrected for noise, its root mean square reaches" if squared else "it reaches"
    yield f"{subject} is clearly present in {_count(clear)}; {size} {_cell(study, largest)}."


def _coverage(study: Digest, rows: pd.DataFrame) -> Iterator[str]:
    if rows.empty:
        return
    level, n = study.options.level, rows["n"].to_numpy()
    covered = (rows["value"] * n).round().to_numpy(int)
    below, above = special.bdtr(covered, n, level), special.bdtrc(covered - 1, n, level)
    exact = np.where(2 * np.minimum(below, above) * len(rows) < ALPHA, np.sign(below - above), 0)
    side = np.where((rows["parameters"] == 1) | (rows["mcse"] < 1e-12), exact, _side(rows, level))
    low, high = (f"{share:.1%}" for share in (rows["value"].min(), rows["value"].max()))
    text = f"The {100 * level:g}% intervals cover {low if low == high else f'{low} to {high}'}"
    verdicts = [
        f"too {word} in {_count(side == sign)}"
        for sign, word in ((-1, "seldom"), (1, "often"))
        if (side == sign).any()
    ]
    yield f"{text}: clearly {' and '.join(verdicts)}." if verdicts else f"{text}."


def _methods(study: Digest, group: str, measure: str, name: str) -> Iterator[str]:
    rows = _of(study.contrasts[study.contrasts["group"] == group], measure).dropna(subset="mcse")
    for method, of_method in list(rows[rows["n"] >= FEWEST].groupby("method"))[:MOST_METHODS]:
        side = _side(of_method)
        verdicts = [
            f"{word} in {_count(side == sign, 'conditions')}"
            for sign, word in ((-1, "lower"), (1, "higher"))
            if (side == sign).any()
        ]
        verdict = f"clearly {' and '.join(verdicts)}" if verdicts else "nowhere clearly different"
        scales = of_method["note"].astype("str").str.startswith("different scales").any()
        caveat = ", but the two use different scales" if scales else ""
        yield f"Against {study.reference}, the {name} of {method} is {verdict}{caveat}."
