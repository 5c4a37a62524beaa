"""Explaining why stored fits no longer answer to a design.

Results are stored under the hash of all that they depend on, so old and new cannot mix. This
module notices when an edit would therefore repeat work, so that the user is asked first.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product

from simstudy.design.identity import canonical
from simstudy.design.layout import STREAM, Cell, Condition, Layout, Method, PartKind, Parts

MOST_CAUSES_SHOWN = 10
MOST_CONDITIONS_SHOWN = 4
_FORMAT_1 = "simstudy 0.1 stored these fits, and its record of your code cannot be compared"


@dataclass
class Changes:
    """The causes, and the labels and number of the stored fits that they touch.

    ``earlier_conditions`` and ``earlier_methods`` have, by position in the new layout, the entries
    that it displaces. A condition's comes with its own layout.
    """

    causes: dict[str, None] = field(default_factory=dict)
    methods: dict[str, None] = field(default_factory=dict)
    conditions: dict[str, None] = field(default_factory=dict)
    fits: int = 0
    earlier_conditions: dict[int, tuple[Layout, Condition]] = field(default_factory=dict)
    earlier_methods: dict[int, Method] = field(default_factory=dict)

    def __str__(self) -> str:
        causes = "".join(f"  - {cause}\n" for cause in list(self.causes)[:MOST_CAUSES_SHOWN])
        conditions = list(self.conditions)
        if len(conditions) > MOST_CONDITIONS_SHOWN:
            conditions[MOST_CONDITIONS_SHOWN:] = ["..."]
        return (
            f"{causes}This touches {self.fits:,} stored fits, of {', '.join(self.methods)} "
            f"in {len(self.conditions):,} condition(s): {'; '.join(conditions)}."
        )


def find_changes(
    new: Layout,
    accepted: set[Cell],
    earlier: Iterable[Layout],
    stored_fits: Counter[Cell],
    changed_inputs: Callable[[str], Mapping[str, str | None]],
) -> Changes:
    """Match the cells of ``new`` that are not ``accepted`` with the stored ones they displace.

    A cell is a condition and a method. It displaces one that has the same method name and
    either the same settings or the same level labels.
    """
    changes = Changes()
    matched = set(accepted)
    for old in earlier:
        counterparts = product(_old_conditions(new, old), _old_methods(new, old))
        for (c, old_condition), (m, old_method) in counterparts:
            condition, method = new.conditions[c], new.methods[m]
            displaced = stored_fits[old_condition.key, old_method.key]
            if not displaced or (condition.key, method.key) in matched:
                continue
            matched.add((condition.key, method.key))
            changes.fits += displaced
            changes.methods[method.name] = None
            changes.conditions[new.describe(condition)] = None
            if old_condition.key != condition.key and c not in changes.earlier_conditions:
                changes.earlier_conditions[c] = old, old_condition
                parts = old.parts | old_condition.parts, new.parts | condition.parts
                inputs = changed_inputs(old.generator.key)
                changes.causes |= dict.fromkeys(_causes(*parts, inputs, "", old.is_format_1))
            if old_method.key != method.key and m not in changes.earlier_methods:
                changes.earlier_methods[m] = old_method
                parts = old_method.parts, method.parts
                inputs = changed_inputs(old_method.key)
                place = f"in the method {method.name}, "
                changes.causes |= dict.fromkeys(_causes(*parts, inputs, place, old.is_format_1))
    return changes


def _old_conditions(new: Layout, old: Layout) -> Iterator[tuple[int, Condition]]:
    """Positions in ``new``, each with the old condition that has its settings or its labels."""
    by_identity = {condition.identity: condition for condition in old.conditions}
    by_levels = {canonical(old.levels_of(condition)): condition for condition in old.conditions}
    for position, condition in enumerate(new.conditions):
        if condition.identity in by_identity:
            yield position, by_identity[condition.identity]
        elif (levels := canonical(new.levels_of(condition))) in by_levels:
            yield position, by_levels[levels]


def _old_methods(new: Layout, old: Layout) -> list[tuple[int, Method]]:
    """Positions in ``new``, each with the old method that has its name."""
    by_name = {method.name: method for method in old.methods}
    return [(i, by_name[name]) for i, name in enumerate(new.method_names) if name in by_name]


def _causes(
    old: Parts, new: Parts, inputs: Mapping[str, str | None], place: str, is_format_1: bool
) -> list[str]:
    """Edits come before what merely follows from them, such as a name that is no longer used."""
    edits = [
        f"{place}the file {name} {'has changed' if digest else 'is missing'}"
        for name, digest in inputs.items()
    ]
    consequences = []
    for part in old | new:
        if old.get(part) == new.get(part) or part == STREAM:
            continue
        subject = place + part.label
        if is_format_1 and part.is_digest and not (part.kind is PartKind.FILE and part in new):
            consequences.append(_FORMAT_1)
        elif part not in old:
            consequences.append(f"{subject} is new")
        elif part not in new:
            consequences.append(f"{subject} is no longer used")
        elif part.is_digest:
            edits.append(f"{subject} has changed")
        else:
            edits.append(f"{subject} was {old[part]:.80} and is now {new[part]:.80}")
    if edits or consequences:
        return edits + consequences
    if old != new:
        return ["the common random numbers have changed"]
    return [f"{place}a spot check has found other results since these were stored"]
