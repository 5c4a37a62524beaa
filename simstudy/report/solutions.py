"""What ``[solve]`` found, as tables."""

import numpy as np
import pandas as pd

from simstudy.analysis.digest import Digest
from simstudy.analysis.measures import RATES
from simstudy.report.formats import BLANK, in_a_sentence, rounded
from simstudy.report.wide import joined, labels_of, without_constants


def solved_factor(study: Digest) -> str:
    return list(study.grid.factors)[-1]


def other_factors(study: Digest) -> list[str]:
    """Those that vary, beside the solved one."""
    return [name for name in study.grid.varying if name != solved_factor(study)]


def has_whole_levels(study: Digest) -> bool:
    return all(isinstance(end, int) for end in study.design["solve"]["between"])


def solutions_table(study: Digest) -> pd.DataFrame:
    """``solutions.csv``. Where levels are whole, ``rounded_up`` is the next one."""
    table = study.solutions.copy()
    if has_whole_levels(study):
        after = table.columns.get_loc("upper") + 1
        table.insert(after, "rounded_up", np.ceil(table["solution"]).astype("Int64"))
    return study.grid.named(table).drop(columns=solved_factor(study))


def question(study: Digest) -> str:
    """Such as "n at which power is 0.8"."""
    solve = study.design["solve"]
    measure = in_a_sentence(study.measure_label(solve["measure"]))
    groups = study.solutions["group"].unique()
    if (study.groups["parameters"].reindex(groups) > 1).any() and _is_average(solve["measure"]):
        measure = f"average {measure}"
    if len(groups) == 1 and ("group" in solve or len(study.groups) > 1):
        measure += f" for {study.label(groups[0])}"
    if solve["measure"] in RATES:
        measure += f" at α = {study.options.nominal_size:g}"
    return f"{study.label(solved_factor(study))} at which {measure} is {solve['target']:g}"


def _is_average(measure: str) -> bool:
    """Over a group's parameters, where its label does not say so already."""
    return measure not in ("rmse", "correlation") and not measure.startswith(("mean", "median"))


def with_interval(solution: float, lower: float, upper: float) -> tuple[str, str]:
    """The solution and its interval, to the second digit of the interval's half-width."""
    numbers = [rounded(number, (upper - lower) / 2)[0] for number in (solution, lower, upper)]
    return numbers[0], BLANK if np.isnan([lower, upper]).all() else " to ".join(numbers[1:])


def cells(study: Digest) -> pd.DataFrame:
    """The solutions as text."""
    found = study.solutions
    labels, _ = without_constants(labels_of(study, found, other_factors(study)))
    shown = [with_interval(*row) for row in found[["solution", "lower", "upper"]].to_numpy(float)]
    numbers = pd.DataFrame(shown, columns=[study.label(solved_factor(study)), "95% interval"])
    if has_whole_levels(study):
        numbers["Rounded up"] = [rounded(np.ceil(level))[0] for level in found["solution"]]
    numbers["Replications"] = found["replications"]
    if (found["note"] != "").any():
        numbers["Note"] = found["note"]
    return joined(labels, numbers)
