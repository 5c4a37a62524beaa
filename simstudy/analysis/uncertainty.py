"""What Monte Carlo error allows one to say of a summary's rows: intervals, and tests."""

import numpy as np
import pandas as pd
from scipy import special

from simstudy.analysis.measures import MEASURES, SIZES
from simstudy.analysis.moments import Array

CONFIDENCE = 0.95
#: With fewer replications, an SE is too rough to call anything clear.
FEWEST = 10
NO_SPREAD = 1e-12  # an SE below this is the rounding error of zero


def interval(rows: pd.DataFrame, measure: str, is_binary: Array | bool = False) -> Array:
    """The (2, rows) ends of 95% intervals, which stay among the values that a measure can have.

    A proportion gets Wilson's, and so does the mean of an outcome that ``is_binary``. For an
    average of proportions, its number of trials is the one that would give the same SE. The rest
    are Student's.
    """
    value, mcse, n = (rows[name].to_numpy(float) for name in ("value", "mcse", "n"))
    with np.errstate(all="ignore"):
        t = special.stdtrit(n - 1, (1 + CONFIDENCE) / 2)
        ends = np.array([value - t * mcse, value + t * mcse])
        trials = np.where(mcse > NO_SPREAD, value * (1 - value) / mcse**2, n)
        critical = np.where(rows["parameters"] == 1, special.ndtri((1 + CONFIDENCE) / 2), t)
        weight = critical**2 / trials
        margin = np.sqrt(weight * value * (1 - value) + weight**2 / 4)
        wilson = (value + weight / 2 + np.outer([-1, 1], margin)) / (1 + weight)
    is_share = MEASURES[measure].proportion | (np.asarray(is_binary) & (measure == "mean"))
    ends = np.where(
        is_share & ~np.isnan(mcse) & (value * (1 - value) >= 0), wilson.clip(0, 1), ends
    )
    if measure == "correlation":
        return ends.clip(-1, 1)
    return ends.clip(0) if measure in SIZES else ends


def sides(rows: pd.DataFrame, centre: float = 0.0) -> Array:
    """-1, 0 or 1: whether each value is clearly below or above, by Bonferroni-adjusted t tests."""
    distance, n = rows["value"].to_numpy(float) - centre, rows["n"].to_numpy(float)
    with np.errstate(all="ignore"):
        t = np.where(abs(distance) > NO_SPREAD * abs(centre), distance / rows["mcse"], 0)
        is_clear = 2 * special.stdtr(n - 1, -abs(t)) * _tests(rows) < 1 - CONFIDENCE
    return np.where(is_clear & (n >= FEWEST), np.sign(distance), 0)


def sides_of_proportions(rows: pd.DataFrame, centre: float) -> Array:
    """As `sides`, by exact binomial tests where a value is one proportion, or all or none."""
    n = rows["n"].to_numpy(int)
    count = (rows["value"] * n).round().to_numpy(int)
    below, above = special.bdtr(count, n, centre), special.bdtrc(count - 1, n, centre)
    is_clear = 2 * np.minimum(below, above) * _tests(rows) < 1 - CONFIDENCE
    exact = np.where(is_clear, np.sign(below - above), 0)
    is_binomial = (rows["parameters"] == 1) | (rows["mcse"] < NO_SPREAD)
    return np.where(is_binomial, exact, sides(rows, centre))


def bradleys_band(alpha: float) -> tuple[float, float]:
    """The sizes that Bradley's liberal criterion accepts."""
    return 0.5 * alpha, 1.5 * alpha


def _tests(rows: pd.DataFrame) -> int:
    """A row that was chosen as the worst ``among`` several counts for them all."""
    return int(rows["among"].sum()) if "among" in rows else len(rows)
