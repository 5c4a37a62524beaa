"""Items that work differently in different groups.

Any response function gains two parameters for each group but the first: the logarithm of the ratio
of the group's slope to the first group's, and a shift of the item along the trait. They are
reported as differences in the family's own parameters, such as `dif_alpha` and `dif_delta`.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.distributions import Distribution
from simstudy.irt.items.family import Array, Family, Parameter, Roles

GROUP = "dif"
# Where anchor items hold the groups on one scale.
ANCHORED = Distribution("normal", (0.0, 0.5)), Distribution("normal", (0.0, 1.0))
# Where none do, moving all items alike looks the same as moving the group. These priors settle it:
# most items differ by next to nothing, and the long tails leave the others free to differ.
SPARSE = Distribution("student-t", (3.0, 0.0, 0.12)), Distribution("student-t", (1.0, 0.0, 0.1))


@lru_cache(64)
def with_dif(family: Family, groups: tuple[str, ...]) -> Family:
    """The family with the parameters of these ``groups``. Its function is the first group's."""
    others = groups[1:]
    names = f"dif_{family.parameters[0].name}", f"dif_{_placing(family).name}"

    def log_weights(theta: Array, categories: Array, **parameters: Any) -> Any:
        shared = {name: value for name, value in parameters.items() if name not in names}
        return family.log_weights(theta, categories, **shared)

    slope = Parameter(
        names[0], GROUP, "constant", ANCHORED[0], lambda _: len(others), step_names=others
    )
    shift = replace(slope, name=names[1], role="shift", prior=ANCHORED[1])
    parameters = (*family.parameters, slope, shift)
    return replace(family, log_weights=log_weights, parameters=parameters, without_dif=family)


def _placing(family: Family) -> Parameter:
    return next(p for p in family.parameters if p.role in ("location", "intercept"))


def split(roles: Roles, items: Array) -> tuple[Array, Array, Array]:
    """Rows of items as the first group's, the others' log slope ratios, and their shifts."""
    others = roles.groups - 1
    first = len(items) - 2 * others
    return items[:first], items[first : first + others], items[first + others :]


def by_group(roles: Roles, items: Array) -> Array:
    """Each group's own items, (plain rows, groups, ...), from (rows, ...). Both unconstrained."""
    xp, plain = items.__array_namespace__(), roles.without_dif
    first, *differences = split(roles, items)
    log_ratio, shift = (xp.concatenate([xp.zeros_like(first[:1]), each]) for each in differences)
    slope, *others = plain.rescale(first[:, None], -shift, 0 * shift)
    # A steeper item turns about the point where it is placed.
    others = [
        row * xp.exp(log_ratio) if is_intercept else row
        for row, is_intercept in zip(others, plain.intercept[1:], strict=True)
    ]
    return xp.stack([slope + log_ratio, *others])


def as_differences(roles: Roles, items: NDArray) -> NDArray:
    """Constrained items (rows, ...), whose DIF rows become differences from the first group."""
    if roles.groups == 1:
        return items
    first, log_ratio, shift = split(roles, items)
    slope, place = first[0], first[placing_row(roles)]
    if roles.intercept.any():
        shift = place * np.expm1(log_ratio) + slope * np.exp(log_ratio) * shift
    return np.concatenate([first, slope * np.expm1(log_ratio), shift])


def from_differences(roles: Roles, items: NDArray) -> NDArray:
    """The inverse of `as_differences`."""
    if roles.groups == 1:
        return items
    first, of_slope, shift = split(roles, items)
    slope, place = first[0], first[placing_row(roles)]
    if roles.intercept.any():
        shift = (place + shift) / (slope + of_slope) - place / slope
    return np.concatenate([first, np.log1p(of_slope / slope), shift])


def placing_row(roles: Roles) -> int:
    return int((roles.location | roles.intercept).argmax())
