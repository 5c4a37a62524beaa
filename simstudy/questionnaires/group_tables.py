"""What a fit shows of its groups: their impact, and their items' DIF."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.irt.background import GROUP_MEAN, GROUP_SD
from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.nodes import normal_masses

NODES = np.linspace(-5, 5, 101)
LIMITS = {"estimate": "", "lower": "_lower", "upper": "_upper"}


def impact(parameters: Parameters, estimates: pd.DataFrame) -> pd.DataFrame:
    """A row for each trait in each group but the first."""
    structure, known = parameters.structure, estimates.set_index("parameter")
    rows = [
        {"group": group, "trait": trait}
        | _interval(known, f"{GROUP_MEAN}[{group},{trait}]", "mean")
        | _interval(known, f"{GROUP_SD}[{group},{trait}]", "sd")
        for group in (structure.groups or ())[1:]
        for trait in structure.traits
    ]
    return pd.DataFrame(rows)


def dif(parameters: Parameters, estimates: pd.DataFrame) -> pd.DataFrame:
    """A row for each item and group in which it may differ from the first group."""
    structure, known = parameters.structure, estimates.set_index("parameter")
    if parameters.family.without_dif is None:
        return pd.DataFrame()
    *_, of_slope, of_location = parameters.family.parameters
    rows = []
    for step, group in enumerate((structure.groups or ())[1:]):
        sizes = zip(structure.items, *_effect_sizes(parameters, step + 1), strict=True)
        for item, size, signed in sizes:
            labels = {p.name: p.label(item, step) for p in (of_location, of_slope)}
            labels = {name: label for name, label in labels.items() if label in known.index}
            if not labels:
                continue
            limits = known.loc[list(labels.values())]
            differs = bool(((limits["lower"] > 0) | (limits["upper"] < 0)).any())
            row = {"item": item, "group": group, "differs": differs, "effect_size": size}
            row["signed_difference"] = signed
            for name, label in labels.items():
                row |= _interval(known, label, name)
            rows.append(row)
    return pd.DataFrame(rows)


def _interval(known: pd.DataFrame, label: str, name: str) -> dict[str, float]:
    return {name + suffix: known.at[label, column] for column, suffix in LIMITS.items()}


def _effect_sizes(parameters: Parameters, group: int) -> tuple[NDArray, NDArray]:
    """By item, over a group's persons: d_MACS, and the mean difference in the expected answer.

    d_MACS (Nye and Drasgow, 2011) is the root mean square of that difference, over the pooled SD
    of the two groups' answers.
    """
    home, masses = parameters.structure.home, normal_masses(NODES)
    variances = []
    for each in (0, group):
        own = parameters.of_group(each)
        theta = (parameters.group_mean(each)[:, None] + own.sd[:, None] * NODES)[home]
        shares = own.probabilities(theta) @ masses
        codes = np.arange(len(shares))
        variances.append(codes**2 @ shares - (codes @ shares) ** 2)
    difference = own.expected(theta) - parameters.expected(theta)
    return np.sqrt(difference**2 @ masses / np.mean(variances, 0)), difference @ masses
