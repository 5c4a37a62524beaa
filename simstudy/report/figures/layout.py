"""Which factor goes where in a measure's figure: on x, in colours, or in panels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.columns import check_choice
from simstudy.contracts import InputError
from simstudy.report.figures.measured import Measured

PLACES = ("x", "color", "rows", "columns")
MOST_COLOURS = 8
MOST_LEVELS_IN_COLOUR = 6  # of a factor
ABSENT = -1  # the level of an option in a method that does not vary it

type Place = str | Sequence[str] | None


@dataclass(frozen=True)
class Layout:
    """The factors, options, "method" and "group" in each place. ``x`` has at most one.

    Attributes
    ----------
    levels : of each of those.
    codes : for each of the ``points``, the position of its level in each. A method that does not
        vary an option is repeated at all of its levels, unless those are colours.
    is_chosen : whether the user has placed anything.
    """

    data: Measured
    levels: Mapping[str, Sequence[Any]]
    points: pd.DataFrame
    codes: pd.DataFrame
    x: list[str]
    color: list[str]
    rows: list[str]
    columns: list[str]
    is_chosen: bool

    @classmethod
    def of(cls, data: Measured, **given: Place) -> Layout:
        """What is not ``given`` goes where the design's ``[report]`` puts it, or where it suits."""
        levels, codes = _dimensions(data)
        places = _chosen_places(data, given, list(levels))
        is_chosen = any(places.values())
        _fill(places, data, codes)
        points = data.rows.reset_index(drop=True)
        for name in {*places["x"], *places["rows"], *places["columns"]} & set(
            data.study.grid.options
        ):
            every = sorted(set(codes[name]) - {ABSENT})
            spread = codes[name].map({ABSENT: every} | {code: [code] for code in every})
            codes = codes.assign(**{name: spread}).explode(name).astype(int)
        points = points.loc[codes.index].reset_index(drop=True)
        return cls(
            data, levels, points, codes.reset_index(drop=True), **places, is_chosen=is_chosen
        )

    def combinations(self, names: Sequence[str]) -> tuple[np.ndarray, list[str], np.ndarray]:
        """Of some names' levels: each point's combination, and each one's title and positions."""
        distinct, index = np.unique(self.codes[list(names)].to_numpy(), axis=0, return_inverse=True)
        if names == ["group"]:  # a group without rows keeps its panel, which says so
            distinct, index = (
                np.arange(len(self.data.groups))[:, None],
                self.codes["group"].to_numpy(),
            )
        titles = [
            ", ".join(
                self.title(name, code)
                for name, code in zip(names, row, strict=True)
                if code != ABSENT
            )
            for row in distinct
        ]
        return index, titles or [""], distinct

    def title(self, name: str, code: int) -> str:
        label = self.data.study.label
        level = label(self.levels[name][code])
        return level if name in ("method", "group") else f"{label(name)} = {level}"


def _dimensions(data: Measured) -> tuple[dict[str, Sequence[Any]], pd.DataFrame]:
    grid, rows = data.study.grid, data.rows.reset_index(drop=True)
    families = list(dict.fromkeys(map(grid.family, grid.methods)))
    levels: dict[str, Sequence[Any]] = {**grid.factors, "method": families, "group": data.groups}
    codes = {name: grid.level_of(name, rows["condition"]) for name in grid.factors}
    codes["method"] = [families.index(grid.family(method)) for method in rows["method"]]
    codes["group"] = pd.Index(data.groups).get_indexer(rows["group"])
    for option, values in grid.options.items():
        levels[option] = labels = grid.levels_of(option)
        codes[option] = [labels.index(values[m]) if m in values else ABSENT for m in rows["method"]]
    return levels, pd.DataFrame(codes, dtype=int)


def _chosen_places(
    data: Measured, given: Mapping[str, Place], known: list[str]
) -> dict[str, list[str]]:
    """A keyword takes its names away from wherever the design has put them."""
    grid = data.study.grid

    def listed(names: Place) -> list[str]:
        return list(map(grid.column_named, [names] if isinstance(names, str) else names or []))

    places = {place: listed(given.get(place)) for place in PLACES}
    taken = [name for names in places.values() for name in names]
    for place, names in places.items():
        for name in names:
            check_choice(place, name, [k for k in known if k != "group" or place in PLACES[2:]])
            if taken.count(name) > 1:
                raise InputError(f"{name!r} has two places in the figure. Give it one.", place)
    if len(places["x"]) > 1:
        raise InputError("x takes one factor. Put the others in color, rows or columns.", "x")
    return {
        place: names or [n for n in listed(data.study.report.get(place)) if n not in taken]
        for place, names in places.items()
    }


def _fill(places: dict[str, list[str]], data: Measured, codes: pd.DataFrame) -> None:
    """Give a place to all else that varies, and to the group."""
    sizes = codes.mask(codes == ABSENT).nunique()
    options = data.study.grid.options
    for names in places.values():  # as with an effect size, in a figure of type I error
        names[:] = [name for name in names if sizes[name] > 1 or name == "group"]
    placed = {name for names in places.values() for name in names}
    free = [name for name in codes if sizes[name] > 1 and name not in {*placed, "group"}]
    free.sort(key=lambda name: sizes[name])

    def take(place: str, name: str) -> None:
        places[place].append(name)
        free.remove(name)

    if not places["x"] and free:
        factors = [name for name in free if name != "method"]
        if not factors or ("method" in free and sizes["method"] > MOST_COLOURS):
            take("x", "method")
        else:
            take("x", max(reversed(factors), key=lambda name: _explained(data, codes, name)))
    if places["color"] in ([], ["method"]):
        if "method" in free:
            take("color", "method")
        for name in [name for name in free if name in options]:
            if len(codes[[*places["color"], name]].drop_duplicates()) <= MOST_COLOURS:
                take("color", name)
        if not places["color"] and free and sizes[free[0]] <= MOST_LEVELS_IN_COLOUR:
            take("color", free[0])
    if "group" not in placed and (len(data.groups) > 1 or not (free or places["columns"])):
        places["rows" if places["columns"] else "columns"].insert(0, "group")
    if free and not places["columns"]:
        take("columns", free[-1])
    places["rows"] += free


def _explained(data: Measured, codes: pd.DataFrame, name: str) -> float:
    """The share of the variation that a main effect explains, summed over the groups."""
    values, group = pd.Series(data.rows["value"].to_numpy(), codes.index), codes["group"]
    total = ((values - values.groupby(group).transform("mean")) ** 2).groupby(group).sum()
    values = values.where(codes[name] != ABSENT)
    effect = values.groupby([group, codes[name]]).transform("mean")
    effect -= values.groupby(group).transform("mean")
    return float(((effect**2).groupby(group).sum() / total.where(total > 0)).sum())
