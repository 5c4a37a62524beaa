"""Evenly spaced trait values on which the persons' likelihoods are tabulated.

A sum over such nodes integrates a smooth, bell-shaped function with an error near
2·exp(−2π²·SD²/spacing²). So the spacing follows from the narrowest posterior that the test can
give, and neither a test of five items nor one of 1,500 needs a setting.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from simstudy.irt.assessment.curves import Calibration

MAX_SPACING = 0.33  # in SDs of the trait
MIN_SPACING = 0.005


@dataclass(frozen=True)
class Lattice:
    """``nodes`` holds each trait's nodes, in units of its SD."""

    calibration: Calibration
    nodes: list[NDArray]

    @classmethod
    def covering(cls, calibration: Calibration, reach: float, width: float = 1.3) -> Lattice:
        """Nodes out to ±``reach``, at most ``width`` posterior SDs apart."""
        prior = np.linalg.inv(calibration.correlation).diagonal()
        nodes = []
        for own, sd, precision in zip(calibration.members, calibration.sd, prior, strict=True):
            peak = calibration.information(sd * np.linspace(-4, 4, 81), own).sum(0).max() * sd**2
            spacing = np.clip(width / np.sqrt(peak + precision), MIN_SPACING, width * MAX_SPACING)
            nodes.append(np.linspace(-reach, reach, 1 + 2 * int(np.ceil(reach / spacing))))
        return cls(calibration, nodes)

    @property
    def categories(self) -> int:
        return max(self.calibration.structure.categories)

    def tables(
        self, items: NDArray | None = None, covariance: NDArray | None = None
    ) -> list[NDArray]:
        """By trait, log probabilities as (draws, items × categories, nodes).

        ``items`` is (draws, rows, items) and ``covariance`` (draws, traits, traits). Without
        them, the calibration is the only draw.
        """
        calibration = self.calibration
        if items is None or covariance is None:
            items, covariance = calibration.items[None], calibration.covariance[None]
        sds = np.sqrt(covariance.diagonal(0, 1, 2)).T[..., None, None]
        return [
            np.moveaxis(
                calibration.log_probabilities(sd * nodes, own, items.swapaxes(0, 1)), 0, 2
            ).reshape(len(items), -1, len(nodes))
            for own, nodes, sd in zip(calibration.members, self.nodes, sds, strict=True)
        ]

    def indicators(self, answers: NDArray) -> list[NDArray]:
        """By trait, one-hot answers as (persons, items × categories).

        Their product with a table gives each person's log-likelihood at each node.
        """
        codes = np.arange(self.categories)
        return [
            (answers[:, own, None] == codes).reshape(len(answers), -1).astype(float)
            for own in self.calibration.members
        ]

    def curves(self, answers: NDArray, tables: list[NDArray]) -> list[NDArray]:
        """By trait, log-likelihoods at the first draw: (persons, nodes)."""
        return [x @ table[0] for x, table in zip(self.indicators(answers), tables, strict=True)]


def one_thread() -> threadpool_limits:
    """A context for products with the tables, which are so small that more threads only wait."""
    return threadpool_limits(1, "blas")


def pieces(count: int, most: int) -> Iterator[slice]:
    """Split ``count`` things evenly, so that memory does not grow with their number."""
    size = -(-count // -(-count // max(most, 1)))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def normalised(log_weights: NDArray, axis: int = -1) -> tuple[NDArray, NDArray]:
    """Weights whose largest is 1, and the log of the factor removed.

    The floor keeps products of several weights out of the slow subnormal range.
    """
    peak = log_weights.max(axis, keepdims=True)
    floor = -150 if log_weights.dtype == np.float64 else -60
    return np.exp(np.maximum(log_weights - peak, floor)), peak.squeeze(axis)


def choose(weights: NDArray, uniform: NDArray) -> NDArray:
    """An index along the first axis, in proportion to ``weights``, for each ``uniform``."""
    left = uniform.astype(weights.dtype) * weights.sum(0)
    index = np.zeros(left.shape, np.int16)
    for mass in weights[:-1]:  # several times faster than a cumulative sum
        left -= mass
        index += left > 0
    return index.astype(np.intp)
