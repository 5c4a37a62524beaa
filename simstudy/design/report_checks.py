"""Checking that ``[report]`` and ``[solve]`` name what the study has."""

from collections.abc import Iterable, Mapping
from typing import Any

from simstudy.checking import unknown
from simstudy.contracts import InputError, Variant
from simstudy.design.checks import at_key
from simstudy.design.layout import Layout
from simstudy.design.schema import Report, Solve
lazy from simstudy.analysis.measures import MEASURES
lazy from simstudy.analysis.solving import SOLVABLE


def check_report(report: Report, layout: Layout, variants: Mapping[str, Variant]) -> None:
    methods = [*layout.method_names, *(variant["method"] for variant in variants.values())]
    levels: dict[str, list[Any]] = {"method": methods}
    for variant in variants.values():
        for option, label in variant["options"].items():
            levels.setdefault(option, []).append(label)
    levels |= layout.factors

    if report.reference is not None:
        _check_known("method", report.reference, methods, "report.reference")
    for measure in report.measures or ():
        _check_known("measure", measure, MEASURES, "report.measures")
    placed: list[str] = []
    for key in ("x", "color", "rows", "columns"):
        given = getattr(report, key) or []
        choices = [*levels, "group"] if key in ("rows", "columns") else levels
        for name in [given] if isinstance(given, str) else given:
            _check_known("factor", name, choices, f"report.{key}")
            if name in placed:
                raise InputError(f"`{name}` already has a place. Give it one.", f"report.{key}")
            placed.append(name)

    key = "report.reference_values"
    for entry in report.reference_values or ():
        _check_known("measure", entry.measure, MEASURES, f"{key}.measure")
        if entry.value[0] > entry.value[-1]:
            raise InputError("put the lower end first.", f"{key}.value")
        for name, wanted in entry.where.items():
            _check_known("factor", name, [*levels, "group"], f"{key}.where")
            for level in wanted if isinstance(wanted, list | tuple) else [wanted]:
                # Groups are known only from the fits, and a source may have other sample sizes.
                if name != "group" and isinstance(level, str):
                    _check_known("level", level, levels[name], f"{key}.where.{name}")


def check_solve(solve: Solve) -> None:
    _check_known("measure to solve for", solve.measure, SOLVABLE, "solve.measure")
    with at_key("solve.target"):
        if MEASURES[solve.measure].proportion and not 0 < solve.target < 1:
            raise InputError(f"{solve.measure} lies between 0 and 1. Give a target such as 0.8.")


def _check_known(what: str, given: Any, known: Iterable[Any], key: str) -> None:
    if given not in (choices := list(known)):
        raise unknown(what, given, dict.fromkeys(choices), key)
