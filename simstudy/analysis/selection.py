"""Selection rates: how often a criterion prefers each method, on the same data sets.

A criterion is any number that the competing methods all return under one name, such as an AIC.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.columns import Policy

MEASURE = "selection_rate"
COLUMNS = ["condition", "method", "group", "measure", "value", "mcse", "n", "parameters", "note"]


def class_of(selection: Mapping[str, Any]) -> dict[str, str]:
    """The class of each method that the design's ``[selection]`` puts in one."""
    classes = selection.get("classes", {})
    return {method: name for name, methods in classes.items() for method in methods}


def selection_rates(
    estimates: pd.DataFrame, selection: Mapping[str, Any], unconverged: Policy
) -> pd.DataFrame:
    """Rows of a summary, from the estimates of whole conditions. The group is the criterion.

    A method competes unless its fits return other estimates and never the criterion. A
    replication counts only if every competitor has a usable value in it: a method must not win
    because its rival failed. Each method of a class shows the rate of the whole class.
    """
    classes, methods, rows = class_of(selection), estimates["method"].cat.categories, []
    fitted = estimates[["condition", "method"]].drop_duplicates()
    recorded = estimates[estimates["parameter"].isin(list(selection["criteria"]))]
    usable = np.isfinite(recorded["estimate"])
    if unconverged == "exclude":
        usable &= recorded["status"] != "unconverged"
    recorded = recorded.assign(estimate=recorded["estimate"].where(usable))
    for (condition, criterion), own in recorded.groupby(["condition", "parameter"], sort=False):
        silent = set(fitted.loc[fitted["condition"] == condition, "method"]) - set(own["method"])
        rivals = [method for method in methods if method not in silent]
        values = own.pivot(index="replication", columns="method", values="estimate")
        values = values.reindex(columns=rivals).dropna()
        sign = 1 if selection["criteria"][criterion] == "highest" else -1
        labels = [classes.get(method, method) for method in rivals]
        shares = _wins(sign * values, labels)
        for method, label in zip(rivals, labels, strict=True):
            share, note = shares[label], f"the rate of the class {label}" * (method in classes)
            mcse = share.std(ddof=0) / np.sqrt(len(share)) if len(share) > 1 else np.nan
            note = note if len(share) else "no replication has a value from every method"
            rows.append(
                (condition, method, criterion, MEASURE, share.mean(), mcse, len(share), 1, note)
            )
    return pd.DataFrame(rows, columns=COLUMNS)


def _wins(values: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """By replication and class, 1 for the highest. Classes that tie share it equally."""
    best = values.set_axis(labels, axis=1).T.groupby(level=0).max().T
    wins = best.eq(best.max(axis=1), axis=0).astype(float)
    return wins.div(wins.sum(axis=1), axis=0)
