"""From a study's estimates to the `Solution` of each condition, method and group."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.cells import choose, measure_cells
from simstudy.analysis.columns import SummaryOptions
from simstudy.analysis.measures import MEASURES
from simstudy.analysis.moments import Array
from simstudy.analysis.outcomes import with_outcomes_apart
from simstudy.analysis.precision import cautious_binomial_se
from simstudy.analysis.solving import Curve, Search, Solution
from simstudy.analysis.sorting import SortedTable
from simstudy.checking import unknown


def search_of(positions: Array) -> Array:
    """Number the conditions by their levels of all factors but the last, which is solved for."""
    return np.unique(positions[:, :-1], axis=0, return_inverse=True)[1]


def solutions(
    chunks: Iterable[pd.DataFrame],
    positions: Array,
    ladder: Sequence[float],
    solve: Mapping[str, Any],
    options: SummaryOptions,
) -> Iterator[tuple[int, str, str, Solution]]:
    """Each method and group's solution, with a condition that stands for the other factors.

    Parameters
    ----------
    chunks : estimates, each with its ``condition``.
    positions : (conditions, factors), the position of each level. The solved factor is the last.
    ladder : that factor's levels.
    solve : the design's table.
    """
    parts = [
        _cells(_with_parameter_apart(chunk, solve.get("group")), solve["measure"], options)
        for chunk in chunks
    ]
    if not parts:
        return
    cells = pd.concat(parts, ignore_index=True).astype({"method": "str", "group": "str"})
    if group := solve.get("group"):
        if group not in set(cells["group"]):
            raise unknown("group in [solve]", group, cells["group"].unique(), "solve.group")
        cells = cells[cells["group"] == group]
    elif (has_value := cells["value"].notna().groupby(cells["group"]).transform("any")).any():
        cells = cells[has_value]
    others = search_of(positions)
    cells = cells.assign(
        others=others[cells["condition"]], level=np.take(ladder, positions[cells["condition"], -1])
    )
    search = Search(ladder, solve["target"], solve["tolerance"])
    for (_, method, group), rows in cells.groupby(["others", "method", "group"], sort=False):
        known = rows[np.isfinite(rows["value"] + rows["mcse"])].sort_values("level")
        if known.empty:
            solution = Solution(note=rows["note"].iloc[0])
        else:
            solution = search.solve(Curve(*(known[c].to_numpy() for c in Curve.__match_args__)))
        yield int(rows["condition"].iloc[0]), method, group, solution


def _with_parameter_apart(chunk: pd.DataFrame, name: str | None) -> pd.DataFrame:
    """If the name is a parameter's and no group's, that parameter becomes a group."""
    is_named = chunk["parameter"] == name
    if not is_named.any() or (chunk["group"] == name).any():
        return chunk
    return chunk[is_named].assign(group=name)


def _cells(chunk: pd.DataFrame, measure: str, options: SummaryOptions) -> pd.DataFrame:
    by = ["condition", "group", "method"]
    table = SortedTable(with_outcomes_apart(chunk), by, (), None, options)
    cells = measure_cells(table, choose(measure, ()), without_bias=True)
    if MEASURES[measure].proportion:
        is_flat = cells["mcse"] < 1e-12
        floor = cautious_binomial_se(cells["value"].round().to_numpy(), cells["n"].to_numpy())
        cells["mcse"] = cells["mcse"].mask(is_flat, floor)
    return pd.concat([table.labels(cells.pop("row")), cells], axis=1)
