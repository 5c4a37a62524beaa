"""Reading the persons' groups and covariates from the columns that are not items."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.checking import suggest
from simstudy.contracts import InputError
from simstudy.irt.data import MISSING
from simstudy.irt.identification import MAX_GROUPS
from simstudy.irt.io.responses.coding import Coding
from simstudy.irt.io.responses.options import ReadingOptions
from simstudy.irt.io.responses.questionnaire import Questionnaire
from simstudy.irt.io.sheets import folded, number
from simstudy.text import listed

MIN_LEVEL = 5  # persons; a rarer word in a covariate's column is most often a slip
MISSING_CODE = re.compile(r"-[1-9]|-?(9+[789]|77+|88+)(\.0+)?")
APART = 3  # in SDs of the other values
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class _Column:
    """One column's cells. A row without answers needs no value, and others must have one."""

    def __init__(self, read: Questionnaire, name: str, key: str, coding: Coding) -> None:
        names = list(read.background)
        places = [k for k, each in enumerate(names) if each == name]
        places = places or [k for k, each in enumerate(names) if folded(each) == folded(name)]
        if not places:
            raise InputError(
                f"No column beside the items is named `{name}`. {suggest(name, names)}", key
            )
        if len(places) > 1:
            raise InputError(f"{len(places)} columns are named `{name}`. Rename all but one.", key)
        self.name, self.key = names[places[0]], key
        cells = read.background.iloc[:, places[0]].astype(str)
        self.is_blank = cells.isin([text for text in cells.unique() if coding.is_missing(text)])
        lacking = cells[self.is_blank & (read.responses.values != MISSING).any(1)]
        if len(lacking):
            raise InputError(
                f"`{self.name}` is missing for {len(lacking):,} of {len(cells):,} persons, first "
                f"in row {lacking.index[0]} (`{lacking.iloc[0]}`). Fill those cells in, or leave "
                "out those rows or this column.",
                key,
            )
        self.cells = cells[~self.is_blank]
        self.values = {text: number(text) for text in self.cells.unique()}

    def levels(self) -> list[str]:
        """Its distinct values in sorted order, each spelt as where it first appears."""
        spellings: dict[tuple[float, str], str] = {}
        for text in self.values:
            spellings.setdefault(_identity(text), text)
        if len(spellings) > MAX_GROUPS:
            raise InputError(
                f"`{self.name}` has {len(spellings):,} different values, such as "
                f"{listed(list(spellings.values()), 4)}, and the limit is {MAX_GROUPS}. Merge "
                "some, or name another column.",
                self.key,
            )
        return [spellings[key] for key in sorted(spellings)]

    def codes(self, levels: Sequence[str]) -> NDArray[np.intp]:
        place = {_identity(level): code for code, level in enumerate(levels)}
        for text in self.values:
            if _identity(text) not in place:
                raise InputError(
                    f"`{self.name}` has the value `{text}`, but the fit knows only "
                    f"{listed(list(levels))}. Correct it, or leave those rows out.",
                    self.key,
                )
        return self._filled({text: place[_identity(text)] for text in self.values}).astype(np.intp)

    @property
    def is_numeric(self) -> bool:
        """Words among numbers are slips, and not a sign of categories."""
        words = [text for text, value in self.values.items() if value is None]
        return bool(self.cells.isin(words).mean() < 0.5)

    def numbers(self, centre: float = 0.0) -> NDArray[np.float64]:
        for text, value in self.values.items():
            if value is None:
                row = self.cells.index[self.cells == text][0]
                raise InputError(
                    f"`{self.name}` holds numbers, but row {row} has `{text}`. Correct it.",
                    self.key,
                )
        self._refuse_codes()
        with_comma = [text for text in self.values if "," in text]
        if 0 < len(with_comma) < len(self.values) and all(map(THOUSANDS.fullmatch, with_comma)):
            raise InputError(
                f"In `{self.name}`, the comma of `{with_comma[0]}` may mark thousands or decimals. "
                "Save the column without it.",
                self.key,
            )
        return self._filled({text: (value or 0) - centre for text, value in self.values.items()})

    def _refuse_codes(self) -> None:
        """Refuse what looks like a code for no value, and stands apart from the other numbers."""
        codes = [text for text in self.values if MISSING_CODE.fullmatch(text)]
        rest = self.cells[~self.cells.isin(codes)].map(self.values).astype(float)
        for text in codes if rest.nunique() > 1 else ():
            value = self.values[text] or 0
            gap = max(rest.min() - value, value - rest.max())
            if gap > APART * rest.std() or value < 0 <= rest.min() < rest.max() - 2:
                raise InputError(
                    f"In `{self.name}`, `{text}` (row {self.cells.index[self.cells == text][0]}) "
                    f"stands apart from the values {rest.min():g} to {rest.max():g}, as a code for "
                    "a missing one would. Fill those cells in, or leave out those rows. If it is "
                    "real, rescale the column.",
                    self.key,
                )

    def _filled(self, by_text: Mapping[str, float]) -> NDArray:
        values = np.zeros(len(self.is_blank))
        values[~self.is_blank] = self.cells.map(by_text)
        return values


