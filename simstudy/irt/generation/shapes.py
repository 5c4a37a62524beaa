"""The shapes that the generator's traits can have."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e, polynomial
from numpy.typing import NDArray
lazy from scipy.optimize import root

from simstudy.contracts import InputError

HEAVY_TAIL_DF = 5
USUAL_SKEWNESS = 1.0
MODE_DISTANCE = 0.85  # from the mean, in SDs


class Shape(NamedTuple):
    """A named shape, or one of a stated strength. ``kurtosis`` is the excess over a normal's."""

    name: str = "normal"
    skewness: float | None = None
    kurtosis: float | None = None

    def check(self) -> None:
        for key, name in (("skewness", "skewed"), ("kurtosis", "heavy-tailed")):
            if getattr(self, key) is not None and self.name not in ("normal", name):
                raise InputError(f"`{key}` already settles `population`. Remove one.", key)
        if self.kurtosis is not None:
            fleishman(self.skewness or 0.0, self.kurtosis)

    def standard(self, rng: np.random.Generator, persons: int, traits: int) -> NDArray:
        """Uncorrelated values with mean 0 and variance 1: (persons, traits)."""
        z = rng.normal(size=(persons, traits))
        if self.kurtosis is not None:
            return polynomial.polyval(z, fleishman(self.skewness or 0.0, self.kurtosis))
        if self.name == "heavy-tailed":
            return z * np.sqrt((HEAVY_TAIL_DF - 2) / rng.chisquare(HEAVY_TAIL_DF, (persons, 1)))
        if self.name == "bimodal":
            return np.sqrt(1 - MODE_DISTANCE**2) * z + MODE_DISTANCE * rng.choice([-1, 1], z.shape)
        skewness = self.skewness
        if skewness is None and self.name == "skewed":
            skewness = USUAL_SKEWNESS
        if not skewness:
            return z
        shape = 4 / skewness**2  # of a gamma distribution
        return np.sign(skewness) * (rng.gamma(shape, size=z.shape) - shape) / np.sqrt(shape)


NORMAL = Shape()


def draw_persons(
    rng: np.random.Generator, persons: int, sigma: NDArray, shape: Shape = NORMAL
) -> NDArray:
    """Traits (persons, traits) with mean zero and exactly the covariance ``sigma``.

    A Cholesky factor mixes the components, since it alone is the same on every machine.
    """
    return shape.standard(rng, persons, len(sigma)) @ np.linalg.cholesky(sigma).T


@cache
def fleishman(skewness: float, kurtosis: float) -> NDArray:
    """The cubic of a standard normal that has mean 0, variance 1 and these (Fleishman, 1978)."""
    nodes, weights = hermite_e.hermegauss(7)  # exact for the fourth power of a cubic

    def excess(free: NDArray) -> NDArray:
        values = polynomial.polyval(nodes, [-free[1], *free])
        moments = values ** np.array([[2], [3], [4]]) @ weights / weights.sum()
        return moments - [1, skewness, 3 + kurtosis]

    found = root(excess, [1, 0, 0]).x
    if np.abs(excess(found)).max() > 1e-6:
        least = -1.15 + 1.6 * skewness**2
        raise InputError(
            f"No population of the generator's has the skewness {skewness:g} with the kurtosis "
            f"{kurtosis:g}. Give a kurtosis above about {least:.1f}, or leave it out.",
            "kurtosis",
        )
    return np.array([-found[1], *found])
