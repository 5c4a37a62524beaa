"""Array helpers that the methods share."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

# Log weights stop here, which keeps products of several weights out of the slow subnormal range.
LOG_FLOORS = {"float64": -190, "float32": -40}
CACHE_VALUES = 300_000  # an intermediate array of this size stays in the CPU's cache
FEW_ROWS = 128  # up to here, a triangular product is several times faster than a cumulative sum
MIN_EIGENVALUE = 1e-9  # as a share of the largest


def one_thread() -> threadpool_limits:
    """A context for products with the tables, which are so small that more threads only wait."""
    return threadpool_limits(1, "blas")


def pieces(count: int, most: int) -> Iterator[slice]:
    """Split ``count`` things evenly into slices of at most ``most``."""
    size = math.ceil(count / math.ceil(count / max(most, 1)))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def scaled_exp(log_weights: NDArray, axis: int) -> tuple[NDArray, NDArray]:
    """Weights whose largest is 1, and the log of the factor removed. This overwrites its input."""
    log_scale = log_weights.max(axis, keepdims=True)
    log_weights -= log_scale
    np.maximum(log_weights, LOG_FLOORS[log_weights.dtype.name], out=log_weights)
    return np.exp(log_weights, out=log_weights), log_scale.squeeze(axis)


def draw_index(weights: NDArray, uniform: NDArray) -> NDArray:
    """An index along the first axis, in proportion to ``weights``, for each ``uniform``."""
    flat = weights.reshape(len(weights), -1)
    if len(flat) <= FEW_ROWS:
        cumulative = np.tri(len(flat), dtype=flat.dtype) @ flat
    else:
        cumulative = flat.cumsum(0)
    passed = cumulative[:-1] < uniform.ravel().astype(flat.dtype) * cumulative[-1]
    return passed.sum(0, np.int16).reshape(uniform.shape).astype(np.intp)


def cholesky(covariance: NDArray) -> NDArray:
    """Cholesky factors of draws, which rounding to float32 can have left slightly indefinite."""
    values, vectors = np.linalg.eigh(covariance.astype(float))
    values = np.maximum(values, MIN_EIGENVALUE * values[:, -1:])
    return np.linalg.cholesky(vectors * values[:, None] @ vectors.mT)


def correlations_of(covariance: NDArray) -> NDArray:
    """Of covariance matrices, (draws, traits, traits)."""
    sd = np.sqrt(covariance.diagonal(0, 1, 2))
    return covariance / sd[:, None] / sd[..., None]
