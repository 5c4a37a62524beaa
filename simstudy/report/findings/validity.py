"""Findings on whether methods do what they promise: size, coverage and bias."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.moments import Array
from simstudy.analysis.solutions import search_of
from simstudy.analysis.uncertainty import FEWEST, bradleys_band, sides, sides_of_proportions
from simstudy.report.findings.phrases import (
    MOST_COUNTED,
    conditions,
    names,
    number,
    percent,
    place,
    valued,
)
from simstudy.report.formats import in_words


def _by_method(
    study: Digest,
    rows: pd.DataFrame,
    is_faulty: Array,
    severity: pd.Series,
    extreme: Callable[[pd.Series], str],
) -> str:
    """How often each method is faulty, the worst first, and the ``extreme`` of them all."""
    faulty = rows.loc[severity[is_faulty].sort_values(ascending=False, kind="stable").index]
    totals = rows.groupby("method")["condition"].nunique()
    counts = faulty.groupby("method", sort=False)["condition"].nunique()
    parts = [f"{study.label(m)}{conditions(count, totals[m])}" for m, count in counts.items()]
    if len(parts) > MOST_COUNTED:
        parts[MOST_COUNTED:] = [f"also {names(study, counts.index[MOST_COUNTED:])}"]
    worst = faulty.iloc[0]
    where = place(study, worst, method=len(counts) > 1, group=rows["group"].nunique() > 1)
    return f"{in_words(parts)}. At worst it is {extreme(worst)}{where}."


def _but_not(study: Digest, rows: pd.DataFrame, is_faulty: Array, fault: str) -> str:
    others = rows.loc[~rows["method"].isin(rows.loc[is_faulty, "method"]), "method"]
    return f" It is nowhere {fault} for {names(study, others)}." if len(others) else ""


def _span(rows: pd.DataFrame) -> str:
    return " to ".join(dict.fromkeys(f"{x:.1%}" for x in rows["value"].agg(["min", "max"])))


def _sizes(study: Digest) -> tuple[pd.DataFrame, Array, Array]:
    """The type I errors, and which are clearly off α and also above or below Bradley's band."""
    groups = study.groups_that_are("tested")
    rows = valued(
        study,
        "type_1_error",
        None if "type_1_error" in study.report.get("measures", ()) else groups,
    )
    if "solve" in study.design:
        rows = _over_all_levels(study, rows)
    alpha = study.options.nominal_size
    side, (low, high) = sides_of_proportions(rows, alpha), bradleys_band(alpha)
    values = rows["value"].to_numpy()
    return rows, (side > 0) & (values > high), (side < 0) & (values < low)


def _over_all_levels(study: Digest, rows: pd.DataFrame) -> pd.DataFrame:
    """Pool each search's levels, since it spends few replications where the null is true."""
    search = search_of(study.grid.codes.to_numpy())[rows["condition"]]
    rows = rows.assign(total=rows["n"] * rows["value"], variance=(rows["n"] * rows["mcse"]) ** 2)
    searches = rows.groupby([search, "method", "group"])
    sums = searches[["n", "total", "variance"]].transform("sum")
    value, mcse = sums["total"] / sums["n"], np.sqrt(sums["variance"]) / sums["n"]
    return rows.assign(n=sums["n"], value=value, mcse=mcse)[searches.cumcount() == 0]


def inflated_methods(study: Digest, group: str) -> list[str]:
    rows, is_inflated, _ = _sizes(study)
    return list(rows.loc[is_inflated & (rows["group"] == group), "method"].unique())


def _band(study: Digest) -> str:
    low, high = bradleys_band(study.options.nominal_size)
    return f"Bradley's band of {100 * low:.3g}% to {100 * high:.3g}%"


def inflated_tests(study: Digest) -> Iterator[str]:
    rows, is_inflated, _ = _sizes(study)
    if is_inflated.any():
        which = _by_method(study, rows, is_inflated, rows["value"], percent)
        others = _but_not(study, rows, is_inflated, "clearly inflated")
        yield f"Type I error is inflated, above {_band(study)}, for {which}{others}"


