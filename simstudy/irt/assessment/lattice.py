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

from simstudy.irt.abilities import independent_slopes
from simstudy.irt.parameters import Parameters

WIDTH = 1.3  # the spacing, in posterior SDs
WIDEST_SD, MIN_SPACING = 0.33, 0.005  # in SDs of the trait
STEEPEST, MOST_GROWTH = 10, 36  # so that no wild draw asks for an enormous lattice
FLOORS = {"float64": -190, "float32": -40}  # of log weights
PROBIT_INFORMATION = 0.5  # of an item with slope 1: at most 2/π, and less away from its centre


@dataclass(frozen=True)
class Lattice:
    """``nodes`` holds each trait's nodes, in units of its SD.

    An additive test also has nodes of the ``general`` ability. Then ``nodes`` stand for the part
    of a trait that is independent of it, and a trait's table covers every pair of the two.
    """

    calibration: Parameters
    nodes: list[NDArray]
    general: NDArray | None = None

    @classmethod
    def covering(cls, calibration: Parameters, reach: float, width: float = WIDTH) -> Lattice:
        """Nodes out to ±``reach``, at most ``width`` posterior SDs apart."""
        sds = posterior_sds(calibration, calibration.items[None], calibration.covariance[None])
        return cls.spaced(calibration, reach, width * sds[0])

    @classmethod
    def spaced(cls, calibration: Parameters, reach: float, spacings: NDArray) -> Lattice:
        """``spacings`` runs over any additive general ability, and then the traits."""
        halves = np.ceil(reach / np.maximum(spacings, MIN_SPACING)).astype(int)
        nodes = [np.linspace(-reach, reach, 1 + 2 * half) for half in halves]
        general = nodes.pop(0) if calibration.additive else None
        return cls(calibration, nodes, general)

    @property
    def categories(self) -> int:
        return max(self.calibration.structure.categories)

    @property
    def sizes(self) -> list[int]:
        """The number of points in each trait's table."""
        return [len(own) * (1 if self.general is None else len(self.general)) for own in self.nodes]

    def points(self, trait: int, covariance: NDArray) -> tuple[NDArray, NDArray | None]:
        """The trait's values (..., points), and the general ability's, for some covariances."""
        nodes = self.nodes[trait]
        if self.general is None:
            return np.sqrt(covariance[..., trait, trait, None]) * nodes, None
        general, own = np.repeat(self.general, len(nodes)), np.tile(nodes, len(self.general))
        link = covariance[..., trait, -1, None]
        return link * general + np.sqrt(1 - link**2) * own, general

    def masses(self, trait: int) -> NDArray:
        """The share of the population at each point of the trait's table."""
        own = normal_masses(self.nodes[trait])
        return own if self.general is None else np.outer(normal_masses(self.general), own).ravel()

    def tables(
        self, items: NDArray | None = None, covariance: NDArray | None = None
    ) -> list[NDArray]:
        """By trait, log probabilities as (draws, categories × items, points).

        ``items`` is (draws, rows, items), and sets the precision. ``covariance`` is (draws,
        abilities, abilities). Without them, the calibration is the only draw.
        """
        calibration, tables = self.calibration, []
        if items is None or covariance is None:
            items, covariance = calibration.items[None].astype(float), calibration.covariance[None]
        for trait, own in enumerate(calibration.members):
            theta, general = self.points(trait, covariance)
            logs = calibration.log_probabilities(theta[:, None], own, items.swapaxes(0, 1), general)
            tables.append(logs.swapaxes(0, 1).reshape(len(items), -1, theta.shape[-1]))
        return tables

    def indicators(self, answers: NDArray, dtype: type = float) -> list[NDArray]:
        """By trait, one-hot answers as (persons, categories × items).

        Their product with a table gives each person's log-likelihood at each point.
        """
        codes = np.arange(self.categories)[:, None]
        return [
            (answers[:, None, own] == codes).reshape(len(answers), -1).astype(dtype)
            for own in self.calibration.members
        ]

    def curves(self, answers: NDArray, tables: list[NDArray]) -> list[NDArray]:
        """By trait, log-likelihoods at the first draw: (persons, nodes)."""
        return [x @ table[0] for x, table in zip(self.indicators(answers), tables, strict=True)]


