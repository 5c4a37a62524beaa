"""What defines a kind of item: a response function, its parameters and their priors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.distributions import Distribution, Prior
from simstudy.irt.structure import Structure
from simstudy.irt.unconstraining import Array

StatedRole = Literal[
    "slope", "location", "distance", "gap", "intercept", "general_slope", "constant"
]
Role = Literal[StatedRole, "shift"]  # a shift is a group's difference in an item's location
ROLES: tuple[Role, ...] = get_args(StatedRole)
POSITIVE_ROLES = ("slope", "gap", "general_slope")
# A function of (step, steps) lets each threshold have its own distribution.
Stated = Prior | Callable[[int, int], Prior]


@dataclass(frozen=True, eq=False)
class Parameter:
    """One kind of item parameter.

    Attributes
    ----------
    name, group : as they appear in tables, such as "alpha" and "slope".
    role : how it follows a change of the trait's origin and unit. A *slope* is positive and
        multiplies the trait. A *location* is a point on the trait. A *distance* is a length along
        it, of either sign, and a *gap* is a positive one. An *intercept* is subtracted from the
        slope times the trait. A *general_slope* is positive and multiplies a general ability.
        That, and a *constant*, do not change.
    prior : the default prior.
    count : how many an item with that many categories has. None means one, without an index.
    truth : what the generator draws from by default. None means the prior.
    presets : other priors, by the name that a method's ``priors`` option gives.
    bounds : of a constant, such as a probability. They hold for true values and for every prior.
    shared : whether all of a trait's items have the same value.
    step_names : what labels call its steps, in place of their numbers.
    """

    name: str
    group: str
    role: Role
    prior: Stated
    count: Callable[[int], int] | None = None
    truth: Distribution | Callable[[int, int], Distribution] | None = None
    presets: Mapping[str, Stated] = field(default_factory=dict)
    bounds: tuple[float, float] = (-np.inf, np.inf)
    shared: bool = False
    step_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.role not in get_args(Role):
            raise InputError(
                f"`{self.name}` has the unknown role {self.role!r}. Use one of: {', '.join(ROLES)}."
            )

    @property
    def positive(self) -> bool:
        return self.role in POSITIVE_ROLES

    def steps(self, categories: int) -> int:
        return 1 if self.count is None else self.count(categories)

    def label(self, owner: str, step: int) -> str:
        if self.count is None:
            return f"{self.name}[{owner}]"
        return f"{self.name}[{owner},{self.step_names[step] if self.step_names else step + 1}]"

    def owners(self, structure: Structure) -> tuple[str, ...]:
        """By item, what its value is labelled with: the item, or the trait that shares it."""
        return (
            tuple(structure.traits[t] for t in structure.home) if self.shared else structure.items
        )


class Row(NamedTuple):
    """One row of an array of item parameters, such as the second threshold."""

    parameter: Parameter
    step: int


@dataclass(frozen=True, eq=False)
class Family:
    """A response function with its parameters, the slope first.

    ``log_weights(theta, categories, **parameters)`` returns one array per category: its log
    probability, up to a term that all categories share. The arguments broadcast against each
    other. A counted parameter arrives as a list, as long as the test's richest item needs, and
    weights beyond an item's own ``categories`` are ignored.

    A family with a general slope also takes the keyword ``general``, that ability's value.

    Parameters
    ----------
    name : as it appears in messages and saved fits.
    log_weights : the response function.
    parameters : each kind of item parameter.
    unfolding : whether only the distance between trait and location matters. Then a trait's
        direction is arbitrary, and estimators search both sides for each item's location.
    binary : whether items must have two categories.
    without_general : for a family whose last parameter is a general slope, the one that it becomes
        when that slope is 0.
    fixed_slope : the slope of every item, in a family that does not let them differ.
    without_dif : for a family that `dif.with_dif` made, the one that it was made from.
    """

    name: str
    log_weights: Callable[..., Sequence[Array]]
    parameters: Sequence[Parameter]
    unfolding: bool = False
    binary: bool = False
    without_general: Family | None = None
    fixed_slope: float | None = None
    without_dif: Family | None = None

    def __post_init__(self) -> None:
        roles = [parameter.role for parameter in self.parameters]
        if roles[0] != "slope" or self.parameters[0].count is not None:
            raise ValueError(f"List the slope first among the parameters of {self.name!r}.")

    @property
    def names(self) -> set[str]:
        return {parameter.name for parameter in self.parameters}

    @property
    def specific(self) -> Family:
        """The family of the same items when they measure their own trait alone, in one group."""
        return self.without_general or self.without_dif or self

    def has_items_of(self, other: Family) -> bool:
        """Whether item parameters mean the same in both, as in the 2PL and Rasch's model."""
        one, other = self.specific, other.specific
        is_kin = one.name == other.name or one.log_weights is other.log_weights
        return is_kin and [p.name for p in one.parameters] == [p.name for p in other.parameters]

    @property
    def has_general_slope(self) -> bool:
        return any(parameter.role == "general_slope" for parameter in self.parameters)

    def rows(self, categories: int) -> list[Row]:
        return [Row(p, step) for p in self.parameters for step in range(p.steps(categories))]

    def present(self, categories: Sequence[int]) -> NDArray[np.bool_]:
        """Which rows each item has: (rows, items)."""
        rows = self.rows(max(categories))
        return np.array([[step < p.steps(n) for n in categories] for p, step in rows])

    def category_weights(
        self,
        theta: Array,
        values: Sequence[Array],
        categories: NDArray,
        most: int | None = None,
        general: Array | None = None,
    ) -> Sequence[Array]:
        """Each category's log weight, from the rows of ``values`` that ``most`` categories need.

        A category that an item lacks gets a weight that is zero in floating point, but whose
        logarithm is finite, so that multiplying it by a count of zero is harmless.
        """
        xp = values[0].__array_namespace__()
        most, rows, named = int(most or categories.max()), iter(values), {}
        for p in self.parameters:
            steps = [next(rows) for _ in range(p.steps(most))]
            named[p.name] = steps[0] if p.count is None else steps
        if self.has_general_slope:
            if general is None:
                raise TypeError(f"{self.name} items need the general ability too.")
            named["general"] = general
        if categories.min() == most:
            return xp.broadcast_arrays(*self.log_weights(theta, most, **named))
        weights = self.log_weights(theta, categories, **named)
        return xp.broadcast_arrays(
            *(xp.where(z < categories, w, -1e30) for z, w in enumerate(weights))
        )

    def masked_log_weights(
        self,
        theta: NDArray,
        values: NDArray,
        categories: NDArray,
        most: int | None = None,
        general: NDArray | None = None,
    ) -> NDArray:
        """`category_weights` as one NumPy array: (categories, ...)."""
        return np.stack(self.category_weights(theta, list(values), categories, most, general))

    def probabilities(
        self, theta: NDArray, values: NDArray, categories: NDArray, general: NDArray | None = None
    ) -> NDArray:
        """Category probabilities in float64: (categories, ...)."""
        weights = self.masked_log_weights(
            theta, np.asarray(values, float), categories, None, general
        )
        weights = np.exp(weights - weights.max(0))
        return weights / weights.sum(0)


