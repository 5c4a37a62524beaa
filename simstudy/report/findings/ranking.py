"""Findings on which method is better, from paired comparisons with the one that leads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.uncertainty import FEWEST, sides
from simstudy.report.choices import rows_for
from simstudy.report.findings.phrases import MOST_NAMED, at, conditions, names, valued
from simstudy.report.findings.validity import inflated_methods
from simstudy.report.formats import in_a_sentence, rounded

#: Paired comparisons can be so precise that a difference below this share would count as clear.
NEGLIGIBLE = 0.01
_PAIR = ["condition", "method"]


def _leader(rows: pd.DataFrame, sign: int) -> str:
    """The method with the best mean rank, and then the best mean. Without a value, it ranks last.

    Single precision leaves equal what differs only by rounding.
    """
    table = sign * rows.pivot(index="condition", columns="method", values="value")
    ranks = table.astype("float32").rank(axis=1, na_option="bottom").mean()
    return table.mean()[ranks == ranks.min()].idxmin()


def _differences(
    study: Digest, leader: str, rows: pd.DataFrame, measures: Sequence[str]
) -> pd.DataFrame:
    """The methods of ``rows`` minus the leader, with the ``side`` that each is clearly on."""
    found = rows_for(study.against(leader), measures, rows["group"].unique())
    found = found[found["method"].isin(rows["method"]) & (found["n"] >= FEWEST)]
    found = found.dropna(subset="mcse")
    cells = rows_for(study.summary, measures, rows["group"].unique())
    of_leader = cells[cells["method"] == leader].set_index(["condition", "measure"])["value"]
    size = of_leader.reindex(pd.MultiIndex.from_frame(found[["condition", "measure"]])).to_numpy()
    matters = found["value"].abs() > NEGLIGIBLE * size
    return found.assign(side=sides(found) * matters)


def _verdict(study: Digest, leader: str, pairs: pd.Series, quality: str) -> str:
    """By condition and rival, ``pairs`` is 1 if the leader is clearly better, and -1 if worse."""
    name, rivals = study.label(leader), pairs.index.unique("method")
    wins = (pairs > 0).groupby("condition").all()
    others = study.label(rivals[0]) if len(rivals) == 1 else "each of the others"
    text = f"{name} is clearly more {quality} than {others}{conditions(wins.sum(), len(wins))}"
    if not wins.any():
        text = f"{name} ranks first overall, but is nowhere clearly more {quality} than {others}"
    if (pairs < 0).any():
        beaten = pairs[pairs < 0].index
        often = conditions(len(beaten.unique("condition")), len(wins))
        text += f"; it is clearly behind {names(study, beaten.unique('method'))}{often}"
    elif not wins.any() and len(rivals) > 1:
        always = (pairs > 0).groupby("method").all()
        if always.any():
            text += f"; it does beat {names(study, always.index[always])} throughout"
    return text


def _caveats(study: Digest, leader: str, differences: pd.DataFrame) -> str:
    text = ""
    if differences["note"].astype("str").str.startswith("different scales").any():
        text += ", but the methods use different scales"
    if study.counts.loc[study.counts["method"] == leader, "failed"].any():
        text += f" (on the data sets where {study.label(leader)} did not fail)"
    return text


def accuracy(study: Digest) -> tuple[list[str], list[str]]:
    """Where the measures of error agree, and where they do not.

    A method is more accurate than another if its RMSE is clearly lower, its mean RMSE is lower
    too, and no measure clearly says the opposite.
    """
    verdicts: dict[str, list[str]] = defaultdict(list)
    disputed = []
    for group in study.groups_that_are("estimated")[:MOST_NAMED]:
        rows = valued(study, "rmse", [group])
        if rows["method"].nunique() < 2:
            continue
        leader, measures = _leader(rows, 1), ["rmse", "median_absolute_error"]
        if study.groups.loc[group, "parameters"] > 1:
            measures.insert(1, "mean_rmse")
        differences = _differences(study, leader, rows, measures)
        if differences.empty:
            continue
        wide = differences.pivot(index=_PAIR, columns="measure", values=["side", "value"])
        side = wide["side"].reindex(columns=measures)
        is_disputed = (side > 0).any(axis=1) & (side < 0).any(axis=1)
        agrees = (wide["value"].reindex(columns=measures[:-1]).mul(side["rmse"], axis=0) > 0).all(
            axis=1
        )
        if is_disputed.any():
            disputed.append(
                _dispute(
                    study, group, leader, side[is_disputed], len(wide.index.unique("condition"))
                )
            )
        if not is_disputed.all():
            pairs = side["rmse"].where(agrees & ~is_disputed, 0)
            verdict = _verdict(study, leader, pairs, "accurate")
            verdicts[verdict + _caveats(study, leader, differences)].append(group)
    return [f"For {names(study, groups)}, {text}." for text, groups in verdicts.items()], disputed


def _dispute(study: Digest, group: str, leader: str, side: pd.DataFrame, total: int) -> str:
    """``side`` has the pairs that the measures rank differently. The first is the example."""
    (condition, rival), example = next(side.iterrows())

    def favours(measure: str, winner: str, loser: str) -> str:
        rows = valued(study, measure, [group])
        cells = rows[rows["condition"] == condition].set_index("method")
        first, second = (rounded(cells.loc[method, "value"])[0] for method in (winner, loser))
        label = in_a_sentence(study.measure_label(measure))
        if measure == "rmse" and study.groups.loc[group, "parameters"] > 1:
            label = f"pooled {label}"
        return f"{label} favours {study.label(winner)} ({first} against {second})"

    often = conditions(len(side.index.unique("condition")), total)
    rivals = names(study, side.index.unique("method"))
    return (
        f"For {study.label(group)}, the measures differ{often} on how {study.label(leader)} "
        f"compares with {rivals}: {favours(example.idxmax(), leader, rival)}, but "
        f"{favours(example.idxmin(), rival, leader)}{at(study, condition)}."
    )


def power(study: Digest) -> Iterator[str]:
    """A test that rejects too often gains power for nothing, so it is not ranked."""
    for group in study.groups_that_are("tested")[:MOST_NAMED]:
        inflated, rows = inflated_methods(study, group), valued(study, "power", [group])
        inflated = [method for method in inflated if (rows["method"] == method).any()]
        rows, sentences = rows[~rows["method"].isin(inflated)], []
        if rows["method"].nunique() > 1:
            leader = _leader(rows, -1)
            differences = _differences(study, leader, rows, ["power"])
            if len(differences):
                verdict = _verdict(study, leader, -differences.set_index(_PAIR)["side"], "powerful")
                sentences.append(
                    f"For {study.label(group)}, {verdict}{_caveats(study, leader, differences)}."
                )
                if valued(study, "type_1_error", [group]).empty:
                    sentences.append("No truth is the null, so the tests' sizes are unchecked.")
        if inflated:
            sentences.append(
                f"The power of {names(study, inflated)} is not ranked, since an inflated type I "
                "error raises it."
            )
        if sentences:
            yield " ".join(sentences)
