"""Rules that set a kind of item parameter as a whole, where a distribution draws each by itself."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from simstudy.checking import Checked, unknown
from simstudy.contracts import InputError
from simstudy.irt.items.family import Family, Parameter, Roles
from simstudy.irt.structure import Structure

Number = Annotated[float, Field(strict=True)]


class EvenSpacing(Checked):
    """Within each trait, values at equal steps from the ``first`` item's to the ``last`` one's."""

    name: ClassVar[str] = "even"

    first: Number = -2.0
    last: Number = 2.0

    def check(self, family: Family, parameter: Parameter) -> None:
        if parameter.count is not None:
            raise InputError(
                f"An item has several {parameter.group}s, so they cannot be spaced evenly over "
                "the items. List them, or give a distribution."
            )
        if parameter.positive and min(self.first, self.last) <= 0:
            raise InputError(f"A {parameter.group} is positive. Set `first` and `last` above 0.")

    def values(self, structure: Structure, rngs: Sequence[np.random.Generator]) -> NDArray:
        """(1, items). A trait's only item lies halfway."""
        steps = np.bincount(structure.home)[structure.home] - 1
        share = np.where(steps > 0, structure.slot / np.maximum(steps, 1), 0.5)
        return (self.first + share * (self.last - self.first))[None]


class RobertsRecursion(Checked):
    """Thresholds drawn from the last one down, after Roberts, Donoghue and Laughlin (2002).

    τ_C ~ uniform(low, high), and τₖ₋₁ = τₖ − gap + eₖ₋₁ with e ~ normal(0, sd²).
    """

    name: ClassVar[str] = "roberts"

    low: Number = -1.4
    high: Number = -0.4
    gap: Number = 0.25
    sd: Annotated[Number, Field(ge=0)] = 0.2

    def check(self, family: Family, parameter: Parameter) -> None:
        if not is_unfolding_threshold(family, parameter):
            raise InputError(
                "Roberts' recursion makes the thresholds of an unfolding model, not the "
                f"{parameter.group}s of the {family.name} model. Give a list or a distribution."
            )
        if self.low > self.high:
            raise InputError("Make `low` no larger than `high`.")

    def values(self, structure: Structure, rngs: Sequence[np.random.Generator]) -> NDArray:
        """(steps, items), from one stream for each step. An item's unused steps come last."""
        count = len(structure.items)
        last = rngs[0].uniform(self.low, self.high, count)
        changes = [rng.normal(-self.gap, self.sd, count) for rng in rngs[1:]]
        downwards = np.cumsum([last, *changes], axis=0)
        below_last = np.array(structure.categories) - 2 - np.arange(len(rngs))[:, None]
        return np.take_along_axis(downwards, below_last.clip(0), axis=0)


Rule = EvenSpacing | RobertsRecursion
RULES: dict[str, type[Rule]] = {rule.name: rule for rule in (EvenSpacing, RobertsRecursion)}


def is_rule(stated: Any) -> bool:
    """Whether a setting names a rule, as in ``"even"`` or ``{ rule = "even", first = -3 }``."""
    return isinstance(stated, str) or (isinstance(stated, Mapping) and "rule" in stated)


def read_rule(stated: str | Mapping[str, Any], family: Family, parameter: Parameter) -> Rule:
    """The rule that a setting names for a parameter."""
    key = f"{parameter.group}s"
    arguments = {"rule": stated} if isinstance(stated, str) else dict(stated)
    name = arguments.pop("rule")
    if not isinstance(name, str) or name not in RULES:
        error = unknown("rule", name, list(RULES), key)
        raise InputError(
            f'{error} A distribution is a table, as in {{ distribution = "uniform", low = 0.5, '
            "high = 2 }.",
            key,
        )
    try:
        rule = RULES[name].read(arguments)
        rule.check(family, parameter)
    except InputError as error:
        raise InputError(str(error), key) from None
    return rule


def is_unfolding_threshold(family: Family, parameter: Parameter) -> bool:
    """Whether it is like the GGUM's τ: one for each step, and a signed length along the trait."""
    by_step = parameter.count is not None and parameter.steps(4) == 3
    return family.unfolding and by_step and parameter.role == "distance"


def with_threshold_trend(
    items: NDArray, family: Family, structure: Structure, trend: float
) -> NDArray:
    """Items (rows, items) whose thresholds deepen away from the centre: τₖ − trend·|δ|."""
    rows = family.rows(max(structure.categories))
    thresholds = np.array([is_unfolding_threshold(family, row.parameter) for row in rows])
    if not thresholds.any():
        raise InputError(
            f"The {family.name} model has no unfolding thresholds to tie to its locations. Remove "
            "this key.",
            "threshold_trend",
        )
    locations = items[Roles(rows).location.argmax()]
    tied = thresholds[:, None] & family.present(structure.categories)
    return items - tied * trend * np.abs(locations)