def sound_tests(study: Digest) -> Iterator[str]:
    rows, is_inflated, is_conservative = _sizes(study)
    others = rows[~rows["method"].isin(rows.loc[is_inflated | is_conservative, "method"])]
    is_inside = others["value"].between(*bradleys_band(study.options.nominal_size))
    is_always_inside = is_inside.groupby(others["method"]).transform("all").astype(bool)
    if is_always_inside.any():
        which = names(study, others.loc[is_always_inside, "method"])
        yield f"Type I error stays within {_band(study)} for {which}."
    if len(unsure := others[~is_always_inside]):
        yield (
            f"Type I error is {_span(unsure)} for {names(study, unsure['method'])}. Whether that "
            "leaves Bradley's band would take more replications to tell."
        )
    if is_conservative.any():
        which = _by_method(study, rows, is_conservative, -rows["value"], percent)
        yield f"Type I error is below Bradley's band for {which}"


def _coverage(study: Digest) -> tuple[pd.DataFrame, Array, str]:
    rows, level = valued(study, "coverage"), study.options.level
    return rows, sides_of_proportions(rows, level), f"The {100 * level:g}% intervals"


def low_coverage(study: Digest) -> Iterator[str]:
    rows, side, subject = _coverage(study)
    if (side < 0).any():
        which = _by_method(study, rows, side < 0, -rows["value"], percent)
        yield f"The coverage of {subject.lower()} is clearly too low for {which}"


def sound_coverage(study: Digest) -> Iterator[str]:
    rows, side, subject = _coverage(study)
    others = rows[~rows["method"].isin(rows.loc[side < 0, "method"])]
    if others.empty:
        return
    text = f"{subject} of {names(study, others['method'])} cover {_span(others)}"
    if len(wide := rows[(side > 0) & rows.index.isin(others.index)]):
        text += f": clearly too often in some conditions for {names(study, wide['method'])}"
    yield f"{text}."


def hidden_parameters(study: Digest) -> Iterator[str]:
    """The single parameter that is clearly off, and furthest from what it should be."""
    level, alpha = study.options.level, study.options.nominal_size
    named = None
    for measure, centre, sign, groups in (
        ("coverage", level, -1, study.groups_that_are("estimated")),
        ("type_1_error", alpha, 1, study.groups_that_are("tested")),
    ):
        rows = study.worst[(study.worst["measure"] == measure) & study.worst["group"].isin(groups)]
        rows = rows[(sides_of_proportions(rows, centre) == sign) & (rows["among"] > 1)]
        if rows.empty:
            continue
        worst = rows.iloc[(sign * rows["value"]).argmax()]
        where = tuple(worst[["parameter", "method", "condition"]])
        if where == named:  # an interval that misses a null truth is also a false rejection
            continue
        named = where
        cells = valued(study, measure, [worst["group"]])
        average = cells[
            (cells["condition"] == worst["condition"]) & (cells["method"] == worst["method"])
        ]
        has = "covers" if measure == "coverage" else "has a type I error of"
        yield (
            f"The worst parameter is {study.label(worst['parameter'])}, which {has} "
            f"{percent(worst)}{place(study, worst)}. Its group, {study.label(worst['group'])}, "
            f"averages {average['value'].item():.1%} there."
        )


def bias(study: Digest) -> Iterator[str]:
    """A group is also tested by its squared bias, so that opposite biases do not cancel."""
    signed = valued(study, "bias")
    if not (signed["n"] >= FEWEST).any():
        return
    squared = valued(study, "corrected_squared_bias").query("parameters > 1")
    signed_side, squared_side = np.split(sides(pd.concat([signed, squared])), [len(signed)])
    roots = valued(study, "corrected_bias").query("parameters > 1")
    sizes = pd.concat([signed, roots], ignore_index=True)
    is_biased = np.r_[signed_side != 0, squared_side > 0]

    def extreme(row: pd.Series) -> str:
        return number(row) + ("" if row["measure"] == "bias" else " in root mean square")

    if is_biased.any():
        which = _by_method(study, sizes, is_biased, sizes["value"].abs(), extreme)
        yield f"Bias is clear for {which}{_but_not(study, sizes, is_biased, 'clear')}"
    else:
        yield "Bias is nowhere clearly different from zero."
