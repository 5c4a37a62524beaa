"""Persons' marginal likelihoods at many draws of the parameters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.assessment import sketches
from simstudy.irt.assessment.integration import Integrals, Particles, even_points, exact, fits_grid
from simstudy.irt.assessment.lattice import (
    WIDTH,
    Lattice,
    cholesky,
    correlations,
    pieces,
    posterior_sds,
)
from simstudy.irt.assessment.sketches import Sketches
from simstudy.irt.parameters import Parameters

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
        self.lattice, self.indicators = lattice, lattice.indicators(answers, np.float32)
        self.sampler: Particles | Sketches | None = None
        if fits_grid(lattice):
            return
        calibration, shape = lattice.calibration, (len(lattice.nodes), len(answers))
        if calibration.family.unfolding:
            uniform = even_points(*shape, points, rng)
            self.sampler = Particles(lattice, answers, lattice.tables(), uniform)
        else:  # which needs fewer points, but moves them for every draw
            self.lattice = Lattice.covering(calibration, lattice.nodes[0][-1], sketches.WIDTH)
            self.sampler = Sketches(self.lattice, answers, even_points(*shape, points // 2, rng))

    def at(
        self, items: NDArray, covariance: NDArray, rng: np.random.Generator | None = None
    ) -> Iterator[tuple[NDArray, list[NDArray], Integrals]]:
        """The positions of a few draws at a time, their tables and their results.

        The arguments are (draws, ...). With ``rng``, each person's traits are drawn too.
        """
        traits, items = len(self.lattice.nodes), items.astype(np.float32)
        covariance = covariance.astype(float)
        if self.lattice.general is None:
            covariance = _widened(covariance[:, :traits, :traits], self.lattice.calibration)
        correlation = correlations(covariance, traits)
        for lattice, draws in self._lattices(items, covariance):
            integrator = self.sampler or exact(lattice, self.indicators)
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

    def _lattices(self, items: NDArray, covariance: NDArray) -> Iterator[tuple[Lattice, NDArray]]:
        """Lattices, each with the draws that it serves.

        One that suits the average draw is too coarse for a draw with a very steep item, or with
        a nearly singular correlation matrix, which confines persons to a narrow ridge.
        """
        calibration, reach = self.lattice.calibration, self.lattice.nodes[0][-1]
        if self.sampler:
            yield self.lattice, np.arange(len(items))
            return
        steps = np.log(posterior_sds(calibration, items, covariance)) / np.log(LADDER)
        rungs, group = np.unique(np.rint(steps), axis=0, return_inverse=True)
        for number, rung in enumerate(rungs):
            lattice = Lattice.spaced(calibration, reach, WIDTH * LADDER**rung)
            yield lattice, np.flatnonzero(group == number)


def _widened(covariance: NDArray, calibration: Parameters) -> NDArray:
    """The same SDs, with ridges at least as wide as `NARROWEST`, which answers hardly see."""
    least = np.sqrt(NARROWEST / np.maximum(calibration.peak_information, 5))
    root, diagonal = cholesky(correlations(covariance, len(least))), range(len(least))
    root[:, diagonal, diagonal] = np.maximum(root[:, diagonal, diagonal], least)
    root *= np.sqrt(covariance.diagonal(0, 1, 2) / (root**2).sum(2))[..., None]
    return root @ root.mT


def log_likelihood(
    calibration: Parameters, answers: NDArray, rng: np.random.Generator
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
