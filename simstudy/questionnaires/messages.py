"""Giving cautions, and spelling the options in messages for Python or for the command line."""

import json
import re
import shlex
import warnings
from collections.abc import Callable, Iterable
from typing import Any

Tell = Callable[[str], None]
Spelling = Callable[[str, Any], str]  # of an option with its value: `as_flag` or `as_keyword`


def give_cautions(cautions: Iterable[tuple[str, str]], tell: Tell | None, stacklevel: int) -> None:
    """Tell each caution once, or raise it as a warning where nobody listens.

    ``stacklevel`` is that of `warnings.warn`, as the caller would give it.
    """
    for topic, text in dict.fromkeys(cautions):
        if tell:
            tell(f"Warning. {topic}: {text}")
        else:
            warnings.warn(f"{topic}: {text}", stacklevel=stacklevel + 1)


def keywords_to_flags(text: str) -> str:
    """Messages name Python's keywords as `codes=` or `reverse="q3"`. Here those become flags."""
    spelling = {"traits": "trait", "covariates": "covariate", "header": "header or --no-header"}

    def flag(found: re.Match[str]) -> str:
        name = f"--{spelling.get(found[1], found[1])}"
        return name if found[2] is None else f"{name} {shlex.quote(found[2])}"

    return re.sub(r'`([a-z]+)=(?:"([^`]*)")?`', flag, text)


def as_flag(name: str, value: Any) -> str:
    text = value if isinstance(value, str) else _toml(value)
    return f"--{name.replace('_', '-')} {shlex.quote(text)}"


def as_keyword(name: str, value: Any) -> str:
    return f"{name}={json.dumps(value, ensure_ascii=False)}"


def _toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    keys = [key if key.isalpha() else _toml(key) for key in value]
    pairs = (f"{key} = {_toml(entry)}" for key, entry in zip(keys, value.values(), strict=True))
    return f"{{ {', '.join(pairs)} }}"
