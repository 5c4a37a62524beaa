"""The labels that a file brings with it: the levels of ordered factors, and value labels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from simstudy.contracts import InputError
from simstudy.irt.io.responses.coding import Codes, Coding
from simstudy.irt.io.sheets import Sheet, folded, number, plain
from simstudy.text import listed

# Matched against a label's letters. "Does not apply" is left out, since many scales start with it.
NO_ANSWER = re.compile(
    r"i?(dont|donot)know|(cant|cannot)(say|choose)|noopinion|refus(ed|al)(toanswer)?|declined|"
    r"prefernotto(say|answer)|no(answer|response)|not(answered|asked|applicable|reached)|"
    r"inapplicable|skipped|omitted|missing|dk|na|dkna"
)
FEWEST_ALPHABETICAL = 3  # two labels, such as "no" and "yes", are in that order half of the time


def coding_for(sheet: Sheet, items: Sequence[int], missing: Any, labels: Any) -> Coding:
    """Without ``labels``, ordered factors bring their levels."""
    if labels is None:
        labels = _ordered_levels(sheet, items, Coding.read(missing, None))
    return Coding.read(missing, labels)


def _ordered_levels(sheet: Sheet, items: Sequence[int], coding: Coding) -> tuple[str, ...] | None:
    """The levels of the ordered factors that most items, or else most columns, are.

    An item may lack some levels, as R drops those that nobody chose.
    """
    columns = list(items) or range(len(sheet.names))
    orders = {
        column: tuple(level for level in sheet.orders[column] if not coding.declares(level))
        for column in columns
        if column in sheet.orders
    }
    counts = Counter(orders.values())
    support = {
        order: sum(count for other, count in counts.items() if _is_part(other, order))
        for order in counts
    }
    order = max(support, key=support.__getitem__, default=None)
    if order is None or 2 * support[order] <= len(columns):
        return None
    for column, levels in orders.items():
        if set(levels) <= set(order) and not _is_part(levels, order):
            raise InputError(
                f"Column `{sheet.names[column]}` has the order {' < '.join(levels)}, but most "
                f"have {' < '.join(order)}. Give one order with `labels=`, and name the items that "
                "run against it with `reverse=`."
            )
    for level in order[:1] + order[-1:]:
        if NO_ANSWER.fullmatch(plain(level)):
            raise InputError(
                f"The ordered levels in {sheet.source} have `{level}` at one end, which may stand "
                "for no answer. Declare it with `missing=`, or list the scale with `labels=`."
            )
    return order


def _is_part(part: Sequence[str], whole: Sequence[str]) -> bool:
    return [level for level in whole if level in part] == list(part)


def spell_out(sheet: Sheet, coding: Coding) -> Sheet:
    """Put value labels in place of their codes, where the user speaks of the labels."""

    def is_meant(code: str, label: str) -> bool:
        if coding.declares(code) or number(label) is not None:
            return False
        return coding.declares(label) or (bool(coding.labels) and coding.value(code) is None)

    return sheet.with_labels_for_codes(
        {
            column: {code: label for code, label in labels.items() if is_meant(code, label)}
            for column, labels in sheet.value_labels.items()
        }
    )


def check_value_labels(found: Codes, columns: Iterable[int]) -> None:
    """Refuse codes whose own labels say that they are not a scale from low to high."""
    for column in columns:
        labels = {
            float(code): label
            for code, label in found.sheet.value_labels.get(column, {}).items()
            if not found.coding.is_missing(code)
        }
        used = set(found.counts[column].index)
        doubtful = {code for code, label in labels.items() if NO_ANSWER.fullmatch(plain(label))}
        scale = (used | labels.keys()) - doubtful
        low, high = min(scale, default=0), max(scale, default=0)
        ends = {code for code in doubtful if not low < code < high}  # a midpoint is a category
        for code in sorted(ends & used):
            found.refuse(
                [column],
                code,
                f"is labelled `{labels[code]}`. Declare it with `missing=`, or keep it as a "
                "category by stating the scale with `codes=`.",
            )
        words = [label for code, label in labels.items() if code not in ends]
        if used <= labels.keys() and _is_alphabetical(words):
            raise InputError(
                f"The codes in {found.sheet.source}, column `{found.sheet.names[column]}` follow "
                f"their labels' alphabetical order: {listed(list(labels.values()))}. List these "
                "from lowest to highest with `labels=`, or keep the codes with `codes=`."
            )


def _is_alphabetical(labels: list[str]) -> bool:
    """Stata sorts capitals first, and R does not. Numbered labels are sorted by design."""
    if len(labels) < FEWEST_ALPHABETICAL or any(re.search(r"\d", label) for label in labels):
        return False
    return labels in (sorted(labels), sorted(labels, key=folded))
