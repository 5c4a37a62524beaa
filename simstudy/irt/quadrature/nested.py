"""Sums for items with a general slope, in any number of subtests.

Given the general ability the subtests are independent, so each is summed by itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simstudy.irt.parameters import Parameters
from simstudy.irt.quadrature.arrays import CACHE_VALUES, draw_index, pieces, scaled_exp
from simstudy.irt.quadrature.draws import tabulate
from simstudy.irt.quadrature.interface import Integral
from simstudy.irt.quadrature.nodes import TraitGrid, normal_masses

MIN_PERSONS = 32  # at a time


@dataclass(frozen=True)
class NestedGrid:
    """A `Quadrature` that is as accurate as its nodes."""

    grid: TraitGrid
    answers: NDArray

    def general_posterior(self) -> NDArray:
        """The general ability's posterior probabilities: (nodes, persons)."""
        sums = _sum_subtests(self.grid, self.grid.tables, self.grid.indicators(self.answers))
        return np.hstack([posterior for _, _, posterior, _ in sums])

    def moments(self) -> tuple[NDArray, NDArray]:
        grid = self.grid
        assert grid.general is not None
        powers = np.array([[1], [2]])
        moments = np.empty((2, len(self.answers), len(grid.nodes) + 1))
        sums = _sum_subtests(grid, grid.tables, grid.indicators(self.answers))
        for some, _, posterior, likelihoods in sums:
            moments[:, some, -1] = grid.general**powers @ posterior
            for trait, weights in enumerate(likelihoods):
                weights *= normal_masses(grid.nodes[trait])[:, None]
                weights *= (posterior / weights.sum(1))[:, None]
                theta = grid.points(trait, grid.parameters.covariance)[0]
                moments[:, some, trait] = theta**powers @ weights.reshape(len(theta), -1)
        mean, square = moments
        return mean, square - mean**2

    def integrate(
        self, draws: Parameters, rng: np.random.Generator | None = None
    ) -> Iterator[Integral]:
        persons = len(self.answers)
        indicators = self.grid.indicators(self.answers, np.float32)
        for at in tabulate(self.grid, draws.items, draws.covariance, adapt_spacing=True):
            log_likelihood = np.empty(persons)
            points = np.empty((len(indicators), persons), np.intp)
            for some, logs, posterior, likelihoods in _sum_subtests(at.grid, at.tables, indicators):
                log_likelihood[some] = logs
                if rng:
                    points[:, some] = _draw_points(at.grid, posterior, likelihoods, rng)
            drawn = at.log_probabilities(points) if rng else None
            yield Integral(at.draw, log_likelihood, np.zeros(persons), drawn)


def _sum_subtests(
    grid: TraitGrid, tables: list[NDArray], indicators: list[NDArray]
) -> Iterator[tuple[slice, NDArray, NDArray, list[NDArray]]]:
    """Integrate a few persons at a time.

    Yields
    ------
    some : which persons.
    log_likelihood : (persons,)
    posterior : of the general ability, (general nodes, persons).
    likelihoods : by subtest, (general nodes, its nodes, persons), each scaled along its nodes.
    """
    assert grid.general is not None
    for some in pieces(indicators[0].shape[1], max(CACHE_VALUES // grid.most_points, MIN_PERSONS)):
        log_joint = np.log(normal_masses(grid.general))[:, None]
        likelihoods = []
        for one_hot, table, nodes in zip(indicators, tables, grid.nodes, strict=True):
            logs = (table.T @ one_hot[:, some]).reshape(len(grid.general), len(nodes), -1)
            likelihood, log_scale = scaled_exp(logs, 1)
            masses = normal_masses(nodes).astype(likelihood.dtype)
            log_joint = log_joint + log_scale + np.log(masses @ likelihood)
            likelihoods.append(likelihood)
        joint, log_scale = scaled_exp(log_joint, 0)
        total = joint.sum(0)
        yield some, log_scale + np.log(total), joint / total, likelihoods


def _draw_points(
    grid: TraitGrid, posterior: NDArray, likelihoods: list[NDArray], rng: np.random.Generator
) -> list[NDArray]:
    """Each subtest's point number by person: the general ability first, and the rest given it."""
    persons: int = posterior.shape[1]
    general = draw_index(posterior, rng.random(persons))
    points = []
    for likelihood, nodes in zip(likelihoods, grid.nodes, strict=True):
        given_general = likelihood[general, :, np.arange(persons)] * normal_masses(nodes)
        points.append(general * len(nodes) + draw_index(given_general.T, rng.random(persons)))
    return points
