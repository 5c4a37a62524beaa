"""Simulation studies from a small design file.

Names load on first use, so importing the package is quick and changes no global setting.
"""

lazy from importlib.metadata import version

from simstudy.contracts import Dataset, Estimate, Estimation, InputError
lazy from simstudy.analysis import performance
lazy from simstudy.calibration.run import calibrate
lazy from simstudy.design.study import Study
lazy from simstudy.execution import RunError
lazy from simstudy.execution.replay import replay
lazy from simstudy.questionnaires import Comparison, Fit, compare, fit, load_fit, score
lazy from simstudy.results import Results, load
lazy from simstudy.runner import run
lazy from simstudy.sharing.archive import archive

__all__ = [
    "Comparison",
    "Dataset",
    "Estimate",
    "Estimation",
    "Fit",
    "InputError",
    "Results",
    "RunError",
    "Study",
    "archive",
    "calibrate",
    "compare",
    "fit",
    "load",
    "load_fit",
    "performance",
    "replay",
    "run",
    "score",
]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'simstudy' has no attribute {name!r}")
    return version("simstudy")
