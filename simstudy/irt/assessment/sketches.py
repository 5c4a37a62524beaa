"""Importance sampling of many correlated traits, where each one's likelihood has a single mode."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, softmax

from simstudy.irt.assessment.integration import TEMPER, Integrals, sampled
from simstudy.irt.assessment.lattice import Lattice, normalised

WIDTH = 0.3  # of the lattice, in posterior SDs: points are rounded to it
REFINEMENTS = 3


class Sketches:
    """Each person's likelihoods are sketched as normal ones, and the points sample what is left.

    The sketches combine exactly with any draw's correlations. So the points follow a nearly
    singular matrix onto its ridge, which the fixed points of `Particles` cannot. ``uniform`` is as
    for those.
    """

    def __init__(self, lattice: Lattice, answers: NDArray, uniform: NDArray) -> None:
        self.nodes, self.indicators = lattice.nodes, lattice.indicators(answers, np.float32)
        self.normal = ndtri(uniform.clip(1e-6, 1 - 1e-6)).swapaxes(0, 1).astype(np.float32, "C")
        curves = lattice.curves(answers, lattice.tables())
        self.sharpness, self.pull = TEMPER * _sketch(lattice, curves)
        self.curves = []
        for t, nodes in enumerate(self.nodes):
            own = np.outer(self.pull[:, t], nodes) - np.outer(self.sharpness[:, t], nodes**2 / 2)
            # Sheppard's correction, since what is left is read at the nearest node.
            slope = np.gradient(curves[t] - own, axis=1)
            own += (np.gradient(slope, axis=1) + slope**2) / 24
            self.curves.append(own.astype(np.float32))

    def integrate(
        self, tables: list[NDArray], correlations: NDArray, rng: np.random.Generator | None
    ) -> Integrals:
        parts = [
            self._draw([table[draw] for table in tables], np.linalg.cholesky(correlation), rng)
            for draw, correlation in enumerate(correlations)
        ]
        logs, nodes, noise = zip(*parts, strict=True)
        return Integrals(np.vstack(logs), np.hstack(nodes) if rng else None, np.vstack(noise))

    def _draw(
        self, tables: list[NDArray], root: NDArray, rng: np.random.Generator | None
    ) -> Integrals:
        # With θ = root·z, a sketch times the prior is normal in z.
        factor = np.linalg.cholesky(np.eye(len(root)) + root.T * self.sharpness[:, None] @ root)
        spread = root @ np.linalg.inv(factor).mT
        centre = self.pull[:, None] @ spread
        mass = (centre**2).sum((1, 2)) / 2 - np.log(factor.diagonal(0, 1, 2)).sum(1)
        theta = spread.astype(np.float32) @ (centre.mT.astype(np.float32) + self.normal)

        logs, index = np.zeros_like(theta[:, 0]), np.empty(theta.shape, np.intp).swapaxes(0, 1)
        for t, nodes in enumerate(self.nodes):
            steps = theta[:, t] / np.float32(nodes[1] - nodes[0]) + len(nodes) / 2
            index[t] = steps.clip(0, len(nodes) - 1)
            rest = self.indicators[t] @ tables[t] - self.curves[t]
            logs += rest.take(index[t] + len(nodes) * np.arange(len(rest))[:, None])
        weights, peak = normalised(logs)
        return sampled(weights[..., None], (mass + peak)[:, None], index, rng)


def _sketch(lattice: Lattice, curves: list[NDArray]) -> NDArray:
    """The precision and the pull of normal likelihoods that act alike: (2, persons, traits).

    Each is matched to its trait's true one where the other traits place the person, as in
    expectation propagation.
    """
    prior = lattice.calibration.correlation
    sharpness, pull = sketch = np.zeros((2, len(curves[0]), len(curves)))
    for _ in range(REFINEMENTS):
        for t, nodes in enumerate(lattice.nodes):
            sharpness[:, t] = pull[:, t] = 0
            row = np.linalg.inv(np.linalg.inv(prior) + sharpness[..., None] * np.eye(len(prior)))[
                :, t
            ]
            mean, variance = (row * pull).sum(1), row[:, t]
            posterior = softmax(curves[t] - (nodes - mean[:, None]) ** 2 / variance[:, None] / 2, 1)
            new_mean = posterior @ nodes
            new_precision = np.maximum(
                1 / (posterior @ nodes**2 - new_mean**2 + 1e-6), 1 / variance
            )
            sharpness[:, t] = new_precision - 1 / variance
            pull[:, t] = new_mean * new_precision - mean / variance
    return sketch
