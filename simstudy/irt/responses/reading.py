"""From a file or a DataFrame to `Responses`, with an account of how it was read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from simstudy.contracts import InputError
from simstudy.irt.models.checking import Checked
from simstudy.irt.models.data import MAX_CELLS, MAX_PERSONS, MISSING, Responses, Structure
from simstudy.irt.models.sheets import Sheet, cell_text, from_frame, read_sheet
from simstudy.irt.responses import selection
from simstudy.irt.responses.coding import Codes, Coding, Scale
from simstudy.irt.responses.selection import Columns, Finder, listed

Source: TypeAlias = str | PathLike[str] | pd.DataFrame | np.ndarray


class Reading(Checked):
    """How to read a file. The manual's page on questionnaires describes each option."""

    codes: Any = None
    missing: Any = None
    labels: Any = None
    id: str | int | None = None
    header: bool | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Questionnaire:
    """Answers as they were read. ``persons`` has each one's row and identifier."""

    responses: Responses
    persons: pd.DataFrame
    coding: Coding
    scales: list[Scale]  # by item
    has_names: bool
    notes: list[str]

    def record(self) -> dict[str, Any]:
        """What `read_answers` needs in order to read more answers in the same way."""
        return asdict(self.coding) | {"scales": self.scales, "has_names": self.has_names}


def read_responses(
    data: Source,
    traits: Mapping[str, Columns] | None = None,
    **options: Any,
) -> Questionnaire:
    """Answers to be fitted. The options are those of `Reading`."""
    how = Reading.read(options)
    table = _open(data, how)
    finder = Finder(table)
    groups = {} if traits is None else selection.subscales(finder, traits)
    named = [column for own in groups.values() for column in own]
    coding = Coding.read(how.missing, _own_order(data, named) if how.labels is None else how.labels)
    person = selection.id_column(finder, how.id, named)
    groups = groups or {"1": selection.likely_items(table, coding, person)}
    columns = [column for own in groups.values() for column in own]
    selection.check_items(finder, columns)
    found = Codes(table, columns, coding)
    stated = _stated_scales(finder, columns, how.codes, coding)
    scales = _scales(found, list(groups.values()), stated, guessed=traits is None)
    if flat := [table.names[column] for column in columns if len(found.counts[column]) < 2]:
        raise InputError(
            f"These items are constant or unanswered, so they say nothing about a trait: "
            f"{listed(flat)}. Leave them out."
        )
    structure = Structure.between_items(
        {trait: [table.names[column] for column in own] for trait, own in groups.items()},
        {table.names[column]: scales[column].size for column in columns},
    )
    ordered = [scales[column] for column in columns]
    answers = [found.categories(column, scales[column]) for column in columns]
    read = _assemble(table, columns, person, structure, answers, coding, ordered)
    if unused := [
        f"{table.names[column]} ({listed(absent)})"
        for column, (low, high) in zip(columns, ordered, strict=True)
        if (absent := sorted(set(range(low, high + 1)) - set(found.counts[column].index)))
    ]:
        read.notes.append(
            f"Codes that nobody chose keep their place: {listed(unused)}. If an item never had "
            "them, say so with `codes=`."
        )
    return read


def read_answers(
    data: Source,
    structure: Structure,
    saved: Mapping[str, Any] | None = None,
    *,
    columns: Columns | None = None,
    **options: Any,
) -> Questionnaire:
    """Answers to known items. ``saved`` is how a fit's own file was coded, and is the default."""
    how = Reading.read(options)
    table, saved, labels = _open(data, how), saved or {}, how.labels
    finder = Finder(table)
    chosen = selection.matching(finder, structure.items, columns, saved.get("has_names"))
    if labels is None and how.codes is None:
        labels = saved.get("labels") or _own_order(data, chosen)
    coding = Coding.read(saved.get("missing") if how.missing is None else how.missing, labels)
    found, most = Codes(table, chosen, coding), max(structure.categories)
    stated = _stated_scales(finder, chosen, how.codes, coding)
    if stated:
        for column, count in zip(chosen, structure.categories, strict=True):
            if column not in stated or stated[column].size not in (count, most):
                raise InputError(
                    f"Item `{table.names[column]}` has {count} categories. Give it that many "
                    "`codes=` or `labels=`."
                )
        lows = [stated[column].low for column in chosen]
    elif saved and not saved["labels"]:
        lows = [low for low, _ in saved["scales"]]
    else:
        lows = [_first_code(found, chosen, structure.categories)] * len(chosen)
    scales = [Scale(low, low + n - 1) for low, n in zip(lows, structure.categories, strict=True)]
    answers = [found.categories(*pair) for pair in zip(chosen, scales, strict=True)]
    person = selection.id_column(finder, how.id, chosen)
    return _assemble(table, chosen, person, structure, answers, coding, scales)


def _open(data: Source, how: Reading) -> Sheet:
    if isinstance(data, str | PathLike):
        return read_sheet(Path(data).expanduser(), how.header, how.sheet)
    if not isinstance(data, pd.DataFrame | np.ndarray) or data.ndim != 2 or not data.size:
        raise InputError("Give the answers as a file's path, or a DataFrame with a row per person.")
    return from_frame(pd.DataFrame(data))


