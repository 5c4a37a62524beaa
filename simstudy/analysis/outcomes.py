"""Outcomes: estimates that have no truth, such as a reliability or an information criterion."""

import numpy as np
import pandas as pd

from simstudy.analysis.columns import encode

#: An outcome whose last index gives a variable's value is a point of a *profile*.
PROFILE = r"\[(?:(?P<line>.*),)?(?P<variable>\w+)=(?P<x>-?\d+(?:\.\d+)?)\]$"


def with_outcomes_apart(estimates: pd.DataFrame) -> pd.DataFrame:
    """Group each outcome under its name before any bracket.

    ``reliability[1]`` and ``reliability[2]`` can be averaged, but not with ``elpd_loo``, whatever
    group the estimator gave them.
    """
    outcome = estimates["truth"].isna().to_numpy()
    if not outcome.any() or not {"group", "parameter"} <= set(estimates):
        return estimates
    parameter, parameters = encode(estimates["parameter"])
    group, groups = encode(estimates["group"])
    stems = [str(name).partition("[")[0] for name in parameters]
    names = pd.Index(list(dict.fromkeys([*groups, *stems])))
    codes = np.where(outcome, names.get_indexer(stems)[parameter], group)
    return estimates.assign(group=pd.Categorical.from_codes(codes, names))
