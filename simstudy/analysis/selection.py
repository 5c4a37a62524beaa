"""Selection rates: how often a criterion prefers each method, on the same data sets.

A criterion is any number that the competing methods all return under one name, such as an AIC.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.columns import Policy

MEASURE = "selection_rate"
SILENT = "this method does not return the criterion"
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
    because its rival failed. Each method of a class shows the rate of the whole class, and
    without two rivals there is no rate.
    """
    classes, methods, rows = class_of(selection), estimates["method"].cat.categories, []
    recorded = estimates[estimates["parameter"].isin(list(selection["criteria"]))]
    usable = np.isfinite(recorded["estimate"])
    if unconverged == "exclude":
        usable &= recorded["status"] != "unconverged"
    recorded = recorded.assign(estimate=recorded["estimate"].where(usable))
    groups = dict(iter(recorded.groupby(["condition", "parameter"])))
    for condition, fitted in estimates.groupby("condition")["method"].unique().items():
        for criterion, best in selection["criteria"].items():
            of_criterion = groups.get((condition, criterion), recorded.head(0))
            silent = set(fitted) - set(of_criterion["method"])
            labels = {name: classes.get(name, name) for name in methods if name not in silent}
            values = of_criterion.pivot(index="replication", columns="method", values="estimate")
            values = values.reindex(columns=list(labels)).dropna()
            contested = len(set(labels.values())) > 1 and len(values) > 0
            shares = _wins(values if best == "highest" else -values, labels) if contested else {}
            for method in methods:
                numbers, note = (np.nan, np.nan, 0), "no replication has a value from two rivals"
                if method in silent:
                    note = SILENT
                elif contested:
                    share = shares[labels[method]]
                    mcse = share.std(ddof=0) / np.sqrt(len(share)) if len(share) > 1 else np.nan
                    numbers = share.mean(), mcse, len(share)
                    note = f"the rate of the class {labels[method]}" if method in classes else ""
                rows.append((condition, method, criterion, MEASURE, *numbers, 1, note))
    return pd.DataFrame(rows, columns=COLUMNS)


def _wins(values: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """By replication and class, 1 for the highest. Classes that tie share it equally."""
    best = values.set_axis(list(labels.values()), axis=1).T.groupby(level=0).max().T
    wins = best.eq(best.max(axis=1), axis=0).astype(float)
    return wins.div(wins.sum(axis=1), axis=0)
