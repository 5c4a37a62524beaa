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
from simstudy.irt.checking import Checked
from simstudy.irt.data import MAX_CELLS, MAX_PERSONS, MISSING, Responses, Structure
from simstudy.irt.io.responses import cautions, selection
from simstudy.irt.io.responses.coding import RIGHT_OR_WRONG, Codes, Coding, Scale
from simstudy.irt.io.responses.labels import check_value_labels, own_order, spell_out
from simstudy.irt.io.responses.long_files import Pivoted, pivot, refuse_if_long
from simstudy.irt.io.responses.selection import Columns, Finder, listed
from simstudy.irt.io.sheets import (
    MAX_LONG_ROWS,
    MAX_ROWS,
    Sheet,
    folded,
    from_frame,
    read_sheet,
)

Source: TypeAlias = str | PathLike[str] | pd.DataFrame | np.ndarray


class Reading(Checked):
    """How to read a file. The manual's page on questionnaires describes each option."""

    codes: Any = None
    missing: Any = None
    labels: Any = None
    reverse: Any = None
    long: Any = None
    id: str | int | None = None
    header: bool | None = None
    sheet: str | None = None

    @property
    def has_codes(self) -> bool:
        """Whether the user stated them."""
        return self.codes is not None and self.codes is not RIGHT_OR_WRONG


@dataclass(frozen=True)
class Questionnaire:
    """Answers as they were read. ``persons`` has each one's row and identifier."""

    responses: Responses
    persons: pd.DataFrame
    coding: Coding
    scales: list[Scale]  # by item
    has_names: bool
    notes: list[str]
    reversed: list[str]  # items
    long: list[str] | None  # a long file's columns
    has_stated_codes: bool
    cautions: dict[str, str]  # by topic

    def record(self) -> dict[str, Any]:
        """What `read_answers` needs in order to read more answers in the same way."""
        return asdict(self.coding) | {
            "scales": self.scales,
            "has_names": self.has_names,
            "reverse": self.reversed,
            "long": self.long,
            "stated_codes": self.has_stated_codes,
        }

    def unreversed(self) -> np.ndarray:
        """The answers in the file's own direction."""
        return _reverse(self.responses.values, self.responses.structure, self.reversed)


def read_responses(
    data: Source,
    traits: Mapping[str, Columns] | None = None,
    **options: Any,
) -> Questionnaire:
    """Answers to be fitted. The options are those of `Reading`."""
    how = Reading.read(options)
    table = _open(data, how, may_be_long=how.long is not None)
    if how.long is None:
        refuse_if_long(table, items_are_named=traits is not None)
    else:
        table = pivot(table, how.long)
    finder = Finder(table)
    groups = {} if traits is None else selection.subscales(finder, traits)
    named = [column for own in groups.values() for column in own]
    coding = _coding(table, named, how.missing, how.labels)
    person = _identifiers(finder, how, named)
    table = spell_out(table, coding)
    guessed = traits is None and how.long is None
    if guessed:
        groups = {"1": selection.likely_items(table, coding, person)}
    elif traits is None:
        groups = {"1": list(range(len(table.names)))}
    columns = [column for own in groups.values() for column in own]
    selection.check_items(finder, columns)
    found = Codes(table, columns, coding)
    stated = _stated_scales(finder, columns, how.codes, coding)
    check_value_labels(found, [column for column in columns if column not in stated], coding)
    scales = _scales(found, list(groups.values()), stated, guessed)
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
    read = _assemble(
        found,
        structure,
        ordered,
        coding=coding,
        person=person,
        reverse=selection.to_reverse(finder, how.reverse, columns),
        has_stated_codes=how.has_codes,
    )
    if copies := cautions.copied_items(read.responses):
        read.cautions["Duplicated columns"] = copies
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
    saved = saved or {}
    finder, chosen = _item_columns(data, how, structure, saved, columns)
    missing = saved.get("missing") if how.missing is None else how.missing
    if how.labels is None and not how.has_codes:
        coding = _coding(finder.sheet, chosen, missing, saved.get("labels") or None)
    else:
        coding = Coding.read(missing, how.labels)
    table = spell_out(finder.sheet, coding)
    found, most = Codes(table, chosen, coding), max(structure.categories)
    stated = _stated_scales(finder, chosen, how.codes, coding)
    if not stated and not saved.get("stated_codes"):
        check_value_labels(found, chosen, coding)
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
    column_of = dict(zip(structure.items, chosen, strict=True))
    fitted = saved.get("reverse", [])
    if how.reverse is None:
        reverse = {column_of[item] for item in fitted}
    else:
        reverse = selection.to_reverse(finder, how.reverse, chosen)
    read = _assemble(
        found,
        structure,
        scales,
        coding=coding,
        person=_identifiers(finder, how, chosen),
        reverse=reverse,
        has_stated_codes=how.has_codes,
    )
    if dropped := [item for item in fitted if item not in read.reversed]:
        read.cautions["Not reversed"] = (
            f"The fit reversed {listed(dropped)}, but `reverse=` replaces its list. Add them, "
            "unless this file has them reversed already."
        )
    return read


def _item_columns(
    data: Source,
    how: Reading,
    structure: Structure,
    saved: Mapping[str, Any],
    columns: Columns | None,
) -> tuple[Finder, list[int]]:
    """The sheet, and each known item's column. One with the fit's own long columns is long too."""
    long = saved.get("long") if how.long is None else how.long
    table = _open(data, how, may_be_long=long is not None)
    if long is not None and (how.long is not None or _has_columns(table, long)):
        table = pivot(table, long).with_unasked(structure.items)
    finder = Finder(table)
    try:
        return finder, selection.matching(finder, structure.items, columns, saved.get("has_names"))
    except InputError:
        if not isinstance(table, Pivoted):
            refuse_if_long(table, items_are_named=False)
        raise


