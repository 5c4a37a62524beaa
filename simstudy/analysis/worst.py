"""The worst parameter of each group, which the group's average can hide."""

from collections.abc import Callable

import numpy as np
import pandas as pd

#: From a measure's values, how bad each is.
BADNESS: dict[str, Callable[[pd.Series], pd.Series]] = {
    "coverage": np.negative,
    "type_1_error": np.positive,
    "bias": np.absolute,
}


def worst_parameters(cells: pd.DataFrame) -> pd.DataFrame:
    """From a summary by parameter, each cell's worst row, and how many it is ``among``."""
    cells = cells[np.isfinite(cells["value"])].astype({"group": "str", "measure": "str"})
    badness = pd.Series(0.0, cells.index)
    for measure, of_values in BADNESS.items():
        badness = badness.mask(cells["measure"] == measure, of_values(cells["value"]))
    by_cell = badness.groupby([cells[key] for key in ("condition", "group", "method", "measure")])
    return cells.assign(among=by_cell.transform("size")).loc[by_cell.idxmax()]
