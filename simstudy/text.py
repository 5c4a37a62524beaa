"""Wording that messages share."""

from collections.abc import Sequence
from typing import Any

LONGEST_NAME = 60  # characters that a message quotes


def listed(names: Sequence[Any], most: int = 12) -> str:
    """Such as "q1, q2 and 30 more"."""
    shown = ", ".join(str(name)[:LONGEST_NAME] or "(unnamed)" for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