def _own_order(data: Source, items: Sequence[int]) -> tuple[str, ...] | None:
    """The labels of the ordered categorical type that most items, or else most columns, have."""
    if not isinstance(data, pd.DataFrame):
        return None
    kinds = list(data.dtypes.iloc[list(items) or slice(None)])
    orders = [tuple(kind.categories) for kind in kinds if getattr(kind, "ordered", False)]
    for order in set(orders):
        if 2 * orders.count(order) > len(kinds) and all(isinstance(x, str) for x in order):
            return tuple(map(cell_text, order))
    return None


def _stated_scales(
    finder: Finder, columns: Sequence[int], codes: Any, coding: Coding
) -> dict[int, Scale]:
    """``codes`` is one scale, or a mapping from columns to scales in which "*" means the rest."""
    if coding.labels:
        if codes is not None:
            raise InputError("`labels=` already settles `codes=`. Remove one of them.", "codes")
        return dict.fromkeys(columns, Scale(0, len(coding.labels) - 1))
    if codes is None:
        return {}
    given = codes if isinstance(codes, Mapping) else {"*": codes}
    return {
        column: Scale.read(given[key])
        for key in sorted(given, key=lambda key: key != "*")
        for column in (columns if key == "*" else finder(key))
    }


def _scales(
    found: Codes, groups: list[list[int]], stated: dict[int, Scale], guessed: bool
) -> dict[int, Scale]:
    """The items of a trait share a scale, except one that clearly stops two or more codes short.

    Among ``guessed`` items such a column may as well be a background variable, and is refused.
    """
    free = [[c for c in own if c not in stated and len(found.counts[c])] for own in groups]
    shared = [(own, found.shared_scale(own)) for own in free if own]
    scales = dict(stated)
    for own, scale in shared:
        if Scale(0, scale.high) in [other for _, other in shared]:
            scale = Scale(0, scale.high)
        for column in own:
            top = int(found.counts[column].index[-1])
            short = top <= scale.high - 2 and found.ends_at(column, -1, top)
            if short and guessed:
                raise InputError(
                    f"Column `{found.sheet.names[column]}` stops at {top}, while others reach "
                    f"{scale.high}, so not all of them may be items. Name the items with `traits=`."
                )
            scales[column] = Scale(scale.low, top) if short else scale
        from_zero = [column for column in own if 0 in found.counts[column].index]
        if scale.low == 0 and from_zero and all(scales[column] != scale for column in from_zero):
            complaint = "is a code of the shorter items only, so the others may count from 1."
            found.refuse(from_zero, 0, f"{complaint} State both scales with `codes=`.")
    return scales


def _first_code(found: Codes, columns: Sequence[int], categories: Sequence[int]) -> int:
    """0 or 1, whichever the answers show. A wrong guess would shift them all."""
    pairs = list(zip(columns, categories, strict=True))
    zeros = sum(found.counts[column].get(0, 0) for column in columns)
    tops = sum(found.counts[column].get(count, 0) for column, count in pairs)
    if not zeros and not tops and len(found.pooled(columns)):
        raise InputError(
            f"The answers could count from 0 or from 1. Say which with `codes=`: "
            f"0-{max(categories) - 1} or 1-{max(categories)}.",
            "codes",
        )
    return int(tops > zeros)


def _assemble(
    table: Sheet,
    columns: list[int],
    person: int | None,
    structure: Structure,
    answers: list[np.ndarray],
    coding: Coding,
    scales: list[Scale],
) -> Questionnaire:
    values = np.stack(answers, 1)
    persons = pd.DataFrame(index=table.rows)
    if person is not None:  # then a row with neither a name nor an answer is no person
        names = np.asarray(table.columns[person], str)
        kept = (names != "") | (values != MISSING).any(1)
        persons[table.names[person] or "id"] = names
        persons, values = persons[kept], values[kept]
    if len(values) > MAX_PERSONS or values.size * max(structure.categories) > MAX_CELLS:
        raise InputError(
            f"{table.source} is over the limit of {MAX_PERSONS:,} persons, or of {MAX_CELLS:,} "
            "for persons × items × categories. Use a part of it."
        )
    if not len(values):
        raise InputError(f"{table.source} has no row of answers. Check the file.")
    blank, share = (values == MISSING).all(1).sum(), (values == MISSING).mean()
    notes = [*table.notes, f"{len(values):,} persons and {len(columns):,} items."]
    if person is not None:
        notes.append(f"Persons are named by column {person + 1}, `{table.names[person]}`.")
    if others := sorted(set(range(len(table.names))) - {*columns, person}):
        notes.append(f"Not items: {listed([table.names[column] for column in others], 30)}.")
    for t, trait in enumerate(structure.traits):
        own = np.flatnonzero(structure.home == t)
        for scale in dict.fromkeys(scales[item] for item in own):
            alike = [table.names[columns[item]] for item in own if scales[item] == scale]
            form = " < ".join(coding.labels[: scale.size]) or f"codes {scale}"
            notes.append(f"Trait {trait}, {form}: {listed(alike, 30)}.")
    declared = "".join(f", {code}" for code in coding.missing)
    notes.append(f"Missing (blank, NA{declared}): {share:.1%} of answers.")
    if blank:
        notes.append(f"Rows without an answer: {blank:,}. Their score is the prior's.")
    return Questionnaire(
        Responses(values, structure), persons, coding, scales, table.has_names, notes
    )
