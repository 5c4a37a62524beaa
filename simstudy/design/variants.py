"""A method's ``vary``: one method for each combination of some options."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from simstudy.contracts import InputError, Variant
from simstudy.design.grid import read_factor
from simstudy.design.schema import Design

MAX_VARIANTS = 1000  # of one method


def expand_methods(design: Design) -> tuple[dict[str, dict[str, Any]], dict[str, Variant]]:
    """Every method's options, as if each were written out, and what each varied one stands for."""
    methods: dict[str, dict[str, Any]] = {}
    variants: dict[str, Variant] = {}
    for name, given in design.methods.items():
        if not isinstance(given.get("vary"), Mapping):
            methods[name] = given
            continue
        shared = {option: value for option, value in given.items() if option != "vary"}
        for labels, values in _combinations(name, given["vary"], shared):
            listed = ", ".join(f"{option}={label}" for option, label in labels.items())
            if (variant := f"{name} ({listed})") in design.methods:
                raise InputError(
                    f"it makes a second {variant}. Rename one.", f"methods.{name}.vary"
                )
            methods[variant] = shared | values
            variants[variant] = {"method": name, "options": labels}
    return methods, variants


def _combinations(
    name: str, vary: Mapping[str, Any], shared: Mapping[str, Any]
) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The labels and the values of each."""
    key = f"methods.{name}.vary"
    if not vary:
        raise InputError("it is empty. Write vary = { option = [1, 2] }, or remove it.", key)
    levels = []
    for option, given in vary.items():
        if option in shared:
            raise InputError("the method also sets it. Keep one of them.", f"{key}.{option}")
        if isinstance(given, str | int | float):
            raise InputError("it needs a list of values. Give several.", f"{key}.{option}")
        factor = read_factor(given, f"{key}.{option}")
        levels.append(list(zip(factor.labels, factor.values, strict=True)))
    if (count := math.prod(map(len, levels))) > MAX_VARIANTS:
        raise InputError(f"it makes {count:,} methods. Keep to {MAX_VARIANTS:,}.", key)
    combinations = []
    for chosen in itertools.product(*levels):
        labels, values = zip(*chosen, strict=True)
        combinations.append(
            (dict(zip(vary, labels, strict=True)), dict(zip(vary, values, strict=True)))
        )
    return combinations


def lists_taken_whole(design: Design, defaults: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A hint for each list of numbers that an estimator gets where it may expect one number.

    ``defaults`` are those of each method's estimator.
    """
    return [
        f"The method {name} receives `{option}` as one list. For a fit with each value, write "
        f"vary = {{ {option} = {given} }}."
        for name, options in design.methods.items()
        for option, given in options.items()
        if name in defaults
        and isinstance(given, list)
        and len(given) > 1
        and all(isinstance(item, int | float) for item in given)
        and isinstance(defaults[name].get(option, 0), int | float)
    ]
