"""Statistics of a fit that a study can record beside its estimates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from simstudy.contracts import Estimate
from simstudy.irt.estimators.options import Options
from simstudy.irt.models.checking import unknown
from simstudy.irt.models.data import Responses

if TYPE_CHECKING:
    from simstudy.irt.estimators.results import Fitted

OUTCOMES = ("persons",)


def check_outcomes(given: Sequence[str] | str, options: Options) -> list[str]:
    """The outcomes that a method asks for. This loads no JAX."""
    wanted = list(given) if isinstance(given, list | tuple) else [given]
    for name in wanted:
        if name not in OUTCOMES:
            raise unknown("outcome", name, OUTCOMES, "outcomes")
    return wanted  # type: ignore[return-value]


def compute_outcomes(
    wanted: Sequence[str], fit: Fitted, data: Responses, rng: np.random.Generator
) -> dict[str, Estimate]:
    """With "persons", the data set adds the recovery of the true traits when it aligns the fit."""
    if "persons" not in wanted:
        return {}
    spread = fit.scores.var(0)
    reliability = spread / (spread + (fit.score_sd**2).mean(0))
    traits = fit.model.structure.traits
    return {f"reliability[{t}]": Estimate(r) for t, r in zip(traits, reliability, strict=True)}