def _has_columns(table: Sheet, names: Sequence[str]) -> bool:
    return table.has_names and set(map(folded, names)) <= set(map(folded, table.names))


def _open(data: Source, how: Reading, may_be_long: bool) -> Sheet:
    most_rows = MAX_LONG_ROWS if may_be_long else MAX_ROWS
    if isinstance(data, str | PathLike):
        return read_sheet(Path(data).expanduser(), how.header, how.sheet, most_rows)
    if not isinstance(data, pd.DataFrame | np.ndarray) or data.ndim != 2 or not data.size:
        raise InputError("Give the answers as a file's path, or a DataFrame with a row per person.")
    return from_frame(pd.DataFrame(data), most_rows=most_rows)


def _coding(table: Sheet, items: Sequence[int], missing: Any, labels: Any) -> Coding:
    """Without ``labels``, ordered factors bring their own."""
    if labels is None:
        labels = own_order(table, items, Coding.read(missing, None))
    return Coding.read(missing, labels)


def _identifiers(finder: Finder, how: Reading, items: Sequence[int]) -> int | None:
    """The column that names the persons. A long file's is not among the pivoted columns."""
    table = finder.sheet
    if not isinstance(table, Pivoted):
        return selection.id_column(finder, how.id, items)
    if how.id is not None and Finder(table.long)([how.id]) != table.roles[:1]:
        raise InputError("`long=` already names the persons' column. Remove `id=`.", "id")
    return None


def _stated_scales(
    finder: Finder, columns: Sequence[int], codes: Any, coding: Coding
) -> dict[int, Scale]:
    """``codes`` is one scale, or a mapping from columns to scales in which "*" means the rest."""
    if coding.labels:
        if codes is not None and codes is not RIGHT_OR_WRONG:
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


def _reverse(values: np.ndarray, structure: Structure, items: Sequence[str]) -> np.ndarray:
    """Turn these items end for end, each on its own scale."""
    top = np.array(structure.categories, np.int8) - 1
    return np.where(np.isin(structure.items, items) & (values != MISSING), top - values, values)


def _person_names(table: Sheet, person: int | None) -> pd.Series | None:
    if person is None:
        return table.row_names
    if table.is_labelled(person):
        table = table.with_labels_for_codes({person: table.value_labels[person]})
    return pd.Series(table.columns[person], name=table.names[person] or "id")


def _assemble(
    found: Codes,
    structure: Structure,
    scales: list[Scale],
    *,
    coding: Coding,
    person: int | None,
    reverse: set[int],
    has_stated_codes: bool,
) -> Questionnaire:
    """``found`` holds the items' columns, in the order of ``structure`` and ``scales``."""
    table, columns = found.sheet, list(found.values)
    values = np.stack([found.categories(*pair) for pair in zip(columns, scales, strict=True)], 1)
    turned = [item for item, own in zip(structure.items, columns, strict=True) if own in reverse]
    values = _reverse(values, structure, turned)
    persons = pd.DataFrame(index=table.rows)
    identifiers = _person_names(table, person)
    if identifiers is not None:  # then a row with neither a name nor an answer is no person
        names = np.asarray(identifiers, str)
        kept = (names != "") | (values != MISSING).any(1)
        persons[identifiers.name] = names
        persons, values = persons[kept], values[kept]
    if len(values) > MAX_PERSONS or values.size * max(structure.categories) > MAX_CELLS:
        raise InputError(
            f"{table.source} is over the limit of {MAX_PERSONS:,} persons, or of {MAX_CELLS:,} "
            "for persons × items × categories. Use a part of it."
        )
    if not len(values):
        raise InputError(f"{table.source} has no row of answers. Check the file.")
    responses = Responses(values, structure)
    notes = _account(table, columns, person, responses, coding, scales)
    if turned:
        notes.append(f"Reversed: {listed(turned, 30)}.")
    found_cautions = {}
    if identifiers is not None and not isinstance(table, Pivoted):
        repeats = cautions.repeated_identifiers(persons[identifiers.name], values)
        found_cautions = {"Repeated identifiers": repeats} if repeats else {}
    return Questionnaire(
        responses,
        persons,
        coding,
        scales,
        has_names=table.has_names,
        notes=notes,
        reversed=turned,
        long=[table.long.names[c] for c in table.roles] if isinstance(table, Pivoted) else None,
        has_stated_codes=has_stated_codes,
        cautions=found_cautions,
    )


def _account(
    table: Sheet,
    columns: list[int],
    person: int | None,
    responses: Responses,
    coding: Coding,
    scales: list[Scale],
) -> list[str]:
    """How the answers were read, in sentences."""
    values, structure = responses.values, responses.structure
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
    if labelled := [column for column in columns if table.value_labels.get(column)]:
        pairs = [" = ".join(pair) for pair in table.value_labels[labelled[0]].items()]
        notes.append(f"Value labels of {table.names[labelled[0]]}: {listed(pairs)}.")
    declared = "".join(f", {code}" for code in coding.missing)
    notes.append(f"Missing (blank, NA{declared}): {share:.1%} of answers.")
    if blank:
        notes.append(f"Rows without an answer: {blank:,}. Their score is the prior's.")
    return notes
