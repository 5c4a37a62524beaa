"""What `fit`, `compare` and `score` say about the answers before they start work."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable

Tell = Callable[[str], None]


def give_cautions(cautions: Iterable[tuple[str, str]], tell: Tell | None, stacklevel: int) -> None:
    """Tell each caution once, or raise it as a warning where nobody listens.

    ``stacklevel`` is that of `warnings.warn`, as the caller would give it.
    """
    for topic, text in dict.fromkeys(cautions):
        if tell:
            tell(f"Warning. {topic}: {text}")
        else:
            warnings.warn(f"{topic}: {text}", stacklevel=stacklevel + 1)
