"""Showing the elements of labelled arrays under their labels.

An element is stored under its position, as ``beta[1]``, with an alias such as ``beta[age]`` if a
pandas object gave one. So a method that returns a plain array still pairs with one that does not.
"""

import numpy as np
import pandas as pd


def with_aliases(
    parameter: pd.Categorical, alias: pd.Categorical, condition: np.ndarray
) -> pd.Categorical:
    """A row without an alias takes the one that its position has, if only one, in its condition."""
    if list(alias.categories) == [""]:
        return parameter
    rows = pd.DataFrame({"condition": condition, "parameter": parameter, "alias": alias})
    kinds = rows.drop_duplicates().astype({"parameter": "str", "alias": "str"})
    given = kinds["alias"].where(kinds["alias"] != "")
    of_position = given.groupby([kinds["condition"], kinds["parameter"]])
    shared = of_position.transform("first").where(of_position.transform("nunique") == 1)
    codes, names = pd.factorize(given.fillna(shared).fillna(kinds["parameter"]))
    kind = rows.groupby(list(rows), sort=False).ngroup()
    return pd.Categorical.from_codes(codes[kind], names)
