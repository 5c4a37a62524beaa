"""Which parameters a sampler's chains put in different places."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

APART = 4.0  # SDs; normal distributions this far apart share under 5% of their mass
# Chains with fewer draws may not have crossed even one mode, so they must lie twice as far apart.
SHORT = 200
NORMAL_IQR = 1.349


class Places(NamedTuple):
    """The extremes between which the chains divide. Each is (parameters,)."""

    low: NDArray
    high: NDArray
    separation: NDArray  # their distance, in SDs within a chain
    apart: NDArray  # whether that is far enough to call them different modes


def places(draws: NDArray) -> Places:
    """The lowest and highest centre among the half chains of (parameters, chains, draws).

    Halves show a chain that has changed modes, as they do in R-hat. Medians and quartiles keep the
    half in which it changed from hiding the gap.
    """
    length = draws.shape[-1] // 2
    halves = np.concatenate([draws[..., :length], draws[..., -length:]], 1).astype(float)
    lower, centre, upper = np.quantile(halves, [0.25, 0.5, 0.75], axis=-1)
    sd = np.median(upper - lower, 1) / NORMAL_IQR
    gap = np.ptp(centre, 1)
    # Chains that stand still in different places are infinitely far apart.
    separation = np.divide(gap, sd, out=np.where(gap > 0, np.inf, 0), where=sd > 0)
    needed = 2 * APART if draws.shape[-1] < SHORT else APART
    return Places(centre.min(1), centre.max(1), separation, separation > needed)
