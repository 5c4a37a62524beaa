"""A study's selection rates for reading: by candidate, which is a class or a method by itself."""

from collections.abc import Iterator

import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.selection import MEASURE, SILENT, class_of
from simstudy.analysis.summaries import beside
from simstudy.report.formats import BLANK, with_error

MOST_DESCRIBED = 6  # conditions


def rates(study: Digest) -> pd.DataFrame:
    """The summary's selection rates, once for each ``candidate``, in the design's order."""
    selection = study.design.get("selection") or {"criteria": {}}
    rows = study.summary[study.summary["measure"] == MEASURE]
    classes, criteria = class_of(selection), pd.Index(selection["criteria"])
    names = [classes.get(method, method) for method in study.grid.methods]
    candidates = [classes.get(method, method) for method in rows["method"]]
    rows = rows.assign(
        candidate=pd.Categorical(candidates, list(dict.fromkeys(names))),
        group=pd.Categorical(rows["group"].astype("str"), criteria),
    )
    keys = ["group", "condition", "candidate"]
    return rows.sort_values([*keys, "n"]).drop_duplicates(keys, keep="last")


def cells(study: Digest) -> pd.DataFrame:
    """A row for each criterion and condition, and a column for each candidate."""
    rows, keys = rates(study), ["group", "condition"]
    shown = rows.assign(text=list(map(with_error, rows["value"], rows["mcse"], strict=True)))
    table = shown.pivot(index=keys, columns="candidate", values="text").fillna(BLANK)
    counted = rows.groupby(keys)["n"].max().reindex(table.index).reset_index()
    planned = counted["condition"].map(study.counts.groupby("condition")["planned"].max())
    labels = beside(
        counted[["group"]].rename(columns={"group": "criterion"}),
        study.grid.levels(counted["condition"])[list(study.grid.varying)],
    )
    counts = pd.DataFrame({"Replications": counted["n"], "Left out": planned - counted["n"]})
    numbers = beside(pd.DataFrame(table.to_numpy(), columns=list(table.columns)), counts)
    return beside(labels, numbers).astype("str")


def rules(study: Digest) -> str:
    """How a replication is decided."""
    selection = study.design["selection"]
    best = ", ".join(f"the {end} {name}" for name, end in selection["criteria"].items())
    classes = [
        f"The class {name} is selected when any of {', '.join(methods)} is."
        for name, methods in selection.get("classes", {}).items()
    ]
    lost = "failed, did not converge" if study.options.unconverged == "exclude" else "failed"
    sentences = [
        f"The share of replications in which each method has {best}, on the same data set.",
        *classes,
        *(_silent(study, criterion) for criterion in selection["criteria"]),
        f"Ties are shared. A replication is left out if any competing fit {lost} or is "
        "pending, or has no value.",
    ]
    return " ".join(filter(None, sentences))


def _silent(study: Digest, criterion: str) -> str:
    """A method that lacks a criterion by mistake would otherwise lose without a word."""
    rows = study.summary[(study.summary["group"] == criterion) & (study.summary["note"] == SILENT)]
    names = ", ".join(rows["method"].unique())
    return f"These methods do not return {criterion}, so do not compete: {names}." if names else ""


def findings(study: Digest) -> Iterator[str]:
    """For each criterion, what it selects most often."""
    rows = rates(study)
    for criterion in rows["group"].cat.categories:
        of_criterion = rows[(rows["group"] == criterion) & (rows["n"] > 0)]
        parts = []
        for condition, cell in of_criterion.groupby("condition"):
            top = cell[cell["value"] == cell["value"].max()]
            winners = " and ".join(top["candidate"])
            part = f"{winners} in {top['value'].iloc[0]:.0%} of {top['n'].iloc[0]:,} replications"
            where = study.describe(condition)
            parts.append(f"{part} at {where}" if where else part)
        if not parts:
            text = f"No replication has {criterion} from two or more rivals."
        else:
            text = f"Most often it selects {'; '.join(parts[:MOST_DESCRIBED])}."
            if len(parts) > MOST_DESCRIBED:
                text += f" The table has {len(parts) - MOST_DESCRIBED:,} more conditions."
        yield f"Selection by {criterion}. {text} {_silent(study, criterion)}".strip()
