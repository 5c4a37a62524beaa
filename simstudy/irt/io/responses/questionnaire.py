"""Answers as they were read, with their persons and an account of the reading."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CELLS, MAX_PERSONS, MISSING, Responses, Structure
from simstudy.irt.io.responses.cautions import repeated_identifiers
from simstudy.irt.io.responses.coding import Codes, Scale
from simstudy.irt.io.responses.long_files import NamedColumn, Pivoted
from simstudy.irt.io.sheets import Sheet
from simstudy.irt.keying import reversed_answers
from simstudy.text import listed

REVERSED_NOTE = "Reversed:"


@dataclass(frozen=True)
class Questionnaire:
    """Answers as they were read.

    Attributes
    ----------
    persons : each one's row in the file, as the index, and identifier.
    background : the persons' other columns, such as gender, as text with the same index.
    coding : what `read_answers` needs in order to read more answers in the same way.
    notes : how the answers were read, in sentences.
    cautions : by topic, signs of a mistake in them.
    """

    responses: Responses
    persons: pd.DataFrame
    background: pd.DataFrame
    coding: dict[str, Any]
    notes: list[str]
    cautions: dict[str, str]

    @property
    def reversed(self) -> list[str]:
        """The items that were reversed."""
        return self.coding["reverse"]

    def unreversed(self) -> np.ndarray:
        """The answers in the file's direction."""
        return reversed_answers(self.responses, self.reversed)

    def reversing(self, items: list[str]) -> Questionnaire:
        """With these items reversed, in place of any that were."""
        as_in_file = replace(self.responses, values=self.unreversed())
        notes = [note for note in self.notes if not note.startswith(REVERSED_NOTE)]
        if items:
            notes.append(f"{REVERSED_NOTE} {listed(items, 30)}.")
        responses = replace(as_in_file, values=reversed_answers(as_in_file, items))
        return replace(
            self, responses=responses, notes=notes, coding=self.coding | {"reverse": items}
        )


def assemble(
    found: Codes,
    structure: Structure,
    scales: list[Scale],
    *,
    id_column: int | None,
    reverse: set[int],
    has_stated_codes: bool,
) -> Questionnaire:
    """``found`` holds the items' columns, in the order of ``structure`` and ``scales``."""
    sheet = found.sheet
    columns = list(found.values)
    values = np.stack([found.categories(*pair) for pair in zip(columns, scales, strict=True)], 1)
    item_of = dict(zip(columns, structure.items, strict=True))
    reversed_items = [item for column, item in item_of.items() if column in reverse]

    persons = pd.DataFrame(index=sheet.rows)
    background = _background(sheet, used={*columns, id_column})
    cautions = {}
    if (identifiers := _identifiers(sheet, id_column)) is not None:
        names = np.asarray(identifiers, str)
        persons[identifiers.name] = names
        is_person = (names != "") | (values != MISSING).any(1)
        persons = persons[is_person]
        background = background[is_person]
        values = values[is_person]
    if len(values) > MAX_PERSONS or values.size * max(structure.categories) > MAX_CELLS:
        raise InputError(
            f"{sheet.source} is over the limit of {MAX_PERSONS:,} persons, or of {MAX_CELLS:,} "
            "for persons × items × categories. Use a part of it."
        )
    if not len(values):
        raise InputError(f"{sheet.source} has no row of answers. Check the file.")

    long = None
    if isinstance(sheet, Pivoted):
        long = [sheet.long.names[column] for column in sheet.roles]
    elif identifiers is not None and (text := repeated_identifiers(persons.iloc[:, 0], values)):
        cautions["Repeated identifiers"] = text
    coding = asdict(found.coding) | {
        "scales": scales,
        "has_names": sheet.has_names,
        "reverse": [],
        "long": long,
        "stated_codes": has_stated_codes,
    }

    responses = Responses(values, structure)
    notes = [*sheet.notes, f"{len(values):,} persons and {len(columns):,} items."]
    if id_column is not None:
        notes.append(f"Persons are named by column {id_column + 1}, `{sheet.names[id_column]}`.")
    if len(background.columns):
        notes.append(f"Not items: {listed(list(background), 30)}.")
    notes += _about_answers(found, responses, scales)
    read = Questionnaire(responses, persons, background, coding, notes, cautions)
    return read.reversing(reversed_items)


def _identifiers(sheet: Sheet, column: int | None) -> pd.Series | None:
    if column is None:
        return sheet.row_names
    cells = sheet.with_labels_in([column]).columns[column]
    return pd.Series(cells, name=sheet.names[column] or "id")


def _background(sheet: Sheet, used: set[int | None]) -> pd.DataFrame:
    """The other columns of a wide sheet, or those of a long one that describe its persons."""
    others = [column for column in range(len(sheet.names)) if column not in used]
    labelled = sheet.with_labels_in(others)
    named: list[NamedColumn] = [
        (sheet.names[column], labelled.columns[column]) for column in others
    ]
    if isinstance(sheet, Pivoted):
        named += sheet.background
    table = pd.DataFrame(dict(enumerate(cells for _, cells in named)), sheet.rows)
    return table.set_axis([name for name, _ in named], axis=1)  # which need not be distinct


def _about_answers(found: Codes, responses: Responses, scales: list[Scale]) -> list[str]:
    """Sentences on each trait's scales, on value labels and on missing answers."""
    sheet = found.sheet
    structure = responses.structure
    columns = list(found.values)
    notes = []
    for number, trait in enumerate(structure.traits):
        items = np.flatnonzero(structure.home == number)
        for scale in dict.fromkeys(scales[item] for item in items):
            alike = [sheet.names[columns[item]] for item in items if scales[item] == scale]
            form = " < ".join(found.coding.labels[: scale.size]) or f"codes {scale}"
            notes.append(f"Trait {trait}, {form}: {listed(alike, 30)}.")
    if labelled := [column for column in columns if sheet.value_labels.get(column)]:
        pairs = [" = ".join(pair) for pair in sheet.value_labels[labelled[0]].items()]
        notes.append(f"Value labels of {sheet.names[labelled[0]]}: {listed(pairs)}.")
    is_missing = responses.values == MISSING
    declared = "".join(f", {code}" for code in found.coding.missing)
    notes.append(f"Missing (blank, NA{declared}): {is_missing.mean():.1%} of answers.")
    if blank := is_missing.all(1).sum():
        notes.append(f"Rows without an answer: {blank:,}. Their score is the prior's.")
    return notes
