"""What every method of integration answers."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.parameters import Parameters


class Integral(NamedTuple):
    """The persons' results at one draw of the parameters."""

    draw: int
    log_likelihood: NDArray  # (persons,), with the traits integrated out
    noise: NDArray  # (persons,): distributed like its sampling error, and 0 if there is none
    # (categories, items, persons), at traits drawn from each person's posterior
    log_probabilities: NDArray | None


class Quadrature(Protocol):
    """A method that is set up for some persons' answers, and for one value of the parameters."""

    def moments(self) -> tuple[NDArray, NDArray]:
        """The posterior means and variances at that value, each (persons, abilities)."""

    def integrate(
        self, draws: Parameters, rng: np.random.Generator | None = None
    ) -> Iterator[Integral]:
        """The marginal likelihoods at draws around that value, in any order.

        A method that samples uses the same random numbers for all draws and all calls.

        Parameters
        ----------
        draws : along one leading axis.
        rng : draws each person's traits. Without it there are no ``log_probabilities``.
        """


def ability_moments(
    parameters: Parameters, mean: NDArray, covariance: NDArray
) -> tuple[NDArray, NDArray]:
    """The abilities' means and variances, from the moments of the traits in units of their SDs.

    An ability that no item measures follows its regression on the traits. ``mean`` is (persons,
    traits), and ``covariance`` is (persons, traits, traits).
    """
    traits = len(parameters.correlation)
    with_traits = parameters.covariance[:, :traits] / parameters.sd[:traits]
    regression = np.linalg.solve(parameters.correlation, with_traits.T).T
    residual_variance = parameters.sd**2 - (regression * with_traits).sum(1)
    variance = (regression @ covariance * regression).sum(-1) + residual_variance
    return mean @ regression.T, variance
