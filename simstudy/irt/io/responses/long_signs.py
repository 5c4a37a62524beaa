"""Recognising a long file that was given as a wide one."""

import re

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CATEGORIES
from simstudy.irt.io.responses.long_files import ITEM_NAME, distinct_pairs
from simstudy.irt.io.responses.selection import ID_NAME
from simstudy.irt.io.sheets import Sheet, plain

RESPONSE_NAME = re.compile(r"(item)?(resp|response|answer|value|score|rating|correct|y)s?")
FEWEST_ITEMS = 3  # that a fit takes
MOST_CANDIDATES = 3  # columns that are tried as the person's, to bound the work on a wide file
DISTINCT_PAIRS = 0.9  # the share of rows with a new pair of person and item; some are slips


def refuse_if_long(sheet: Sheet, items_are_named: bool) -> None:
    """Refuse a sheet in which a person and an item together seem to pick out a row.

    A person and an occasion do so in a wide file of repeated measures. But there, several columns
    of answers vary over both, and in a long file hardly any but the response does.
    """
    for person in _person_columns(sheet):
        if (item := _item_column(sheet, person)) is None:
            continue
        responses = [
            column
            for column, cells in enumerate(sheet.columns)
            if len(cells.categories) <= 2 * MAX_CATEGORIES  # with room for missing codes
            if _varies(sheet, column, person) and _varies(sheet, column, item)
        ]
        has_long_names = _is_identifier(sheet, person) and _is_named(ITEM_NAME, sheet, item)
        if responses and (
            len(responses) < FEWEST_ITEMS or (has_long_names and not items_are_named)
        ):
            response = max(responses, key=lambda column: _is_named(RESPONSE_NAME, sheet, column))
            raise _looks_long(sheet, person, item, response)


def _is_named(pattern: re.Pattern[str], sheet: Sheet, column: int) -> bool:
    return bool(pattern.fullmatch(plain(sheet.names[column])))


def _is_identifier(sheet: Sheet, column: int) -> bool:
    """By its name. "name" does not count, since tidyr gives that to the items' column."""
    return _is_named(ID_NAME, sheet, column) and plain(sheet.names[column]) != "name"


def _varies(sheet: Sheet, column: int, within: int) -> bool:
    groups = sheet.columns[within]
    return distinct_pairs(groups.codes, sheet.columns[column].codes) > len(groups.categories)


def _person_columns(sheet: Sheet) -> list[int]:
    """Columns whose values repeat, and are identifiers by their name or too many to be answers."""
    likelihood = {
        column: (_is_identifier(sheet, column), len(cells.categories))
        for column, cells in enumerate(sheet.columns)
        if 2 * len(cells.categories) <= len(cells) and not _is_named(ITEM_NAME, sheet, column)
        if len(cells.categories) > MAX_CATEGORIES + 1 or _is_named(ID_NAME, sheet, column)
    }
    return sorted(likelihood, key=likelihood.__getitem__, reverse=True)[:MOST_CANDIDATES]


def _item_column(sheet: Sheet, person: int) -> int | None:
    """The column named like the item's, or else the first that tells a person's rows apart."""
    persons = sheet.columns[person]
    repeating = [
        column
        for column, cells in enumerate(sheet.columns)
        if column != person and FEWEST_ITEMS <= len(cells.categories) <= len(cells) / 2
    ]
    if named := [column for column in repeating if _is_named(ITEM_NAME, sheet, column)]:
        return next((column for column in named if _varies(sheet, column, person)), None)
    enough = DISTINCT_PAIRS * len(persons)
    for column in repeating:
        cells = sheet.columns[column]
        is_possible = len(cells.categories) * len(persons.categories) >= enough
        if is_possible and distinct_pairs(persons.codes, cells.codes) >= enough:
            return column
    return None


def _looks_long(sheet: Sheet, person: int, item: int, response: int) -> InputError:
    names = [sheet.names[column] or str(column + 1) for column in (person, item, response)]
    return InputError(
        f"{sheet.source} looks long, with one answer a row: its {len(sheet.rows):,} rows have "
        f"{len(sheet.columns[person].categories):,} values of `{names[0]}` and "
        f"{len(sheet.columns[item].categories):,} of `{names[1]}`. Name the columns of the person, "
        f'the item and the response, as in `long="{",".join(names)}"`. If a row does hold all of a '
        "person's answers, name the items with `traits=`."
    )
