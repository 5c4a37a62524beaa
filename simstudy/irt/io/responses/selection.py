"""Which columns of a sheet are the items, which trait each measures, and which names the person."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CATEGORIES, MAX_ITEMS, MAX_TRAITS
from simstudy.irt.io.responses.coding import Coding
from simstudy.irt.io.sheets import Sheet, folded, is_blank, number, plain
from simstudy.text import listed

ColumnNames = str | int | Iterable[str | int]

PERSON = r"(respondent|response|participant|person|subject|subj|student|case|user|record|row)"
ID_NAME = re.compile(rf"{PERSON}?(id|no|nr|number)|{PERSON}|pid|sid|uid|index|name|unnamed\d+|")
BACKGROUND = re.compile(
    r"age(group|band|years)?|gender|sex|(fe)?male|race|ethnicity|edu(c|cation)?|income|ses|marital"
    r"(status)?|country|region|language|school|class|grade|year|wave|cohort|site|group|condition|"
    r"treatment|weight|(start|end|recorded)?(date|time)|timestamp|duration.*|progress|finished|"
    r"status|consent|total(score)?|sum|score"
)
MOSTLY_DISTINCT = 0.9  # of an identifier's values, so that a few repeats are seen and named
# A column of answers may hold some slips, which are refused later with their place.
MOST_TEXTS = 200  # different cells in such a column
MOSTLY_USUAL = 0.9  # the share of its numbers that are among its `MAX_CATEGORIES` commonest
MOST_WORDS = MAX_CATEGORIES + 3  # different cells in a column of labels, with missing codes


class Finder:
    """Turns what users type, such as "A1,A2", "1-10", "A1:A5" or "A*", into column numbers."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.exact: dict[str, list[int]] = {}
        self.folded: dict[str, list[int]] = {}
        for column, name in enumerate(sheet.names):
            self.exact.setdefault(name, []).append(column)
            self.folded.setdefault(folded(name), []).append(column)

    def named(self, name: str) -> int | None:
        name = name.strip()
        found = self.exact.get(name) or self.folded.get(folded(name), [])
        if len(found) > 1:
            raise InputError(
                f"{self.sheet.source} has {len(found)} columns named `{name}`. Rename or remove "
                "all but one."
            )
        return found[0] if found else None

    def __call__(self, given: ColumnNames) -> list[int]:
        if isinstance(given, str):
            whole = bool(given.strip()) and self.named(given) is not None
            given = [given] if whole else [word for word in given.split(",") if word.strip()]
        words = given if isinstance(given, Iterable) else [given]
        return [column for word in words for column in self._expand(str(word).strip())]

    def _expand(self, word: str) -> Sequence[int]:
        names = self.sheet.names
        source = self.sheet.source
        if (column := self.named(word)) is not None:
            return [column]
        by_name = None
        for dash in re.finditer("[-–:]", word):
            first, last = self.named(word[: dash.start()]), self.named(word[dash.end() :])
            if first is not None and last is not None and first <= last:
                by_name = range(first, last + 1)
        positions = re.fullmatch(r"(\d{1,9})(?:\s*[-–:]\s*(\d{1,9}))?", word)
        if positions and not (by_name and ":" in word):
            span = range(int(positions[1]) - 1, int(positions[2] or positions[1]))
            if by_name and by_name != span:
                raise InputError(
                    f"`{word}` could mean those positions or the columns with those names, which "
                    f"are others. Write `{positions[1]}:{positions[2]}` for the names."
                )
            if not 0 <= span.start < span.stop <= len(names):
                raise InputError(
                    f"`{word}` is not among the {len(names)} columns of {source}. Count from 1, "
                    "and give the lower position first."
                )
            return span
        pattern = word.casefold().replace("[", "[[]")
        found = by_name or [c for c, n in enumerate(names) if fnmatchcase(n.casefold(), pattern)]
        if not found:
            close = get_close_matches(word, names, 1, 0.75)
            hint = f"Did you mean `{close[0]}`?" if close else f"It has: {listed(names, 30)}."
            raise InputError(f"{source} has no column `{word}`. {hint}")
        return found


def subscales(finder: Finder, traits: Mapping[str, ColumnNames]) -> dict[str, list[int]]:
    """The columns of each trait that the user names."""
    if not isinstance(traits, Mapping) or not traits:
        raise InputError('Give `traits=` as {"A": ["A1", "A2", "A3"], "B": ...}.', "traits")
    if len(traits) > MAX_TRAITS:
        raise InputError(f"{len(traits)} traits are over the limit of {MAX_TRAITS}. Fit fewer.")
    found = {str(trait).strip(): finder(columns) for trait, columns in traits.items()}
    if len(found) < len(traits) or "" in found:
        raise InputError("Give each trait a name of its own.", "traits")
    trait_of: dict[int, str] = {}
    for trait, columns in found.items():
        if not columns:
            raise InputError(f"Trait {trait} has no items. Name its columns.", "traits")
        for column in columns:
            if column in trait_of:
                other = trait_of[column]
                where = f"twice in {trait}" if other == trait else f"in both {other} and {trait}"
                raise InputError(
                    f"Item `{finder.sheet.names[column]}` is named {where}. An item measures one "
                    "trait, so name it once."
                )
            trait_of[column] = trait
    return found


