"""Persons' marginal likelihoods at many draws of the parameters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.assessment.curves import Calibration
from simstudy.irt.assessment.integration import Integrals, Particles, even_points, exact, fits_grid
from simstudy.irt.assessment.lattice import WIDTH, Lattice, pieces, posterior_sds, spaced

REACH = 5.0
POINTS = 128
PERSONS = 1500  # held at a time
LADDER = 1.15  # the ratio between the spacings of neighbouring lattices
# A trait's variance given the earlier ones is kept above this share of its error variance.
NARROWEST = 0.005


class Likelihood:
    """Some persons' integrals. Any importance points are drawn once, and serve every draw."""

    def __init__(
        self, lattice: Lattice, answers: NDArray, rng: np.random.Generator, points: int = POINTS
    ) -> None:
        self.lattice, self.particles = lattice, None
        self.indicators = lattice.indicators(answers, np.float32)
        if not fits_grid(lattice):
            uniform = even_points(len(lattice.nodes), len(answers), points, rng)
            self.particles = Particles(lattice, answers, lattice.tables(), uniform)

    def at(
        self, items: NDArray, covariance: NDArray, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[NDArray, list[NDArray], Integrals]]:
        """The positions of a few draws at a time, their tables and their results.

        The arguments are (draws, ...). With ``rng``, each person's traits are drawn too.
        """
        traits, items = len(self.lattice.nodes), items.astype(np.float32)
        sd = np.sqrt(covariance.diagonal(0, 1, 2), dtype=float)
        correlation = (covariance / sd[:, None] / sd[..., None])[:, :traits, :traits]
        if self.lattice.general is None:
            correlation = _widened(correlation, self.lattice.calibration)
        for lattice, draws in self._lattices(correlation):
            integrator = self.particles or exact(lattice, self.indicators)
            cells = items.shape[-1] * lattice.categories * max(lattice.sizes)
            for part in pieces(len(draws), min(500_000 // cells, 32)):
                some = draws[part]
                tables = lattice.tables(items[some], covariance[some])
                yield some, tables, integrator.integrate(tables, correlation[some], rng)

    def totals(self, items: NDArray, covariance: NDArray) -> tuple[NDArray, NDArray]:
        """By draw, the log-likelihood and the variance of its sampling error."""
        total, variance = np.empty((2, len(items)))
        for some, _, result in self.at(items, covariance):
            total[some], variance[some] = result.log_likelihood.sum(1), (result.noise**2).sum(1)
        return total, variance

    def _lattices(self, correlation: NDArray) -> Iterator[tuple[Lattice, NDArray]]:
        """Lattices, each with the draws that it serves.

        A nearly singular correlation matrix confines persons to a ridge, which may fall between
        the nodes that suit the average draw, or right on them.
        """
        lattice = self.lattice
        if self.particles or lattice.general is not None:
            yield lattice, np.arange(len(correlation))
            return
        usual = posterior_sds(lattice.calibration, lattice.calibration.correlation)
        ratios = usual / posterior_sds(lattice.calibration, correlation)
        rungs, group = np.unique(
            np.rint(np.log(ratios) / np.log(LADDER)), axis=0, return_inverse=True
        )
        for number, rung in enumerate(rungs):
            pairs = zip(lattice.nodes, usual / LADDER**rung, strict=True)
            nodes = [spaced(own[-1], WIDTH * sd) for own, sd in pairs]
            yield replace(lattice, nodes=nodes), np.flatnonzero(group == number)


def _widened(correlation: NDArray, calibration: Calibration) -> NDArray:
    """Correlation matrices whose ridges are as wide as `NARROWEST`, which answers hardly see."""
    least = np.sqrt(NARROWEST / np.maximum(calibration.peak_information, 5))
    values, vectors = np.linalg.eigh(correlation)  # rounding can leave a draw indefinite
    root = np.linalg.cholesky(vectors * np.maximum(values, 1e-9)[:, None] @ vectors.mT)
    diagonal = range(len(least))
    root[:, diagonal, diagonal] = np.maximum(root[:, diagonal, diagonal], least)
    root /= np.linalg.norm(root, axis=2, keepdims=True)
    return root @ root.mT


def log_likelihood(
    calibration: Calibration, answers: NDArray, rng: np.random.Generator
) -> tuple[float, float]:
    """The marginal log-likelihood at one value of the parameters, and its sampling variance."""
    lattice = Lattice.covering(calibration, REACH + 1)
    one = calibration.items[None], calibration.covariance[None]
    parts = [
        Likelihood(lattice, answers[some], rng, 2 * POINTS).totals(*one)
        for some in pieces(len(answers), PERSONS)
    ]
    total, variance = np.sum(parts, (0, 2))
    return float(total + variance / 2), float(variance)  # a mean's logarithm is biased downward
