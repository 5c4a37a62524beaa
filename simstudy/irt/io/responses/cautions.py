"""Signs of a mistake in answers that can be fitted all the same.

Each function returns a sentence that names the cause and the remedy, or "" if it finds nothing.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.irt.data import MISSING, Responses
from simstudy.irt.io.sheets import folded, is_blank
from simstudy.irt.keying import CLEARLY_NEGATIVE, item_rest, standardised
from simstudy.text import listed

REVERSED = "Reversed items"  # the topic of `reversed_items`
# Different items do not correlate so highly. A binary copy does, with 1% of its cells changed.
COPY_CORRELATION = 0.98
# Two items may agree by chance among few persons, or if nearly everyone gives the same answer.
FEWEST_SHARED = 30  # persons who answered both
FEWEST_UNUSUAL = 5  # answers other than an item's commonest


def copied_items(responses: Responses) -> str:
    """Items with nearly the same answers as an earlier one, or with their mirror image."""
    names = responses.structure.items
    values = responses.values
    copies = []
    scores = standardised(values)
    products = np.abs(scores.T @ scores)
    lengths = np.sqrt(products.diagonal().clip(1))
    for item in range(1, len(names)):
        nearest = int((products[item, :item] / lengths[:item]).argmax())
        pair = values[:, [item, nearest]]
        pair = pair[(pair != MISSING).all(1)]
        unusual = min(len(pair) - np.bincount(answers, minlength=1).max() for answers in pair.T)
        if len(pair) < FEWEST_SHARED or unusual < FEWEST_UNUSUAL:
            continue
        correlation = np.corrcoef(*pair.T)[0, 1]
        if abs(correlation) >= COPY_CORRELATION:
            verb = "repeats" if correlation > 0 else "mirrors"
            copies.append(f"{names[item]} {verb} {names[nearest]} (r = {correlation:.2f})")
    if not copies:
        return ""
    return (
        f"{listed(copies)}. A copy of a column distorts slopes, scores and reliability. Remove "
        "it, or leave it out of `traits=`."
    )


def repeated_identifiers(identifiers: pd.Series, values: NDArray) -> str:
    """``identifiers`` is named after its column, and its index holds the rows' numbers."""
    keys = pd.Series([None if is_blank(text) else folded(text) for text in identifiers])
    is_repeat = (keys.duplicated() & keys.notna()).to_numpy()
    if not is_repeat.any():
        return ""
    shared = np.flatnonzero(keys.isin(keys[is_repeat]))
    with_answers = pd.DataFrame(values[shared]).assign(key=keys.to_numpy()[shared])
    repeated = [f"`{text}`" for text in identifiers[is_repeat].unique()]
    example = identifiers.index[keys == keys[is_repeat].iloc[0]].tolist()
    return (
        f"Column `{identifiers.name}` repeats {listed(repeated, 5)}. The first is in rows "
        f"{listed(example, 5)}. Rows that repeat an identifier: {is_repeat.sum():,}; with the same "
        f"answers too: {with_answers.duplicated().sum():,}. Each row counts as a person, so remove "
        "the repeats, or name the true identifier with `id=`."
    )


def reversed_items(
    responses: Responses,
    groups: Iterable[NDArray],
    already: Sequence[str],
    only_clear: bool = False,
) -> str:
    """Items that do not rise with the others of their group, as a positive slope says they do.

    Parameters
    ----------
    groups : the items that should rise together, by number.
    already : the items that were reversed on reading.
    only_clear : pass over a negative correlation that chance could explain.
    """
    names = responses.structure.items
    clear, faint = {}, {}
    for items in groups:
        correlations, z_values = item_rest(responses.values[:, items])
        for item, correlation, z in zip(items, correlations, z_values, strict=True):
            if z < CLEARLY_NEGATIVE:
                clear[names[item]] = f"{names[item]} (r = {correlation:.2f})"
            elif z < 0 and not only_clear:
                faint[names[item]] = f"{names[item]} (r = {correlation:.2f})"
    sentences = []
    if clear:
        remedy = ",".join(name for name in names if (name in clear) != (name in already))
        sentences.append(
            f"These items fall as the rest rise: {listed(list(clear.values()))}. The model's "
            "slopes are positive, so it cannot describe them. Check the key of both sides. To "
            f'reverse these, give `reverse="{remedy}"`.'
        )
        if undone := [name for name in clear if name in already]:
            sentences.append(f"That no longer reverses {listed(undone)}.")
    if faint:
        sentences.append(
            f"These items show no rise with the rest: {listed(list(faint.values()))}. They may be "
            "wrongly keyed (see `reverse=`), measure something else, or have too few answers."
        )
    return " ".join(sentences)
