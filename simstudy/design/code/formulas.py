"""Names inside strings. Formulas and queries look them up in the code that calls them.

So ``"y ~ spline(x)"`` refers to ``spline``, and ``"age > @CUTOFF"`` to ``CUTOFF``.
"""

import re
from collections.abc import Collection, Iterable
from types import FunctionType
from typing import Any

_NAME = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_CALLED_OR_MARKED = re.compile(rf"@({_NAME})|({_NAME})\(")
#: A formula with a gap, or a piece of one: "y ~ {}", "y ~ " or "{}(x)".
_UNFINISHED = re.compile(r"~.*(\{\w*\}|%s)|~(.*[+*:])?\s*$|(\{\w*\}|%s)\(")


def builds_formulas(texts: Iterable[str]) -> bool:
    return any(map(_UNFINISHED.search, texts))


def names_in(texts: Collection[str], *, are_terms: bool = False) -> set[tuple[str, ...]]:
    """With their attributes. Where formulas are put together, any string may be a term."""
    are_terms = are_terms or builds_formulas(texts)
    names = set()
    for text in texts:
        if are_terms or "~" in text:
            names.update(re.findall(_NAME, text))
        else:
            names.update(map("".join, _CALLED_OR_MARKED.findall(text)))
    return {tuple(name.split(".")) for name in names}


def looked_up(
    function: FunctionType, texts: Collection[str], *, are_terms: bool = False
) -> dict[str, Any]:
    """The globals of a loaded function that some strings name.

    A notebook's array ``x`` is not the column ``x``, so arrays count only as ``@x`` or ``knots=x``.
    """
    names = sorted({chain[0] for chain in names_in(texts, are_terms=are_terms)})
    marked = {name for text in texts for name in re.findall(r"[@=]\s*(\w+)", text)}
    return {
        name: value
        for name in names
        if (value := function.__globals__.get(name)) is not None
        and (name in marked or not isinstance(getattr(value, "shape", None), tuple))
    }
