"""How many replications a condition needs for a target Monte Carlo SE."""

import numpy as np
import pandas as pd

from simstudy.analysis import measures as definitions
from simstudy.analysis.cells import choose, measure_cells
from simstudy.analysis.columns import SummaryOptions, check_choice
from simstudy.analysis.outcomes import with_outcomes_apart
from simstudy.analysis.sorting import SortedTable
from simstudy.contracts import InputError

#: The measures that a design may set a target for: those whose SE falls as 1/√n.
MEASURES = tuple(
    name for name in definitions.MEASURES if not name.startswith(("corrected", "bias_noise"))
)


def replications_needed(
    estimates: pd.DataFrame, measure: str, target_mcse: float, options: SummaryOptions | None = None
) -> dict[int, int]:
    """For each ``condition``, the total number of replications that its least precise cell needs.

    Each method and group's SE is scaled by the 1/√n law. Failed fits are taken to go on at
    their present rate. A cell with too few replications for an SE asks for twice as many. Cells
    in which more replications cannot help, such as coverage without intervals, are passed over,
    and if that leaves none the answer is zero. A target for ``power`` holds for the type I error
    too, so that null conditions have one.
    """
    check_choice("measure", measure, MEASURES)
    if not target_mcse > 0:
        raise InputError(f"The target Monte Carlo SE must be positive, not {target_mcse}.")
    if estimates.empty:
        return {}
    done = estimates.groupby("condition")["replication"].agg(["nunique", "max"]).max(axis=1)
    if measure == "mean":  # where a condition has outcomes, the target is theirs
        outcome = estimates["truth"].isna()
        wanted = outcome | ~outcome.groupby(estimates["condition"]).transform("any")
        estimates = with_outcomes_apart(estimates[wanted])
    by = [name for name in ("condition", "group", "method") if name in estimates]
    definition = definitions.MEASURES[measure]
    chosen = choose(["power", "type_1_error"] if measure == "power" else measure, ())
    cells = measure_cells(SortedTable(estimates, by, (), None, options or SummaryOptions()), chosen)
    value, mcse, n = (cells[name].to_numpy() for name in ("value", "mcse", "n"))

    binomial = (cells["parameters"].to_numpy() == 1) | (mcse < 1e-12)
    if measure == "mean":  # an outcome that is only ever 0 or 1 is a proportion too
        is_binary = estimates["estimate"].isin([0, 1]) | estimates["estimate"].isna()
        binary = is_binary.groupby([estimates[name] for name in by])
        binomial &= binary.transform("all").to_numpy()[cells["row"]]
    if definition.proportion or measure == "mean":
        mcse = np.where(binomial, np.fmax(mcse, cautious_binomial_se(value, n)), mcse)
    condition = estimates["condition"].to_numpy()[cells["row"]]
    so_far, too_few = done[condition].to_numpy(), np.isnan(mcse) & (n > 0) & (n < 3)
    scaled = np.clip(so_far * (mcse / target_mcse) ** 2, 1, 2**53)
    needed = np.select([np.isfinite(mcse), too_few], [np.ceil(scaled), 2 * so_far], 0)
    return pd.Series(needed.astype(int)).groupby(condition).max().to_dict()


def cautious_binomial_se(share: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The SE of a proportion that is moved towards one half, so that it is never zero.

    Two successes and two failures are added (Agresti and Coull). After all or none, the rate is
    taken at its one-sided 95% limit, which is about 3/n.
    """
    with np.errstate(all="ignore"):
        adjusted = (share * n + 2) / (n + 4)
        limit = np.minimum(1 - 0.05 ** (1 / n), 0.5)
        rate = np.where((share == 0) | (share == 1), limit, adjusted)
        return np.sqrt(rate * (1 - rate) / n)