def likely_items(sheet: Sheet, coding: Coding, person: int | None) -> list[int]:
    """The columns that hold answers, where the user names none.

    Out go identifiers, the usual background variables, text, and numbers of too many values.
    """
    items, worded = [], []
    for column, (name, cells) in enumerate(zip(sheet.names, sheet.columns, strict=True)):
        background = ID_NAME.fullmatch(plain(name)) or BACKGROUND.fullmatch(plain(name))
        if background or column == person or len(cells.categories) > MOST_TEXTS:
            continue
        counts = np.bincount(cells.codes, minlength=len(cells.categories))
        values: Counter[float | None] = Counter()
        for text, count in zip(cells.categories, counts.tolist(), strict=True):
            if not coding.is_missing(text):
                values[coding.value(text)] += count
        unread = values.pop(None, 0)
        usual = sum(count for _, count in values.most_common(MAX_CATEGORIES))
        if usual > unread and usual >= MOSTLY_USUAL * values.total():
            items.append(column)
        elif unread > usual and len(counts) <= MOST_WORDS:
            worded.append(name)
    if not items or len(worded) > len(items):
        raise InputError(
            f"Few or no columns of {sheet.source} hold answer codes. It has: "
            f"{listed(worded or sheet.names)}. Name the items with `traits=`. For labelled answers "
            "give `labels=`, from lowest to highest."
        )
    return items


def id_column(finder: Finder, given: str | int | None, items: Iterable[int] = ()) -> int | None:
    """The stated column, one named like an identifier, or a first one of distinct values."""
    sheet = finder.sheet
    taken = set(items)
    if given is not None:
        if len(found := finder([given])) != 1 or found[0] in taken:
            raise InputError(f"Name one column that is not an item, not `{given}`.", "id")
        return found[0]
    named = [
        column
        for column, name in enumerate(sheet.names)
        if ID_NAME.fullmatch(plain(name)) and column not in taken
        if any(sheet.columns[column].categories)
    ]
    if named:
        return min(named, key=lambda column: plain(sheet.names[column]) in ("", "name"))
    if sheet.row_names is not None:
        return None
    first = sheet.columns[0]
    values = [text for text in first.categories if not is_blank(text)]
    least = 1 if BACKGROUND.fullmatch(plain(sheet.names[0])) else MOSTLY_DISTINCT
    unique = len(values) > MAX_CATEGORIES and len(values) >= least * first.isin(values).sum()
    whole = all((number(text) or 0.0).is_integer() for text in values[:100])
    return 0 if unique and whole and 0 not in taken else None


def matching(
    finder: Finder, items: Sequence[str], given: ColumnNames | None, fitted_names: bool | None
) -> list[int]:
    """The column of each known item. Item 2 also answers to "ITEM2", "Q2" or the like.

    ``fitted_names`` says whether the items were fitted to a file with a header; None, that they
    come from an item file. Only such a file's order says how columns without names must run.
    """
    sheet = finder.sheet
    in_order = fitted_names is None and not sheet.has_names and len(sheet.names) == len(items)
    if given is not None or in_order:
        columns = list(range(len(items))) if given is None else finder(given)
        if not len(set(columns)) == len(columns) == len(items):
            raise InputError(
                f"{len(set(columns))} columns are named for {len(items)} items. Name one for "
                "each, in the items' order.",
                "columns",
            )
        return columns
    comparable = sheet.has_names or fitted_names is False
    found = [finder.named(item) if comparable else None for item in items]
    if None in found and fitted_names is not False and all(map(str.isdecimal, items)):
        parts = [re.fullmatch(r"(\D+)(\d{1,9})", plain(name)) for name in sheet.names]
        numbered = {(part[1], int(part[2])): c for c, part in enumerate(parts) if part}
        trials = [
            [numbered.get((prefix, int(item))) for item in items]
            for prefix in {prefix for prefix, _ in numbered}
        ]
        complete = [trial for trial in trials if None not in trial]
        found = complete[0] if len(complete) == 1 else found
    if absent := [item for item, column in zip(items, found, strict=True) if column is None]:
        raise InputError(
            f"{sheet.source} has no column for these items: {listed(absent)}. Name the columns "
            "in the items' order with `columns=`, or add an empty one for an item nobody was asked."
        )
    return [column for column in found if column is not None]


def to_reverse(finder: Finder, given: ColumnNames | None, items: Sequence[int]) -> set[int]:
    """The columns that the user wants reversed."""
    columns = set() if given is None else set(finder(given))
    if others := sorted(columns - set(items)):
        raise InputError(
            f"Only items can be reversed, and these columns are none: "
            f"{listed([finder.sheet.names[column] for column in others])}. Give the items' names, "
            "since positions count every column.",
            "reverse",
        )
    return columns


def check_items(finder: Finder, columns: Sequence[int]) -> None:
    sheet = finder.sheet
    if len(columns) > MAX_ITEMS:
        raise InputError(f"{len(columns):,} items are over the limit of {MAX_ITEMS:,}. Fit fewer.")
    for column in columns:
        name = sheet.names[column]
        if ID_NAME.fullmatch(plain(name)) and (
            not name or len(sheet.columns[column].categories) > MAX_CATEGORIES + 1
        ):
            raise InputError(
                f"Column {column + 1} of {sheet.source}, `{name}`, is not an item's. Positions "
                "count every column of the file, so shift them, or give the items' names."
            )
        finder.named(name)  # refuses a name that two columns share