def resolve(stated: Any, step: int, steps: int) -> Any:
    """The distribution that `Stated` gives to one step."""
    return stated(step, steps) if callable(stated) else stated


class Roles:
    """How an array of item parameters, rows first, follows a change of the trait's scale.

    Estimators work with *unconstrained* values, in which positive parameters are logarithms.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self.names = tuple(row.parameter.role for row in rows)
        role = np.array(self.names)
        self.location = role == "location"
        self.distance = role == "distance"
        self.shift = role == "shift"
        self.signed = self.location | self.shift  # these turn with an unfolding trait
        self.linear = self.signed | self.distance
        self.groups = 1 + int(self.shift.sum())  # for which the items have parameters
        self.intercept = role == "intercept"
        self.positive = np.isin(role, POSITIVE_ROLES)
        self.power = np.select([role == "slope", role == "gap"], [-1, 1], 0).astype(np.int8)

    def __repr__(self) -> str:
        return f"Roles{self.names}"

    @property
    def without_dif(self) -> Roles:
        return Roles(self._rows[: len(self._rows) - 2 * (self.groups - 1)])

    @property
    def location_row(self) -> int:
        """That of an unfolding item's location."""
        return int(self.location.argmax())

    def constrain(self, values: Array) -> Array:
        xp, positive = values.__array_namespace__(), by_row(self.positive, values)
        return xp.where(positive, xp.exp(xp.where(positive, values, 0)), values)

    def unconstrain(self, values: Array) -> Array:
        xp, positive = values.__array_namespace__(), by_row(self.positive, values)
        return xp.where(positive, xp.log(xp.where(positive, values, 1)), values)

    def rescale(self, values: Array, shift: Array, log_scale: Array) -> Array:
        """Unconstrained values of the same items after θ → (θ − shift)·exp(log_scale)."""
        xp = values.__array_namespace__()
        factor = xp.where(by_row(self.linear, values), xp.exp(log_scale), 1)
        centred = xp.where(by_row(self.location, values), values - shift, values)
        if self.intercept.any():
            centred = centred - by_row(self.intercept, values) * xp.exp(values[0]) * shift
        return centred * factor + by_row(self.power, values) * log_scale

    def reflect(self, values: Array, sign: Array) -> Array:
        """The same unfolding items after θ → sign·θ."""
        xp = values.__array_namespace__()
        return xp.where(by_row(self.signed, values), sign * values, values)


def by_row(flags: NDArray, like: Array) -> NDArray:
    """A (rows,) array shaped to broadcast against one that has rows first."""
    return flags.reshape(-1, *[1] * (like.ndim - 1))
