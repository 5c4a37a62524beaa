"""Maps between parameters and coordinates without bounds, for NumPy and JAX arrays.

A positive parameter's coordinate is its logarithm, and that of one with two bounds is a logit. A
correlation matrix has the inverse hyperbolic tangents of its partial correlations.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = Any  # a NumPy or a JAX array


class Bounds(NamedTuple):
    """Elementwise. An upper bound may be finite only where the lower one is."""

    low: Array
    high: Array

    def constrain(self, x: Array) -> Array:
        xp = x.__array_namespace__()
        above, between, low, width = self._cases(xp)
        share = xp.exp(-xp.logaddexp(0, -x))
        bounded = low + xp.where(between, width * share, xp.exp(xp.where(above, x, 0)))
        return xp.where(above | between, bounded, x)

    def unconstrain(self, values: Array) -> Array:
        xp = values.__array_namespace__()
        above, between, low, width = self._cases(xp)
        excess = xp.where(above | between, values - low, 1)
        room = xp.where(between, width - excess, 1)
        return xp.where(above | between, xp.log(excess / room), values)

    def log_jacobian(self, x: Array) -> Array:
        """The log of the derivative of `constrain`."""
        xp = x.__array_namespace__()
        above, between, _, width = self._cases(xp)
        logistic = xp.log(width) - xp.logaddexp(0, x) - xp.logaddexp(0, -x)
        return xp.where(between, logistic, xp.where(above, x, 0))

    def _cases(self, xp: Any) -> tuple[Array, Array, Array, Array]:
        """Where there is only a lower bound, and where two; and finite lower bounds and widths."""
        has_low, between = xp.isfinite(self.low), xp.isfinite(self.high)
        low = xp.where(has_low, self.low, 0)
        return has_low & ~between, between, low, xp.where(between, self.high - low, 1)


def correlation_cholesky(x: Array, traits: int) -> tuple[Array, Array]:
    """A correlation matrix's Cholesky factor, and the log Jacobian from ``x`` to that matrix.

    ``x`` has a coordinate for each pair of traits, row by row below the diagonal (Lewandowski,
    Kurowicka and Joe, 2009). Leading axes give several matrices, whose Jacobians are summed.
    """
    xp = x.__array_namespace__()
    matrix = (_below_diagonal(traits) * x[..., None, None, :]).sum(-1)
    log_unexplained = 2 * (np.log(2) - xp.logaddexp(matrix, -matrix))  # log(1 − tanh²)
    left = xp.exp(log_unexplained @ np.tri(traits, k=-1).T / 2)
    log_jacobian = (log_unexplained * (traits - np.arange(traits)) / 2).sum()
    return (xp.tanh(matrix) + np.eye(traits)) * left, log_jacobian


def correlation_coordinates(cholesky: Array) -> Array:
    """The inverse of `correlation_cholesky`."""
    xp, traits = cholesky.__array_namespace__(), cholesky.shape[-1]
    below = np.tri(traits, k=-1)
    rest_of_row = xp.sqrt(cholesky**2 @ below + (1 - below))
    return (xp.arcsinh(cholesky / rest_of_row)[..., None] * _below_diagonal(traits)).sum((-3, -2))


def _below_diagonal(traits: int) -> NDArray:
    """(traits, traits, pairs): 1 at each pair's place."""
    places = np.eye(traits**2).reshape(traits, traits, -1)
    return places[..., np.tri(traits, k=-1, dtype=bool).ravel()]