def posterior_sds(calibration: Parameters, items: NDArray, covariance: NDArray) -> NDArray:
    """What the nodes must resolve at some draws: (draws, axes), in `Lattice.spaced`'s order.

    That is each trait's SD given the earlier ones, since the later ones are summed out first.
    """
    structure, traits = calibration.structure, len(calibration.members)
    vectors = np.array(structure.vectors)
    if calibration.additive:
        alpha, _, alpha0 = independent_slopes(structure, items, covariance[:, :-1, -1]).swapaxes(
            0, 1
        )
        slopes = np.dstack([alpha0, alpha[..., None] * vectors]).clip(-STEEPEST, STEEPEST)
        precision = np.eye(traits + 1) + PROBIT_INFORMATION * slopes.mT @ slopes
    else:  # information grows with the squares of the standard slopes
        usual = calibration.items[0] ** 2 @ vectors * calibration.sd[:traits] ** 2
        growth = items[:, 0] ** 2 @ vectors * covariance.diagonal(0, 1, 2)[:, :traits] / usual
        information = calibration.peak_information * np.minimum(growth, MOST_GROWTH)
        precision = np.linalg.inv(correlations(covariance, traits))
        precision += information[..., None] * np.eye(traits)
    sds = np.linalg.cholesky(np.linalg.inv(precision)).diagonal(0, 1, 2)
    return np.minimum(sds, WIDEST_SD * (1.5 if calibration.additive else 1))


def correlations(covariance: NDArray, traits: int) -> NDArray:
    """(draws, traits, traits), from the abilities' covariances."""
    own = covariance[:, :traits, :traits]
    sd = np.sqrt(own.diagonal(0, 1, 2))
    return own / sd[:, None] / sd[..., None]


def cholesky(covariance: NDArray) -> NDArray:
    """Of draws, which rounding to float32 can have left slightly indefinite."""
    values, vectors = np.linalg.eigh(covariance.astype(float))
    values = np.maximum(values, 1e-9 * values[:, -1:])
    return np.linalg.cholesky(vectors * values[:, None] @ vectors.mT)


def normal_masses(nodes: NDArray) -> NDArray:
    return np.exp(-(nodes**2) / 2) * (nodes[1] - nodes[0]) / np.sqrt(2 * np.pi)


def one_thread() -> threadpool_limits:
    """A context for products with the tables, which are so small that more threads only wait."""
    return threadpool_limits(1, "blas")


def pieces(count: int, most: int) -> Iterator[slice]:
    """Split ``count`` things evenly, so that memory does not grow with their number."""
    size = -(-count // -(-count // max(most, 1)))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def normalised(log_weights: NDArray, axis: int = -1) -> tuple[NDArray, NDArray]:
    """Weights whose largest is 1, and the log of the factor removed. This overwrites its input.

    The floor keeps products of several weights out of the slow subnormal range.
    """
    peak = log_weights.max(axis, keepdims=True)
    log_weights -= peak
    np.maximum(log_weights, FLOORS[log_weights.dtype.name], out=log_weights)
    return np.exp(log_weights, out=log_weights), peak.squeeze(axis)


def choose(weights: NDArray, uniform: NDArray) -> NDArray:
    """An index along the first axis, in proportion to ``weights``, for each ``uniform``."""
    flat = weights.reshape(len(weights), -1)
    # For a few nodes, a triangular product is several times faster than a cumulative sum.
    sums = np.tri(len(flat), dtype=flat.dtype) @ flat if len(flat) <= 128 else flat.cumsum(0)
    below = sums < uniform.ravel().astype(flat.dtype) * sums[-1]
    return below[:-1].sum(0, np.int16).reshape(uniform.shape).astype(np.intp)
