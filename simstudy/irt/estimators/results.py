"""What estimators return: a fitted model, with posterior draws where there are any."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.estimators.options import SamplerOptions
from simstudy.irt.model import Model
from simstudy.irt.naming import columns_of
from simstudy.mcmc.diagnostics import Diagnostics


@dataclass(frozen=True)
class Draws:
    """Posterior draws on the reporting scale, fixed parameters included."""

    items: NDArray  # (chains, draws, rows, items), constrained
    covariance: NDArray  # (chains, draws, abilities, abilities)

    def columns(self, model: Model) -> NDArray:
        """The reported parameters: (columns, chains, draws)."""
        return columns_of(model).gather(self.items, self.covariance)


@dataclass(frozen=True)
class Fitted:
    """A fitted model on its reporting scale.

    ``estimate``, ``sd``, ``lower``, ``upper`` and ``diagnostics`` follow `columns_of(model)`.
    """

    model: Model
    items: NDArray  # (rows, items): point estimates, constrained, fixed ones included
    covariance: NDArray  # (abilities, abilities)
    estimate: NDArray
    sd: NDArray
    lower: NDArray
    upper: NDArray
    scores: NDArray  # (persons, abilities): posterior means
    score_sd: NDArray
    converged: bool
    details: Mapping[str, float]  # numbers about the fit as a whole, such as rhat_max
    draws: Draws | None = None
    diagnostics: Diagnostics | None = None

    @classmethod
    def from_draws(
        cls,
        model: Model,
        draws: Draws,
        diagnostics: Diagnostics,
        scores: tuple[NDArray, NDArray],
        options: SamplerOptions,
    ) -> Fitted:
        """Posterior means and SDs, and equal-tailed intervals."""
        level = options.level
        flat = draws.columns(model).reshape(len(diagnostics.rhat), -1)
        lower, upper = np.quantile(np.sort(flat), [(1 - level) / 2, (1 + level) / 2], axis=1)
        return cls(
            model,
            draws.items.mean((0, 1), dtype=float),
            draws.covariance.mean((0, 1), dtype=float),
            flat.mean(1, dtype=float),
            flat.std(1, ddof=1, dtype=float),
            lower,
            upper,
            *scores,
            converged=bool(diagnostics.shortfall(options.min_ess).max() <= 1),
            details={**diagnostics.worst(), "draws": draws.items.shape[1]},
            draws=draws,
            diagnostics=diagnostics,
        )
