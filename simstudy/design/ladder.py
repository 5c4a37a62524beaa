"""The levels among which ``[solve]`` searches.

Each is an ordinary condition, with its own random streams. Most never get a replication.
"""

import math
from collections.abc import Sequence

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.layout import Layout
from simstudy.design.schema import Design

LEVELS_IN_A_DECADE = 100
#: Where ratios would give fewer levels than the first number, there are so many equal steps.
FEWEST_LEVELS, EQUAL_STEPS = 50, 200
FEWEST_WHOLE_LEVELS = 4
#: The first round spreads this many replications on each of this many levels.
FIRST_REPLICATIONS, FIRST_LEVELS = 10, 6


def solved_factor(design: Design) -> dict[str, list[float]]:
    """The factor that ``[solve]`` adds, if any, with its levels."""
    if design.solve is None:
        return {}
    name, shared = design.solve.factor, design.common_random_numbers
    if any(name in table for table in (design.data, design.factors, *design.conditions)):
        raise InputError(f"[solve] chooses `{name}`. Remove its other values.", "solve.factor")
    if any(name in rule for rule in design.exclude):
        raise InputError(f"[solve] chooses `{name}`. Narrow `between` instead.", "exclude")
    if shared is True or (isinstance(shared, list | tuple) and name in shared):
        raise InputError(
            f"[solve] needs independent levels of `{name}`. List only other factors.",
            "common_random_numbers",
        )
    levels = ladder(*design.solve.between)
    if len(levels) < FEWEST_WHOLE_LEVELS:
        raise InputError(
            "whole numbers mean whole levels, and these leave too few. Widen the range, or "
            "write decimals, as in [0.0, 1.0].",
            "solve.between",
        )
    return {name: levels}


def ladder(low: float, high: float) -> list[float]:
    """Levels about 2% apart. Those between the ends stay the same when the ends move."""
    steps = range(0)
    if low > 0:
        first, last = (math.log10(end) * LEVELS_IN_A_DECADE for end in (low, high))
        steps = range(math.ceil(first), math.ceil(last))
    if len(steps) >= FEWEST_LEVELS:
        inner = [float(f"{10 ** (step / LEVELS_IN_A_DECADE):.3g}") for step in steps]
    else:
        inner = [float(f"{level:.10g}") for level in np.linspace(low, high, EQUAL_STEPS + 1)]
    kind = round if isinstance(low, int) and isinstance(high, int) else float
    return sorted({kind(level) for level in (low, high, *inner) if low <= level <= high})


def first_levels(levels: Sequence[float]) -> np.ndarray:
    """The positions of those that a search begins with."""
    spread = np.geomspace if levels[0] > 0 else np.linspace
    wanted = spread(levels[0], levels[-1], FIRST_LEVELS)
    return abs(np.array(levels) - wanted[:, None]).argmin(axis=1)


def first_search_round(layout: Layout) -> np.ndarray:
    """Each condition's replications. The solved factor is the last."""
    chosen = first_levels(list(layout.factors.values())[-1])
    return FIRST_REPLICATIONS * np.isin([each.levels[-1] for each in layout.conditions], chosen)
