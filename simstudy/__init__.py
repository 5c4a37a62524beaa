"""Simulation studies from a small design file.

Names load on first use, so importing the package is quick and changes no global setting.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simstudy.contracts import Dataset, Estimate, Estimation, InputError

if TYPE_CHECKING:
    from simstudy.analysis import performance
    from simstudy.calibration.run import calibrate
    from simstudy.design.study import Study
    from simstudy.execution import RunError
    from simstudy.execution.replay import replay
    from simstudy.questionnaires import Comparison, Fit, compare, fit, load_fit, score
    from simstudy.results import Results, load
    from simstudy.runner import run

_HOMES = {
    **dict.fromkeys(
        ("Comparison", "Fit", "compare", "fit", "load_fit", "score"), "simstudy.questionnaires"
    ),
    "Results": "simstudy.results",
    "RunError": "simstudy.execution",
    "Study": "simstudy.design.study",
    "calibrate": "simstudy.calibration.run",
    "load": "simstudy.results",
    "performance": "simstudy.analysis",
    "replay": "simstudy.execution.replay",
    "run": "simstudy.runner",
}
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


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("simstudy")
    if name not in _HOMES:
        raise AttributeError(f"module 'simstudy' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