def _identity(text: str) -> tuple[float, str]:
    """Equal for `1` and `1.0`, and for `Male` and `male`. Numbers sort before words."""
    value = number(text)
    return (np.inf, folded(text)) if value is None else (value, "")


def plan_background(read: Questionnaire, options: ReadingOptions, coding: Coding) -> dict[str, Any]:
    """How to turn the named columns into groups and covariates, as a saved fit records it."""
    plan: dict[str, Any] = {}
    if options.reference is not None and options.group is None:
        raise InputError("`reference=` names one of the groups. Give `group=` too.", "reference")
    if options.group is not None:
        column = _Column(read, options.group, "group", coding)
        levels = column.levels()
        if options.reference is not None:
            first = [
                each for each in levels if _identity(each) == _identity(str(options.reference))
            ]
            if not first:
                raise InputError(
                    f"`{column.name}` has no group `{options.reference}`. Name one of: "
                    f"{listed(levels, MAX_GROUPS)}.",
                    "reference",
                )
            levels = list(dict.fromkeys(first + levels))
        plan["group"] = {"column": column.name, "levels": levels}
    for name in options.covariate_names(list(read.background)):
        column = _Column(read, name, "covariates", coding)
        rule: dict[str, Any] = {"column": column.name}
        if column.is_numeric:
            values = column.numbers()[~column.is_blank]
            rule["centre"] = 0.0 if set(values) <= {0, 1} else float(values.mean())
            rule["range"] = [float(values.min()), float(values.max())]
        elif len(levels := column.levels()) > 1:
            rule["levels"] = levels
            sizes = np.bincount(column.codes(levels)[~column.is_blank])
            if sizes.min() < MIN_LEVEL:
                raise InputError(
                    f"Only {sizes.min()} persons have `{levels[sizes.argmin()]}` as their "
                    f"`{column.name}`, and a level needs {MIN_LEVEL}. Correct it, or merge it with "
                    "another.",
                    "covariates",
                )
        else:
            raise InputError(
                f"Covariate `{name}` is the same for everybody. Leave it out.", "covariates"
            )
        plan.setdefault("covariates", []).append(rule)
    return plan


def with_background(read: Questionnaire, plan: Mapping[str, Any], coding: Coding) -> Questionnaire:
    """The same answers, with the groups and covariates that a `plan_background` gives."""
    responses, notes = read.responses, list(read.notes)
    if rule := plan.get("group"):
        group = _Column(read, rule["column"], "group", coding).codes(rule["levels"])
        structure = replace(responses.structure, groups=rule["levels"])
        responses = replace(responses, structure=structure, group=group)
        sizes = np.bincount(
            group[(responses.values != MISSING).any(1)], minlength=len(rule["levels"])
        )
        each = [f"{level} ({size:,})" for level, size in zip(rule["levels"], sizes, strict=True)]
        notes.append(
            f"Groups by `{rule['column']}`: {listed(each, MAX_GROUPS)}. The first sets the scale."
        )
    if rules := plan.get("covariates"):
        named = [pair for rule in rules for pair in _covariates(read, rule, coding)]
        structure = replace(responses.structure, covariates=tuple(name for name, _ in named))
        covariates = np.column_stack([values for _, values in named])
        responses = replace(responses, structure=structure, covariates=covariates)
        notes.append(f"Covariates: {listed(list(map(_in_words, rules)), 30)}.")
    if not plan:
        return read
    return replace(
        read, responses=responses, notes=notes, coding=read.coding | {"background": plan}
    )


def _covariates(
    read: Questionnaire, rule: Mapping[str, Any], coding: Coding
) -> Iterator[tuple[str, NDArray]]:
    """A column of words gives an indicator for each level but the first."""
    column = _Column(read, rule["column"], "covariates", coding)
    if "centre" in rule:
        values, (low, high) = column.numbers(rule["centre"]), rule["range"]
        given = values[~column.is_blank] + rule["centre"]
        if len(far := given[np.abs(given - (low + high) / 2) > 1.5 * (high - low) + 1e-9]):
            raise InputError(
                f"`{column.name}` has the value {far[0]:g}, far outside the fit's {low:g} to "
                f"{high:g}. Correct it, or check the column's unit.",
                "covariates",
            )
        yield rule["column"], values
        return
    codes = column.codes(rule["levels"])
    for code, level in enumerate(rule["levels"][1:], 1):
        yield f"{rule['column']}={level}", (codes == code).astype(float)


def _in_words(rule: Mapping[str, Any]) -> str:
    if "levels" in rule:
        return f"`{rule['column']}` against {rule['levels'][0]}"
    return f"`{rule['column']}`" + (f" centred at {rule['centre']:.4g}" if rule["centre"] else "")
