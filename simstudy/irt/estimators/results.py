"""What estimators return: a fitted model, with posterior draws where there are any."""

from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import NDArray

from simstudy.irt.data import Responses
from simstudy.irt.model import Model
from simstudy.irt.parameters import Parameters
from simstudy.mcmc.diagnostics import Diagnostics


@dataclass(frozen=True)
class Fitted:
    """A fitted model on its reporting scale.

    ``estimate``, ``sd``, ``lower``, ``upper`` and ``diagnostics`` follow `columns_of(model)`.
    """

    model: Model
    parameters: Parameters  # point estimates, fixed ones included
    estimate: NDArray
    sd: NDArray
    lower: NDArray
    upper: NDArray
    scores: NDArray  # (persons, abilities): posterior means
    score_sd: NDArray
    converged: bool
    details: Mapping[str, float]  # numbers about the fit as a whole, such as rhat_max
    draws: Parameters | None = None  # with leading axes (chains, draws)
    diagnostics: Diagnostics | None = None
    data: Responses | None = None  # as the method saw them
    reversed: tuple[str, ...] = ()  # the items that it scored in reverse
