"""What a Methods section needs: the design in sentences, and every setting in force."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import RATES
from simstudy.report import solutions
from simstudy.report.formats import in_words, rounded, shortened
from simstudy.report.tables import about_tests

LONGEST_SETTING = 4000  # characters


def as_written(value: Any, nested: bool = False) -> str:
    """A setting as a reader would write it."""
    if isinstance(value, Mapping):
        text, brackets = ", ".join(f"{k} = {as_written(v, True)}" for k, v in value.items()), "{}"
    elif isinstance(value, list | tuple):
        text, brackets = ", ".join(as_written(item, True) for item in value), "[]"
    elif isinstance(value, bool):
        return str(value).lower()
    else:
        return str(value)
    return shortened(text.join(brackets) if nested or not text else text, LONGEST_SETTING)


def aims(study: Digest) -> str:
    if stated := study.design.get("aims"):
        return stated
    methods = in_words(
        list(dict.fromkeys(map(study.label, map(study.grid.family, study.grid.methods))))
    )
    aim = f"To assess the performance of {methods}"
    if "solve" in study.design:
        aim = f"To find the {solutions.question(study)}"
    elif study.grid.varying:
        aim += f" across levels of {in_words(list(map(study.label, study.grid.varying)))}"
    return f"{aim}. (Set aims in the design file to state your own.)"


def design_in_words(study: Digest) -> str:
    design, planned = study.design, study.counts["planned"]
    about = study.study.manifest.get("settings", {}).get("data", {}).get("about", "")
    if solve := design.get("solve"):
        size = (
            f"A sequential search for the {solutions.question(study)} tried {len(study.grid):,} "
            f"conditions between {solve['between'][0]} and {solve['between'][1]}. It stopped when "
            f"the 95% interval of a local quadratic fit was within {100 * solve['tolerance']:g}% "
            f"of the solution, or at {solve['maximum']:,} replications."
        )
    else:
        each = " to ".join(dict.fromkeys(f"{n:,}" for n in (planned.min(), planned.max())))
        size = f"There is one condition, with {each} replications."
        if len(study.grid) > 1:
            size = f"There are {len(study.grid):,} conditions, with {each} replications each."
    if precision := design.get("precision"):
        rounds = study.study.manifest.get("rounds", {}).values()
        missed = sum(state["settled"] and not state["reached"] for state in rounds)
        size += (
            f" Each was replicated until the Monte Carlo SE of {precision['measure']} was at most "
            f"{precision['mcse']:g}, from {precision['minimum']:,} to {precision['maximum']:,} "
            f"times; {missed:,} did not reach that."
        )
    shared = design.get("common_random_numbers")
    streams = "conditions have independent random numbers"
    if shared:
        which = "all conditions" if shared is True else f"the levels of {in_words(shared)}"
        streams = f"{which} share their random numbers"
    return f"{about} {size} The seed is {design.get('seed')}, and {streams}.".strip()


def _in_force(entry: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """The design's own words for what it gives, and then the rest."""
    facts = {name: as_written(value) for name, value in given.items()}
    for name, values in entry.get("values", {}).items():
        if name not in given:
            text = " or ".join(map(as_written, values))
            facts[name] = f"{text}, by condition" if len(values) > 1 else text
    return facts


def data_settings(study: Digest) -> dict[str, str]:
    design = study.design
    facts = {
        f"{name} (factor)": as_written(levels)
        for name, levels in (design.get("factors") or {}).items()
    }
    for name, title in (("conditions", "Listed conditions"), ("exclude", "Left out")):
        if design.get(name):
            facts[title] = as_written(design[name])
    entry = study.study.manifest.get("settings", {}).get("data", {})
    return facts | _in_force(entry, design.get("data", {}))


def method_settings(study: Digest) -> dict[str, tuple[str, dict[str, str]]]:
    """By the design's method, what its estimator says of itself and its options."""
    grid, stored = study.grid, study.study.manifest.get("settings", {}).get("methods", {})
    described = {}
    for family in dict.fromkeys(map(grid.family, grid.methods)):
        methods = grid.methods_named("method", family)
        given = dict(study.design.get("methods", {}).get(family, {}))
        varied = given.pop("vary") if methods != [family] else {}
        entries = [stored.get(method, {}) for method in methods]
        each = [_in_force(entry, given) for entry in entries]
        facts = {f"{name} (varied)": as_written(levels) for name, levels in varied.items()}
        for name in dict.fromkeys(
            name for options in each for name in options if name not in varied
        ):
            texts = {
                m: options[name]
                for m, options in zip(methods, each, strict=True)
                if name in options
            }
            if len(set(texts.values())) == 1:
                facts[name] = next(iter(texts.values()))
            else:
                facts |= {f"{name}, for {method}": text for method, text in texts.items()}
        if scales := {study.health.scales[m] for m in methods if m in study.health.scales}:
            facts["reporting scale"] = " or ".join(sorted(scales))
        described[study.label(family)] = entries[0].get("about", ""), facts
    return described


def run_times(study: Digest) -> pd.DataFrame:
    seconds = study.health.seconds
    columns = {
        "Method": list(map(study.label, study.grid.methods)),
        "Median seconds": [rounded(float(x))[0] for x in seconds["median"]],
        "Total seconds": [rounded(float(x))[0] for x in seconds["sum"]],
        "Seconds compiling": [rounded(float(x))[0] if x else "" for x in seconds["compiling"]],
    }
    return pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)})


def analysis_in_words(study: Digest, measures: Sequence[str]) -> str:
    """``measures`` are those that have values."""
    sentences = ["The measures and their Monte Carlo SEs follow Morris, White and Crowther (2019)."]
    if (study.groups["parameters"] > 1).any():
        sentences.append(
            "An average over parameters gets its SE from a jackknife over replications."
        )
    if "coverage" in measures:
        sentences.append(f"Intervals have the level {100 * study.options.level:g}%.")
    if set(measures) & set(RATES):
        sentences.append(about_tests(study))
    counted = "included" if study.options.unconverged == "include" else "left out"
    sentences.append(f"Failed fits are not redrawn, and unconverged fits are {counted}.")
    if len(study.grid.methods) > 1:
        sentences.append(
            f"Differences are from {study.label(study.reference)}, paired by data set."
        )
    return " ".join(sentences)
