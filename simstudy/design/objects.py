"""Objects as settings, such as ``Ridge()`` or ``scipy.stats.t(3)``: their labels and copies."""

import random
from collections.abc import Mapping
from copy import deepcopy
from pathlib import PurePath
from typing import Any

import numpy as np

from simstudy.contracts import InputError
from simstudy.design.streams import global_name

RANDOM_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
LONGEST_LABEL = 200
_IMMUTABLE = {int, float, str, bool}
_WRITTEN = (str, int, float, range, list, tuple, Mapping, PurePath, np.ndarray, np.generic)


def is_object(value: Any) -> bool:
    """Whether a setting is neither a function nor of a kind that a design file can hold."""
    return not (value is None or isinstance(value, _WRITTEN) or callable(value))


def written_form(value: Any) -> str | None:
    """The object as one would type it, if it has a short such form that every process agrees on."""
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # one of SciPy's frozen distributions
        keywords = [f"{name}={given}" for name, given in value.kwds.items()]
        text = f"{value.dist.name}({', '.join([*map(str, value.args), *keywords])})"
    elif isinstance(value, set | frozenset):
        text = f"{{{', '.join(sorted(map(repr, value)))}}}"
    else:
        text = " ".join(repr(value).split())
    is_faithful = text.endswith((")", "}")) and " at 0x" not in text and "..." not in text
    return text if is_faithful and len(text) <= LONGEST_LABEL else None


def label_of(value: Any) -> str:
    return written_form(value) or f"<{type(value).__name__}>"


def check_copies(value: Any) -> None:
    """Refuse an object of which each fit cannot have a copy of its own."""
    copies = _kept_globals()
    try:
        deepcopy(value, copies)
    except Exception as error:
        raise InputError(
            f"a {type(value).__name__} cannot be copied for each fit: {error}. Make it inside the "
            "function."
        ) from None
    if any(
        isinstance(each, RANDOM_GENERATORS) and not global_name(each) for each in copies.values()
    ):
        raise InputError(
            f"this {type(value).__name__} holds a random generator, so every replication would "
            "repeat the same draws. Leave it out, and draw from the `streams` or `rng` argument."
        )


def copied_settings(value: Any) -> Any:
    """A copy of settings that the callee may change without affecting later fits."""
    kind = type(value)
    if kind is dict:
        return {
            key: item if type(item) in _IMMUTABLE else copied_settings(item)
            for key, item in value.items()
        }
    if kind is list or kind is tuple:
        return kind(map(copied_settings, value))
    if kind is np.ndarray:
        return value.copy()
    return (
        deepcopy(value, _kept_globals()) if kind not in _IMMUTABLE and is_object(value) else value
    )


def _kept_globals() -> dict[int, Any]:
    """SciPy's distributions hold NumPy's global generator, and a copy of it would miss its seed."""
    return {id(generator): generator for generator in (np.random.mtrand._rand, random._inst)}
