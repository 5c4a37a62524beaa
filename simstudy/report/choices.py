"""Which measures and groups a study's report shows, unless its design chooses."""

from collections.abc import Sequence

import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import OUT_OF_SCOPE, RATES


def averaged(study: Digest) -> bool:
    """Whether any estimated group has several parameters."""
    return bool((study.groups.loc[study.groups["estimated"], "parameters"] > 1).any())


def bias_measure(study: Digest) -> str:
    """Signed bias for single parameters, and wherever the truth's variation rules out the other."""
    absolute = study.summary.loc[study.summary["measure"] == "mean_absolute_bias", "value"]
    return "mean_absolute_bias" if averaged(study) and absolute.notna().any() else "bias"


def rmse_measure(study: Digest) -> str:
    return "mean_rmse" if averaged(study) else "rmse"


def rows_for(
    long: pd.DataFrame, measures: Sequence[str], groups: Sequence[str] | None = None
) -> pd.DataFrame:
    """The rows of some measures and groups, less the cells that a measure is not about."""
    wanted = long["measure"].isin(measures) & ~long["note"].isin(OUT_OF_SCOPE)
    return long[wanted if groups is None else wanted & long["group"].isin(groups)]


def with_values(long: pd.DataFrame, measures: Sequence[str]) -> list[str]:
    """Those of some measures that are not blank throughout."""
    valued = set(long.loc[long["value"].notna(), "measure"])
    return [measure for measure in measures if measure in valued]


def rates_of_tests(study: Digest, long: pd.DataFrame) -> pd.DataFrame:
    """Type I error and power, and the plain rate of tests that have no truth to split it by."""
    truthless = study.groups.index[study.groups["outcome"] & study.groups["tested"]]
    rows = rows_for(long, RATES)
    return rows[(rows["measure"] != "rejection_rate") | rows["group"].isin(truthless)]
