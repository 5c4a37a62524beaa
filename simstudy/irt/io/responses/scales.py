"""Each item's lowest and highest code: as stated, or as the answers show them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contracts import InputError
from simstudy.irt.data import MAX_CATEGORIES
from simstudy.irt.io.responses.coding import REMEDY, Codes, Scale
from simstudy.irt.io.responses.options import ReadingOptions
from simstudy.irt.io.responses.selection import Finder

RARE_SHARE = 0.004  # of the answers. An end code that is rarer is a slip,
RARE_RATIO = 50  # if its neighbour is this many times as common.
WELL_USED = 10  # answers, and percent of an item's
FEW_ITEMS = 0.25  # the most that use a doubtful end code, for each item that stops before it
HIGHEST_PLAIN_CODE = 6  # beyond a gap, a higher code is likelier to stand for no answer


def stated_scales(found: Codes, finder: Finder, options: ReadingOptions) -> dict[int, Scale]:
    """By column. ``codes`` is one scale, or one by columns, among which "*" means the rest."""
    if labels := found.coding.labels:
        if options.has_codes:
            raise InputError("`labels=` already settles `codes=`. Remove one of them.", "codes")
        return dict.fromkeys(found.values, Scale(0, len(labels) - 1))
    if options.codes is None:
        return {}
    given = options.codes if isinstance(options.codes, Mapping) else {"*": options.codes}
    return {
        column: Scale.read(given[key])
        for key in sorted(given, key=lambda key: key != "*")
        for column in (found.values if key == "*" else finder(key))
    }


def inferred_scales(found: Codes, traits: list[list[int]], guessed: bool) -> dict[int, Scale]:
    """The columns of a trait share a scale, except one that clearly stops two or more codes short.

    Among ``guessed`` items such a column may as well be a background variable, and is refused.
    """
    shared = [_shared_scale(found, columns) for columns in traits]
    scales = {}
    for columns, scale in zip(traits, shared, strict=True):
        if Scale(0, scale.high) in shared:
            scale = Scale(0, scale.high)
        for column in columns:
            top = int(found.counts[column].index[-1])
            short = top <= scale.high - 2 and _ends_at(found.counts[column], -1, top)
            if short and guessed:
                raise InputError(
                    f"Column `{found.sheet.names[column]}` stops at {top}, while others reach "
                    f"{scale.high}, so not all of them may be items. Name the items with `traits=`."
                )
            scales[column] = Scale(scale.low, top) if short else scale
        from_zero = [column for column in columns if 0 in found.counts[column].index]
        if scale.low == 0 and from_zero and all(scales[column] != scale for column in from_zero):
            complaint = "is a code of the shorter items only, so the others may count from 1."
            found.refuse(from_zero, 0, f"{complaint} State both scales with `codes=`.")
    return scales


def first_code(found: Codes, columns: Sequence[int], categories: Sequence[int]) -> int:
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


def _ends_at(counts: pd.Series, end: int, code: int) -> bool:
    """Whether an item stops at a code too well used to be the fading end of a longer scale."""
    enough = max(WELL_USED, WELL_USED * counts.sum() / 100)
    return bool(len(counts) > 1 and counts.index[end] == code and counts[code] >= enough)


def _shared_scale(found: Codes, columns: Sequence[int]) -> Scale:
    """The scale of items that share one. It starts at 0 or 1, or is symmetric about 0."""
    counts = found.pooled(columns)
    codes = counts.index.to_numpy()
    if codes[0] == -codes[-1] <= -2 and len(codes) == 2 * codes[-1] + 1 <= MAX_CATEGORIES:
        return Scale(int(codes[0]), int(codes[-1]))
    rating = _rating_codes(counts)
    if not len(rating):
        found.refuse(columns, codes, f"is not a code that counts from 0 or 1. {REMEDY}")
    scale = Scale(int(min(rating[0], 1)), int(rating[-1]))
    if len(strays := np.setdiff1d(codes, rating)):
        complaint = f"stands apart from the other answers, which run from {scale}."
        if scale.size == MAX_CATEGORIES:
            complaint += f" The limit is {MAX_CATEGORIES} categories."
        found.refuse(columns, strays, f"{complaint} {REMEDY}")
    for end, code, inner in ((0, scale.low, scale.low + 1), (-1, scale.high, scale.high - 1)):
        using = sum(code in found.counts[column].index for column in columns)
        stopping = sum(_ends_at(found.counts[column], end, inner) for column in columns)
        if 0 < using <= FEW_ITEMS * stopping:  # taking the code would change all the other items
            found.refuse(columns, code, f"is a code of few items: most stop at {inner}. {REMEDY}")
    return scale


def _rating_codes(counts: pd.Series) -> NDArray:
    """The codes that form a rating scale.

    One unused code does not end a short scale, nor one whose midpoint it is. Higher up, what
    follows a gap is likelier to be a 7, 8 or 9 that stands for no answer. So is a last code that
    is alone beyond a gap and little used, such as a 6 among 1–4.
    """
    codes = counts.index[counts.index >= 0].to_numpy()
    if not len(codes) or codes[0] > HIGHEST_PLAIN_CODE:
        return codes[:0]
    low = min(codes[0], 1)
    codes = codes[codes < low + MAX_CATEGORIES]
    high = codes[-1]
    for last in np.flatnonzero(np.diff(codes) > 1):
        unused = codes[last] + 1
        following = codes[last + 1]
        is_lone = following == high and counts[high] < WELL_USED * counts.sum() / 100
        is_short_scale = following <= HIGHEST_PLAIN_CODE and not is_lone
        is_midpoint = 2 * unused == low + high
        if following > unused + 1 or not (is_short_scale or is_midpoint):
            codes = codes[: last + 1]
            break

    def is_slip(end: int, neighbour: int) -> bool:
        count = counts[codes[end]]
        return bool(count < min(RARE_SHARE * counts.sum(), counts[codes[neighbour]] / RARE_RATIO))

    if len(codes) > 2 and codes[0] == 0 and is_slip(0, 1):
        codes = codes[1:]
    return codes[:-1] if len(codes) > 2 and is_slip(-1, -2) else codes
